"""In fp32 without dropout, how a step is split changes nothing."""

import os
from functools import partial

import pytest
import torch

from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.model.configuring import config_for
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.model.settings import ModelSettings, ObjectiveSettings
from dbert.storage import Location
from dbert.training.batches import Batches
from tests.faults import stop_at
from tests.harness import curves, ds_config
from tests.jobs import saved, train

# Steps of 6 packs over 20, so the last has 2: fewer than there are ranks. Clipping is at work in every step.
RUN = {"epochs": 1, "batch": 550, "model__dropout": 0, "log_every": 1, "save_every": 1, "optimizer__clip": 0.5}
TAGS = ["train/loss", "train/nug", "train/mur", "train/duor", "train/grad_norm", "valid/perplexity"]
TAGS += ["train/contrast", "valid/recall_at_1"]
TAGS += [f"norm/{kind}/{group}" for kind in ("update", "weights") for group in ("matrices", "ngrams", "others")]


@pytest.fixture(scope="module")
def one_rank(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_rank")
    train(data=toy_data, out=folder, ds_config=ds_config(folder), **RUN)
    return folder


def assert_same_curves(run, baseline, steps):
    actual, expected = curves(run), curves(baseline)
    assert list(actual["train/loss"]) == steps
    for tag in TAGS:
        assert actual[tag] == pytest.approx({step: expected[tag][step] for step in actual[tag]}, abs=1e-4), tag


@pytest.mark.parametrize(("ranks", "micro_batch"), [(2, 80), (3, "auto")])
def test_any_number_of_ranks_gives_one_loss_curve(one_rank, toy_data, tmp_path, ranks, micro_batch):
    config = ds_config(tmp_path, train_micro_batch_size_per_gpu=micro_batch)
    train(ranks, data=toy_data, out=tmp_path, ds_config=config, **RUN)
    assert_same_curves(tmp_path, one_rank, steps=[1, 2, 3, 4])
    last = saved(tmp_path)[0].manifest
    assert last.progress.samples == Split.open(Location(str(toy_data)), "train").manifest.totals.samples == 1800
    assert len(last.files) == ranks


@pytest.mark.parametrize("packs", [3, 9, 20])
def test_negatives_come_from_the_step_whatever_its_parts(toy_data, packs):
    data, objectives = Mixture.open([Location(str(toy_data))]), ObjectiveSettings(mur=0, duor=0).resolved("improved")
    shape = ModelSettings("tiny", width=16, dropout=0.0, ngram_rows=0)
    module = Pretraining(
        DialogBert(config_for(shape, vocab_size=data.tokenizer.vocab_size, **objectives.heads)), objectives
    )
    batches, step = Batches(data, module.model.config), range(15, 15 + packs)  # the longer ones span two epochs
    (whole,) = batches.at(step)
    parts = [batch for mine in (step[:1], step[1:]) for batch in batches.draw(mine, step, 2)[0]]
    with torch.no_grad():
        in_parts = sum(module(batch, whole.counts)["contrast"] for batch in parts)
        torch.testing.assert_close(in_parts, module(whole, whole.counts)["contrast"])


# At the recipe's rate, the long run meets a gradient spike that grows rounding past 1e-4, even with no restart.
LONG = pytest.param({"epochs": 15, "lr": 3e-4}, (17, 33), marks=pytest.mark.long)


@pytest.mark.parametrize(("schedule", "stops"), [({}, (1, 3)), LONG])
def test_a_run_that_changes_world_size_stage_and_micro_batch_follows_the_unbroken_curve(
    toy_data, tmp_path, schedule, stops
):
    flags = RUN | schedule | {"data": toy_data}
    train(out=tmp_path / "unbroken", ds_config="fp32", **flags)
    for ranks, stage, micro_batch, stop in [(2, 2, 80, stops[0]), (3, 3, "auto", stops[1]), (1, 1, 240, None)]:
        config = ds_config(tmp_path, f"zero{stage}", bf16={}, train_micro_batch_size_per_gpu=micro_batch)
        status, fault = (os.EX_TEMPFAIL, partial(stop_at, stop)) if stop else (0, None)
        output = train(ranks, status, fault=fault, out=tmp_path / "broken", ds_config=config, **flags)
        assert f"Ranks: {ranks} on cpu, ZeRO-{stage}, fp32" in output
    steps = list(curves(tmp_path / "unbroken")["train/loss"])
    assert_same_curves(tmp_path / "broken", tmp_path / "unbroken", steps)


@pytest.mark.parametrize("stage", [2, 3])
def test_activation_checkpointing_changes_nothing_even_with_dropout(toy_data, tmp_path, stage):
    flags = {"data": toy_data, "ds_config": ds_config(tmp_path, f"zero{stage}", bf16={}), "steps": 3, "batch": 160}
    for name in ("true", "false"):
        train(2, out=tmp_path / name, activation_checkpointing=name, model__dropout=0.1, log_every=1, **flags)
    assert_same_curves(tmp_path / "true", tmp_path / "false", steps=[1, 2, 3])
