"""`--exclude`: drops the dialogues that overlap with test data, much as GPT-3's training set was decontaminated."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from dbert.prepare.cleaning.census import Census, Keys, without
from dbert.prepare.cleaning.matching import Kind, Matcher, Matches, covered, index_of
from dbert.prepare.hashing import found_in
from dbert.prepare.spilt import chunks_of, dialogues_in

__all__ = ["Exclusion", "index_of"]

_MOST_SHARERS = 10  # what more dialogues of the input have is boilerplate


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
        groups = bucket["group"].to_numpy()
        sharers, rows, keys = np.where(groups, groups, bucket["hash"].to_numpy()), [], []
        for row, matches, is_copy in self._matches(bucket):
            rows.append(row)
            # A copy gets a key of its own, so that it is never taken for boilerplate.
            keys.append(sharers[row : row + 1] if is_copy else matches.hashes)
        found = Keys.of_each(keys)
        owners = np.array(rows, np.int64)[found.rows]
        return Keys(owners, found.keys, sharers[owners])

    def verdicts(self, copies: np.ndarray, notes: np.ndarray) -> np.ndarray:
        numbers = np.repeat(np.arange(len(copies), dtype=np.uint64), copies)
        distinct = np.unique(np.stack([numbers, notes]), axis=1)
        return np.repeat(np.unique(distinct[0], return_counts=True)[1] <= _MOST_SHARERS, copies)

    def cleaned(self, bucket: pa.Table, verdicts: Keys) -> pa.Table:
        rows, rare = np.unique(verdicts.rows), np.unique(verdicts.keys)
        found = self._matches(bucket.take(rows))
        return without(bucket, [rows[row] for row, matches, is_copy in found if is_copy or _overlaps(matches, rare)])

    def _matches(self, dialogues: pa.Table) -> Iterator[tuple[int, Matches, bool]]:
        matcher, first = Matcher(np.asarray(np.load(self.index, "r"))), 0
        for chunk in chunks_of(dialogues):
            for number, matches in matcher.matches_in(dialogue.turns for dialogue in dialogues_in(chunk)):
                yield first + number, matches, matcher.is_copy(matches)
            first += len(chunk)


def _overlaps(matches: Matches, rare: np.ndarray) -> bool:
    """A rare n-gram does not count if half of it is boilerplate, as when a common word follows a greeting."""
    is_rare = found_in(rare, matches.hashes)
    boilerplate = covered(matches.starts[~is_rare], matches.ends[~is_rare], matches.length)
    is_spared = 2 * (boilerplate[matches.ends] - boilerplate[matches.starts]) >= matches.ends - matches.starts
    return bool((is_rare & ~(is_spared & (matches.kinds == Kind.NGRAM))).any())
