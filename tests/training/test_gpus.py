"""GPUs that torch cannot use. A CUDA build of torch and its driver are played by stand-ins."""

import ctypes
from types import SimpleNamespace

import pytest
import torch

from dbert.commands import doctor
from dbert.errors import UserError
from dbert.training.cluster import hardware
from dbert.training.cluster.hardware import require_usable_gpus
from dbert.training.cluster.ranks import joined_ranks
from tests.harness import refusal


@pytest.fixture
def machine(monkeypatch):
    for name in ("DS_ACCELERATOR", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)

    def set_up(cuda="13.0", driver=13000, counted=1, failure=None, **environment):
        def start_cuda():
            if failure:
                raise RuntimeError(failure)

        def load(name):
            if not driver:
                raise OSError(f"{name}: cannot open shared object file")
            return SimpleNamespace(cuDriverGetVersion=lambda version: setattr(version._obj, "value", driver) or 0)

        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)
        monkeypatch.setattr(torch.cuda, "init", start_cuda)
        monkeypatch.setattr(hardware, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    return set_up


OLD_DRIVER = {"driver": 12040, "failure": "The NVIDIA driver on your system is too old (found version 12040)."}
ADVICE = "supports only CUDA 12.4; install driver 580 or later, or a torch built for CUDA 12"


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (OLD_DRIVER, f"the GPUs .*{ADVICE}"),
        (OLD_DRIVER | {"SLURM_GPUS_ON_NODE": "4"}, f"Slurm job's GPUs .*{ADVICE}"),
        ({"cuda": None, "counted": 0, "SLURM_JOB_GPUS": "0"}, "built without CUDA"),
        ({"driver": None, "counted": 0, "failure": "Found no driver", "SLURM_STEP_GPUS": "0,1"}, "Found no driver"),
        (
            {"counted": 0, "failure": "No CUDA GPUs", "SLURM_GPUS_ON_NODE": "1", "CUDA_VISIBLE_DEVICES": "7"},
            "No CUDA GPUs; check nvidia-smi and CUDA_VISIBLE_DEVICES=7",
        ),
    ],
)
def test_the_trainer_refuses_gpus_that_torch_cannot_use(machine, facts, cause):
    machine(**facts)
    with pytest.raises(UserError, match=f"{cause}.*DS_ACCELERATOR=cpu"), joined_ranks():
        pass


@pytest.mark.parametrize(
    "facts",
    [
        {"SLURM_GPUS_ON_NODE": "4"},
        {"cuda": None, "counted": 0, "SLURM_GPUS_ON_NODE": "0"},
        OLD_DRIVER | {"counted": 0},
        OLD_DRIVER | {"SLURM_GPUS_ON_NODE": "4", "DS_ACCELERATOR": "cpu"},
    ],
    ids=["they work", "the job has none", "all are hidden", "the CPU is asked for"],
)
def test_gpus_that_work_or_are_not_wanted_are_no_obstacle(machine, facts):
    machine(**facts)
    require_usable_gpus()


def test_the_doctor_explains_an_old_driver(machine, monkeypatch, capsys):
    machine(**OLD_DRIVER)
    monkeypatch.setattr(doctor, "_kernels", lambda: "not the subject")
    assert ADVICE in refusal(capsys, "doctor")
