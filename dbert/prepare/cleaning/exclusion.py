"""`--exclude`: drops the dialogues that overlap with test data, much as GPT-3's training set was decontaminated."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from dbert.prepare.cleaning.census import Census, Keys, without
from dbert.prepare.cleaning.words import letters_in, stretches_in, words_in
from dbert.prepare.hashing import found_in
from dbert.prepare.spilt import dialogues_in, digests

_STRETCH_WORDS = 13
_HALF = _STRETCH_WORDS // 2
_MOST_SHARERS = 10  # a stretch that more dialogues of the input have is a stock phrase


@dataclass(frozen=True)
class Exclusion(Census):
    """The keys are the stretches that the test data has too. A note tells sharers apart: copies count once."""

    NAME = "dialogues that overlap with --exclude"

    index: Path
    split: str  # the input's other splits may be that test data

    @classmethod
    def of(cls, index: np.ndarray, split: str, folder: Path) -> Self:
        np.save(file := folder / "excluded.npy", index)
        return cls(file, split)

    def keys(self, bucket: pa.Table, split: str) -> Keys:
        bucket = bucket if split == self.split else bucket[:0]
        known, families = self._known(), bucket["family"].to_numpy()
        sharers, keys = np.where(families, families, bucket["hash"].to_numpy()), []
        for row, dialogue in enumerate(dialogues_in(bucket)):
            whole, stretches = _hashes_of(dialogue.turns)
            shared = stretches[found_in(known, stretches)]
            is_copy = found_in(known, whole).any() or len(shared) > len(stretches) / 2
            keys.append(sharers[row : row + 1] if is_copy else shared)  # a key of its own is never a stock phrase
        found = Keys.of_each(keys)
        return found._replace(notes=sharers[found.rows])

    def verdicts(self, copies: np.ndarray, notes: np.ndarray) -> np.ndarray:
        stretches = np.repeat(np.arange(len(copies), dtype=np.uint64), copies)
        distinct = np.unique(np.stack([stretches, notes]), axis=1)
        return np.repeat(np.unique(distinct[0], return_counts=True)[1] <= _MOST_SHARERS, copies)

    def cleaned(self, bucket: pa.Table, verdicts: Keys) -> pa.Table:
        """A rare stretch is pardoned if most of it is a stock phrase, as when a common word follows a greeting."""
        known, overlapping = self._known(), []
        for row, dialogue, keys in verdicts.by_dialogue(bucket, verdicts.keys):
            _, stretches = _hashes_of(dialogue.turns)
            is_rare = np.isin(stretches, np.array(keys, np.uint64))
            rare, stock = np.flatnonzero(is_rare), np.flatnonzero(found_in(known, stretches) & ~is_rare)
            near_stock = stock.searchsorted(rare + _HALF, "right") - stock.searchsorted(rare - _HALF)
            if not (len(rare) and near_stock.all()):
                overlapping.append(row)
        return without(bucket, overlapping)

    def _known(self) -> np.ndarray:
        return np.asarray(np.load(self.index, "r"))


def index_of(excluded: Iterable[list[str]]) -> np.ndarray:
    """The sorted hashes of these dialogues, and of their stretches."""
    return np.unique(np.concatenate([hashes for turns in excluded for hashes in _hashes_of(turns)]))


def _hashes_of(turns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Of the whole, and of each stretch. Those run across turns, many of which are shorter."""
    words = words_in(text := " ".join(turns))
    return digests([letters_in(text, words)]), stretches_in(words, _STRETCH_WORDS)
