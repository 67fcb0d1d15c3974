"""Finds exact duplicates, near-duplicates and bland replies. The first copies in the shuffled order stay."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dbert.packing.hashing import RollingHash, hash_runs
from dbert.packing.indices import positions_in
from dbert.prepare.cleaning.deduplication import Deduplicator, Signatures
from dbert.prepare.cleaning.words import letters_in, ngrams_in, words_in
from dbert.prepare.serialized import SerializedDialogue, dialogues_in, digests, serialize

_PERMUTATIONS = 128
_ERROR_COSTS = (0.2, 0.8)  # of dropping a dialogue that is less similar, and of keeping one that is more
_SHINGLE_WORDS = 3
_FEWEST_SHINGLES = 12  # shorter replies are alike by chance


class ExactDuplicates(Deduplicator):
    """Finds dialogues with the same turns and the same replies, so that dropping one leaves no turn untrained."""

    NAME = "repeated dialogues"

    def signatures(self, bucket: pa.Table) -> Signatures:
        return Signatures(np.arange(len(bucket)), bucket["hash"].to_numpy(), np.zeros(len(bucket), np.uint64))


@dataclass(frozen=True)
class NearDuplicates(Deduplicator):
    """Finds near-duplicates by MinHash LSH. It compares only replies, since answers to one post share all else."""

    NAME = "near-duplicates"

    similarity: float

    def signatures(self, bucket: pa.Table) -> Signatures:
        return Signatures.from_rows(self._bands(dialogues_in(bucket)))

    def _bands(self, dialogues: Iterator[SerializedDialogue]) -> Iterator[np.ndarray]:
        """Yields the hash of each band of each dialogue's MinHash, or one hash of all its letters if it is short."""
        from datasketch import MinHash, MinHashLSH  # it imports SciPy, which takes a moment

        index, sketch = MinHashLSH(self.similarity, _PERMUTATIONS, _ERROR_COSTS), MinHash(_PERMUTATIONS, hashfunc=int)
        for dialogue in dialogues:
            words = words_in(text := " ".join(dialogue.replies.values()))
            shingles = RollingHash(letters_in(text, words)).hash_spans(*ngrams_in(words, _SHINGLE_WORDS))
            if len(shingles) < _FEWEST_SHINGLES:
                yield digests([repr((*map(letters_in, dialogue.turns), dialogue.context_only)).encode()])
                continue
            sketch.clear()
            sketch.update_batch((shingles >> 32).tolist())
            yield hash_runs(sketch.hashvalues[: index.b * index.r].astype(np.uint64), np.full(index.b, index.r))


@dataclass(frozen=True)
class BlandReplies(Deduplicator):
    """Makes context of the copies of a reply beyond the first `cap`. A key's payload is the index of its turn."""

    NAME = "replies over --max_same_reply"

    cap: int

    def signatures(self, bucket: pa.Table) -> Signatures:
        keys, places = [], list[int]()
        for dialogue in dialogues_in(bucket):
            keys.append(digests(map(letters_in, dialogue.replies.values())))
            places += dialogue.replies
        return Signatures.from_rows(keys)._replace(payloads=np.array(places, np.uint64))

    def find(self, copies: np.ndarray, payloads: np.ndarray) -> np.ndarray:
        return positions_in(copies) >= self.cap

    def filter(self, bucket: pa.Table, duplicates: Signatures) -> pa.Table:
        contents = bucket["dialogue"].to_pylist()
        turns_by_row: dict[int, list[int]] = {}
        for row, place in zip(duplicates.rows.tolist(), duplicates.payloads.tolist(), strict=True):
            turns_by_row.setdefault(row, []).append(place)
        dialogues = dialogues_in(bucket.take(np.fromiter(turns_by_row, np.int64)))
        for (row, places), dialogue in zip(turns_by_row.items(), dialogues, strict=True):
            context_only, has_reply = sorted([*places, *dialogue.context_only]), len(dialogue.replies) > len(places)
            contents[row] = serialize(dialogue.turns, context_only, dialogue.is_path) if has_reply else None
        column = pa.array(contents, pa.large_binary())
        return bucket.set_column(bucket.column_names.index("dialogue"), "dialogue", column).drop_null()
