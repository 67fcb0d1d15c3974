"""Runs tasks in a pool of processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import cached_property
from multiprocessing.connection import Connection

from dbert.errors import UserError
from dbert.prepare.executors.workers import OUT_OF_MEMORY, R, T, tune_worker


class Pool:
    def __init__(self, workers: int) -> None:
        self._workers, self._cleanup = workers, ExitStack()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        try:
            for result in self._submit(function, items):
                yield result.result()
        except futures.BrokenExecutor as error:
            raise UserError(f"a worker was killed, {OUT_OF_MEMORY}") from error

    def close(self) -> None:
        self._cleanup.close()

    def _submit(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[futures.Future[R]]:
        """Submits a few tasks at a time. Python 3.11 prints a traceback if the pool breaks as tasks come or go."""
        executor = self._executor
        results: deque[futures.Future[R]] = deque()
        unfinished: set[futures.Future[R]] = set()
        for item in items:
            with _holding_ctrl_c():
                results.append(executor.submit(_call_in_pool, function, item))
            unfinished.add(results[-1])
            if len(unfinished) == 2 * self._workers:
                _, unfinished = futures.wait(unfinished, return_when=futures.FIRST_COMPLETED)
            while results and results[0].done():
                yield results.popleft()
        yield from results

    @cached_property
    def _executor(self) -> futures.Executor:
        # Spawned, since the threads of fsspec and of tokenizers do not survive a fork.
        spawning = multiprocessing.get_context("spawn")
        workers_end, lifeline = spawning.Pipe(duplex=False)
        executor = futures.ProcessPoolExecutor(self._workers, spawning, _start_in_pool, (workers_end,))
        self._cleanup.callback(executor.shutdown, cancel_futures=True)
        self._cleanup.callback(lifeline.close)
        return executor


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Defers Ctrl-C, which is for the parent. A worker that starts meanwhile inherits the mask, and never gets it."""
    with ExitStack() as restore:
        # Other threads have no such mask, and Python would raise what they receive here, between a spawn's two steps.
        if threading.current_thread() is threading.main_thread():
            presses: list[int] = []
            restore.callback(lambda: signal.raise_signal(signal.SIGINT) if presses else None)
            handler = signal.signal(signal.SIGINT, lambda number, _: presses.append(number))
            restore.callback(signal.signal, signal.SIGINT, handler)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


_in_task = threading.Semaphore(0)  # a worker that ended while sending a result would leave the executor waiting


def _start_in_pool(lifeline: Connection) -> None:
    def exit_when_closed() -> None:
        """Ends the worker, since the pool cannot stop a task, and would wait for ever on a killed parent."""
        lifeline.poll(None)
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive() and not _in_task.acquire(timeout=0.1):
            pass
        os._exit(1)

    tune_worker()
    threading.Thread(target=exit_when_closed, daemon=True).start()


def _call_in_pool(function: Callable[[T], R], item: T) -> R:
    """Calls the function, and meanwhile lets `exit_when_closed` end this worker."""
    _in_task.release()
    try:
        return function(item)
    finally:
        _in_task.acquire()
