"""Stores what does not fit in memory. The files have no names on disk, so a killed process leaves nothing behind."""

import mmap
import os
import sqlite3
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from tempfile import TemporaryFile

from dbert.errors import UserError, one_line

_CACHE_KIB = 32 * 1024
_PAGE_BYTES = 16 * 1024  # sorts read and write a page at a time


def scratch_database() -> sqlite3.Connection:
    """Returns an SQLite database in a temporary file. Its ORDER BY and GROUP BY serve as external sorts."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA page_size={_PAGE_BYTES}; PRAGMA journal_mode=OFF; PRAGMA cache_size=-{_CACHE_KIB};")
    return database


class DisjointSets:
    """Does union-find over the numbers from 1 to `most`, in a temporary file. A set's root is its least number."""

    def __init__(self, most: int) -> None:
        with TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, 8 * (most + 1))  # or a full disk would end in SIGBUS
            self.parents = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def __contains__(self, number: int) -> bool:
        """Tells whether `join` has been called with this number."""
        return bool(self.parents[number])

    def find(self, number: int) -> int:
        parents = self.parents
        while (parent := parents[number]) and parent != number:
            parents[number] = number = parents[parent]
        return number

    def join(self, one: int, other: int) -> bool:
        """Merges the sets of two numbers, and returns whether they were different sets."""
        one, other = self.find(one), self.find(other)
        self.parents[one] = self.parents[other] = min(one, other)
        return one != other

    def roots(self, start: int, stop: int) -> array:
        """Returns the root of each number from `start` to `stop`, or 0 for a number that was never joined."""
        roots = array("q", self.parents[start:stop].tobytes())
        for number in compress(range(start, stop), roots):
            roots[number - start] = self.find(number)
        return roots


@contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    """Reports an I/O error as a lack of temporary space, since sources and `--out` report their own errors."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(
            f"cannot write temporary files: {one_line(error)}; "
            "set $TMPDIR or --scratch to a folder with room for twice the text and twice the shards"
        ) from error
