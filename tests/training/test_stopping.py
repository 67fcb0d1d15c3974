"""Signals, dead ranks, hangs, and steps that are not finite."""

import os
import shutil
import signal
import subprocess
from functools import partial

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.storage import Location
from tests import faults
from tests.harness import curves, ds_config, prepared, the_error
from tests.jobs import Job, saved, saved_steps, train

ENDLESS = {"steps": 100_000, "batch": 160, "log_every": 1, "validate_every": 100_000, "save_every": 100_000}


@pytest.mark.parametrize(("name", "rank"), [("SIGUSR1", 1), ("SIGTERM", 0), ("SIGINT", 1)])
def test_a_signal_to_any_rank_saves_and_stops_them_all(toy_data, tmp_path, name, rank):
    with Job(2, data=toy_data, out=tmp_path, **ENDLESS) as job:
        job.wait_to_see("step 2/")
        job.send(signal.Signals[name], rank)
        output = job.finish(os.EX_TEMPFAIL)
    (step,) = saved_steps(tmp_path)
    assert f"Stopped at step {step}" in output
    assert max(curves(tmp_path)["train/loss"]) == step
    assert "validation" not in output


def test_ctrl_c_saves_though_it_has_closed_the_output(toy_data, tmp_path):
    fault = partial(faults.at_steps, [2], 0, faults.ctrl_c_in_a_pipeline)
    train(status=os.EX_TEMPFAIL, fault=fault, data=toy_data, out=tmp_path, **ENDLESS)
    assert saved_steps(tmp_path) == [2]


def test_ctrl_c_ends_a_wait_for_ranks_that_never_come(toy_data, tmp_path):
    with Job(env={"WORLD_SIZE": 2}, data=toy_data, out=tmp_path) as job:
        job.wait_to_see("Waiting for 2 ranks at 127.0.0.1")
        job.send(signal.SIGINT)
        job.finish(-signal.SIGINT)


def test_one_ranks_death_ends_the_others_without_a_launchers_help(toy_data, tmp_path):
    with Job(3, data=toy_data, out=tmp_path, **ENDLESS) as job:
        job.wait_to_see("step 2/")
        job.send(signal.SIGKILL, rank=1)
        for survivor in job.ranks[::2]:
            survivor.join(30)  # the time that the docs state
            assert survivor.exitcode == os.EX_IOERR, job.output
        assert "lost contact with another rank" in job.output


def test_a_hang_ends_the_job_and_shows_where(toy_data, tmp_path):
    fault = partial(faults.at_steps, [3], 1, faults.hang)
    with Job(2, fault=fault, data=toy_data, out=tmp_path, hang_minutes=0.2, **ENDLESS) as job:
        output = job.finish(os.EX_IOERR, rank=1)
    assert "(--hang_minutes)" in output


def test_a_validation_that_outlasts_the_limit_is_no_hang(toy_data, tmp_path):
    one_pack_at_once = ds_config(tmp_path, train_micro_batch_size_per_gpu=80)
    flags = {"ds_config": one_pack_at_once, "steps": 1, "validate_packs": 3, "hang_minutes": 0.25}
    train(fault=partial(faults.slow_validation, seconds_a_batch=5.5), data=toy_data, out=tmp_path, **flags)
    assert saved(tmp_path)[0].manifest.score


@pytest.mark.parametrize(
    "fault", [partial(faults.at_steps, [3], 1, faults.exhaust_memory), faults.validation_exhausts_memory]
)
def test_one_rank_out_of_memory_saves_and_names_the_settings_to_change(toy_data, tmp_path, fault):
    flags = ENDLESS | {"validate_every": 2 if fault is faults.validation_exhausts_memory else 9}
    line = the_error(train(2, status=2, fault=fault, data=toy_data, out=tmp_path, **flags))
    assert "lower train_micro_batch_size_per_gpu" in line
    (checkpoint,) = saved(tmp_path)
    assert (checkpoint.manifest.progress.step, checkpoint.manifest.optimizer.skipped_steps) == (2, 0)


