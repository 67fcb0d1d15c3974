"""Defines what `prepare` asks of an executor, and chooses one by the settings."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from dbert.prepare.executors.cluster import SlurmCluster
from dbert.prepare.executors.pool import Pool
from dbert.prepare.executors.workers import R, T
from dbert.prepare.settings import ExecutorSettings


class Executor(Protocol):
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yields the results in order. The first failure in order is raised as it was, and the rest are cancelled.

        The function and the items must be picklable. A task may be run twice, or be killed at any point.
        """


@contextmanager
def started_executor(settings: ExecutorSettings, scratch: Path) -> Iterator[Executor]:
    """Gives an executor whose workers start with the first task. On leaving, they end without finishing their tasks."""
    workers = settings.workers or len(os.sched_getaffinity(0))
    if settings.is_spread:
        with closing(SlurmCluster(settings, scratch)) as cluster:
            yield cluster
    elif workers > 1:
        with closing(Pool(workers)) as pool:
            yield pool
    else:
        yield _SerialExecutor()


class _SerialExecutor:
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return map(function, items)
