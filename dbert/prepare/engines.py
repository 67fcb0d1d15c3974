"""What runs the tasks of a stage: this process, or a pool of processes on this machine."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol, TypeVar

from dbert.errors import UserError
from dbert.prepare.engine_settings import EngineSettings

T = TypeVar("T")
R = TypeVar("R")


class Engine(Protocol):
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. The first failure in order is raised as it was, and the rest are cancelled.

        The function and the items must be picklable. A task may be run twice, or be killed at any point.
        """


@contextmanager
def started_engine(settings: EngineSettings, scratch: Path) -> Iterator[Engine]:
    """On leaving, the workers end without finishing their tasks."""
    workers = settings.workers or len(os.sched_getaffinity(0))
    if workers == 1:
        yield _ThisProcess()
    else:
        with closing(_Pool(workers)) as pool:
            yield pool


class _ThisProcess:
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return map(function, items)


class _Pool:
    """Starts a worker only when there is a task for it."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._executor: ProcessPoolExecutor | None = None
        self._workers_end, self._lifeline = multiprocessing.Pipe(duplex=False)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if not self._executor:
            # Spawned, since the threads of fsspec and of tokenizers do not survive a fork.
            spawning = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(self._workers, spawning, _start_worker, (self._workers_end,))
        try:
            with _holding_ctrl_c():
                results = self._executor.map(function, items)
            yield from results
        except BrokenExecutor as error:
            raise UserError("a worker was killed, perhaps for lack of memory; try fewer --workers") from error

    def close(self) -> None:
        self._lifeline.close()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._workers_end.close()


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C is for the parent. A worker that starts here inherits the mask, and so is deaf to it from birth."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _start_worker(lifeline: Connection) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: Connection) -> None:
    """The executor cannot stop a task, and its workers would wait for ever on a parent that was killed."""
    lifeline.poll(None)
    os._exit(1)
