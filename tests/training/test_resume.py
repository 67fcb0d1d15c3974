"""However a run is interrupted, it ends bit-identical to an unbroken one."""

import os
import random
import threading
import time
from functools import partial

import pytest

from dbert.checkpoint.catalog import Catalog
from dbert.storage import Location
from tests.faults import allow_fp16, stop_at
from tests.harness import ROOT, curves, ds_config, learning_curves, the_error
from tests.jobs import Job, saved, saved_steps, train
from tests.proxy import FAULTS

RUN = {"model__dropout": 0.1, "batch": 160, "warmup": 2, "log_every": 1}


def assert_same_end(run, unbroken):
    assert saved(run)[0].manifest == saved(unbroken)[0].manifest  # with each file's SHA-256
    assert learning_curves(run) == learning_curves(unbroken)


def stop_in_fp16(step):
    allow_fp16()
    stop_at(step)


AUTOCAST = {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}
BF16 = {"bf16": {"enabled": True}, "train_micro_batch_size_per_gpu": 80}  # not every CPU picks it
# One for each way of keeping the state: flat partitions, ZeRO-3's, a loss scale, and DeepSpeed's hooks.
SHORT_CONFIGS = [("zero2", BF16), ("zero3", {}), ("zero2_fp16", {}), ("fp32", AUTOCAST)]
CONFIGS = [
    *((file.stem, {}) for file in sorted((ROOT / "ds_configs").glob("*.json"))),
    ("zero2", BF16),
    ("zero3", BF16),
    ("fp32", AUTOCAST),
    ("zero1", AUTOCAST | {"bf16": {"enabled": True}}),  # DeepSpeed has another class for it
]


@pytest.mark.parametrize(
    ("name", "changes"),
    [each if each in SHORT_CONFIGS else pytest.param(*each, marks=pytest.mark.long) for each in CONFIGS],
)
def test_every_config_trains_saves_and_resumes(toy_data, tmp_path, name, changes):
    flags = RUN | {"data": toy_data, "ds_config": ds_config(tmp_path, name, **changes), "steps": 5, "batch": 240}
    flags |= {"narrow": True, "lr": 5e-3}
    if name == "zero2_fp16":  # its first steps search for the loss scale
        flags |= {"steps": 8, "batch": 160}
    output = train(2, fault=allow_fp16, out=tmp_path / "unbroken", **flags)
    precision = ("bf16" if "bf16" in changes else "fp32") + " with autocast" * ("torch_autocast" in changes)
    assert not changes or f", {precision}," in output
    train(2, os.EX_TEMPFAIL, fault=partial(stop_in_fp16, 3), out=tmp_path / "broken", **flags)
    assert "Resuming from" in train(2, fault=allow_fp16, out=tmp_path / "broken", **flags)
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")
    first, *_, last = curves(tmp_path / "unbroken")["train/nug"].values()
    assert last < first - 0.1


@pytest.mark.long
@pytest.mark.parametrize(
    "changes", [{}, {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}], ids=["flat", "hooks and autocast"]
)
def test_a_compiled_run_resumes_too(toy_data, tmp_path, changes):
    flags = RUN | {"data": toy_data, "ds_config": ds_config(tmp_path, **changes), "steps": 4, "compile": True}
    assert "The layers are compiled" in train(2, out=tmp_path / "unbroken", **flags)
    train(2, os.EX_TEMPFAIL, fault=partial(stop_at, 2), out=tmp_path / "broken", **flags)
    train(2, out=tmp_path / "broken", **flags)
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.long
def test_a_run_resumes_in_another_precision_and_off_the_device(toy_data, tmp_path):
    flags = RUN | {"data": toy_data, "steps": 6}
    train(out=tmp_path / "unbroken", ds_config="fp32", **flags)
    for stop, config in [(2, "fp32"), (4, ds_config(tmp_path, "zero2_offload", bf16={"enabled": True}))]:
        train(status=os.EX_TEMPFAIL, fault=partial(stop_at, stop), out=tmp_path / "run", ds_config=config, **flags)
    train(out=tmp_path / "run", ds_config="fp32", **flags)
    # bf16 has 8 bits, so it gives a loss to within 1%.
    assert curves(tmp_path / "run")["train/loss"] == pytest.approx(
        curves(tmp_path / "unbroken")["train/loss"], rel=0.01
    )


