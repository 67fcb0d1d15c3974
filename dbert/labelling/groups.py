"""Finds the labelled rows that are of one dialogue.

Within a split these are the families of `prepare`: copies, rows with one id, and overlapping windows. Ids may hide an
overlap, and often restart in each split, so families are then joined wherever they have much of their text in common.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import accumulate, chain, combinations

import numpy as np

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.findings import Findings
from dbert.corpus.windows import Merged, Windows
from dbert.prepare.holdout import groups_of
from dbert.prepare.spilt import digests

MOST_SHARERS = 10  # what more groups have is a stock phrase
_MOST_REPLIES = 100  # a context with more different replies is a greeting, in a corpus of any size
_MOSTLY = 0.75  # pairs that slide open with a turn in only half of its uses
_LONG = 30  # tokens, or about twenty words
_TEMPLATE_SHARE, _MOST_PIECES = 0.25, 4  # a group with more of the rows, from more families, is of a template
_FEWEST_SHARED_TOKENS, _LEAST_SHARE = 6, 0.25


def row_groups(rows: list[Dialogue], sizes: Mapping[str, int], finds_windows: bool) -> np.ndarray:
    """[rows]: the group of each. `sizes` gives the count of tokens in each turn."""
    groups = families = _families(rows, sizes, finds_windows)
    # Each round finds more, since the pieces of one dialogue can make its turns look like stock phrases.
    while finds_windows and (links := list(_overlapping(rows, groups, sizes))):
        groups = groups_of(groups, np.array(links))
    # Dialogues from a template share their turns, and chain into one group that would leave little to hold out.
    is_chained = groups == Counter(groups.tolist()).most_common(1)[0][0]
    is_template = is_chained.mean() > _TEMPLATE_SHARE and len(np.unique(families[is_chained])) > _MOST_PIECES
    return np.where(is_chained & is_template, -families, groups)  # negative, so that no numbers collide


def _families(rows: list[Dialogue], sizes: Mapping[str, int], finds_windows: bool) -> np.ndarray:
    """[rows]: the family of each. Windows are merged first, since short ones are equal by chance."""
    # An id that only copies have may just number a row, and would hide its overlaps.
    distinct = Counter(key[:2] for key in {(row.split, row.family, *row.turns) for row in rows})
    rows = [row if distinct[row.split, row.family] > 1 else row._replace(family=None) for row in rows]
    if finds_windows:
        rows = list(_without_greetings(rows))
    links: list[tuple[int, object]] = []
    with closing(Windows(Findings())) as windows:
        windows.add(rows)
        unmerged = (Merged([number], row.family, [row]) for number, row in enumerate(rows, 1))
        for numbers, family, paths in windows.merged() if finds_windows else unmerged:
            _, _, split, own_id, _ = rows[numbers[0] - 1]
            # Two ids have a short row in common by chance, and such rows would join them all.
            copies = (path.turns for path in paths if not own_id or sum(sizes[turn] for turn in path.turns) >= _LONG)
            keys = ((split, key) for key in (family, *copies) if key)
            links += [(numbers[0], key) for key in (*numbers, *keys)]
    return groups_of(_hashes(range(1, len(rows) + 1)), _hashes(chain.from_iterable(links)).reshape(-1, 2))


def _without_greetings(rows: list[Dialogue]) -> Iterator[Dialogue]:
    """Cuts off each opening that has very many different replies, as it would make one tree of all its rows.

    A phrase that is also common elsewhere in the rows stays, since windows overlap in it.
    """
    replies, uses = defaultdict(list), Counter(turn for row in rows for turn in row.turns)
    for row in rows:
        for opening, reply in zip(_openings(row), row.turns[1:], strict=True):
            replies[opening].append(reply)
    most = min(max(len(rows) // 10, MOST_SHARERS), _MOST_REPLIES)
    greetings = {
        (key, turn) for (key, turn), own in replies.items() if len(set(own)) > most and len(own) > _MOSTLY * uses[turn]
    }
    for row in rows:
        start = max((end for end, opening in enumerate(_openings(row), 1) if opening in greetings), default=0)
        yield row._replace(turns=row.turns[start:])


def _openings(row: Dialogue) -> Iterator[tuple[int, str]]:
    """Gives each turn but the last, after a hash of the turns before it."""
    keys = accumulate(row.turns, lambda key, turn: hash((key, turn)), initial=0)
    return zip(keys, row.turns[:-1], strict=False)


def _overlapping(rows: list[Dialogue], groups: np.ndarray, sizes: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    """Yields the pairs of groups that share much of the smaller. Long dialogues share a few turns by chance."""
    sharers = defaultdict(set)
    for row, group in zip(rows, groups.tolist(), strict=True):
        for turn in row.turns:
            sharers[turn].add(group)
    tokens, shared = Counter[int](), Counter[tuple[int, int]]()
    for turn, own in sharers.items():
        for group in own:
            tokens[group] += sizes[turn]
        for pair in combinations(sorted(own), 2) if len(own) <= MOST_SHARERS else ():
            shared[pair] += sizes[turn]
    for (one, other), count in shared.items():
        if count >= max(_FEWEST_SHARED_TOKENS, _LEAST_SHARE * min(tokens[one], tokens[other])):
            yield one, other


def _hashes(keys: Iterable[object]) -> np.ndarray:
    return digests(repr(key).encode() for key in keys)
