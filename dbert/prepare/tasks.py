"""Runs the stages of `prepare` as tasks, and keeps what each task made, so that none is done twice.

A task is a plain function of an item and an empty folder. Its result is stored as JSON, by its return type.
"""

import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, get_type_hints

import pyarrow as pa
from pydantic import TypeAdapter
from tqdm import tqdm

from dbert.data.order import part_of
from dbert.prepare.executors.choice import Executor
from dbert.prepare.executors.workers import R, T
from dbert.prepare.scratch import UNKEYED, delete_tree
from dbert.prepare.tables import Exchange

logger = logging.getLogger(__name__)

_RESULT = "result.json"
_SMALLEST_SHARE = 1 / 8  # of `task_bytes`
_ENOUGH_TASKS = 4096
_MOST_DELETING = 256


@dataclass(frozen=True)
class Stage(Generic[R]):
    """Holds the results of a finished stage. Iterating gives each task's folder and result."""

    folder: Path
    results: list[R]

    def __iter__(self) -> Iterator[tuple[Path, R]]:
        return ((self.folder / str(number), result) for number, result in enumerate(self.results))

    @property
    def sent(self) -> Exchange:
        return Exchange(self.folder, len(self.results))


@dataclass(frozen=True)
class Tasks:
    folder: Path
    executor: Executor | None
    task_bytes: int  # the most text that one task holds in memory

    def keyed(self, kind: str, key: str | None) -> "Tasks":
        """Returns the tasks whose results also depend on `key`, and deletes those that were kept for another key.

        The key is None if it cannot be known. Then no result is ever used again.
        """
        folder = self.folder / f"{kind}-{key or UNKEYED}"
        for kept in list(self.folder.glob(f"{kind}-*")):
            if kept != folder or not key:
                delete_tree(kept)
        return replace(self, folder=folder)

    def for_corpus_of(self, size: int) -> "Tasks":
        """Drops the executor for a corpus of `size` bytes that takes less time than a worker needs to start."""
        return self if self.count_for(size) > 1 else replace(self, executor=None)

    def count_for(self, size: int, is_light: bool = False) -> int:
        """Returns the number of tasks for `size` bytes. Heavy work is cut finer, to keep more cores busy."""
        finest = 1 if is_light else min(int(size / (self.task_bytes * _SMALLEST_SHARE)), _ENOUGH_TASKS)
        return max(-(-size // self.task_bytes), finest, 1)

    def grouped(self, items: list[T], size: int, is_light: bool = False) -> list[list[T]]:
        """Divides items of `size` bytes in all into consecutive groups, one for each task."""
        count = min(len(items), self.count_for(size, is_light))
        parts = (part_of(range(len(items)), index, count) for index in range(count))
        return [items[part.start : part.stop] for part in parts]

    def run(self, name: str, task: Callable[[T, Path], R], items: Sequence[T]) -> Stage[R]:
        """Runs the task on each item that has no stored result yet. The same `name` must mean the same work."""
        folder = self.folder / name.replace(" ", "-")
        folder.mkdir(parents=True, exist_ok=True)
        results = {int(done.name): (done / _RESULT).read_bytes() for done in folder.glob("[0-9]*")}
        if results:
            logger.info(f"{name}: {len(results):,} of {len(items):,} tasks were done already")
        left = {number: item for number, item in enumerate(items) if number not in results}
        results |= zip(left, self.map(name, partial(_run_in, folder, task), list(left.items())), strict=True)
        parse = _result_type(task).validate_json
        return Stage(folder, [parse(results[number]) for number in range(len(items))])

    def discard(self, stage: Iterable[tuple[Path, Any]], pattern: str = "*.arrow") -> None:
        """Deletes a stage's tables, once the stage that reads them is done. Its tasks still count as done."""
        self._delete([folder for folder, _ in stage], pattern)

    def clear(self) -> None:
        """Deletes all tasks' files. It renames their folder first, so that what a kill leaves is never reused."""
        doomed = self.folder.rename(self.folder.with_name(uuid.uuid4().hex))
        self._delete([*doomed.glob("*/*/[0-9]*"), *doomed.glob("*/tokens-*/*/[0-9]*")], "*")

    def _delete(self, folders: list[Path], pattern: str) -> None:
        """Deletes the matching files on the workers, since the time that it takes grows with the bytes."""
        shares = min(_MOST_DELETING, len(folders) // 2 or 1)
        groups = [folders[share::shares] for share in range(shares)]
        list((self.executor.map if self.executor else map)(partial(_delete_files, pattern), groups))

    def map(self, name: str, task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Runs tasks whose results are not kept. A lone task runs in this process, so it may read a pipe."""
        if len(items) < 2 or not self.executor:
            return map(task, items)
        is_watched = os.isatty(2)
        if not is_watched:
            logger.info(f"{name}: {len(items):,} tasks")
        results = self.executor.map(task, items)
        return iter(tqdm(results, name, len(items), leave=False, unit=" tasks", disable=not is_watched, delay=1))


def _run_in(stage: Path, task: Callable[[T, Path], Any], numbered: tuple[int, T]) -> bytes:
    """Runs one task in a temporary folder, commits that by renaming it, and returns the result as JSON."""
    number, item = numbered
    folder, draft = stage / str(number), stage / f".{uuid.uuid4().hex}"
    draft.mkdir()
    result = _result_type(task).dump_json(task(item, draft))
    pa.default_memory_pool().release_unused()  # or it would lie beside the memory of the next stage
    (draft / _RESULT).write_bytes(result)
    for path in draft.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())  # or a node that fails could leave a finished task with empty files
    try:
        draft.rename(folder)
    except OSError:
        if not folder.exists():
            raise
        shutil.rmtree(draft)  # the executor thought this task lost, and ran it twice
        return (folder / _RESULT).read_bytes()  # a user's reader may not have read the same both times
    return result


def _delete_files(pattern: str, folders: list[Path]) -> None:
    for folder in folders:
        for file in folder.glob(pattern):
            file.unlink(missing_ok=True)


def _result_type(task: Callable[..., R]) -> TypeAdapter[R]:
    return _adapter(get_type_hints(task.func if isinstance(task, partial) else task)["return"])


_adapter = cache(TypeAdapter)
