from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from benchmarks.defaults import DEFAULT_MODEL
from dbert.checkpoint.format import Progress
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.cluster.ranks import _take_device
from dbert.training.loader import Loader
from dbert.training.settings.schedule import Schedule, ScheduleSettings

CORES = 8


@pytest.fixture(autouse=True)
def _many_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(CORES)
    yield
    torch.set_num_threads(before)


def test_loader_threads_start_no_team_and_other_threads_keep_theirs(toy_data):
    team_sizes = set()

    class Watched(Loader):
        def part(self, schedule, step):
            part = super().part(schedule, step)
            team_sizes.add(torch.get_num_threads())
            return part

    split = Split.open(Location(str(toy_data)), "train")
    schedule = Schedule.plan(ScheduleSettings(steps=4, batch=100, lr=1.0), split.manifest.totals, Progress())
    rank = SimpleNamespace(
        index=0, count=1, device=torch.device("cpu"), start_all_reduce_sum=lambda values: values.copy
    )
    list(Watched(Batches(Mixture.of(split), DEFAULT_MODEL), 1, rank).batches(schedule))

    assert team_sizes == {1}
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == CORES


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_ranks_of_a_machine_share_its_cores(monkeypatch, device):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("LOCAL_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "0")
    _take_device(SimpleNamespace(device_name=lambda index=0: device, device_count=lambda: 4, set_device=lambda _: None))
    assert torch.get_num_threads() == CORES // 4
