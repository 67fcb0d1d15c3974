"""Shuffles a whole corpus in bounded memory. Corpora come sorted by topic, and training only permutes shards."""

import hashlib
from collections.abc import Iterable, Iterator

from pydantic_core import from_json, to_json

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.splits import SPLITS
from dbert.scratch import scratch_database

Chunk = list[bytes]  # dialogues as they were spilt, which a worker can be sent at little cost

_CHUNK_BYTES = 2**18  # small enough for what a worker makes of it to stay in the cache


class Shuffle:
    """Each split's order depends on its dialogues' places in the input alone."""

    def __init__(self, dialogues: Iterable[Dialogue], default_split: str, dedupe: bool) -> None:
        self._database, self._dedupe = scratch_database(), dedupe
        self._database.execute("CREATE TABLE dialogues (split INTEGER, place INTEGER, dialogue BLOB)")
        numbers = {name: number for number, name in enumerate(SPLITS)}
        rows = (
            (numbers[split or default_split], _place_of(index), to_json((turns, context_only)))
            for index, (turns, context_only, split, _) in enumerate(dialogues)
        )
        self._database.executemany("INSERT INTO dialogues VALUES (?, ?, ?)", rows)
        counts = self._database.execute(
            "SELECT split, count(*), sum(copies) FROM "
            "(SELECT split, count(*) AS copies FROM dialogues GROUP BY split, dialogue) GROUP BY split"
        ).fetchall()
        self.sizes = {SPLITS[split]: distinct if dedupe else total for split, distinct, total in counts}
        self.repeats = sum(total - distinct for _, distinct, total in counts)

    def of(self, split: str) -> Iterator[bytes]:
        order = "GROUP BY dialogue ORDER BY min(place), dialogue" if self._dedupe else "ORDER BY place, rowid"
        rows = self._database.execute(f"SELECT dialogue FROM dialogues WHERE split = ? {order}", [SPLITS.index(split)])
        yield from (dialogue for (dialogue,) in rows)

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


def dialogues_in(chunk: Chunk) -> list[Dialogue]:
    spilt = from_json(b"[%b]" % b",".join(chunk), cache_strings=False)
    return [Dialogue(turns, tuple(context_only)) for turns, context_only in spilt]


def _place_of(index: int) -> int:
    return int.from_bytes(hashlib.blake2b(index.to_bytes(8), digest_size=8).digest()) - 2**63
