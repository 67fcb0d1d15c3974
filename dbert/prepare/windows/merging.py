"""Merges windows, in any order, back into their dialogue or tree, so that each reply is trained once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, groupby, pairwise
from operator import itemgetter
from sqlite3 import Connection
from typing import NamedTuple

from pydantic_core import from_json

from dbert.corpus.extract.trees import MAX_CONTEXT_TURNS
from dbert.corpus.splits import SPLITS
from dbert.prepare.blocks import BlockRow
from dbert.prepare.speakers import speakers_in
from dbert.storage.scratch import DisjointSets

_Path = tuple[list[str], list[str | None], tuple[int, ...]]  # its turns, their speakers, and its context-only turns

_BASE, _PRIME = 0x1B873593CC9E2D51, 2**61 - 1
_TABLES = """
CREATE TABLE texts (row INTEGER PRIMARY KEY, split, id, dialogue, speakers, key);
CREATE TABLE copies (row INTEGER PRIMARY KEY, first, copy, UNIQUE (first, copy));
CREATE TABLE endings (key, row);
CREATE TABLE links (row INTEGER PRIMARY KEY, overlap, parent, is_sibling);
CREATE VIEW windows AS SELECT row, first, copy, split, id, dialogue, speakers FROM copies JOIN texts USING (row);
"""
_NUMBER_COPIES = """INSERT INTO copies SELECT row, min(row) OVER alike, rank() OVER alike FROM texts
WINDOW alike AS (PARTITION BY key ORDER BY row) ORDER BY row"""


class DialogueWindow(NamedTuple):
    """Holds a row of the input that may be a sliding window over a longer dialogue."""

    row: int
    first: int  # the first row with these turns, split and id
    copy: int  # from 1, among those rows
    scope: tuple[int, int]  # its split, and its dialogue's id or 0
    turns: list[str]
    context_only: list[int]
    speakers: list[str | None]

    def is_significant(self, overlap: int) -> bool:
        """Tells whether an overlap of so many turns is no chance. Without ids, dialogues often share a greeting."""
        return bool(self.scope[1]) or (overlap > 1 and len(self.turns) > 2)


class Link(NamedTuple):
    overlap: int = 0  # in turns
    parent: int | None = None  # the row that it overlaps, unless several fit
    is_sibling: bool = False  # it overlaps all but that row's last turn, as another reply to one context


class WindowMerger:
    """Indexes windows on disk, given each one's row, split, id, JSON and speakers. It holds one tree at a time."""

    def __init__(self, database: Connection, windows: Iterable[tuple[int, int, int, bytes, bytes]]) -> None:
        self._database, self.repeated_turns = database, 0
        database.executescript(_TABLES)
        keyed = ((*each, hash((*each[1:3], *from_json(each[3])[0]))) for each in windows)
        database.executemany("INSERT INTO texts VALUES (?, ?, ?, ?, ?, ?)", keyed)
        database.execute(_NUMBER_COPIES)
        endings = ((key, window.row) for window in self._windows() if window.copy == 1 for key in _suffix_keys(window))
        database.executemany("INSERT INTO endings VALUES (?, ?)", endings)
        database.execute("CREATE INDEX by_key ON endings (key, row)")
        triples = pairwise(pairwise(chain([None], self._windows(), [None])))
        links = ((each.row, *self._find_link(each, above, below)) for (above, each), (_, below) in triples if each)
        database.executemany("INSERT INTO links VALUES (?, ?, ?, ?)", links)

    def merged_rows(self, groups: DisjointSets) -> Iterator[BlockRow]:
        """Yields the merged paths. It joins the rows of each tree and id in `groups`, whose roots name the groups."""
        query, trees = self._database.execute, DisjointSets(len(groups.parents))
        for row, parent in query("SELECT row, parent FROM links WHERE parent ORDER BY overlap DESC, row DESC"):
            groups.join(row, parent)
            if not trees.join(row, parent):  # a dialogue that ends as it began loses its shortest, earliest overlap
                query("UPDATE links SET overlap = 0, parent = NULL WHERE row = ?", [row])
        for row, first in query("SELECT row, min(row) OVER (PARTITION BY id) FROM texts WHERE id"):
            groups.join(row, first)
        self._database.create_function("tree_of", 1, trees.find)
        rows = query("SELECT tree_of(row), * FROM windows JOIN links USING (row) ORDER BY 1, row")
        for tree, own in groupby(rows, itemgetter(0)):
            linked = [(_parse_window(*row[1:8]), Link(*row[8:])) for row in own]
            split, group = SPLITS[linked[0][0].scope[0]], str(groups.find(tree)) if tree in groups else None
            yield from ((*path, split, group, "", False) for path in self._paths(linked))

    def _windows(self) -> Iterator[DialogueWindow]:
        return (_parse_window(*row) for row in self._database.execute("SELECT * FROM windows ORDER BY row"))

    def _find_link(self, window: DialogueWindow, *neighbours: DialogueWindow | None) -> Link:
        """Links the window to the row that it overlaps most. An insignificant overlap needs an adjacent row."""
        row, turns, prefixes = window.row, window.turns, _prefix_keys(window)
        adjacent = [each for each in neighbours if each and abs(row - each.row) == 1 and each.scope == window.scope]
        if any(other.turns == turns for other in adjacent):  # then the order does not show which copy goes on
            is_by_chance = not window.is_significant(len(turns) - 1)
            adjacent = [other for other in adjacent if other.turns != turns and is_by_chance]
        # A window that adds a turn to an adjacent row may also lie wholly within another dialogue, by chance.
        adds_a_turn = any(other.turns[1 - len(turns) :] == turns[:-1] for other in adjacent)
        for overlap in range(len(turns) - adds_a_turn, 0, -1):
            for other in adjacent:
                if other.turns[-1] == turns[overlap - 1] and other.turns[-overlap:] == turns[:overlap]:
                    return Link(overlap, other.row)
            if window.is_significant(overlap) and (fits := self._first_two_rows(prefixes[overlap], window)):
                return Link(overlap, None if fits[1:] else self._same_copy(fits[0], window))
            if overlap == len(turns) - 1:
                fits = self._first_two_rows(~prefixes[overlap], window) if window.is_significant(overlap) else []
                siblings = [other.row for other in adjacent if other.row < row and other.turns[:-1] == turns[:-1]]
                if siblings := siblings or [self._same_copy(first, window) for first in fits if first < window.first]:
                    return Link(overlap, siblings[0], is_sibling=True)
        return Link()

    def _first_two_rows(self, key: int, window: DialogueWindow) -> list[int]:
        """Returns the first two other rows that have this key among their `_suffix_keys`."""
        query = "SELECT row FROM endings WHERE key = ? AND row != ? ORDER BY row LIMIT 2"
        return [row for (row,) in self._database.execute(query, (key, window.first))]

    def _same_copy(self, first: int, window: DialogueWindow) -> int:
        """Returns the copy of row `first` that has the window's copy number, so a repeated dialogue stays twice."""
        query = "SELECT row FROM copies WHERE first = ? AND copy <= ? ORDER BY copy DESC LIMIT 1"
        return first if window.copy == 1 else self._database.execute(query, (first, window.copy)).fetchone()[0]

    def _paths(self, linked: list[tuple[DialogueWindow, Link]]) -> Iterator[_Path]:
        """Yields each path from root to leaf, in one tree of linked windows.

        A turn is trained by its first path if any window trains it, unless it is in an overlap that several rows fit.
        """
        after = defaultdict[int | None, list[tuple[DialogueWindow, Link]]](list)
        for window, link in linked:
            after[link.parent].append((window, link))
        [(root, ambiguous)] = after[None]
        numbers: dict[tuple[int, str, int], int] = {}  # of each turn, by its parent or -1, its text and its copy
        queue, trained = [(root, list[int]())], set[int]()
        for window, own in queue:
            for text in window.turns[len(own) :]:
                own.append(numbers.setdefault((own[-1] if own else -1, text, window.copy), len(numbers)))
            trained.update(set(own[1:]).difference(own[turn] for turn in window.context_only))
            queue += [(later, own[: len(own) - link.is_sibling][-link.overlap :]) for later, link in after[window.row]]
        self.repeated_turns += sum(len(own) for _, own in queue) - len(numbers)
        trained.difference_update(range(ambiguous.overlap))
        speakers = _agreed_speakers(queue)
        (parents, texts, _), seen = zip(*numbers, strict=True), set[int]()
        for leaf in sorted(set(numbers.values()).difference(parents)):
            path, shared = [leaf], 0
            while (parent := parents[path[-1]]) >= 0 and (shared := shared + (parent in seen)) <= MAX_CONTEXT_TURNS:
                path.append(parent)
            context_only = tuple(place for place, turn in enumerate(path[::-1]) if place and turn not in trained)
            trained.difference_update(path)
            seen.update(path)
            if len(context_only) < len(path) - 1:
                yield [texts[turn] for turn in path[::-1]], list(map(speakers.get, path[::-1])), context_only


