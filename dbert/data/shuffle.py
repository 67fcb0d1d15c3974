"""Shuffles a whole corpus in bounded memory. Corpora come sorted by topic, and training only permutes shards."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from dbert.corpus.layouts import Dialogue


@contextmanager
def shuffled(dialogues: Iterable[Dialogue]) -> Iterator[tuple[int, Iterator[Dialogue]]]:
    """The number of dialogues, and the dialogues in an order that depends on that number alone."""
    # A database with no name is a temporary file that outlives nothing, and SQLite's ORDER BY is an external sort.
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE dialogues (place BLOB, turns TEXT)")
        rows = (
            (hashlib.blake2b(index.to_bytes(8), digest_size=8).digest(), json.dumps(turns, ensure_ascii=False))
            for index, turns in enumerate(dialogues)
        )
        count = database.executemany("INSERT INTO dialogues VALUES (?, ?)", rows).rowcount
        ordered = database.execute("SELECT turns FROM dialogues ORDER BY place, rowid")
        yield count, (json.loads(turns) for (turns,) in ordered)
