"""Replaces several files of a folder atomically, which neither a disk nor an object store can do by itself.

A work folder takes copies of the old files, and then the new ones. Only then does the folder change: one file, the
marker, is deleted first and put in place last. While it is absent, the old files are whole in the work folder, and
can be put back. Writers take turns by leasing the folder.
"""

import json
import logging
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dbert.errors import UserError
from dbert.storage.location import Location

logger = logging.getLogger(__name__)

_WORK_FOLDER = re.compile(r"replacing-[0-9a-f]{32}")
_JOURNAL = "journal.json"  # the names of the new files, with the marker last
_BLOCK_BYTES = 2**20


def replace_files(folder: Location, new: Sequence[Path], keep: Iterable[str]) -> None:
    """Puts the `new` files in the folder, all or none. The last one is the marker.

    `keep` names the old files to back up: those to be replaced, and all that belong with them.
    """
    replacement = _Replacement(folder, folder / f"replacing-{uuid.uuid4().hex}")
    try:
        replacement.stage(new, keep)
        replacement.swap()
    except FileNotFoundError as error:
        raise UserError(f"another process is writing to {folder}; wait for it, and try again") from error
    finally:
        try:
            if replacement in _Replacement.all_in(folder):
                replacement.finish_or_roll_back()
        except UserError as error:
            logger.warning("%s; %s keeps the old files until the next try", error, replacement.work)


def undo_unfinished(folder: Location) -> None:
    """Rolls back replacements that a kill cut off. One that is still staging its files fails, and changes nothing."""
    for replacement in _Replacement.all_in(folder):
        replacement.finish_or_roll_back()


def last_complete_copy(folder: Location, marker: str) -> Location:
    """Returns the folder, or the backup of its old files while their replacement is unfinished."""
    if marker in folder.children():
        return folder
    return next((found.old for found in _Replacement.all_in(folder) if marker in found.old.children()), folder)


def are_equal(first: Location, second: Location) -> bool:
    with suppress(FileNotFoundError), first.stream() as ones, second.stream() as others:
        while (block := ones.read(_BLOCK_BYTES)) == others.read(_BLOCK_BYTES):
            if not block:
                return True
    return False


@dataclass(frozen=True)
class _Replacement:
    folder: Location
    work: Location

    @classmethod
    def all_in(cls, folder: Location) -> list[Self]:
        return [cls(folder, folder / name) for name in folder.children() if _WORK_FOLDER.fullmatch(name)]

    @property
    def old(self) -> Location:
        return self.work / "old"

    @property
    def new(self) -> Location:
        return self.work / "new"

    def stage(self, new: Sequence[Path], keep: Iterable[str]) -> None:
        (self.work / _JOURNAL).publish(json.dumps([file.name for file in new]).encode())
        for name in keep:
            (self.folder / name).copy_to(self.old / name)
        for file in new:
            (self.new / file.name).publish(file)

    def swap(self) -> None:
        names = self._journal()
        (self.folder / names[-1]).delete()
        for name in names:
            (self.new / name).copy_to(self.folder / name)

    def finish_or_roll_back(self) -> None:
        """Leaves the folder all old or all new, and deletes the work folder. It can be cut off, and called again."""
        if _JOURNAL in self.work.children():
            self._roll_back(self._journal())
            (self.work / _JOURNAL).delete()
        for folder in (self.new, self.old, self.work):
            folder.delete_folder()

    def _roll_back(self, names: list[str]) -> None:
        present, old, new = self.folder.children(), self.old.children(), self.new.children()
        if names[-1] in present or names[-1] not in new:  # the swap has ended, or had not begun
            return
        for name in filter(new.__contains__, names):
            if name in present and not are_equal(self.folder / name, self.new / name):
                continue
            if name in old:
                (self.old / name).copy_to(self.folder / name)
            else:
                (self.folder / name).delete()

    def _journal(self) -> list[str]:
        return json.loads((self.work / _JOURNAL).read())
