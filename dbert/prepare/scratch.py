"""The folder in which tasks keep their files. It outlasts a kill, so that the same command goes on from there."""

import hashlib
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

import filelock
from fsspec.implementations.local import make_path_posix

from dbert.errors import UserError
from dbert.prepare.engines.settings import EngineSettings
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location

logger = logging.getLogger(__name__)

_SHARE_WORTH_KEEPING = 1 / 4  # of one task's text. Less is redone in seconds, and users' text should not lie about


@contextmanager
def scratch_folder(out: Location, settings: PrepareSettings, work: str | None) -> Iterator[Path]:
    """One for each split of a data set. `work` tells this command and its input from others, where that is known."""
    split = settings.default_split
    home = _parent(out, settings.engine) / f".dbert-prepare-{_digest(os.getuid(), out.real_path, split)}"
    home.mkdir(0o700, parents=True, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        raise UserError(f"{home} belongs to another user; choose another --scratch")
    try:
        lock = filelock.FileLock(home / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another `dbert prepare` is writing {out / split}; wait for it, or change --out") from None
    with lock:
        folder = home / (_digest(_code(), work) if work else uuid.uuid4().hex)
        for other in home.iterdir():
            if other.is_dir() and other != folder:
                _delete(other)
        folder.mkdir(0o700, exist_ok=True)
        is_kept = False
        try:
            yield folder
        except (KeyboardInterrupt, OSError, UserError):
            sizes = accumulate(file.stat().st_size for file in folder.rglob("*.arrow"))
            with suppress(FileNotFoundError):
                is_kept = bool(work) and any(size > settings.task_bytes * _SHARE_WORTH_KEEPING for size in sizes)
            if is_kept:
                logger.info("Finished tasks are kept in %s, and the same command goes on from them", home)
            raise
        finally:
            if not is_kept:
                _delete(home)


def _parent(out: Location, settings: EngineSettings) -> Path:
    if "://" in (settings.scratch or "") or (settings.is_spread and not settings.scratch and "://" in out.url):
        raise UserError("--scratch must name a folder on a disk, which with Slurm all nodes share")
    default = out.real_path if settings.is_spread else tempfile.gettempdir()
    return Path(make_path_posix(settings.scratch or default)).resolve()


def _delete(folder: Path) -> None:
    """Renamed first, so that a part of it is never taken for finished tasks."""
    shutil.rmtree(doomed := folder.with_name(f"{folder.name}.deleted"), ignore_errors=True)
    with suppress(OSError):
        shutil.rmtree(folder.rename(doomed), ignore_errors=True)


def _code() -> list[bytes]:
    """Another dbert may do a task otherwise, whatever its version number."""
    return [file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
