import shlex
from types import SimpleNamespace

import pytest

from dbert.checkpoint.format import Progress
from dbert.data.mixture import Mixture, PreparedCorpus
from dbert.data.split import Totals
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import read_request
from dbert.training.settings.validation_budget import ValidationBudget
from tests.jobs import saved


def split_of(packs):
    totals = Totals(dialogues=1, turns=1, tokens=13, samples=22 * packs, packs=packs)
    return SimpleNamespace(manifest=SimpleNamespace(totals=totals, fingerprint=str(packs)))


def budget(flags, corpora=1, trained=3400, held_out=320, is_half_precision=False):
    """Returns the packs of each validation, and the steps that are validated."""
    data = Mixture([PreparedCorpus(None, split_of(trained), split_of(held_out))] * corpora, [1 / corpora] * corpora)
    settings = read_request(["--recipe=dailydialog", "--data=d", "--lr=1", *shlex.split(flags)]).settings
    schedule = Schedule.plan(settings.schedule, data.totals, Progress())
    chosen = ValidationBudget.plan(settings, data, schedule, is_half_precision)
    return chosen.packs, [step for step in schedule.steps if schedule.is_due(step, chosen.every)]


@pytest.mark.parametrize("corpora", [1, 3])
@pytest.mark.parametrize("steps", [24, 25, 77, 300, 1001, 20_000])
def test_validation_scores_few_packs_beside_those_that_are_trained_on(steps, corpora):
    packs, validated = budget(f"--steps {steps} --batch 440", corpora)
    assert corpora * min(packs, 320) * len(validated) <= 20 * steps / 7
    assert validated[-1] == steps
    assert len(validated) <= 10


def test_a_short_run_scores_fewer_packs_and_then_less_often():
    assert budget("--steps 20000") == (512, list(range(2000, 20_001, 2000)))
    assert budget("--steps 1000") == (32, list(range(100, 1001, 100)))
    assert budget("--steps 24 --batch 440") == (16, [8, 16, 24])
    assert budget("--steps 3") == (16, [3])


def test_each_epoch_of_a_small_corpus_is_validated_whatever_it_costs():
    assert budget("--epochs 3 --batch 44", trained=40) == (16, [20, 40, 60])


def test_a_small_split_is_scored_whole_and_half_precision_leaves_less_time():
    assert budget("--steps 1000", held_out=40)[0] == 512
    assert budget("--steps 4000")[0] == 4 * budget("--steps 4000", is_half_precision=True)[0]


def test_what_a_flag_gives_is_kept_and_the_rest_adapts_to_it():
    assert budget("--steps 2000 --validate_packs 500") == (500, [667, 1334, 2000])
    assert budget("--steps 2000 --validate_every 0.5") == (512, [1000, 2000])
    assert budget("--steps 4 --validate_every 1 --validate_packs 99") == (99, [1, 2, 3, 4])


def test_a_run_that_is_made_longer_scores_the_same_packs(run, toy_data, planned):
    flags = {"data": toy_data, "steps": 100_000, "validate_every": 0.5, "warmup": 1}
    assert saved(run)[0].manifest.command.routine["validate_packs"] == 16
    assert (planned(out=run, **flags).validation.packs, planned(**flags).validation.packs) == (16, 512)
