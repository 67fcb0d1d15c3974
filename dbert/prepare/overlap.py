"""How much of a split also occurs in train. Turns are compared as the model sees them: as tokens, cut at the limit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from dbert.packing.indices import offsets_of, positions_in
from dbert.packing.pack import Flag, Pack

_PACKS_AT_ONCE = 1024
_MOST_BATCHES_CHECKED = 32  # about a million samples; `prepare` has shuffled them, so the first are a fair sample


@dataclass(frozen=True)
class Overlap:
    dialogues: np.ndarray  # [dialogues checked] bool: it occurs in train
    pairs: np.ndarray  # [samples checked] bool: its reply occurs there after the same turn


def overlaps(train: Iterable[Pack], others: dict[str, Iterable[Pack]]) -> dict[str, Overlap]:
    """In one pass over train, which is never in memory."""
    wanted = {}
    for name, packs in others.items():
        hashes = zip(*map(_hashes, islice(_whole_dialogues(packs), _MOST_BATCHES_CHECKED)), strict=True)
        wanted[name] = [np.concatenate(kind) for kind in hashes]
    known = np.unique(np.concatenate([kind for kinds in wanted.values() for kind in kinds]))
    is_found = np.zeros(len(known), bool)
    for batch in _whole_dialogues(train):
        in_train = np.sort(np.concatenate(_hashes(batch)))
        places = np.searchsorted(known, in_train) % len(known)
        is_found[places[known[places] == in_train]] = True
    return {
        name: Overlap(*(is_found[np.searchsorted(known, kind)] for kind in kinds)) for name, kinds in wanted.items()
    }


def _whole_dialogues(packs: Iterable[Pack]) -> Iterator[Pack]:
    """Many packs as one, and never with a dialogue's end in the next."""
    batch: list[Pack] = []
    for pack in packs:
        if len(batch) >= _PACKS_AT_ONCE and not pack.has(Flag.REPEATED)[0]:
            yield Pack.joined(batch)
            batch = []
        batch.append(pack)
    yield Pack.joined(batch)


def dialogue_hashes(turns: Pack) -> np.ndarray:
    """[dialogues] int64: equal where the model would see the same."""
    return _hashes(turns)[0].view(np.int64)


def _hashes(pack: Pack) -> tuple[np.ndarray, np.ndarray]:
    """Of each dialogue, and of each reply with the turn before it."""
    is_new = ~pack.has(Flag.REPEATED)
    turns = _hash_runs(pack.tokens.astype(np.uint64), pack.turn_lengths)
    replies = np.flatnonzero(pack.has(Flag.REPLY))
    firsts = np.flatnonzero(pack.has(Flag.FIRST)[is_new])
    dialogues = _hash_runs(turns[is_new], np.diff(firsts, append=is_new.sum()))
    return dialogues, _mixed(_mixed(turns[replies - 1]) + turns[replies])


def _hash_runs(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    weights = _mixed(np.arange(1, lengths.max() + 1, dtype=np.uint64)) | np.uint64(1)
    return _mixed(np.add.reduceat(values * weights[positions_in(lengths)], offsets_of(lengths)[:-1]))


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's last step."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
