"""Shuffles a whole corpus in bounded memory. Corpora come sorted by topic, and training only permutes shards."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import NamedTuple

from pydantic_core import from_json, to_json

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.splits import SPLITS
from dbert.storage.scratch import scratch_database

Chunk = list[bytes]  # dialogues as they were spilt, which a worker can be sent at little cost

_CHUNK_BYTES = 2**18  # small enough for what a worker makes of it to stay in the cache


class Spilt(NamedTuple):
    turns: list[str]
    context_only: list[int]
    is_path: bool = False  # of a tree; said only where some turns are context only


class Shuffle:
    """Each split's order depends on its dialogues' places in the input alone. A family's paths are scattered too.

    A repeat has the same turns and trains the same of them, so dropping it leaves no turn untrained.
    """

    def __init__(self, dialogues: Iterable[Dialogue], default_split: str, dedupe: bool) -> None:
        self._database, self._dedupe = scratch_database(), dedupe
        self._database.execute("CREATE TABLE dialogues (split, place, family, hash, dialogue)")
        self._database.executemany("INSERT INTO dialogues VALUES (?, ?, ?, ?, ?)", _rows(dialogues, default_split))
        counts = self._database.execute(
            "SELECT split, count(*), sum(copies) FROM "
            "(SELECT split, count(*) AS copies FROM dialogues GROUP BY hash, split) GROUP BY split"
        ).fetchall()
        self.sizes = {SPLITS[split]: distinct if dedupe else total for split, distinct, total in counts}
        self.repeats = sum(total - distinct for _, distinct, total in counts)

    def of(self, split: str) -> Iterator[bytes]:
        yield from map(itemgetter(0), self.with_families(split))

    def with_families(self, split: str) -> Iterator[tuple[bytes, int]]:
        """A family goes by a number, which is 0 for none."""
        order = "GROUP BY dialogue ORDER BY min(place), dialogue" if self._dedupe else "ORDER BY place, rowid"
        family = "max(family)" if self._dedupe else "family"
        query = f"SELECT dialogue, {family} FROM dialogues WHERE split = ? {order}"
        return self._database.execute(query, [SPLITS.index(split)])

    def kin(self, split: str) -> Iterator[tuple[int, int]]:
        """Each family that had a copy of a dialogue of which only one is kept, after a number for that dialogue."""
        if self._dedupe:
            yield from self._database.execute(
                "WITH paths AS (SELECT hash, family FROM dialogues WHERE split = ? AND family) SELECT * FROM paths "
                "WHERE hash IN (SELECT hash FROM paths GROUP BY hash HAVING min(family) < max(family))",
                [SPLITS.index(split)],
            )

    def close(self) -> None:
        self._database.close()


def chunks_of(dialogues: Iterable[bytes]) -> Iterator[Chunk]:
    """Cut by size alone, so that the number of workers changes nothing."""
    chunk, size = [], 0
    for dialogue in dialogues:
        chunk.append(dialogue)
        if (size := size + len(dialogue)) >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def dialogues_in(chunk: Chunk) -> list[Spilt]:
    return list(starmap(Spilt, from_json(b"[%b]" % b",".join(chunk), cache_strings=False)))


def _rows(dialogues: Iterable[Dialogue], default_split: str) -> Iterator[tuple[int, int, int, int, bytearray]]:
    numbers = {name: number for number, name in enumerate(SPLITS)}
    for index, (turns, context_only, split, family) in enumerate(dialogues):
        spilt = to_json((turns, context_only, True) if family and context_only else (turns, context_only))
        place = _digest(index.to_bytes(8)) - 2**63
        # sqlite3 binds a bytearray at once, and looks for an adapter for bytes.
        yield numbers[split or default_split], place, _number_of(family) if family else 0, hash(spilt), bytearray(spilt)


@lru_cache(maxsize=1)
def _number_of(family: str) -> int:
    return _digest(family.encode()) >> 1 | 1


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