def test_a_job_whose_data_is_replaced_saves_says_so_and_can_go_on(toy_data, tokenizer, tmp_path):
    data, run = shutil.copytree(toy_data, tmp_path / "data"), tmp_path / "run"
    with Job(2, data=data, out=run, **ENDLESS) as job:
        job.wait_to_see("step 2/")
        prepared(synthetic_dialogues(50, seed=1), Location(str(data)), tokenizer, holdout=5, overwrite=True)
        line = the_error(job.finish(2))
    assert f"{data}/train was replaced" in line
    assert "--overwrite" not in line
    (step,) = saved_steps(run)
    assert step == max(curves(run)["train/loss"])
    train(status=os.EX_TEMPFAIL, fault=partial(faults.stop_at, step + 1), data=toy_data, out=run, **ENDLESS)


@pytest.mark.parametrize(
    ("config", "bf16", "change"),
    [
        ("zero1", False, faults.nan_gradient),
        ("zero2", False, faults.infinite_loss),
        pytest.param("zero2", True, faults.nan_gradient, marks=pytest.mark.long),
        ("zero2_offload", True, faults.nan_gradient),
        ("zero3", False, faults.nan_gradient),
        pytest.param("zero3", True, faults.infinite_loss, marks=pytest.mark.long),
    ],
)
def test_a_step_that_is_not_finite_on_one_rank_is_skipped_on_all(toy_data, tmp_path, config, bf16, change):
    config = ds_config(tmp_path, config, bf16={"enabled": bf16}, train_micro_batch_size_per_gpu=80)
    flags = {"data": toy_data, "ds_config": config, "steps": 5, "batch": 320, "log_every": 1, "validate_every": 1}
    output = train(2, fault=partial(faults.at_steps, [1, 3], 1, change), out=tmp_path, warmup=1, narrow=True, **flags)
    assert "step 3 is not finite, and was skipped" in output
    logged, counts = curves(tmp_path), saved(tmp_path)[0].manifest.optimizer
    assert list(logged["train/skipped_steps"].values()) == [1, 1, 2, 2, 2]
    assert (counts.applied_steps, counts.skipped_steps, counts.skipped_in_a_row) == (3, 2, 0)
    first, second, third, fourth, fifth = logged["valid/perplexity"].values()
    assert first > second == third > fourth > fifth


def test_a_streak_of_such_steps_stops_the_run_and_keeps_the_sound_checkpoints(toy_data, tmp_path):
    (tmp_path / "requeue").touch()
    flags = ENDLESS | {"data": toy_data, "out": tmp_path, "save_every": 1, "keep": 2, "max_skipped_steps": 4}
    fault = partial(faults.at_steps, range(4, 100), 1, faults.nan_gradient)
    output = train(2, status=2, fault=fault, env={"DBERT_REQUEUE_FILE": tmp_path / "requeue"}, **flags)
    assert "4 steps in a row, up to step 7, were not finite" in the_error(output)
    assert saved_steps(tmp_path) == [2, 3]
    assert all(checkpoint.is_sound() for checkpoint in saved(tmp_path))
    assert not (tmp_path / "requeue").read_text()


def test_fp16s_search_for_its_scale_is_no_streak(toy_data, tmp_path):
    config = ds_config(tmp_path, "zero2_fp16", fp16={"enabled": True, "initial_scale_power": 24, "hysteresis": 1})
    flags = {"data": toy_data, "ds_config": config, "steps": 12, "max_skipped_steps": 2}
    train(fault=faults.allow_fp16, out=tmp_path, narrow=True, **flags)
    counts = saved(tmp_path)[0].manifest.optimizer
    assert 2 < counts.skipped_steps < 12
    assert counts.loss_scaler["cur_scale"] == 2 ** (24 - counts.skipped_steps)


@pytest.fixture
def small_disk(tmp_path):
    """Room for two checkpoints of the toy model, and not for three."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_is_named_and_costs_no_checkpoint(toy_data, small_disk):
    flags = ENDLESS | {"data": toy_data, "out": small_disk, "save_every": 1}
    assert "No space left" in the_error(train(2, os.EX_IOERR, env={"DBERT_RETRY_SECONDS": 1}, **flags))
    assert saved_steps(small_disk) == [1, 2]
    assert all(checkpoint.is_sound() for checkpoint in saved(small_disk))
