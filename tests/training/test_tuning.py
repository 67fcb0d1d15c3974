import shlex
from types import SimpleNamespace

import pytest

from dbert.data.mixture import Mixture, PreparedCorpus
from dbert.data.split import Totals
from dbert.recipes import RECIPES
from dbert.training.settings.settings import read_request
from dbert.training.settings.tuning import tuned


def corpus_of(packs):
    totals = Totals(dialogues=1, turns=1, tokens=13, samples=22 * packs, packs=packs)
    return PreparedCorpus(None, SimpleNamespace(manifest=SimpleNamespace(totals=totals, fingerprint=str(packs))))


DATA = Mixture([corpus_of(4000)], [1.0])


def chosen(flags, recipe="dailydialog", data=DATA):
    return tuned(read_request([f"--recipe={recipe}", "--data=d", *shlex.split(flags)]).settings, data)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if not name.startswith("paper-")])
def test_each_recipe_lowers_the_learning_rate_as_the_model_grows(recipe):
    tiny, small, base, large = (
        chosen(f"--model.size {size}", recipe).schedule.lr for size in ("tiny", "small", "base", "large")
    )
    assert tiny > small > base > large


@pytest.mark.parametrize(
    ("flags", "lr"),
    [
        ("", 1.2e-3),
        ("--model.width 2048", 2.5e-4),
        ("--model.width 512 --optimizer.name adamw", 5e-4),
        ("--model.width 16", 2e-3),
        ("--model.form paper", 5e-4),
        ("--batch 11", 5.9e-4),
        ("--batch 1", 5.9e-4),  # either is a pack of 22
        ("--batch 70400 --epochs 0.008", 3.6e-3),  # the whole run has 704
        ("--steps 520", 1.4e-3),
        ("--steps 100", 1.8e-3),
        ("--steps 100 --init model", 1e-3),
        ("--steps 100 --optimizer.name adamw", 1e-3),
        ("--batch 704", 2.4e-3),
        ("--batch 70400", 4.8e-3),
        ("--batch 704 --optimizer.name adamw", 1e-3),
        ("--batch 704 --model.block bert", 1e-3),
        ("--batch 704 --lr 0.3", 0.3),
        ("--lr_by_size '{small: 0.3}'", 0.3),
    ],
)
def test_the_rate_follows_the_width_and_the_batch_unless_it_is_given(flags, lr):
    assert chosen(flags).schedule.lr == lr


@pytest.mark.parametrize(
    ("flags", "dropout", "decay"),
    [
        ("--epochs 0.1", 0, 0.05),
        ("--epochs 1", 0, 0.087),
        ("--steps 1000", 0, 0.087),
        ("--epochs 4", 0.1, 0.35),
        ("--steps 4000", 0.1, 0.35),
        ("--epochs 8", 0.2, 0.69),
        ("--epochs 80", 0.2, 0.69),
        ("--epochs 8 --model.size tiny", 0.1, 0.42),
        ("--epochs 2 --model.size tiny", 0, 0.1),
        ("--epochs 8 --lr 1e-5", 0.2, 2),
        ("--epochs 8 --init model", 0.1, 0.01),
        ("--epochs 4 --optimizer.name adamw", 0.1, 0.01),
        ("--epochs 4 --init model", 0.1, 0.01),
        ("--epochs 4 --model.dropout 0 --optimizer.weight_decay 0", 0, 0),
    ],
)
def test_repeated_data_gets_more_regularisation_unless_that_is_given(flags, dropout, decay):
    settings = chosen(flags)
    assert (settings.model.dropout, settings.optimizer.weight_decay) == (dropout, decay)


@pytest.mark.parametrize("flags", ["--epochs 1", "--epochs 9", "--batch 704", "--lr 1e-5", "--optimizer.ngram_rate 1"])
def test_an_epoch_decays_the_ngram_table_alike_whatever_the_run(flags):
    settings = chosen(flags)
    a_step = settings.schedule.lr * settings.optimizer.ngram_rate * settings.optimizer.ngram_decay
    assert a_step * DATA.totals.samples / settings.schedule.batch == pytest.approx(4, rel=0.05)


def test_a_step_never_wipes_the_ngram_table_and_a_pretrained_one_does_not_decay():
    settings = chosen("--batch 1000000")
    assert settings.schedule.lr * settings.optimizer.ngram_rate * settings.optimizer.ngram_decay < 0.2
    assert chosen("--init model").optimizer.ngram_decay == 0


@pytest.mark.parametrize(("flags", "rate"), [("--epochs 0.5", 5), ("--epochs 2", 2.5), ("--epochs 8", 1)])
def test_the_ngram_table_learns_more_slowly_from_repeated_data(flags, rate):
    assert chosen(flags).optimizer.ngram_rate == rate


@pytest.mark.parametrize(
    ("packs", "flags", "rows"),
    [
        (40, "", 2**15),
        (3000, "", 2**17),
        (3000, "--model.size tiny", 2**16),
        (400_000, "--batch 24576", 2**18),
        (3000, "--model.block bert", 0),
        (3000, "--model.ngram_rows 7", 7),
    ],
)
def test_the_ngram_table_grows_with_the_corpus_as_far_as_a_step_affords(packs, flags, rows):
    assert chosen(flags, data=Mixture([corpus_of(packs)], [1.0])).model.ngram_rows == rows


@pytest.mark.parametrize(("share", "dropout"), [(0.3, 0.2), (0.05, 0)])
def test_a_mix_is_regularised_for_its_most_repeated_corpus_unless_that_is_a_sliver(share, dropout):
    data = Mixture([corpus_of(4000), corpus_of(40)], [1 - share, share])
    mixed, alone = chosen("--epochs 1", data=data), chosen("--epochs 1")
    assert data.repeats[1] > 5
    assert mixed.model.dropout == dropout
    assert (mixed.optimizer.ngram_decay > 10 * alone.optimizer.ngram_decay) == bool(dropout)
