"""Groups the labelled rows that come from one dialogue.

Within a split these are the groups of `prepare`: copies, rows with one id, and rows that overlap. Ids may hide an
overlap, and often restart in each split, so groups are then joined wherever they have much of their text in common.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations, pairwise
from typing import NamedTuple

import numpy as np

from dbert.packing.indices import lengths_of
from dbert.prepare.holdout import groups_of
from dbert.prepare.serialized import digests
from dbert.prepare.windows.links import SharedKeys, keys_of

BOILERPLATE_GROUPS = 10  # text that more groups than this share is boilerplate
_BYTES_A_TOKEN = 4
_LONG_ROW_TOKENS = 30  # about twenty words
_TEMPLATE_SHARE, _MOST_PIECES = 0.25, 4  # a group above both limits comes from a template
_FEWEST_SHARED_TOKENS, _LEAST_SHARE = 6, 0.25


class HashedRow(NamedTuple):
    turns: tuple[int, ...]  # the hash of each turn's tokens
    split: str
    id: str | None


def row_groups(rows: list[HashedRow], sizes: Mapping[int, int], finds_windows: bool) -> np.ndarray:
    """Returns [rows]: each row's group id. `sizes` maps a turn's hash to its count of tokens."""
    groups = pieces = _groups_within_splits(rows, sizes, finds_windows)
    # Each round finds more, since the pieces of one dialogue can make its turns look like boilerplate.
    while finds_windows and (links := list(_overlapping_groups(rows, groups, sizes))):
        groups = groups_of(groups, np.array(links))
    # Dialogues from a template share their turns, and chain into one group that would leave little to hold out.
    is_chained = groups == Counter(groups.tolist()).most_common(1)[0][0]
    is_template = is_chained.mean() > _TEMPLATE_SHARE and len(np.unique(pieces[is_chained])) > _MOST_PIECES
    return np.where(is_chained & is_template, -pieces, groups)  # negative, so that no numbers collide


def _groups_within_splits(rows: list[HashedRow], sizes: Mapping[int, int], finds_windows: bool) -> np.ndarray:
    # An id that only copies have may just number a row, and would hide its overlaps.
    distinct = Counter((row.split, row.id) for row in set(rows))
    rows = [row if distinct[row.split, row.id] > 1 else row._replace(id=None) for row in rows]
    adjacent = [
        (number, number + 1)
        for number, (row, below) in enumerate(pairwise(rows) if finds_windows else ())
        if row[1:] == below[1:] and row.turns[-1] == below.turns[0]
    ]
    links: list[tuple[int, object]] = [*adjacent, *(_keyed_links(rows, sizes) if finds_windows else ())]
    within_dialogues = {one for one, _ in adjacent} & {other for _, other in adjacent}
    for number, (turns, split, own_id) in enumerate(rows):
        if own_id:
            links.append((number, (split, own_id)))
        # Two dialogues have a short row in common by chance, and such rows would join them all.
        if not (own_id or number in within_dialogues) or sum(sizes[turn] for turn in turns) >= _LONG_ROW_TOKENS:
            links.append((number, (split, turns)))
    return groups_of(_hashes(range(len(rows))), _hashes(chain.from_iterable(links)).reshape(-1, 2))


def _keyed_links(rows: list[HashedRow], sizes: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """Yields pairs of the numbers of rows that overlap, and have the same split and id."""
    turns, lengths = [turn for row in rows for turn in row.turns], lengths_of([row.turns for row in rows])
    hashes = np.array(turns, np.uint64) ^ _hashes(row[1:] for row in rows).repeat(lengths)
    keys = keys_of(hashes, _BYTES_A_TOKEN * np.array([sizes[turn] for turn in turns]), lengths, np.arange(len(rows)))
    return map(tuple, SharedKeys(keys, len(rows)).links().tolist())


def _overlapping_groups(
    rows: list[HashedRow], groups: np.ndarray, sizes: Mapping[int, int]
) -> Iterator[tuple[int, int]]:
    """Yields the pairs of groups that share much of the smaller. Long dialogues share a few turns by chance."""
    groups_with = defaultdict(set)
    for row, group in zip(rows, groups.tolist(), strict=True):
        for turn in row.turns:
            groups_with[turn].add(group)
    tokens, shared = Counter[int](), Counter[tuple[int, int]]()
    for turn, own in groups_with.items():
        for group in own:
            tokens[group] += sizes[turn]
        for pair in combinations(sorted(own), 2) if len(own) <= BOILERPLATE_GROUPS else ():
            shared[pair] += sizes[turn]
    for (one, other), count in shared.items():
        if count >= max(_FEWEST_SHARED_TOKENS, _LEAST_SHARE * min(tokens[one], tokens[other])):
            yield one, other


def _hashes(keys: Iterable[object]) -> np.ndarray:
    return digests(repr(key).encode() for key in keys)
