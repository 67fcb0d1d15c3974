"""Joins a run's processes, and runs the collectives that they need besides those on gradients."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from dbert.errors import UserError
from dbert.training.cluster.hardware import require_usable_gpus
from dbert.training.cluster.signals import deferring_stop_signals
from dbert.training.cluster.slurm import LOOPBACK
from dbert.training.cluster.threads import share_cores
from dbert.training.zero.backend import get_accelerator, start_deepspeed

logger = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """Holds this process's rank, the world size and its device, and runs collectives on small host values."""

    index: int
    count: int
    device: torch.device
    _cpu_group: Any  # a gloo group, whose collectives do not wait for the GPU's queue to drain

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def all_reduce_sum(self, values: Sequence[float]) -> list[float]:
        return self.start_all_reduce_sum(values)()

    def start_all_reduce_sum(self, values: Sequence[float]) -> Callable[[], list[float]]:
        """Starts an all-reduce that sums each value over the ranks, and returns a function that waits for the sums."""
        totals = torch.tensor(values, dtype=torch.float64)
        work = dist.all_reduce(totals, group=self._cpu_group, async_op=True)

        def result() -> list[float]:
            work.wait()
            return totals.tolist()

        return result

    def any_of(self, *flags: bool) -> list[bool]:
        """Returns, for each flag, whether it is set on any rank."""
        return [total > 0 for total in self.all_reduce_sum(flags)]

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        dist.all_gather_object(values, value, group=self._cpu_group)
        return values

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Raises on every rank if the block raises a `UserError` on any. The block must contain no collective."""
        failure = None
        try:
            yield
        except UserError as error:
            failure = error
        if any(self.all_reduce_sum([failure is not None])):
            self.raise_on_all_ranks(failure)

    @contextmanager
    def first_node_first(self) -> Iterator[None]:
        """Runs the block on the first node's ranks, and then on all the others. It must contain no collective."""
        is_on_first_node = self.index == int(os.environ["LOCAL_RANK"])
        if not is_on_first_node:
            dist.barrier(self._cpu_group)
        yield
        if is_on_first_node:
            dist.barrier(self._cpu_group)

    def raise_on_all_ranks(self, failure: UserError | None) -> NoReturn:
        """Raises the lowest rank's failure on every rank. All ranks must call it, and at least one with a failure."""
        raise next(filter(None, self.gather(failure)))

    def on_rank_zero(self, compute: Callable[[], T]) -> T:
        """Calls `compute` on rank 0 alone, and gives every rank its result or its `UserError`."""
        answer: list[Any] = [None]
        with self.sharing_errors():
            if self.is_first:
                answer = [compute()]
        dist.broadcast_object_list(answer, src=0, group=self._cpu_group)
        return answer[0]


@contextmanager
def joined_ranks(timeout: timedelta = dist.default_pg_timeout) -> Iterator[Ranks]:
    """Joins the launcher's other processes, or makes a world of one without a launcher."""
    require_usable_gpus()
    accelerator = get_accelerator()
    backend = accelerator.communication_backend_name()
    device = _take_device(accelerator)
    with deferring_stop_signals():  # torch gives up a connection that a signal interrupts
        _init_process_group(backend, timeout)
        cpu_group = dist.new_group(backend="gloo", timeout=timeout)
    start_deepspeed(backend)

    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), device, cpu_group)
        dist.barrier(cpu_group)  # launchers kill all ranks as soon as one has exited with a status other than 0
    except UserError:
        dist.destroy_process_group()
        raise
    # A bug skips this line: the other ranks are then inside a collective, and it would wait for them.
    dist.destroy_process_group()


def _take_device(accelerator: Any) -> torch.device:
    """Selects and returns this rank's device, and limits the rank to its share of the cores."""
    local_rank = int(os.environ.setdefault("LOCAL_RANK", "0"))
    share_cores()
    if accelerator.device_name() == "cpu":
        return torch.device("cpu")
    visible = accelerator.device_count()
    if local_rank >= visible:
        if visible > 1 or "SLURM_LOCALID" not in os.environ:
            raise UserError(f"this node has more ranks than its {visible} GPUs; start one rank a GPU")
        local_rank, os.environ["LOCAL_RANK"] = 0, "0"  # Slurm shows each task its own GPU alone; DeepSpeed reads this
    accelerator.set_device(local_rank)
    return torch.device(accelerator.device_name(local_rank))


def _init_process_group(backend: str, timeout: timedelta) -> None:
    """Joins the other ranks. On one machine it listens only on loopback, since torch's ports have no authentication."""
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    is_on_one_machine = ranks == 1 or os.environ.get("MASTER_ADDR") == LOOPBACK
    if is_on_one_machine:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if ranks > 1:
        logger.info("Waiting for %d ranks at %s:%s", ranks, os.getenv("MASTER_ADDR"), os.getenv("MASTER_PORT"))
    store: dist.Store | None = None
    if ranks == 1:
        store = dist.HashStore()
    elif is_on_one_machine and not dist.is_torchelastic_launched():  # torchrun serves the store itself
        port = int(os.environ["MASTER_PORT"])
        try:
            listener = socket.create_server((LOOPBACK, port)).detach() if rank == 0 else None
        except OSError as error:
            raise UserError(f"cannot listen on port {port} ({error.strerror}); give the launcher another") from error
        store = dist.TCPStore(LOOPBACK, port, ranks, is_master=rank == 0, master_listen_fd=listener, timeout=timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
