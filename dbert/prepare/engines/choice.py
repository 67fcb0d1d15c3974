"""What `prepare` asks of an engine, and which one it gets."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from dbert.prepare.engines.cluster import Cluster
from dbert.prepare.engines.pool import Pool
from dbert.prepare.engines.settings import EngineSettings

T = TypeVar("T")
R = TypeVar("R")


class Engine(Protocol):
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. The first failure in order is raised as it was, and the rest are cancelled.

        The function and the items must be picklable. A task may be run twice, or be killed at any point.
        """


@contextmanager
def started_engine(settings: EngineSettings, scratch: Path) -> Iterator[Engine]:
    """Workers start with the first task. On leaving, they end without finishing their tasks."""
    workers = settings.workers or len(os.sched_getaffinity(0))
    if settings.is_spread:
        with closing(Cluster(settings, scratch)) as cluster:
            yield cluster
    elif workers > 1:
        with closing(Pool(workers)) as pool:
            yield pool
    else:
        yield _ThisProcess()


class _ThisProcess:
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return map(function, items)
