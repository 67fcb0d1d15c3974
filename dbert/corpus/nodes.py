"""JSON, JSONL and Parquet as trees that are walked from the top, one part in memory at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.files import File
from dbert.corpus.findings import Reading
from dbert.corpus.readers.text import FLAW, Line, wrong_encoding
from dbert.errors import UserError, one_line

Key = str | int

_TOO_DEEP = "it is nested deeper than the limit of 200 levels"  # that of `from_json`
_PLACE_IN_MESSAGE = re.compile(r"(.*) at line (\d+) column \d+")
_SPACE = re.compile(r"\s*")
_MARK = re.compile(r'\\.?|["\[\]{},]', re.DOTALL)
_PARQUET_ROWS_AT_ONCE = 64
_MOST_RECORD_BYTES = 4 * MAX_RECORD_CHARACTERS


class Flaw(NamedTuple):
    line: int
    problem: str


class Node(NamedTuple):
    value: Any  # with a flaw, as much of its start as can be parsed
    line: int
    flaw: Flaw | None = None
    stream: Callable[[], Iterator[tuple[Key, "Node"]]] | None = None

    def children(self) -> Iterator[tuple[Key, "Node"]]:
        if self.stream:
            return self.stream()
        return ((key, Node(child, self.line)) for key, child in items_of(self.value))


def items_of(value: Any) -> Iterable[tuple[Key, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def jsonl_nodes(lines: Iterable[Line], reading: Reading) -> Iterator[Node]:
    for number, text in lines:
        if text.strip() and FLAW not in text:
            try:
                yield Node(from_json(text), number)
            except ValueError as error:
                reading.reject(*_flaw_of(error, number))


def parquet_nodes(file: File, reading: Reading) -> Iterator[Node]:
    import pyarrow.parquet  # takes a moment, and few files need it

    number = 0
    try:
        with file.seekable() as stream:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for index in range(table.num_row_groups):
                group = table.metadata.row_group(index)
                if group.total_byte_size > _MOST_RECORD_BYTES * group.num_rows > 0:
                    raise reading.error(number + 1, f"in the group of rows that starts here, {TOO_LONG}")
                for batch in table.iter_batches(_PARQUET_ROWS_AT_ONCE, [index], use_threads=False):
                    is_large = batch.nbytes > _MOST_RECORD_BYTES
                    for part in [batch.slice(row, 1) for row in range(len(batch))] if is_large else [batch]:
                        if part.nbytes > _MOST_RECORD_BYTES:
                            reading.reject(number := number + 1, TOO_LONG)
                            continue
                        for row in part.to_pylist():
                            yield Node(row, number := number + 1)
    except (pyarrow.ArrowException, ValueError) as error:
        raise UserError(f"cannot read {file.name} as Parquet: {one_line(error)}") from error


class Document:
    """JSON of any size, seen through a window that holds at least one record of the greatest length.

    A value is parsed whole if it fits, and its children again if the reader goes into it. That is at the speed of C,
    and gives each record its line, which the libraries that stream JSON as events do not.
    """

    def __init__(self, chunks: Iterator[str], reading: Reading) -> None:
        self._chunks, self._reading = chunks, reading
        self._window, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(strict=False)

    def nodes(self) -> Iterator[Node]:
        """Most files have one."""
        while self._next_character():
            yield from self._node()

    def _node(self) -> Iterator[Node]:
        """Yields the value that starts here, and then moves past it, unless its reader has."""
        was_opened = False

        def stream() -> Iterator[tuple[Key, Node]]:
            nonlocal was_opened
            was_opened = True
            return self._children()

        value, end, flaw = self._parse()
        yield Node(value, self._line, flaw, stream)
        if not was_opened:
            self._move_to(end) if end else self._skip_value()

    def _parse(self) -> tuple[Any, int | None, Flaw | None]:
        """The value, where it ends if that is known, and what is wrong with it."""
        start, limit = self._at, self._at + MAX_RECORD_CHARACTERS
        try:
            value, end = self._decoder.raw_decode(self._window, start)
        except (ValueError, RecursionError):
            value, end = None, None
        if end and end > limit:
            return value, end, Flaw(self._line, TOO_LONG)
        text = self._window[start : end or limit]
        try:
            return from_json(text), end, None  # stricter: it refuses a NUL, half a surrogate pair and deep nesting
        except ValueError as error:
            flaw = _flaw_of(error, self._line)
            if FLAW in text.split("\n", flaw.line - self._line + 1)[flaw.line - self._line]:
                flaw = Flaw(flaw.line, wrong_encoding(self._reading))
            elif len(text) == MAX_RECORD_CHARACTERS and "EOF" in str(error):
                flaw = Flaw(self._line, TOO_LONG)
            return value if end else _sound_start(text), end, flaw

    def _children(self) -> Iterator[tuple[Key, Node]]:
        closing = "]" if self._take("[{") == "[" else "}"
        if self._next_character() == closing:
            self._take(closing)
            return
        index = 0
        while True:
            key: Key = index if closing == "]" else self._key()
            if self._next_character() in ",]}":
                raise self._syntax_error("a value")
            for node in self._node():
                yield key, node
            if self._take("," + closing) == closing:
                return
            index += 1

    def _key(self) -> str:
        self._next_character()
        key, end, _ = self._parse()
        if not (end and isinstance(key, str)):
            raise self._syntax_error("a key in double quotes")
        self._move_to(end)
        self._take(":")
        return key

    def _skip_value(self) -> None:
        """By its brackets and quotes alone, since it is too long or too broken to parse."""
        depth, is_in_string = 0, False
        while self._next_character():
            for mark in _MARK.finditer(self._window, self._at, self._at + MAX_RECORD_CHARACTERS):
                if mark[0] == "\\":  # what it escapes is beyond this stretch
                    self._move_to(mark.end() + 1)
                    break
                is_in_string ^= mark[0] == '"'
                if not is_in_string:
                    if depth == 0 and mark[0] in ",]}":
                        self._move_to(mark.start())
                        return
                    depth += (mark[0] in "[{") - (mark[0] in "]}")
            else:
                self._move_to(self._at + MAX_RECORD_CHARACTERS)

    def _take(self, expected: str) -> str:
        character = self._next_character()
        if not character or character not in expected:
            raise self._syntax_error(" or ".join(expected))
        self._move_to(self._at + 1)
        return character

    def _syntax_error(self, expected: str) -> UserError:
        found = self._window[self._at : self._at + 20].partition("\n")[0]
        problem = f"expected {expected}, and found {repr(found) if found else 'the end of the file'}"
        return self._reading.error(self._line, f"not JSON: {problem}; nothing after it can be read")

    def _next_character(self) -> str:
        """Passes over space, and fills the window. Empty at the end."""
        while True:
            while len(self._window) - self._at <= MAX_RECORD_CHARACTERS and (chunk := next(self._chunks, "")):
                self._window, self._at = self._window[self._at :] + chunk, 0
            space = _SPACE.match(self._window, self._at)
            if not (space and space[0]):
                return self._window[self._at : self._at + 1]
            self._move_to(space.end())

    def _move_to(self, place: int) -> None:
        self._line += self._window.count("\n", self._at, place)
        self._at = min(place, len(self._window))


def _flaw_of(error: ValueError, first_line: int) -> Flaw:
    place = _PLACE_IN_MESSAGE.fullmatch(str(error))
    problem, line = (place[1], int(place[2])) if place else (str(error), 1)
    return Flaw(first_line + line - 1, _TOO_DEEP if "recursion" in problem else f"not JSON: {problem}")


def _sound_start(text: str) -> Any:
    while text:
        with suppress(ValueError):
            return from_json(text, allow_partial=True)
        text = text[: len(text) // 2]
    return None
