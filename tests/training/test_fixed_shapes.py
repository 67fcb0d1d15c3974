"""Whole runs with fixed shapes, and what those cost on real corpora."""

import os
from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.defaults import DEFAULT_MODEL
from dbert.data.mixture import Mixture
from dbert.model.configuring import config_for
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.storage import Location
from dbert.training import assembly
from dbert.training.batches import Batches
from dbert.training.settings import memory
from dbert.training.settings.settings import read_request
from tests.faults import stop_at
from tests.graphs import capture_on_the_cpu, passes_of
from tests.harness import curves, dbert, ds_config, learning_curves
from tests.jobs import saved, train
from tests.model.test_fixed_shapes import dispatched

# Steps of 10 packs over 21, so the last has one, and a rank has none.
RUN = {"epochs": 1.04, "batch": 900, "log_every": 1, "narrow": True, "lr": 5e-3}
TAGS = ["train/loss", "train/nug", "train/mur", "train/duor", "train/grad_norm", "valid/perplexity"]


@pytest.fixture(scope="module")
def unpadded(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpadded")
    assert "fixed shapes" not in train(data=toy_data, out=folder, ds_config="fp32", model__dropout=0, **RUN)
    return folder


def with_capacities_for(packs):
    """Too small for any micro-batch of the run. The examples are of that size too."""
    plain_sample = Batches._sample
    Batches._sample = lambda self, _: plain_sample(self, packs)
    capture_on_the_cpu()


def with_no_room():
    """For the run's batches, and not for those that it is planned on."""
    assembly.Batches = lambda data, model, seed, _, *others: Batches(data, model, seed, {"turns.rows": 1}, *others)


@pytest.mark.parametrize(
    ("stage", "fault"),
    [(2, capture_on_the_cpu), (3, None), (1, partial(with_capacities_for, 1)), (2, with_no_room), (3, with_no_room)],
    ids=["graph", "hooks", "halved", "none fits", "none fits under hooks"],
)
def test_two_ranks_that_accumulate_learn_what_one_does_without_padding(unpadded, toy_data, tmp_path, stage, fault):
    config = ds_config(tmp_path, f"zero{stage}", bf16={}, train_micro_batch_size_per_gpu=240)
    flags = {"data": toy_data, "out": tmp_path, "ds_config": config, "fixed_shapes": "true", "model__dropout": 0}
    output = train(2, fault=fault, **flags, **RUN)
    assert "2 x 3 packs each a step, with fixed shapes" in output
    assert ("are a CUDA graph" in output) == (fault not in (None, with_no_room))
    for tag in TAGS:
        assert curves(tmp_path)[tag] == pytest.approx(curves(unpadded)[tag], rel=1e-5, abs=1e-5), tag
    assert saved(tmp_path)[0].manifest.progress == saved(unpadded)[0].manifest.progress
    assert saved(tmp_path)[0].manifest.progress.packs == 21


def test_a_micro_batch_that_does_not_fit_is_halved_until_its_parts_do(toy_data):
    data = Mixture.open([Location(str(toy_data))])
    exact = Batches(data, DEFAULT_MODEL, packs_a_step=7)
    parts = Batches(data, DEFAULT_MODEL, capacities=exact.capacities(2), may_halve=True).at(range(7))
    assert [part.has_fixed_shapes for part in parts] == [True] * 4
    targets = torch.cat([part.reply_targets[: part.counts.reply_tokens] for part in parts])
    assert torch.equal(targets, exact.at(range(7))[0].reply_targets)


def test_a_run_of_graphs_with_dropout_resumes_to_the_same_bits(toy_data, tmp_path):
    flags = RUN | {"data": toy_data, "ds_config": "fp32", "fixed_shapes": "true", "model__dropout": 0.1}
    train(fault=capture_on_the_cpu, out=tmp_path / "unbroken", **flags)
    train(status=os.EX_TEMPFAIL, fault=partial(stop_with_graphs, 1), out=tmp_path / "broken", **flags)
    assert "are a CUDA graph" in train(fault=capture_on_the_cpu, out=tmp_path / "broken", **flags)
    assert saved(tmp_path / "broken")[0].manifest == saved(tmp_path / "unbroken")[0].manifest
    assert learning_curves(tmp_path / "broken") == learning_curves(tmp_path / "unbroken")


def stop_with_graphs(step):
    capture_on_the_cpu()
    stop_at(step)


@pytest.fixture(scope="module")
def weibo(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weibo")
    dbert("prepare", corpora / "weibo/train_1w.txt.gz", "--tokenizer", "bert-base-chinese", "--out", folder)
    return Mixture.open([Location(str(folder))])


def module_for(data, *flags, **shape):
    settings = read_request(["--model.size=base", "--model.dropout=0.1", *flags]).settings
    config = config_for(settings.model, **settings.objectives.heads, vocab_size=data.tokenizer.vocab_size, **shape)
    return Pretraining(DialogBert(config), settings.objectives)


def flop(module, batch):
    """Counts the arithmetic of both passes of a module that is on the meta device."""
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left.numel() * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        module(batch.to(torch.device("meta")), batch.counts)["loss"].backward()
    return counter.get_total_flops()


@pytest.mark.long
def test_nearly_all_micro_batches_of_weibo_fit_and_padding_adds_little(weibo):
    with torch.device("meta"):
        module = module_for(weibo)
    exact = Batches(weibo, module.model.config, seed=1)
    fixed = Batches(weibo, module.model.config, seed=1, capacities=exact.capacities(32))
    parts = [range(start, start + 32) for start in range(0, 300 * 32, 32)]
    assert sum(fixed.at(part)[0].has_fixed_shapes for part in parts) > 0.99 * len(parts)
    unpadded = sum(flop(module, *exact.at(part)) for part in parts[:8]) / 8
    assert unpadded < flop(module, next(fixed.examples(32))) < 1.1 * unpadded
    assert next(fixed.examples(32)).memories.segment_ids.ge(0).float().mean() > 0.55


def test_all_steps_of_an_epoch_of_weibo_dispatch_one_sequence_of_ops_and_shapes(weibo):
    with torch.device("meta"):
        module = module_for(weibo, num_hidden_layers=1)
        passes = passes_of(module, "meta")
    source = Batches(weibo, module.model.config, 1, Batches(weibo, module.model.config).capacities(32))
    epoch = range(weibo.totals.packs)
    fitting = [b for start in epoch[::32] for b in source.at(epoch[start : start + 32]) if b.has_fixed_shapes]
    first, *others = (dispatched(passes, batch) for batch in fitting)
    assert len(others) >= 29
    assert all(ops == first for ops in others)


def test_256_packs_of_weibo_fit_on_a_gpu_of_80_gb_at_once_with_the_papers_objectives(weibo, monkeypatch):
    monkeypatch.setattr(memory, "_total_bytes", lambda device: 79 * 2**30)  # what such a card leaves to CUDA
    with torch.device("meta"):
        model = module_for(weibo, "--objectives.contrast=0").model.config
    rows = memory.PackRows.of(*Batches(weibo, model).at(range(32)), 32)
    assert memory.packs_that_fit(torch.device("cuda"), torch.bfloat16, model, rows, "selective") >= 256
