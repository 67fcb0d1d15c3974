import shutil

import pytest
import torch
import torch.distributed as dist

from dbert.checkpoint.format import Score
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.plan import make_plan
from dbert.training.settings.settings import read_request
from tests.harness import as_arguments
from tests.jobs import saved, train

SHORT = {"steps": 3, "save_every": 1, "validate_every": 1, "log_every": 1, "warmup": 1}
MIXED = {"steps": 8, "batch": 240, "warmup": 2, "lr": 1e-3, "ds_config": "fp32", "sample_replies": False}
MIXED |= {"log_every": 1, "validate_every": 4, "save_every": 3, "keep": 9, "model__width": 32}


def make_best(run, step):
    checkpoint = next(c for c in saved(run) if c.manifest.progress.step == step)
    checkpoint.manifest.model_copy(update={"score": Score(perplexity=1.0, context_gain=0.5)}).publish(checkpoint.folder)


@pytest.fixture(scope="session")
def _finished_run(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(data=toy_data, out=folder, **SHORT)
    return folder


@pytest.fixture
def run(_finished_run, tmp_path):
    """A copy of a finished run, with a scored checkpoint of each of its three steps."""
    return shutil.copytree(_finished_run, tmp_path / "run")


@pytest.fixture(scope="session")
def mixed_run(toy_corpora, tmp_path_factory):
    """Finished, with checkpoints of steps 3, 4, 6 and 8. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("mixed") / "mixed"
    train(data=toy_corpora, mix=(50, 30, 20), out=folder, **MIXED)
    return folder


@pytest.fixture
def planned(tmp_path):
    """The trainer's preflight, in this process as a world of one."""

    def planned(**flags):
        request = read_request(as_arguments({"out": tmp_path / "planned"} | flags))
        return make_plan(request, Ranks(0, 1, torch.device("cpu"), None))

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield planned
    dist.destroy_process_group()
