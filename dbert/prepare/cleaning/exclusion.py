"""`--exclude`: drops the dialogues that overlap with test data, much as GPT-3's training set was decontaminated."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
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
_MOST_SHARERS = 10  # what more dialogues of the input have is a stock phrase
_NEARLY_ALL = 0.9
_FEWEST_BYTES = 24  # about six words: a shorter dialogue is within another by chance
_BYTES_OF_A_LONG_DIALOGUE = 52  # about a stretch
_MOST_TURNS_WITHIN = 64
_LABEL = re.compile(r"\A(?:\s*[A-Za-z]{1,12} ?\d? ?[:：](?!/))+")


class _Hashed:
    """A dialogue's stretches run across its turns, many of which are shorter."""

    def __init__(self, turns: list[str]) -> None:
        texts = [_LABEL.sub("", turn) for turn in turns]
        words = list(map(words_in, texts))
        self._letters, self.length = list(map(letters_in, texts, words)), sum(map(len, words))
        self.stretches, self._ends = stretches_in(list(chain.from_iterable(words)), _STRETCH_WORDS)
        self.whole = digests([b"".join(self._letters)])

    @property
    def openings(self) -> np.ndarray:
        """Of the dialogues that could start at each turn."""
        return digests(map(b" ".join, pairwise(self._letters)))

    def words_covered_by(self, are_shared: np.ndarray) -> int:
        starts, ends = np.flatnonzero(are_shared), self._ends[are_shared]
        return int((np.minimum(ends, np.append(starts[1:], self.length)[: len(ends)]) - starts).sum())

    def dialogues_within(self, known: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        """The hash of each run of turns that is a known dialogue, and whether it is as long as a stretch."""
        for first in np.flatnonzero(found_in(known, self.openings)).tolist():
            for run in accumulate(self._letters[first : first + _MOST_TURNS_WITHIN]):
                if len(run) >= _FEWEST_BYTES and found_in(known, key := digests([run])).any():
                    yield key, len(run) >= _BYTES_OF_A_LONG_DIALOGUE


def index_of(excluded: Iterable[list[str]]) -> np.ndarray:
    """The sorted hashes of these dialogues, of their openings and of their stretches."""
    parts = ((each.whole, each.openings[:1], each.stretches) for each in map(_Hashed, excluded))
    return np.unique(np.concatenate(list(chain.from_iterable(parts))))


@dataclass(frozen=True)
class Exclusion(Census):
    """The keys are what the test data has too. A note tells their sharers apart, so that copies count once."""

    NAME = "dialogues that overlap with --exclude"

    index: Path

    @classmethod
    def of(cls, index: np.ndarray, folder: Path) -> Self:
        np.save(file := folder / "excluded.npy", index)
        return cls(file)

    def keys(self, bucket: pa.Table) -> Keys:
        known, families = self._known(), bucket["family"].to_numpy()
        sharers, keys = np.where(families, families, bucket["hash"].to_numpy()), []
        for row, dialogue in enumerate(dialogues_in(bucket)):
            hashed = _Hashed(dialogue.turns)
            are_shared, within = found_in(known, hashed.stretches), list(hashed.dialogues_within(known))
            is_copy = (
                found_in(known, hashed.whole).any()
                or any(is_long for _, is_long in within)
                or (are_shared.any() and hashed.words_covered_by(are_shared) >= _NEARLY_ALL * hashed.length)
            )
            if is_copy:
                keys.append(sharers[row : row + 1])  # a key of its own, which is never a stock phrase
            else:
                keys.append(np.concatenate([hashed.stretches[are_shared], *(key for key, _ in within)]))
        found = Keys.of_each(keys)
        return found._replace(notes=sharers[found.rows])

    def verdicts(self, copies: np.ndarray, notes: np.ndarray) -> np.ndarray:
        numbers = np.repeat(np.arange(len(copies), dtype=np.uint64), copies)
        distinct = np.unique(np.stack([numbers, notes]), axis=1)
        return np.repeat(np.unique(distinct[0], return_counts=True)[1] <= _MOST_SHARERS, copies)

    def cleaned(self, bucket: pa.Table, verdicts: Keys) -> pa.Table:
        """A rare stretch is pardoned if most of it is a stock phrase, as when a common word follows a greeting."""
        known, overlapping = self._known(), []
        for row, dialogue, keys in verdicts.by_dialogue(bucket, verdicts.keys):
            stretches, found = _Hashed(dialogue.turns).stretches, np.array(keys, np.uint64)
            is_rare = np.isin(stretches, found)
            rare, stock = np.flatnonzero(is_rare), np.flatnonzero(found_in(known, stretches) & ~is_rare)
            near_stock = stock.searchsorted(rare + _HALF, "right") - stock.searchsorted(rare - _HALF)
            if not (np.isin(found, stretches).all() and near_stock.all()):
                overlapping.append(row)
        return without(bucket, overlapping)

    def _known(self) -> np.ndarray:
        return np.asarray(np.load(self.index, "r"))
