"""In fp32 without dropout, how a step is split changes nothing."""

import shutil

import pytest

from dbert.checkpoint.format import checkpoints
from dbert.data.split import Split
from dbert.storage import Location
from tests.harness import curves, ds_config, train

# Steps of 7 packs over 23, so the last has 2: fewer than there are ranks. Clipping is at work in every step.
RUN = {"epochs": 1, "batch": 550, "model__dropout": 0, "log_every": 1, "save_every": 1, "optimizer__clip": 0.5}
TAGS = ["train/loss", "train/nug", "train/mur", "train/duor", "train/grad_norm", "valid/perplexity"]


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
    last = next(checkpoints(Location(str(tmp_path)))).manifest
    assert last.progress.samples == Split.open(Location(str(toy_data)), "train").manifest.totals.samples == 1800
    assert len(last.files) == ranks


@pytest.mark.parametrize(("ranks", "stage"), [(2, 1), (3, 3)])
def test_a_checkpoint_loads_at_another_world_size_and_stage(one_rank, toy_data, tmp_path, ranks, stage):
    shutil.copytree(one_rank / "checkpoints/step-1.attempt-1", tmp_path / "checkpoints/step-1.attempt-1")
    config = ds_config(tmp_path, zero_optimization={"stage": stage, "reduce_bucket_size": 1e6})
    train(ranks, data=toy_data, out=tmp_path, ds_config=config, **RUN)
    assert_same_curves(tmp_path, one_rank, steps=[2, 3, 4])
