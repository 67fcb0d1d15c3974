"""Merges overlapping windows back into their dialogue, or tree, so that each reply is trained once."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from dbert.corpus.dialogue import Dialogue, Post
from dbert.corpus.findings import Findings
from dbert.corpus.overlaps import Link, Overlaps, Window, strides_in
from dbert.corpus.trees import paths_in
from dbert.storage.scratch import DisjointSets, scratch_database

_FEWEST_SHORT_STRIDES, _FEWEST_LONG_STRIDES = 2, 8
_FEWEST_SIBLINGS, _SHARE_OF_SIBLINGS = 3, 0.4
_USUAL_SHARE = 0.25
_SHARE_OF_SURE_ONES = 0.02


def are_windows(first: Sequence[Dialogue]) -> bool:
    """Many go on from another. In a part of a large, shuffled file few can, but those overlap beyond chance."""
    distinct = list({(*dialogue[2:], *dialogue.turns): dialogue for dialogue in first}.values())
    strides = strides_in(distinct)
    short = sum(count for (_, stride), count in strides.items() if stride <= 2)
    beyond_chance = 1 if all(dialogue.family is not None for dialogue in distinct) else 3
    sure = sum(count for (overlap, stride), count in strides.items() if stride <= 2 and overlap >= beyond_chance)
    contexts = Counter(tuple(dialogue.turns[:-1]) for dialogue in distinct if len(dialogue.turns) > 2)
    siblings = contexts.total() - len(contexts)  # other replies to a context of several turns
    return (
        siblings >= max(_FEWEST_SIBLINGS, _SHARE_OF_SIBLINGS * len(distinct))
        or short >= max(_FEWEST_SHORT_STRIDES, _USUAL_SHARE * len(distinct))
        or strides.total() >= max(_FEWEST_LONG_STRIDES, _USUAL_SHARE * len(distinct))
        or sure >= max(_FEWEST_LONG_STRIDES, _SHARE_OF_SURE_ONES * len(distinct))
    )


class Merged(NamedTuple):
    """One dialogue or tree, and the windows that it came from."""

    rows: list[int]  # from 1, in the order that they were added
    family: str | None
    paths: Iterable[Dialogue]  # to be read before the next is asked for


class Windows:
    """In any order. A dialogue's `family` is its id, if it has one. One merged dialogue at a time is in memory."""

    def __init__(self, findings: Findings) -> None:
        self._dropped, self._database = findings.dropped, scratch_database()
        self._overlaps = Overlaps(self._database)
        self._database.executescript("""
            CREATE TABLE links (row INTEGER PRIMARY KEY, overlap, before, is_sibling, ending);
            CREATE TABLE dropped (row INTEGER PRIMARY KEY);
        """)

    def add(self, dialogues: Iterable[Dialogue]) -> None:
        self._overlaps.add(dialogues)

    def dialogues(self) -> Iterator[Dialogue]:
        return chain.from_iterable(each.paths for each in self.merged())

    def merged(self) -> Iterator[Merged]:
        self._database.executemany("INSERT INTO links VALUES (?, ?, ?, ?, ?)", self._overlaps.links())
        trees = self._trees()
        families = self._families()
        self._database.create_function("tree_of", 1, trees.find)
        rows = self._database.execute(
            "SELECT tree_of(row) AS tree, windows.*, overlap, before, is_sibling FROM windows "
            "LEFT JOIN links USING (row) ORDER BY tree, row"
        )
        for tree, group in groupby(rows, itemgetter(0)):
            linked = [(Window.of(*row[1:5]), Link(row[1], row[5] or 0, *row[6:])) for row in group]
            window = linked[0][0]
            kin = tree if tree in families else window.first
            if kin not in families:
                yield Merged([window.row], window.dialogue.family, [window.dialogue])
                continue
            family = window.dialogue.family or self._name_of(families.find(kin))
            paths = (
                Dialogue(path.turns, path.context_only, window.dialogue.split, family)
                for path in paths_in(self._merged(linked), family)
                if len(path.context_only) < len(path.turns) - 1
            )
            yield Merged([each.row for each, _ in linked], family, paths)

    def close(self) -> None:
        self._database.close()

    def _trees(self) -> DisjointSets:
        """A dialogue that ends as it began makes a cycle, which loses its shortest and earliest overlap."""
        trees = DisjointSets(self._overlaps.rows)
        links = self._database.execute("SELECT row, before FROM links WHERE before ORDER BY overlap DESC, row DESC")
        closing = ([row] for row, before in links if not trees.join(row, before))
        self._database.executemany("INSERT INTO dropped VALUES (?)", closing)
        self._database.execute("DELETE FROM links WHERE row IN dropped")
        return trees

    def _families(self) -> DisjointSets:
        """A window that could go on from several is of one family with them all."""
        families = DisjointSets(self._overlaps.rows)
        for row, before in self._database.execute("SELECT row, before FROM links WHERE before"):
            families.join(row, before)
        unsure = self._database.execute("SELECT ending, row FROM links WHERE before IS NULL ORDER BY ending")
        for ending, group in groupby(unsure, itemgetter(0)):
            families.join_all(chain(map(itemgetter(1), group), self._overlaps.rows_with(ending)))
        return families

    def _name_of(self, row: int) -> str:
        [(spilt,)] = self._database.execute("SELECT dialogue FROM windows WHERE row = ?", [row])
        return hashlib.blake2b(spilt, digest_size=8).hexdigest()

    def _merged(self, linked: list[tuple[Window, Link]]) -> list[Post]:
        """A turn is trained if any window trains it, unless it is in an overlap that other windows stand for."""
        after = defaultdict[int | None, list[tuple[Window, Link]]](list)
        for window, link in linked:
            after[link.before].append((window, link))
        [(root, unsure)] = after[None]
        numbers: dict[tuple[int | None, str, int], int] = {}  # of each turn, by its parent, text and copy
        trained = set[int]()
        queue = [(root, list[int]())]
        for window, own in queue:
            turns, context_only, *_ = window.dialogue
            for text in turns[len(own) :]:
                own.append(numbers.setdefault((own[-1] if own else None, text, window.copy), len(numbers)))
            trained.update(set(own[1:]).difference(own[turn] for turn in context_only))
            queue += [(later, own[: len(own) - link.is_sibling][-link.overlap :]) for later, link in after[window.row]]
        if repeated := sum(len(own) for _, own in queue) - len(numbers):
            self._dropped["turns that overlapping windows repeat"] += repeated
        trained.difference_update(range(unsure.overlap))
        return [
            Post(str(number), None if parent is None else str(parent), text, is_trained=number in trained)
            for (parent, text, _), number in numbers.items()
        ]
