"""Measures how much of a split also occurs in train. Turns are compared as the model sees them: as truncated tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, dropwhile, islice, takewhile
from typing import NamedTuple, Protocol, Self

import numpy as np

from dbert.data.order import part_of
from dbert.data.split import SplitManifest
from dbert.packing.hashing import hash_runs, isin_sorted, mix64
from dbert.packing.indices import offsets_of, ranges
from dbert.packing.pack import Flag, Pack
from dbert.prepare.tasks import Tasks

_PACKS_AT_ONCE = 1024
_MOST_BATCHES_CHECKED = 32  # about a million samples; `prepare` has shuffled them, so the first are a fair sample
_MOST_TASKS = 256  # each is sent all the hashes that are sought
_PASSAGE_TOKENS = 16  # independent corpora share shorter exchanges by chance
_MOST_COPIED_BY_CHANCE = 0.05  # two parts of one templated corpus, Schema-Guided Dialogue, reach 3%


@dataclass(frozen=True)
class Overlap:
    dialogues: np.ndarray  # [dialogues checked] bool: it occurs in train
    pairs: np.ndarray  # [samples checked] bool: its reply occurs there after the same turn


class PackSource(Protocol):
    """Stands for a published split or a draft."""

    @property
    def manifest(self) -> SplitManifest: ...

    def packs(self, numbers: range | None = None) -> Iterator[Pack]: ...


def overlaps(train: PackSource, others: dict[str, Iterable[Pack]], tasks: Tasks) -> dict[str, Overlap]:
    """Returns the overlap of each other split with train. It makes one pass over train, which is never in memory."""
    wanted = {}
    for name, packs in others.items():
        hashes = zip(*map(exact_hashes, islice(_joined_batches(packs), _MOST_BATCHES_CHECKED)), strict=True)
        wanted[name] = [np.concatenate(kind) for kind in hashes]
    sought = np.unique(np.concatenate([kind for kinds in wanted.values() for kind in kinds]))
    search, whole = partial(_search, train, sought, exact_hashes), range(train.manifest.totals.packs)
    count = min(tasks.count_for(sum(shard.size for shard in train.manifest.shards), is_light=True), _MOST_TASKS)
    parts = [part for index in range(count) if (part := part_of(whole, index, count))]
    is_found = reduce(np.logical_or, tasks.map("comparing the splits", search, parts))
    return {name: Overlap(*(is_found[sought.searchsorted(kind)] for kind in kinds)) for name, kinds in wanted.items()}


class HeldOutIndex:
    """Holds the hashes of some held-out packs, to tell which of their samples another corpus trains on."""

    def __init__(self, packs: Iterable[Pack], turn_tokens: int) -> None:
        """`turn_tokens` is the lower of the two corpora's limits."""
        self._batches = [_PackHashes.from_pack(batch, turn_tokens) for batch in _joined_batches(packs)]
        self.hashes = np.concatenate([kind for keys in self._batches for kind in keys.hashes])

    def seen(self, found: np.ndarray) -> np.ndarray:
        """Returns [samples] bool: the corpus has the reply after the same turn. `found` comes from `hashes_in`."""
        return np.concatenate([isin_sorted(found, keys.pairs) for keys in self._batches])

    def copied(self, found: np.ndarray) -> np.ndarray:
        """Returns [samples] bool: the sample is seen, and the corpus also has its dialogue or a passage of that.

        If that holds for many samples, the corpus has copied from the split, and every seen sample counts as copied.
        """
        in_copies = []
        for keys in self._batches:
            is_copy = isin_sorted(found, keys.dialogues)
            is_copy[keys.passage_dialogues[isin_sorted(found, keys.passages)]] = True
            in_copies.append(is_copy[keys.pair_dialogues])
        is_seen = self.seen(found)
        is_copied = is_seen & np.concatenate(in_copies)
        return is_seen if is_copied.mean() > _MOST_COPIED_BY_CHANCE else is_copied


def hashes_in(train: PackSource, sought: np.ndarray, turn_tokens: int, numbers: range) -> np.ndarray:
    """Returns, sorted, the `sought` hashes that occur in dialogues which begin in the packs `numbers` of `train`."""
    sought = np.unique(sought)
    return sought[_search(train, sought, lambda batch: _PackHashes.from_pack(batch, turn_tokens).hashes, numbers)]


