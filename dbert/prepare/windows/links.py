"""Compares the rows of a whole corpus by keys: which of them overlap, and which look like windows.

Each turn is a key. In windows, however wide, a turn always follows the same turn. Boilerplate follows several.
"""

import numpy as np
import pyarrow as pa

from dbert.packing.hashing import mix64
from dbert.packing.indices import offsets_of, positions_in

_LONG_OPENING = 32  # bytes in the first two turns; shorter ones are equal by chance
_BOILERPLATE_SHARE, _BOILERPLATE_ROWS = 0.25, (4, 1000)  # a key in more rows, within these bounds, is boilerplate
_FAR = 255  # the cap on a distance, in turns, from an end of the row


def keys_of(turns: np.ndarray, sizes: np.ndarray, lengths: np.ndarray, rows: np.ndarray) -> pa.Table:
    """Returns a table of each key's uses, given each turn's hash and bytes, and each row's turn count and number."""
    places, offsets = positions_in(lengths), offsets_of(lengths)
    firsts, sums = offsets[:-1], np.cumsum(np.append(np.uint64(0), mix64(turns + places.astype(np.uint64))))
    contexts, wholes = sums[offsets[1:] - 1] - sums[firsts], sums[offsets[1:]] - sums[firsts]
    # A row's context and its long opening are keys too, as if each were the first turn of a pair.
    long, longer = np.flatnonzero(lengths > 2), np.flatnonzero(lengths > 3)
    longer = longer[sizes[firsts[longer]] + sizes[firsts[longer] + 1] >= _LONG_OPENING]
    owners = np.concatenate([np.repeat(np.arange(len(rows)), lengths), long, longer])
    zeros = np.zeros(len(long) + len(longer), np.uint8)
    columns = {
        "key": np.concatenate([turns, contexts[long], sums[firsts[longer] + 2] - sums[firsts[longer]]]),
        "row": rows[owners],
        "whole": wholes.astype(np.uint32)[owners],
        "context": contexts.astype(np.uint32)[owners],
        "previous": np.append(np.roll(turns.astype(np.uint32), 1), zeros),
        "turns before": np.append(places.clip(max=_FAR).astype(np.uint8), zeros),
        "turns after": np.append((np.repeat(lengths - 1, lengths) - places).clip(max=_FAR).astype(np.uint8), zeros + 1),
    }
    return pa.table(columns)


class SharedKeys:
    """Analyses the keys that occur more than once, given all their uses by row. Each array has a value for each use."""

    def __init__(self, keys: pa.Table, rows_in_corpus: int) -> None:
        order = np.argsort(hashes := keys["key"].to_numpy())
        repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
        shared = np.union1d(order[repeats], order[repeats + 1])
        columns = map(np.asarray, keys.take(shared[np.argsort(hashes[shared], kind="stable")]).columns)
        hashes, self._rows, self._wholes, self._contexts, previous, self._before, self._after = columns
        _, self._starts, self._keys = np.unique(hashes, return_index=True, return_inverse=True)
        distinct_rows = self._sum_by_key(self._is_first(self._wholes))
        self._is_specific = (distinct_rows > 1) & (self._sum_by_key(self._is_first(previous, self._before > 0)) <= 1)
        # A greeting follows no turn, so only its frequency shows it to be boilerplate.
        self._is_rare = distinct_rows <= np.clip(_BOILERPLATE_SHARE * rows_in_corpus, *_BOILERPLATE_ROWS)

    def links(self) -> np.ndarray:
        """Returns [links, 2] rows that overlap. Rows from one template have each turn in the same place, and do not."""
        overlaps = self._sum_by_key((self._before == 0) & (self._after == 1)) > 0
        for distance in (self._before, self._after):
            overlaps |= ((least := self._min_by_key(distance)) <= 1) & (self._sum_by_key(distance > least) > 0)
        links = np.stack([self._rows, self._min_by_key(self._rows)], axis=1)
        return links[overlaps & self._is_specific & self._is_rare & (links[:, 0] != links[:, 1])]

    def evidence(self) -> pa.Table:
        """Returns rows, flagged with each kind of evidence of being a window. Exact repeats are only a `copy`."""
        before, after, is_last = self._before, self._after, self._after == 0
        is_new = self._is_first(self._wholes, is_last) | self._is_first(self._wholes, ~is_last)
        ends_one_row = is_new & self._is_specific & (self._sum_by_key(is_new & is_last) == 1)
        is_fork = is_new & self._is_specific & self._is_rare & (self._sum_by_key(self._is_first(self._contexts)) == 1)
        strides = self._min_by_key(np.where((before > 0) & ~is_last, after, _FAR))
        for shift in (1, -1):  # an adjacent row need share only its first turn
            adjoins = (np.roll(self._keys, shift) == self._keys) & (np.roll(self._rows, shift) == self._rows - shift)
            strides = np.minimum(strides, np.where(adjoins & np.roll(before == 0, shift), np.roll(after, shift), _FAR))
        evidence = {
            "short stride": ends_one_row & is_last & (strides <= 2),
            "any stride": ends_one_row & is_last & (strides < _FAR),
            "other reply": is_fork & (before > 0) & (after == 1),
            "overlap": ends_one_row | is_fork,
            "copy": is_last & ~is_new,
        }
        return pa.table({"row": self._rows, **evidence}).filter(evidence["overlap"] | evidence["copy"])

    def _is_first(self, values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """Marks the first use of each key with each value, counting only the uses that `among` selects."""
        is_first, uses = np.zeros(len(values), bool), np.flatnonzero(np.broadcast_to(among, len(values)))
        is_first[uses[np.unique(self._keys[uses] << 32 | values[uses], return_index=True)[1]]] = True
        return is_first

    def _sum_by_key(self, marks: np.ndarray) -> np.ndarray:
        return np.add.reduceat(marks, self._starts)[self._keys]

    def _min_by_key(self, values: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(values, self._starts)[self._keys]