@pytest.mark.parametrize("kills", [5, pytest.param(20, marks=pytest.mark.long)])
def test_a_run_killed_at_random_moments(toy_data, bucket, proxy, tmp_path, kills):
    run, chance, uploading = f"{bucket}/run", random.Random(kills), threading.Event()
    flags = RUN | {"data": toy_data, "ds_config": "fp32", "steps": 6 * kills, "save_every": 2, "validate_every": 10}
    train(2, out=tmp_path, **flags)

    proxy.choose = lambda method, path: uploading.set() if method == "PUT" and "/rank-" in path else None
    moments = ["upload", "commit", *chance.choices(["start", "training", "upload", "commit"], k=kills - 2)]
    leftovers = set()
    for moment in chance.sample(moments, kills):
        with Job(2, env=proxy.env, out=run, **flags) as job:
            if moment != "start":
                job.wait_to_see("saved" if moment == "commit" else r"step \d+/")
            if moment == "upload":
                uploading.clear()
                assert uploading.wait(60), job.output
            time.sleep(chance.uniform(0, {"start": 1.5, "training": 0.5, "upload": 0.02, "commit": 0.05}[moment]))
            job.kill()
            assert [rank.exitcode for rank in job.ranks] == [-9, -9], job.output
        time.sleep(0.5)  # what the server had received, it stores
        leftovers |= Catalog.read(Location(run)).unfinished.keys()
    assert leftovers

    assert "Resuming from" in train(2, out=run, **flags)
    assert_same_end(run, tmp_path)
    assert not Catalog.read(Location(run)).unfinished


@pytest.mark.parametrize(("steps", "stall"), [(6, 0.5), pytest.param(40, 20, marks=pytest.mark.long)])
def test_a_run_behind_a_flaky_store(toy_data, bucket, proxy, tmp_path, steps, stall):
    for file in filter(lambda path: path.is_file(), toy_data.rglob("*")):
        Location(f"{bucket}/data/{file.relative_to(toy_data)}").publish(file.read_bytes())
    flags = RUN | {"ds_config": "fp32", "steps": steps, "save_every": 2, "keep": 2}
    train(2, data=f"{bucket}/data", out=tmp_path, **flags)

    chance, proxy.stall_seconds = random.Random(0), stall  # 20 s outlasts the client's patience
    proxy.choose = lambda *_: chance.choice(FAULTS) if chance.random() < 0.15 else None
    flags |= {"env": proxy.env, "data": f"{bucket}/data", "out": f"{bucket}/run"}
    train(2, os.EX_TEMPFAIL, fault=partial(stop_at, steps // 2), **flags)
    train(2, **flags)
    assert proxy.given.keys() >= set(FAULTS)
    assert_same_end(f"{bucket}/run", tmp_path)


def test_a_403_never_gives_a_fresh_start_or_costs_a_checkpoint(toy_data, bucket, proxy):
    run, env = f"{bucket}/run", proxy.env | {"DBERT_RETRY_SECONDS": 1}
    flags = RUN | {"env": env, "data": toy_data, "out": run, "steps": 8, "save_every": 2}
    proxy.choose = lambda method, path: "403" if method == "PUT" and "step-6.attempt-1/rank-00001" in path else None
    line = the_error(train(2, os.EX_IOERR, **flags))
    assert f"cannot write {run}/checkpoints/step-6.attempt-1/rank-00001.safetensors: AccessDenied" in line
    for hidden in ("prefix=run%2Fcheckpoints", "manifest.json", "rank-00001"):
        proxy.choose = lambda _, path, hidden=hidden: "403" if hidden in path else None
        with Job(2, **flags) as job:
            job.ranks[0].join(120)
            assert f"{run}/checkpoints" in the_error(job.output)
            assert "step 1/" not in job.output
    assert saved_steps(run) == [2, 4]
    proxy.choose = lambda *_: None
    assert f"Resuming from {run}/checkpoints/step-4.attempt-1" in train(2, **flags)