def _agreed_speakers(windows: list[tuple[DialogueWindow, list[int]]]) -> dict[int, str]:
    """Returns who says each numbered turn. Names that windows disagree on, such as context and reply, name nobody."""
    said = {pair for window, numbers in windows for pair in zip(numbers, window.speakers, strict=True)}
    speakers = {number: name for number, name in said if name}
    return speakers if len(speakers) == sum(bool(name) for _, name in said) else {}


def _parse_window(
    row: int, first: int, copy: int, split: int, dialogue_id: int, dialogue: bytes, speakers: bytes
) -> DialogueWindow:
    turns, context_only, *_ = from_json(dialogue)
    return DialogueWindow(
        row, first, copy, (split, dialogue_id), turns, context_only, speakers_in(speakers, len(turns))
    )


def _prefix_keys(window: DialogueWindow) -> list[int]:
    """Returns a polynomial hash of each prefix of the window's turns, from the empty one to the whole."""
    hashes = (hash((window.scope, turn)) for turn in window.turns)
    return list(accumulate(hashes, lambda key, turn: (key * _BASE + turn) % _PRIME, initial=0))


def _suffix_keys(window: DialogueWindow) -> Iterator[int]:
    """Yields the hash of each suffix of the turns, shortest first, then the complemented hash of all but the last."""
    prefixes, power = _prefix_keys(window), 1
    yield from ((prefixes[-1] - start * (power := power * _BASE % _PRIME)) % _PRIME for start in prefixes[-2::-1])
    yield ~prefixes[-2]
