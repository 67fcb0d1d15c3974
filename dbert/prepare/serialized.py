"""Serializes dialogues as JSON in a table's `dialogue` column, which tasks can move without parsing it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from pydantic_core import from_json, to_json

from dbert.packing.hashing import RollingHash
from dbert.packing.indices import offsets_of

CHUNK_BYTES = 2**18  # small enough for what a task makes of it to stay in the cache


class SerializedDialogue(NamedTuple):
    turns: list[str]
    context_only: list[int]  # the turns, after the first, that are not trained as replies
    is_path: bool = False  # it is a path of a reply tree; recorded only if some turns are context only

    @property
    def replies(self) -> dict[int, str]:
        skipped = {0, *self.context_only}
        return {place: text for place, text in enumerate(self.turns) if place not in skipped}


def serialize(turns: Sequence[str], context_only: Iterable[int], has_group: object) -> bytes:
    return to_json((turns, context_only, True) if has_group and context_only else (turns, context_only))


def dialogues_in(table: pa.Table) -> Iterator[SerializedDialogue]:
    for chunk in chunks_of(table):
        array = b"[%b]" % b",".join(chunk["dialogue"].to_pylist())
        yield from starmap(SerializedDialogue, from_json(array, cache_strings=False))


def hashed_turns(chunk: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each turn's hash (salted by its split) and bytes, and each dialogue's turn count. It parses no JSON."""
    if b"\\" in (content := b"".join(chunk["dialogue"].to_pylist())):
        content = content.replace(b"\\\\", b"\\/").replace(b'\\"', b"\\'")  # the quotes that are left delimit turns
    starts, ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord('"')).reshape(-1, 2).T
    lengths = np.diff(starts.searchsorted(offsets_of(sizes_in(chunk))))
    hashes = RollingHash(content).hash_spans(starts, ends) ^ chunk["split"].to_numpy().repeat(lengths)
    return hashes, ends - starts - 1, lengths


def sizes_in(table: pa.Table) -> np.ndarray:
    """Returns [dialogues]: the size of each serialized dialogue, in bytes."""
    return pyarrow.compute.binary_length(table["dialogue"]).to_numpy()


def chunks_of(table: pa.Table) -> Iterator[pa.Table]:
    start = 0
    for stop in chunk_ends([sizes_in(table)]):
        yield table[start : (start := stop)]


def chunk_ends(sizes: Iterable[np.ndarray]) -> list[int]:
    """Returns the row at which each chunk of about `CHUNK_BYTES` ends, however the sizes are divided among arrays."""
    ends, passed, room = [0], 0, CHUNK_BYTES
    for totals in map(np.cumsum, filter(len, sizes)):
        while (last := int(totals.searchsorted(room))) < len(totals):
            ends.append(passed + last + 1)
            room = totals[last] + CHUNK_BYTES
        passed, room = passed + len(totals), room - totals[-1]
    return ends[1:] + [passed] * (passed > ends[-1])


def digests(contents: Iterable[bytes]) -> np.ndarray:
    """Returns [contents] uint64: the hash of each. Among a billion, the odds that any two collide are 3%."""
    fresh, joined = hashlib.blake2b(digest_size=8).copy, bytearray()  # a copy is quicker than a new one
    for content in contents:
        (digest := fresh()).update(content)
        joined += digest.digest()
    return np.frombuffer(joined, ">u8").astype(np.uint64)
