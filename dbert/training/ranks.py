"""The processes of one run, and the little that they tell each other besides gradients."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator

from dbert.errors import UserError

T = TypeVar("T")

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Ranks:
    index: int
    count: int
    device: torch.device
    _hosts: Any  # a gloo group: talk between hosts does not wait for the GPU's queue to drain

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def add_up(self, values: Sequence[float]) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self._hosts)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        dist.all_gather_object(values, value, group=self._hosts)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block ends in a `UserError` on any rank, it does on all. It must hold no collective."""
        failure = None
        try:
            yield
        except UserError as error:
            failure = str(error)
        if any(self.add_up([failure is not None])):
            raise UserError(next(filter(None, self.gather(failure))))

    def ask_first(self, question: Callable[[], T]) -> T:
        """Rank 0 works it out, and every rank gets the answer or the error."""
        answer: list[Any] = [None]
        with self.together():
            if self.is_first:
                answer = [question()]
        dist.broadcast_object_list(answer, src=0, group=self._hosts)
        return answer[0]


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """Joins the launcher's other processes, or makes a world of one without a launcher."""
    accelerator = get_accelerator()
    backend = accelerator.communication_backend_name()
    device = torch.device(accelerator.device_name(int(os.environ.setdefault("LOCAL_RANK", "0"))))
    if device.type == "cpu":
        _share_cores()
    else:
        accelerator.set_device(device.index)

    _join(backend)
    # On a CPU, DeepSpeed would compile this op for a minute, and a killed build leaves a lock that hangs the next one.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.utils.logger.setLevel(logging.WARNING)
    deepspeed.init_distributed(backend)

    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), device, dist.new_group(backend="gloo"))
    except UserError:
        dist.destroy_process_group()
        raise
    # Not after a bug: the other ranks are then inside a collective, and this would wait for them.
    dist.destroy_process_group()


def _join(backend: str) -> None:
    """A run on one machine listens on loopback alone. torch would open its unauthenticated ports to the network."""
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    is_on_one_machine = ranks == 1 or os.environ.get("MASTER_ADDR") == _LOOPBACK
    if is_on_one_machine:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store: dist.Store | None = None
    if ranks == 1:
        store = dist.HashStore()
    elif is_on_one_machine and not dist.is_torchelastic_launched():  # torchrun serves the store itself
        port = int(os.environ["MASTER_PORT"])
        try:
            listener = socket.create_server((_LOOPBACK, port)).detach() if rank == 0 else None
        except OSError as error:
            raise UserError(f"cannot listen on port {port} ({error.strerror}); give the launcher another") from error
        store = dist.TCPStore(_LOOPBACK, port, ranks, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks)


def _share_cores() -> None:
    """Each rank would otherwise start a thread for every core."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_SIZE", "1"))))