class _PackHashes(NamedTuple):
    """Holds the hashes of a pack's dialogues, of its pairs of a turn and its reply, and of its passages.

    A passage is the shortest run of two or more turns that ends with a given turn and has `_PASSAGE_TOKENS`. It depends
    only on those turns, so a window, a prefix or any other part of a dialogue has passages of the whole.
    """

    dialogues: np.ndarray
    pairs: np.ndarray
    passages: np.ndarray
    pair_dialogues: np.ndarray  # [pairs]: the dialogue that holds it
    passage_dialogues: np.ndarray  # [passages]

    @classmethod
    def from_pack(cls, pack: Pack, turn_tokens: int) -> Self:
        is_new = ~pack.has(Flag.REPEATED)
        # A turn that reaches the limit loses its last token, which is a [SEP] only where the limit is no higher.
        lengths = np.minimum(pack.turn_lengths, turn_tokens - 1)[is_new]
        tokens = pack.tokens[ranges(offsets_of(pack.turn_lengths)[:-1][is_new], lengths)]
        pack = Pack(tokens, lengths, pack.turn_flags[is_new], pack.turn_speakers[is_new])

        dialogues, offsets = np.cumsum(pack.has(Flag.FIRST)) - 1, offsets_of(lengths - 2)  # without [CLS] and [SEP]
        lasts = np.arange(len(lengths))
        firsts = np.minimum(offsets.searchsorted(offsets[1:] - _PASSAGE_TOKENS, "right") - 1, lasts - 1)
        is_passage = (firsts >= 0) & (dialogues[firsts] == dialogues)
        firsts, counts = firsts[is_passage], (lasts - firsts + 1)[is_passage]
        turns = hash_runs(tokens.astype(np.uint64), lengths)
        passages = hash_runs(turns[ranges(firsts, counts)], counts) if len(counts) else turns[:0]
        return cls(*exact_hashes(pack), passages, dialogues[pack.has(Flag.REPLY)], dialogues[is_passage])

    @property
    def hashes(self) -> list[np.ndarray]:
        return [self.dialogues, self.pairs, self.passages]


def _search(
    train: PackSource, sought: np.ndarray, hashes_of: Callable[[Pack], Sequence[np.ndarray]], numbers: range
) -> np.ndarray:
    """Returns [sought] bool: the hash occurs in a dialogue that begins in the packs `numbers`."""
    is_found, rest = np.zeros(len(sought), bool), range(numbers.stop, train.manifest.totals.packs)
    ending = takewhile(_continues_dialogue, train.packs(rest))
    for batch in _joined_batches(dropwhile(_continues_dialogue, chain(train.packs(numbers), ending))):
        hashes = np.sort(np.concatenate(hashes_of(batch)))
        is_found[sought.searchsorted(hashes[isin_sorted(sought, hashes)])] = True
    return is_found


def _continues_dialogue(pack: Pack) -> bool:
    return pack.has(Flag.REPEATED)[0]


def _joined_batches(packs: Iterable[Pack]) -> Iterator[Pack]:
    """Joins the packs into large ones, which never end in the middle of a dialogue."""
    batch: list[Pack] = []
    for pack in packs:
        if len(batch) >= _PACKS_AT_ONCE and not _continues_dialogue(pack):
            yield Pack.joined(batch)
            batch = []
        batch.append(pack)
    if batch:
        yield Pack.joined(batch)


def exact_hashes(pack: Pack) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hash of each dialogue, and that of each reply together with the turn before it."""
    is_new = ~pack.has(Flag.REPEATED)
    turns = hash_runs(pack.tokens.astype(np.uint64), pack.turn_lengths)
    replies = np.flatnonzero(pack.has(Flag.REPLY))
    firsts = np.flatnonzero(pack.has(Flag.FIRST)[is_new])
    dialogues = hash_runs(turns[is_new], np.diff(firsts, append=is_new.sum()))
    return dialogues, mix64(mix64(turns[replies - 1]) + turns[replies])
