"""Manages the folder in which tasks keep their files. It outlasts a kill, so that the same command can resume."""

import logging
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from fsspec.implementations.local import make_path_posix

from dbert.caches import cache_key
from dbert.errors import UserError
from dbert.prepare.settings import ExecutorSettings, PrepareSettings
from dbert.storage import Location

logger = logging.getLogger(__name__)

UNKEYED = "unkeyed"  # ends the name of a folder of tasks that no later command can use
_SHARE_WORTH_KEEPING = 1 / 4  # of one task's text. Less is redone in seconds, and users' text should not lie about


@contextmanager
def scratch_folder(out: Location, settings: PrepareSettings, resume_key: str) -> Iterator[Path]:
    """Gives a folder with the tasks kept for the same split, code and `resume_key`. The caller has leased `out`."""
    split = settings.default_split
    home = _scratch_root(out, settings.executor) / f".dbert-prepare-{cache_key(os.getuid(), out.real_path, split)}"
    home.mkdir(0o700, parents=True, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        raise UserError(f"{home} belongs to another user; choose another --scratch")
    folder, is_kept = _take_over(home, cache_key(_code_version(), resume_key)), False
    try:
        yield folder
    except (KeyboardInterrupt, OSError, UserError):
        for unkeyed in list(folder.glob(f"*/*-{UNKEYED}")):
            delete_tree(unkeyed)
        sizes = accumulate(file.stat().st_size for file in folder.rglob("*.arrow"))
        with suppress(FileNotFoundError):
            is_kept = any(size > settings.task_bytes * _SHARE_WORTH_KEEPING for size in sizes)
        if is_kept:
            logger.info("Finished tasks are kept in %s, and the same command goes on from them", home)
        raise
    finally:
        if not is_kept:
            delete_tree(folder)
            with suppress(OSError):  # a job that has taken over may be using it
                home.rmdir()


def _take_over(home: Path, key: str) -> Path:
    """Moves the tasks that were kept under this key to a new name, and deletes all else.

    Their last owner may only be paused. When it wakes, none of its paths leads to them.
    """
    folder = home / f"{key}-{uuid.uuid4().hex}"
    for kept in list(home.iterdir()):
        if kept.name.startswith(key) and not folder.exists():
            kept.rename(folder)
        else:
            delete_tree(kept)
    folder.mkdir(0o700, exist_ok=True)
    return folder


def _scratch_root(out: Location, settings: ExecutorSettings) -> Path:
    if "://" in (settings.scratch or "") or (settings.is_spread and not settings.scratch and "://" in out.url):
        raise UserError("--scratch must name a folder on a disk, which with Slurm all nodes share")
    default = out.real_path if settings.is_spread else tempfile.gettempdir()
    return Path(make_path_posix(settings.scratch or default)).resolve()


def delete_tree(folder: Path) -> None:
    """Renames the folder before deleting it, so that a part of it is never taken for finished tasks."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_name(f"deleted-{uuid.uuid4().hex}")), ignore_errors=True)


def _code_version() -> tuple[list[bytes], list[str], str]:
    """Returns dbert's sources and the versions of Python and all libraries, since any may change a task's result."""
    sources = [file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = {each.name for folder in sys.path for each in Path(folder).glob("*.dist-info")}  # with their versions
    return sources, sorted(libraries), sys.version
