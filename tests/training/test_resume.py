import subprocess

import psutil
import pytest

from dbert.checkpoint.format import checkpoints
from dbert.storage import Location
from tests.harness import curves, ds_config, running, train, trainer, wait_for


def newest(run):
    return next(checkpoints(Location(str(run))), None)


def kill_after_a_save(command, run):
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
        wait_for(lambda: newest(run) or launcher.poll() is not None)
        for process in psutil.Process(launcher.pid).children(recursive=True):
            process.kill()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_killed_after_a_save_ends_bit_identical_to_an_unbroken_one(toy_data, tmp_path, precision):
    config = ds_config(tmp_path, bf16={"enabled": precision == "bf16"}, train_micro_batch_size_per_gpu=80)
    flags = {"data": toy_data, "ds_config": config, "model__dropout": 0.1, "batch": 240, "warmup": 2}
    flags |= {"steps": 6, "save_every": 2, "log_every": 1}
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    assert f"ZeRO-2, {precision}" in train(2, out=unbroken, **flags)

    kill_after_a_save(trainer(2, out=broken, **flags), broken)
    saved = newest(broken)
    assert saved.manifest.progress.step < 6
    (broken / "checkpoints/step-5.attempt-1").mkdir()  # as a kill in the middle of a save would leave it
    (broken / "checkpoints/step-5.attempt-1/rank-00000.safetensors").write_bytes(b"half")
    assert f"Resuming from {saved.folder}" in train(2, out=broken, **flags)

    assert newest(broken).folder.url.endswith("step-6.attempt-2")
    assert newest(broken).manifest == newest(unbroken).manifest  # with each file's SHA-256
    losses = curves(unbroken)["train/loss"]
    assert curves(broken)["train/loss"] == losses
    assert losses[6] < 0.8 * losses[1]
