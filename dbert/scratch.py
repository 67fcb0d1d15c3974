"""Temporary storage for what does not fit in memory. It has no name on disk, so a killed process leaves nothing."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from dbert.errors import UserError, one_line

_CACHE_KIB = 32 * 1024


def scratch_database() -> sqlite3.Connection:
    """SQLite's ORDER BY and GROUP BY are external sorts."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB};")
    return database


@contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    """Sources and `--out` report their own errors, which leaves the temporary files."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(
            f"cannot write temporary files: {one_line(error)}; "
            "set $TMPDIR to a folder with room for three times the text, and for the shards"
        ) from error
