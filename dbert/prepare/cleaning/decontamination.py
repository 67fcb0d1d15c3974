"""Reads the test data of `--exclude`, and drops the dialogues that overlap with it, much as was done for GPT-3."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.data.split import Split, splits_at
from dbert.errors import UserError
from dbert.packing.hashing import isin_sorted
from dbert.prepare.cleaning.deduplication import Deduplicator, Signatures, drop_rows
from dbert.prepare.cleaning.matching import Matcher, Matches, PatternKind, cumulative_coverage
from dbert.prepare.reading import list_inputs
from dbert.prepare.serialized import chunks_of, dialogues_in
from dbert.storage import Location

_MOST_SOURCES = 10  # a pattern that occurs in more different dialogues of the input is boilerplate
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decontaminator(Deduplicator):
    """Keys a dialogue by the patterns that it shares with the test data, and drops it unless those are boilerplate.

    A key's payload is its source: the dialogue's group id or hash, so that copies and a tree's paths count once.
    """

    NAME = "dialogues that overlap with --exclude"

    index: Path

    @classmethod
    def create(cls, index: np.ndarray, folder: Path) -> Self:
        np.save(file := folder / "excluded.npy", index)
        return cls(file)

    def signatures(self, bucket: pa.Table) -> Signatures:
        groups = bucket["group"].to_numpy()
        sources, rows, keys = np.where(groups, groups, bucket["hash"].to_numpy()), [], []
        for row, matches, is_copy in self._find_matches(bucket):
            rows.append(row)
            # A copy gets a key of its own, so that it is never taken for boilerplate.
            keys.append(sources[row : row + 1] if is_copy else matches.hashes)
        found = Signatures.from_rows(keys)
        owners = np.array(rows, np.int64)[found.rows]
        return Signatures(owners, found.keys, sources[owners])

    def find(self, copies: np.ndarray, payloads: np.ndarray) -> np.ndarray:
        """Marks the keys that have too few different sources to be boilerplate."""
        numbers = np.repeat(np.arange(len(copies), dtype=np.uint64), copies)
        distinct = np.unique(np.stack([numbers, payloads]), axis=1)
        return np.repeat(np.unique(distinct[0], return_counts=True)[1] <= _MOST_SOURCES, copies)

    def filter(self, bucket: pa.Table, duplicates: Signatures) -> pa.Table:
        rows, rare = np.unique(duplicates.rows), np.unique(duplicates.keys)
        found = self._find_matches(bucket.take(rows))
        dropped = [row for row, matches, is_copy in found if is_copy or _is_contaminated(matches, rare)]
        return drop_rows(bucket, rows[dropped])

    def _find_matches(self, dialogues: pa.Table) -> Iterator[tuple[int, Matches, bool]]:
        matcher, first = Matcher(np.asarray(np.load(self.index, "r"))), 0
        for chunk in chunks_of(dialogues):
            for number, matches in matcher.matches_in(dialogue.turns for dialogue in dialogues_in(chunk)):
                yield first + number, matches, matcher.is_copy(matches)
            first += len(chunk)


def _is_contaminated(matches: Matches, rare: np.ndarray) -> bool:
    """Tells whether a `rare` pattern matches. An n-gram does not count if half of it is boilerplate."""
    is_rare = isin_sorted(rare, matches.hashes)
    boilerplate = cumulative_coverage(matches.starts[~is_rare], matches.ends[~is_rare], matches.length)
    # Such an n-gram is rare only by chance, as when a common word follows a greeting.
    is_spared = 2 * (boilerplate[matches.ends] - boilerplate[matches.starts]) >= matches.ends - matches.starts
    return bool((is_rare & ~(is_spared & (matches.kinds == PatternKind.NGRAM))).any())


def excluded_dialogues(sources: Sequence[str], settings: ReadSettings, replaced: Sequence[Location]) -> list[list[str]]:
    """Reads users' files, data sets or splits, but not the splits being `replaced`, which may hold this very input."""
    dialogues = []
    for source in map(Location, sources):
        try:
            splits = splits_at(source)
            own = list(_read_splits(splits, replaced) if splits else _read_files(source, settings))
        except UserError as error:
            raise type(error)(f"in --exclude: {error}") from error
        logger.info(f"Excluding {len(own):,} dialogues of {source}")
        dialogues += own
    return dialogues


def _read_splits(splits: list[Split], replaced: Sequence[Location]) -> Iterator[list[str]]:
    others = [split for split in splits if split.folder.real_path not in {folder.real_path for folder in replaced}]
    if not others:
        raise UserError(f"{splits[0].folder} is what this command writes; name the test data")
    for split in others:
        yield from split.whole_dialogues()


def _read_files(source: Location, settings: ReadSettings) -> list[list[str]]:
    """Reads the files both with the input's flags and with none, since test data may or may not look like the input."""
    like_input = replace(settings, where=None, files=None, reply_role=None, validation_ids=None, test_ids=None)
    is_pipe = not all(stat and stat.version for _, stat in list_inputs([source]))
    dialogues: dict[tuple[str, ...], list[str]] = {}
    errors = []
    for attempt in dict.fromkeys([like_input] if is_pipe else [like_input, ReadSettings()]):
        corpus = Corpus([source], attempt)
        corpus.statistics.is_quiet = True
        try:
            dialogues |= {tuple(dialogue.texts): dialogue.texts for dialogue in corpus.dialogues()}
            logger.info("Read %s with %s", source, "; ".join(corpus.statistics.layouts))
        except UserError as error:
            errors.append(error)
    if not dialogues:
        raise errors[0]
    return list(dialogues.values())
