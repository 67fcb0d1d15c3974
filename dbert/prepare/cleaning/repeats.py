"""Repeated dialogues, near-duplicates and bland replies. The first in the shuffled order stay."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dbert.packing.indices import positions_in
from dbert.prepare.cleaning.census import Census, Keys
from dbert.prepare.cleaning.words import letters_in, ngrams_in, words_in
from dbert.prepare.hashing import RollingHash, hash_runs
from dbert.prepare.spilt import Spilt, dialogues_in, digests, spill

_PERMUTATIONS = 128
_ERROR_COSTS = (0.2, 0.8)  # of dropping a dialogue that is less similar, and of keeping one that is more
_SHINGLE_WORDS = 3
_FEWEST_SHINGLES = 12  # shorter replies are alike by chance


class Repeats(Census):
    """A repeat has the same turns and trains the same of them, so dropping it leaves no turn untrained."""

    NAME = "repeated dialogues"

    def keys(self, bucket: pa.Table) -> Keys:
        return Keys(np.arange(len(bucket)), bucket["hash"].to_numpy(), np.zeros(len(bucket), np.uint64))


@dataclass(frozen=True)
class NearDuplicates(Census):
    """By the bands of a MinHash. Only replies are compared, since the answers to one post have all else in common."""

    NAME = "near-duplicates"

    similarity: float

    def keys(self, bucket: pa.Table) -> Keys:
        return Keys.of_each(self._bands(dialogues_in(bucket)))

    def _bands(self, dialogues: Iterator[Spilt]) -> Iterator[np.ndarray]:
        from datasketch import MinHash, MinHashLSH  # it imports SciPy, which takes a moment

        index, sketch = MinHashLSH(self.similarity, _PERMUTATIONS, _ERROR_COSTS), MinHash(_PERMUTATIONS, hashfunc=int)
        for dialogue in dialogues:
            words = words_in(text := " ".join(dialogue.replies.values()))
            shingles = RollingHash(letters_in(text, words)).of(*ngrams_in(words, _SHINGLE_WORDS))
            if len(shingles) < _FEWEST_SHINGLES:
                yield digests([repr((*map(letters_in, dialogue.turns), dialogue.context_only)).encode()])
                continue
            sketch.clear()
            sketch.update_batch((shingles >> 32).tolist())
            yield hash_runs(sketch.hashvalues[: index.b * index.r].astype(np.uint64), np.full(index.b, index.r))


@dataclass(frozen=True)
class BlandReplies(Census):
    """Copies over the cap become context. A key's note is its turn."""

    NAME = "replies over --max_same_reply"

    cap: int

    def keys(self, bucket: pa.Table) -> Keys:
        keys, places = [], list[int]()
        for dialogue in dialogues_in(bucket):
            keys.append(digests(map(letters_in, dialogue.replies.values())))
            places += dialogue.replies
        return Keys.of_each(keys)._replace(notes=np.array(places, np.uint64))

    def verdicts(self, copies: np.ndarray, notes: np.ndarray) -> np.ndarray:
        return positions_in(copies) >= self.cap

    def cleaned(self, bucket: pa.Table, verdicts: Keys) -> pa.Table:
        contents = bucket["dialogue"].to_pylist()
        for row, dialogue, places in verdicts.by_dialogue(bucket, verdicts.notes):
            context_only, has_reply = sorted([*places, *dialogue.context_only]), len(dialogue.replies) > len(places)
            contents[row] = spill(dialogue.turns, context_only, dialogue.is_path) if has_reply else None
        column = pa.array(contents, pa.large_binary())
        return bucket.set_column(bucket.column_names.index("dialogue"), "dialogue", column).drop_null()
