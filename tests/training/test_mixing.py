"""A run on several corpora: its curves, its ranks, and which commands mean the same mix."""

import logging
import math
import shutil
import signal
from dataclasses import replace
from functools import partial

import pytest
import torch

from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.corpora import sources_of
from dbert.training.settings.describe import describe_plan
from dbert.training.settings.settings import read_request
from tests.faults import at_steps, killed
from tests.harness import learning_curves
from tests.jobs import saved, train
from tests.training.conftest import MIXED


def test_each_corpus_has_its_curves_and_the_whole_is_their_weighted_mean(mixed_run):
    curves, last = learning_curves(mixed_run), saved(mixed_run)[0].manifest
    assert {tag for tag in curves if tag.startswith("valid/")} == {
        f"valid/{name}{score}"
        for name in ("", "chats/", "pairs/")
        for score in ("perplexity", "context_gain", "recall_at_1")
    }
    chats, pairs = (math.log(curves[f"valid/{name}/perplexity"][8]) for name in ("chats", "pairs"))
    assert curves["valid/perplexity"][8] == pytest.approx(math.exp((5 * chats + 3 * pairs) / 8))
    for source in last.corpora:
        share = last.progress.corpora[source.fingerprint].samples / last.progress.samples
        assert curves[f"mix/{source.name}"][8] == pytest.approx(share) == pytest.approx(source.share, abs=0.05)


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_number_of_ranks_gives_one_curve(mixed_run, toy_corpora, tmp_path, ranks):
    train(ranks, data=toy_corpora, mix=(50, 30, 20), out=tmp_path, **MIXED)
    assert saved(tmp_path)[0].manifest.progress == saved(mixed_run)[0].manifest.progress
    curves = learning_curves(tmp_path)
    for tag, expected in learning_curves(mixed_run).items():
        assert curves[tag] == pytest.approx(expected, rel=1e-4, abs=1e-4), tag  # the order of summation differs


def test_a_killed_run_resumes_bit_for_bit_on_moved_data_and_without_its_weights(mixed_run, toy_corpora, tmp_path):
    fault = partial(at_steps, {6}, 0, killed)
    train(status=-signal.SIGKILL, fault=fault, data=toy_corpora, mix=(0.5, 0.3, 0.2), out=tmp_path / "run", **MIXED)
    moved = [shutil.copytree(folder, tmp_path / folder.name) for folder in toy_corpora]
    assert "Resuming from" in train(data=tuple(reversed(moved)), out=tmp_path / "run", ds_config="fp32")
    last, unbroken = saved(tmp_path / "run")[0].manifest, saved(mixed_run)[0].manifest
    assert (last.files, last.progress, last.score) == (unbroken.files, unbroken.progress, unbroken.score)
    assert learning_curves(tmp_path / "run") == learning_curves(mixed_run)


def test_a_run_refuses_other_weights_and_other_corpora(mixed_run, planned, toy_corpora):
    with pytest.raises(UserError, match=r"--mix was \[0.5, 0.3, 0.2\], now \[0.25, 0.25, 0.5\]"):
        planned(out=mixed_run, data=toy_corpora, mix=(1, 1, 2))
    with pytest.raises(UserError, match="--data was"):
        planned(out=mixed_run, data=toy_corpora[:2])


def test_a_corpus_of_no_weight_is_validated_and_changes_nothing_that_is_learned(run, planned, toy_data, toy_corpora):
    output = train(out=run, data=(toy_corpora[1], toy_data), mix=(0, 1), steps=4)
    assert "pairs: only validated" in output
    last, before, *_ = (checkpoint.manifest for checkpoint in saved(run))
    assert (last.settings, last.progress.corpora.keys()) == (before.settings, before.progress.corpora.keys())
    assert last.score.perplexity == last.score.corpora[toy_data.name].perplexity
    assert "pairs" in last.score.corpora
    assert "pairs" in before.score.corpora  # scored again


def test_the_start_tells_how_often_each_corpus_is_repeated(planned, toy_corpora, caplog):
    plan = planned(data=toy_corpora, mix=(1, 1, 2), epochs=3)
    with caplog.at_level(logging.INFO, "dbert"):
        describe_plan(plan, Ranks(0, 1, torch.device("cpu"), None))
    *_, odds = samples = [corpus.totals.samples for corpus in plan.data.corpora]
    assert f"an epoch is {sum(samples):,} samples" in caplog.text
    assert f"odds: 50.0% of the samples, in {1.5 * sum(samples) / odds:.2f} passes" in caplog.text
    assert "odds has no validation split, so the score leaves it out" in caplog.text


def test_a_checkpoint_records_no_url_that_has_credentials(planned, toy_data):
    plan = planned(data=toy_data)
    corpus = replace(plan.data.corpora[0], url=Location("https://name:secret@127.0.0.1/chats?token=secret"))
    (source,) = sources_of(replace(plan.data, corpora=[corpus]), plan.settings)
    assert (source.name, source.url) == ("chats", None)


@pytest.mark.parametrize(
    ("flags", "data", "mix"),
    [
        ("", "a b", [3, 1]),
        ("--mix 1 2", "a b", [1, 2]),
        ("--data moved/b moved/a", "moved/b moved/a", [1, 3]),
        ("--data a c", "a c", None),
        ("--data a b --data c", "c", None),
    ],
)
def test_a_recipes_weights_are_for_its_own_corpora(tmp_path, flags, data, mix):
    (tmp_path / "mine.yaml").write_text("{data: [a, b], mix: [3, 1]}")
    settings = read_request([f"--recipe={tmp_path}/mine.yaml", *flags.split()]).settings
    assert (settings.as_flags()["data"], settings.mix) == (data, mix)
