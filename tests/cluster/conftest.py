import sys

import pytest

from tests.cluster.slurm import Slurm
from tests.conftest import S3_PORT


@pytest.fixture(scope="module")
def _slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        slurm.serve(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", S3_PORT)
        yield slurm


@pytest.fixture
def slurm(_slurm):
    yield _slurm
    _slurm.clear()
