"""How much of a split also occurs in train. Turns are compared as the model sees them: as tokens, cut at the limit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, dropwhile, islice, takewhile
from typing import Protocol

import numpy as np

from dbert.data.order import part_of
from dbert.data.split import SplitManifest
from dbert.packing.pack import Flag, Pack
from dbert.prepare.hashing import found_in, hash_runs, mixed
from dbert.prepare.tasks import Tasks

_PACKS_AT_ONCE = 1024
_MOST_BATCHES_CHECKED = 32  # about a million samples; `prepare` has shuffled them, so the first are a fair sample
_MOST_TASKS = 256  # each is sent all the hashes that are sought


@dataclass(frozen=True)
class Overlap:
    dialogues: np.ndarray  # [dialogues checked] bool: it occurs in train
    pairs: np.ndarray  # [samples checked] bool: its reply occurs there after the same turn


class Packed(Protocol):
    """A split, or the draft of one."""

    @property
    def manifest(self) -> SplitManifest: ...

    def packs(self, numbers: range | None = None) -> Iterator[Pack]: ...


def overlaps(train: Packed, others: dict[str, Iterable[Pack]], tasks: Tasks | None = None) -> dict[str, Overlap]:
    """In one pass over train, which is never in memory."""
    wanted = {}
    for name, packs in others.items():
        hashes = zip(*map(_hashes, islice(_whole_dialogues(packs), _MOST_BATCHES_CHECKED)), strict=True)
        wanted[name] = [np.concatenate(kind) for kind in hashes]
    sought = np.unique(np.concatenate([kind for kinds in wanted.values() for kind in kinds]))
    search, whole = partial(_search, train, sought), range(train.manifest.totals.packs)
    if tasks:
        count = min(tasks.count_for(sum(shard.size for shard in train.manifest.shards), is_light=True), _MOST_TASKS)
        parts = [part for index in range(count) if (part := part_of(whole, index, count))]
        is_found = reduce(np.logical_or, tasks.map("comparing the splits", search, parts))
    else:
        is_found = search(whole)
    return {name: Overlap(*(is_found[sought.searchsorted(kind)] for kind in kinds)) for name, kinds in wanted.items()}


def _search(train: Packed, sought: np.ndarray, numbers: range) -> np.ndarray:
    """[sought] bool: whether it is among the dialogues that begin in these packs."""
    is_found, rest = np.zeros(len(sought), bool), range(numbers.stop, train.manifest.totals.packs)
    ending = takewhile(_goes_on, train.packs(rest))
    for batch in _whole_dialogues(dropwhile(_goes_on, chain(train.packs(numbers), ending))):
        hashes = np.sort(np.concatenate(_hashes(batch)))
        is_found[sought.searchsorted(hashes[found_in(sought, hashes)])] = True
    return is_found


def _goes_on(pack: Pack) -> bool:
    """With the last dialogue of the pack before."""
    return pack.has(Flag.REPEATED)[0]


def _whole_dialogues(packs: Iterable[Pack]) -> Iterator[Pack]:
    """Many packs as one, and never with a dialogue's end in the next."""
    batch: list[Pack] = []
    for pack in packs:
        if len(batch) >= _PACKS_AT_ONCE and not _goes_on(pack):
            yield Pack.joined(batch)
            batch = []
        batch.append(pack)
    if batch:
        yield Pack.joined(batch)


def dialogue_hashes(turns: Pack) -> np.ndarray:
    """[dialogues] uint64: equal where the model would see the same."""
    return _hashes(turns)[0]


def _hashes(pack: Pack) -> tuple[np.ndarray, np.ndarray]:
    """Of each dialogue, and of each reply with the turn before it."""
    is_new = ~pack.has(Flag.REPEATED)
    turns = hash_runs(pack.tokens.astype(np.uint64), pack.turn_lengths)
    replies = np.flatnonzero(pack.has(Flag.REPLY))
    firsts = np.flatnonzero(pack.has(Flag.FIRST)[is_new])
    dialogues = hash_runs(turns[is_new], np.diff(firsts, append=is_new.sum()))
    return dialogues, mixed(mixed(turns[replies - 1]) + turns[replies])
