"""Where a window begins with the turns that another ends with."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from sqlite3 import Connection
from typing import NamedTuple

from pydantic_core import from_json, to_json

from dbert.corpus.dialogue import Dialogue

_BASE, _PRIME = 0x1B873593CC9E2D51, 2**61 - 1


class Window(NamedTuple):
    row: int
    first: int  # the first row with these turns, id and split
    copy: int  # from 1, among those rows
    dialogue: Dialogue

    @classmethod
    def of(cls, row: int, first: int, copy: int, spilt: bytes) -> "Window":
        turns, context_only, split, family = from_json(spilt)
        return cls(row, first, copy, Dialogue(turns, tuple(context_only), split, family))


class Link(NamedTuple):
    row: int
    overlap: int  # in turns
    before: int | None  # the row that it overlaps, or None where several fit
    is_sibling: bool = False  # it overlaps all but that row's last turn: another reply to one context
    ending: int | None = None  # the key of the rows that fit, where they are several


class Overlaps:
    """An index of how each window ends, in the table `windows`."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        database.executescript("""
            CREATE TABLE spilt (row INTEGER PRIMARY KEY, key, dialogue);
            CREATE TABLE copies (row INTEGER PRIMARY KEY, first, copy);
            CREATE TABLE endings (key, first);
            CREATE VIEW windows AS SELECT row, first, copy, dialogue FROM copies JOIN spilt USING (row);
        """)
        self.rows = 0

    def add(self, dialogues: Iterable[Dialogue]) -> None:
        rows = (
            (row, hash((dialogue.split, dialogue.family, *dialogue.turns)), to_json(dialogue[:4]))
            for row, dialogue in enumerate(dialogues, self.rows + 1)
        )
        added = self._database.executemany("INSERT INTO spilt VALUES (?, ?, ?)", rows).rowcount
        self.rows += added + 1  # so the rows of two files are not adjacent

    def links(self) -> Iterator[Link]:
        """The longest overlap of each window that has one."""
        self._database.execute(
            "INSERT INTO copies SELECT row, min(row) OVER alike, row_number() OVER alike FROM spilt "
            "WINDOW alike AS (PARTITION BY key ORDER BY row) ORDER BY row"
        )
        endings = ((key, window.row) for window in self._windows() if window.copy == 1 for key in _endings(window))
        self._database.executemany("INSERT INTO endings VALUES (?, ?)", endings)
        self._database.execute("CREATE INDEX by_key ON endings (key, first)")
        self._database.execute("CREATE INDEX by_first ON copies (first, copy)")
        above = window = None
        for below in chain(self._windows(), [None]):
            if window and (link := self._link(window, _adjacent(window, above, below))):
                yield link
            above, window = window, below

    def rows_with(self, ending: int) -> Iterator[int]:
        return (row for (row,) in self._database.execute("SELECT first FROM endings WHERE key = ?", [ending]))

    def _windows(self) -> Iterator[Window]:
        return (Window.of(*row) for row in self._database.execute("SELECT * FROM windows ORDER BY row"))

    def _link(self, window: Window, adjacent: list[Window]) -> Link | None:
        row, turns, starts = window.row, window.dialogue.turns, _starts(window)
        # One that adds a turn to an adjacent row may also lie wholly within another dialogue, by chance.
        adds_a_turn = any(other.dialogue.turns[1 - len(turns) :] == turns[:-1] for other in adjacent)
        for overlap in range(len(turns) - adds_a_turn, 0, -1):
            for other in adjacent:
                if (
                    other.dialogue.turns[-1] == turns[overlap - 1]
                    and other.dialogue.turns[-overlap:] == turns[:overlap]
                ):
                    return Link(row, overlap, other.row)
            key, is_telling = starts[overlap - 1], _is_telling(overlap, window.dialogue)
            if is_telling and (fits := self._first_two(key, window)):
                return Link(row, overlap, None, ending=key) if fits[1:] else self._to_copy(window, overlap, fits[0])
            if overlap == len(turns) - 1:
                if adjacent and adjacent[0].row < row and adjacent[0].dialogue.turns[:-1] == turns[:-1]:
                    return Link(row, overlap, adjacent[0].row, is_sibling=True)
                if is_telling and (fits := self._first_two(~key, window)) and fits[0] < window.first:
                    return self._to_copy(window, overlap, fits[0])._replace(is_sibling=True)
        return self._to_family(window, starts[0])

    def _to_family(self, window: Window, first_turn: int) -> Link | None:
        """One shared turn is too little to merge windows on, but a holdout must not part them.

        A turn that several rows end with is a stock phrase, which would join nearly all rows in one family.
        """
        if ends := self._first_two(first_turn, window):
            return None if ends[1:] else Link(window.row, 0, None, ending=first_turn)
        has_siblings = len(window.dialogue.turns) == 2 and self._first_two(~first_turn, window)
        return Link(window.row, 0, None, ending=~first_turn) if has_siblings else None

    def _first_two(self, key: int, window: Window) -> list[int]:
        query = "SELECT first FROM endings WHERE key = ? AND first != ? ORDER BY first LIMIT 2"
        return [first for (first,) in self._database.execute(query, (key, window.first))]

    def _to_copy(self, window: Window, overlap: int, before: int) -> Link:
        """Second copies go together, so that a repeated dialogue comes out twice."""
        if window.copy > 1:
            query = "SELECT row FROM copies WHERE first = ? AND copy <= ? ORDER BY copy DESC LIMIT 1"
            [(before,)] = self._database.execute(query, (before, window.copy))
        return Link(window.row, overlap, before)


def _is_telling(overlap: int, dialogue: Dialogue) -> bool:
    """Unrelated dialogues often share a turn, or a greeting and its answer."""
    return dialogue.family is not None or (overlap > 1 and len(dialogue.turns) > 2)


def _adjacent(window: Window, *neighbours: Window | None) -> list[Window]:
    """Of its id and split. Where a row comes twice running, the order of rows does not show which copy goes on."""
    near = [other for other in neighbours if other and abs(window.row - other.row) == 1]
    others = [other for other in near if other.first != window.first]
    if others != near and _is_telling(len(window.dialogue.turns) - 1, window.dialogue):
        return []
    return [other for other in others if other.dialogue[2:] == window.dialogue[2:]]


def _hashes(window: Window) -> list[int]:
    scope = hash(window.dialogue[2:])
    return [hash((scope, turn)) for turn in window.dialogue.turns]


def _starts(window: Window) -> list[int]:
    """The keys of its first turn, its first two, and so on: a polynomial hash."""
    return list(accumulate(_hashes(window), lambda key, turn: (key * _BASE + turn) % _PRIME, initial=0))[1:]


def _endings(window: Window) -> Iterator[int]:
    """The same of its last turn, its last two, and so on. Then, complemented, the key of all but its last."""
    key, power = 0, 1
    for turn in reversed(_hashes(window)):
        yield (key := (key + turn * power) % _PRIME)
        power = power * _BASE % _PRIME
    yield from (~start for start in _starts(window)[-2:-1])


def strides_in(dialogues: Sequence[Dialogue]) -> Counter[tuple[int, int]]:
    """How many go on from another, by overlap and stride. A quick count, in memory, that tries few for each."""
    by_end = defaultdict[tuple, list[list[str]]](list)
    for turns, _, split, family, _ in dialogues:
        by_end[split, family, *turns[-2:]].append(turns)
        if family is not None:
            by_end[split, family, *turns[-1:]].append(turns)
    found = Counter[tuple[int, int]]()
    for row, (turns, _, split, family, _) in enumerate(dialogues):
        nearby = dialogues[max(0, row - 1) : row + 2]
        adjacent = [other.turns for other in nearby if (other.split, other.family) == (split, family)]
        for overlap in range(len(turns) - 1, 0, -1):
            others = by_end.get((split, family, *turns[max(0, overlap - 2) : overlap]), [])[:8]
            others += adjacent * (overlap == 1)
            if others and any(other[-overlap:] == turns[:overlap] and other != turns for other in others):
                found[overlap, len(turns) - overlap] += 1
                break
    return found
