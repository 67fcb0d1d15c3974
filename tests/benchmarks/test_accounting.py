"""The arithmetic behind the benchmarks' figures."""

import json
import os
from collections import Counter
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from dbert.training.flops import useful_flop
from dbert.training.zero.engine import Engine
from tests.harness import ds_config
from tests.jobs import train
from tests.model.toys import batch_of, pack_of, random_dialogue, toy_module


def test_useful_work_is_a_little_less_than_the_products_with_weights_that_torch_counts():
    packs = [pack_of(random_dialogue(2 + seed % 9, seed)) for seed in range(150)]
    module, batch = toy_module(), batch_of(packs)
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left.numel() * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        module(batch, batch.counts)["loss"].backward()
    counts = counter.get_flop_counts()["Global"]
    done = sum(flop for op, flop in counts.items() if "mm" in str(op) and "bmm" not in str(op))  # bmm is the pointer's
    done -= 6 * batch.counts.samples**2 * module.model.config.hidden_size  # contexts times replies, with no weights
    assert 0.95 * done < useful_flop(batch.counts, module.model.config, module.weights) < done


def count_traffic(file):
    moved, plain_step = Counter(), Engine.step

    def counted(kind, collective, *arguments, **options):
        if kind == "all_to_all_single":  # only what rank 0 sends to the other
            moved[kind] += arguments[3][1] * arguments[1].itemsize
        else:
            moved[kind] += max(value.nbytes for value in (*arguments, *options.values()) if torch.is_tensor(value))
        return collective(*arguments, **options)

    def step(engine, *arguments):
        moved.clear()
        outcome = plain_step(engine, *arguments)
        parameters = sum(shape.numel() for shape in engine.state.shapes.values())
        if os.environ["RANK"] == "0":
            file.write_text(json.dumps({kind: size / parameters for kind, size in moved.items()}))
        return outcome

    Engine.step = step
    for name in (
        "all_reduce",
        "reduce",
        "reduce_scatter_tensor",
        "all_gather_into_tensor",
        "broadcast",
        "all_to_all_single",
    ):
        setattr(dist, name, partial(counted, name, getattr(dist, name)))


def test_a_step_moves_the_bytes_that_the_estimate_assumes_however_many_micro_batches_it_has(toy_data, tmp_path):
    config = ds_config(tmp_path, "zero2", bf16={"enabled": True}, train_micro_batch_size_per_gpu=80)
    fault = partial(count_traffic, tmp_path / "bytes.json")
    output = train(
        2,
        fault=fault,
        narrow=True,
        model__ngram_rows=64,
        data=toy_data,
        out=tmp_path / "run",
        ds_config=config,
        steps=1,
        batch=480,
    )
    assert "3 x 1 packs" in output
    a_parameter = json.loads((tmp_path / "bytes.json").read_text())
    assert a_parameter == pytest.approx(
        {"reduce_scatter_tensor": 2, "all_reduce": 0, "all_gather_into_tensor": 2, "all_to_all_single": 0}, abs=0.1
    )
