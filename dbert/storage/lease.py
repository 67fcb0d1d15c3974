"""Lets one writer at a time into a folder, on a disk or in an object store, whatever machines the writers are on.

The writer claims a hidden file in the folder by exclusive create, and counts heartbeats in a second one. Another writer
takes the claim over if the holder is known to be dead, or if it sees the count stand still, so no two clocks are
compared. A silent holder may only be paused, so it reads its claim again before every change. That check is the fence.
"""

import itertools
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dbert.errors import UserError
from dbert.storage.exclusive import create_exclusively
from dbert.storage.location import Location
from dbert.storage.process import Process
from dbert.storage.retry import RetryPolicy

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
MISSED_HEARTBEATS = 20

_CLAIM, _HEARTBEAT = ".dbert-writer", ".dbert-heartbeat"

_own_tokens: set[str] = set()  # a process that has failed to delete its claim is alive, and yet holds nothing


class LeaseLost(UserError):
    """Another writer has taken the folder over."""


class _Holder(BaseModel):
    token: str
    process: Process
    name: str


@contextmanager
def leased(folder: Location) -> Iterator[Location]:
    """Yields the folder to make all changes through, in workers too. Raises `UserError` if it has a live writer."""
    job = f"Slurm job {number}" if (number := os.environ.get("SLURM_JOB_ID")) else f"process {os.getpid()}"
    holder = _Holder(token=uuid.uuid4().hex, process=Process.this(), name=f"{job} on {socket.gethostname()}")
    claim = holder.model_dump_json().encode()
    _own_tokens.add(holder.token)
    try:
        with _removing_new_empty_folders(folder):
            _acquire(folder, claim)
            # An outage must not delay the exit. A claim that stays behind is taken over like a killed job's.
            with _sending_heartbeats(_fenced(Location(folder.url, RetryPolicy(tries_once=True)), claim)):
                yield _fenced(folder, claim)
    finally:
        _own_tokens.remove(holder.token)


def _acquire(folder: Location, claim: bytes) -> None:
    file = folder / _CLAIM
    while (found := file.read_if_present()) != claim:
        if found is None:
            create_exclusively(file, claim)
        else:
            _refuse_if_alive(folder, found)
            # Two writers may both get here. If the slower deletes the faster one's new claim, the fence stops that one.
            if file.read_if_present() == found:
                file.delete()


def _refuse_if_alive(folder: Location, claim: bytes) -> None:
    try:
        holder = _Holder.model_validate_json(claim)
    except ValidationError:  # damaged, or from another version of dbert
        name, is_alive = "an unknown job", None
    else:
        name, is_alive = holder.name, _is_alive_here(holder)
    if is_alive is None:
        seconds = HEARTBEAT_SECONDS * MISSED_HEARTBEATS
        logger.info("%s is claimed by %s; waiting up to %g s for a sign of life", folder, name, seconds)
        is_alive = _shows_a_heartbeat(folder, claim)
    if is_alive:
        raise UserError(f"another dbert command ({name}) is writing to {folder}; wait for it, or change --out")


def _is_alive_here(holder: _Holder) -> bool | None:
    """Returns whether the holder still runs, or None if it is on another machine."""
    if holder.process == Process.this():
        return holder.token in _own_tokens
    return not holder.process.is_known_to_be_dead if holder.process.is_on_this_machine else None


def _shows_a_heartbeat(folder: Location, claim: bytes) -> bool:
    first = (folder / _HEARTBEAT).read_if_present()
    for _ in range(MISSED_HEARTBEATS):
        time.sleep(HEARTBEAT_SECONDS)
        latest = (folder / _HEARTBEAT).read_if_present()
        if (folder / _CLAIM).read_if_present() != claim:
            return False
        if latest not in (first, None):
            return True
    return False


@contextmanager
def _sending_heartbeats(folder: Location) -> Iterator[None]:
    """Sends heartbeats during the block, then gives the claim up. `LeaseLost` replaces any error of the block."""
    has_ended = threading.Event()

    def beat() -> None:
        for count in itertools.count():
            if has_ended.wait(HEARTBEAT_SECONDS):
                return
            with suppress(UserError):
                (folder / _HEARTBEAT).publish(b"%d\n" % count)

    (thread := threading.Thread(target=beat, name="heartbeat", daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        try:
            (folder / _HEARTBEAT).delete()
            (folder / _CLAIM).delete()
        except LeaseLost:
            raise
        except UserError as error:
            logger.info("%s; the next writer will take the claim over", error)


def _fenced(folder: Location, claim: bytes) -> Location:
    """Returns the folder, such that each write or delete under it first checks that the claim is still held."""
    return Location(folder.url, folder.retry.fenced(partial(_check_held, folder, claim)))


def _check_held(folder: Location, claim: bytes) -> None:
    if (folder / _CLAIM).read_if_present() != claim:
        raise LeaseLost(f"another dbert command has taken over {folder}, or deleted it, so this one stops")


@contextmanager
def _removing_new_empty_folders(folder: Location) -> Iterator[None]:
    """Removes the local folders that the block creates and leaves empty, as a command that fails does."""
    paths = [Path(folder.real_path), *Path(folder.real_path).parents] if folder.is_local else []
    new = list(itertools.takewhile(lambda path: not os.path.lexists(path), paths))
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()
