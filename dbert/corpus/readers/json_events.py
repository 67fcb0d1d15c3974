"""ijson's parser, and what it lacks: line numbers, limits, NaN, and a way past a bad string."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from itertools import chain
from typing import Any, NamedTuple

import ijson
from pydantic_core import from_json

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.findings import BadRecord, glimpse
from dbert.corpus.readers.text import FLAW

Event = tuple[str, Any]  # one of ijson's, or "flaw" and a Flaw

OPENING, CLOSING = {"start_map", "start_array"}, {"end_map", "end_array"}

_MOST_LEVELS = 200  # the limit of `from_json`
_MOST_LEVELS_SKIPPED = 500_000
_TOO_DEEP = f"it is nested deeper than the limit of {_MOST_LEVELS} levels"
_PIECE_CHARACTERS = 2**15
# ijson gets only plain text. It would stop at NaN or a NUL, make "?" of half a surrogate pair, hold a string of any
# length, and crash on a number of thousands of digits.
_ESCAPE = r'\\(?:u(?![dD][89a-fA-F])|u[dD][89abAB]\w\w\\u[dD][c-fC-F]|["\\/bfnrt])'
_STRING = rf'"[^"\\\0-\x1f]*+(?:{_ESCAPE}[^"\\\0-\x1f]*+)*+"'
_PLAIN = re.compile(rf'(?:[^"NI\0\-0-9]++|{_STRING}|-?[0-9]{{1,999}}+(?![0-9]))++')
_COMPLAINT = re.compile(r"(?<=error: )[^\n\\.]+")
_ODD = re.compile(r'"(?:[^"\\]++|\\.)*+"|NaN|-?Infinity', re.DOTALL)


class Flaw(NamedTuple):
    problem: str
    start: str = ""  # of the string that has it


class EventParser:
    """Its events raise `BadRecord` where nothing more can be read."""

    def __init__(self, chunks: Iterable[str], wrong_encoding: str) -> None:
        self.line = 1  # of the last event
        self.events: Iterator[Event] = chain.from_iterable(self._batches(chunks))
        self._wrong_encoding = wrong_encoding
        self._room = math.inf  # the characters left to the value that is being built, give or take a piece
        self._open: list[Any] = []

    def build(self, first: Event, values: list[Any]) -> Flaw | None:
        """Appends the value that starts with this event. At a flaw it stops, and `skip` passes over the rest."""
        self._room, self._open = MAX_RECORD_CHARACTERS + _PIECE_CHARACTERS, []
        flaw = self._fill(values, chain([first], self.events))
        self._room = math.inf
        return flaw

    def _fill(self, parent: Any, events: Iterator[Event]) -> Flaw | None:
        parents, key = self._open, None
        for kind, value in events:
            if kind == "map_key":
                key = value
                continue
            if kind in CLOSING:
                parent = parents.pop()
            elif kind == "flaw":
                return value
            else:
                if kind != "string":
                    value = {} if kind == "start_map" else [] if kind == "start_array" else value
                    value = float(value) if type(value) is Decimal else value  # `use_float` stops at a long integer
                if type(parent) is list:
                    parent.append(value)
                else:
                    parent[key] = value
                if kind in OPENING:
                    parents.append(parent)
                    parent = value
                    if len(parents) > _MOST_LEVELS:
                        return Flaw(_TOO_DEEP)
            if not parents:
                break
        return None

    def skip(self) -> None:
        depth = len(self._open)
        for kind, _ in self.events:
            depth += (kind in OPENING) - (kind in CLOSING)
            if depth > _MOST_LEVELS_SKIPPED:
                raise BadRecord(_TOO_DEEP)
            if not depth and kind not in ("flaw", "map_key"):
                return

    def _batches(self, chunks: Iterable[str]) -> Iterator[list[Event]]:
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        try:
            for text, odd in self._pieces(chunks):
                self._room -= len(text)
                if type(odd) is Flaw or self._room < 0:
                    yield [("flaw", odd if type(odd) is Flaw else Flaw(TOO_LONG))]
                if odd is None:
                    for line in text.encode().splitlines(keepends=True):
                        parser.send(line)
                        yield events
                        events.clear()
                        self.line += line.endswith(b"\n")
                elif text:
                    parser.send(b'""')  # stands in for it, as a key or a value
                    yield [*events[:-1], (events[-1][0], odd.start if type(odd) is Flaw else odd)]
                    events.clear()
                    self.line += text.count("\n")
            parser.close()
        except (ijson.JSONError, InvalidOperation) as error:
            yield events
            complaint = _COMPLAINT.search(str(error))
            raise BadRecord(f"not JSON: {complaint[0] if complaint else 'a number is out of range'}") from error
        yield events

    def _pieces(self, chunks: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Plain text and None, or an odd token and its value."""
        text = ""
        for chunk in chunks:
            text, at = text + chunk, 0
            while match := _PLAIN.match(text, at, at + _PIECE_CHARACTERS) or _ODD.match(text, at):
                yield match[0], None if match.re is _PLAIN else self._value_of(match[0])
                at = match.end()
            if len(text := text[at:]) > MAX_RECORD_CHARACTERS:
                if text[0] != '"':
                    break
                yield "", Flaw(TOO_LONG, text[1:1000])
                text = '"' + "\\" * (len(text) - len(text.rstrip("\\")) & 1)  # enough to find its end by
        if text:
            problem = "a string is not closed" if text[0] == '"' else f"expected a value, and found {glimpse(text)}"
            raise BadRecord(self._wrong_encoding if text[0] == FLAW else f"not JSON: {problem}")

    def _value_of(self, token: str) -> Any:
        if len(token) > MAX_RECORD_CHARACTERS:
            return Flaw(TOO_LONG, token[1:1000])
        try:
            return from_json(token)
        except ValueError as error:
            return Flaw(self._wrong_encoding if FLAW in token else problem_in(error), token[1:-1][:1000])


def problem_in(error: ValueError) -> str:
    """What `from_json` found, without its place."""
    return _TOO_DEEP if "recursion" in str(error) else f"not JSON: {str(error).partition(' at line ')[0]}"
