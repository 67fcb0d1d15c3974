import shutil

import pytest

from dbert.checkpoint.format import Score
from tests.jobs import saved, train

SHORT = {"steps": 3, "save_every": 1, "validate_every": 1, "log_every": 1, "warmup": 1}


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
