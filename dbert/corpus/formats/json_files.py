"""Reads JSON lines, and JSON documents of any size. A record is found by its brackets, and then parsed whole."""

import re
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from pydantic_core import from_json

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.formats.records import Key, OnSkip, Record, Steps, step_matches
from dbert.corpus.formats.text import BAD_BYTE, Line, encoding_advice
from dbert.corpus.reading import ReadState
from dbert.errors import UserError
from dbert.messages.content import BadRecord

_MAX_LEVELS = 200  # the limit of `from_json`
_TOO_DEEP = f"it is nested deeper than the limit of {_MAX_LEVELS} levels"
_MAX_LEVELS_OPENED, _MAX_LEVELS_SKIPPED, _MAX_ITEMS_SHOWN, _CHUNKS_AT_ONCE = 16, 500_000, 256, 8
_CLOSING = {"[": "]", "{": "}"}
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NON_SPACE = re.compile(r"\S")
_FIRST_TOKEN = re.compile(rf'{_STRING}|[^\s"\[\]{{}},:]++|([\[{{])|', re.DOTALL)
_UP_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+([\[\]{{}}])?', re.DOTALL)


def jsonl_records(lines: Iterable[Line], state: ReadState) -> Iterator[Record]:
    for number, text in lines:
        if text.strip() and BAD_BYTE not in text:
            try:
                yield Record(from_json(text), number)
            except ValueError as error:
                state.reject(number, _describe_error(error))


def document_records(chunks: Iterator[str], steps: Steps, state: ReadState, on_skip: OnSkip) -> Iterator[Record]:
    """Yields the records at the path `steps` in each JSON value of a stream, without loading the whole value."""
    cursor = _Cursor(chunks, state)

    def walk(steps: Steps, path: tuple[Key, ...]) -> Iterator[Record]:
        if not steps:
            line = cursor.line()
            try:
                yield Record(cursor.value(), line, path)
            except BadRecord as problem:
                state.reject(line + cursor.lines_to_problem, problem)
                cursor.skip()
            return
        for key in cursor.children():
            if step_matches(steps[0], key):
                yield from walk(steps[1:], (*path, key))
            else:
                if cursor.peek() in _CLOSING:
                    on_skip((*path, key), cursor.line())
                cursor.skip()

    while cursor.peek():
        yield from walk(steps, ())


def document_start(chunks: Iterator[str], state: ReadState) -> list[Any]:
    """Returns the first values of a document, for detection. Long ones are truncated, and bad parts become None."""
    cursor, values = _Cursor(chunks, state), list[Any]()
    while not cursor.is_cut and len(values) < _MAX_ITEMS_SHOWN and cursor.peek() in _CLOSING:
        values.append(cursor.outline())
    return values


class _Cursor:
    """Holds a position in a stream of JSON, and buffers more than the longest allowed record ahead of it."""

    def __init__(self, chunks: Iterator[str], state: ReadState) -> None:
        self._chunks, self._state, self._text, self._at = chunks, state, "", 0
        self._line, self._counted, self._parsed = 1, 0, 0
        self.is_cut, self.lines_to_problem = False, 0

    def peek(self) -> str:
        """Moves to the next character that is not whitespace, and returns it."""
        while True:
            self._at = found.start() if (found := _NON_SPACE.search(self._text, self._at)) else len(self._text)
            if len(self._text) - self._at > MAX_RECORD_CHARACTERS or not self._read_more():
                return self._text[self._at : self._at + 1]

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def value(self) -> Any:
        """Parses the next value and moves past it, or raises `BadRecord` without moving."""
        first, (end, depth) = self.peek(), self._scan(0, _MAX_LEVELS)
        text, self.lines_to_problem = self._text[self._at : end], 0
        if depth > _MAX_LEVELS:
            raise BadRecord(_TOO_DEEP)
        is_long = (len(self._text) if depth or (first == '"' and not text) else end) - self._at > MAX_RECORD_CHARACTERS
        try:
            value = from_json(text)
        except ValueError as error:
            self.lines_to_problem = int(re.findall(r"at line (\d+)", str(error))[-1]) - 1
            problem = encoding_advice(self._state) if BAD_BYTE in text else _describe_error(error)
            # After a stray quote or bracket, the next record cannot be found. A bad byte in a string is harmless.
            if (syntax := _error_outside_strings(text)) and not (is_long and "EOF" in syntax):
                raise self._fatal_error(problem, self.lines_to_problem) from error
            raise BadRecord(TOO_LONG if is_long else problem) from error
        if is_long:
            raise BadRecord(TOO_LONG)
        self._at, self._parsed = end, self._parsed + len(text)
        return value

    def skip(self) -> None:
        """Moves past the next value, however long."""
        depth = 0
        while self.peek():
            start, (self._at, depth) = self._at, self._scan(depth, _MAX_LEVELS_SKIPPED)
            if not depth and self._at > start:
                return
            if self._at == start and self._text[start] == '"':  # keep only enough of a long string to find its end by
                is_escaping = (len(self._text) - len(self._text.rstrip("\\"))) % 2
                self._text = self._text[: start + 1] + "\\" * is_escaping
            if depth > _MAX_LEVELS_SKIPPED or (self._at == start and not self._read_more()):
                break
        raise self._fatal_error("not JSON: a value has no end")

    def children(self) -> Iterator[Key]:
        """Yields the keys or indices of the next object or list. The caller must move past each one's value."""
        if not (closing := _CLOSING.get(self.peek())):
            self.outline()
            return
        self._at += 1
        for number in count():
            if self.peek() == closing:
                break
            if number:
                self._expect(",")
            key = number if closing == "]" else self.outline()
            if closing == "}":
                self._expect(":")
            if self.peek() and key is None:
                self._state.reject(self.line(), encoding_advice(self._state))
                self.skip()
            else:
                yield key
        self._at += 1

    def outline(self, depth: int = 0, may_skip: bool = True) -> Any:
        """Returns the next value, or the valid parts of its start. If it sets `is_cut`, the caller must stop."""
        try:
            return self.value()
        except BadRecord as problem:
            if (opening := self.peek()) not in _CLOSING or depth > _MAX_LEVELS_OPENED:
                self.is_cut = str(problem) == TOO_LONG and not may_skip  # it may have no end
                return None if self.is_cut else self.skip()
        items = {}
        for key in self.children():
            items[key] = self.outline(depth + 1, may_skip=opening == "{")
            self.is_cut |= len(items) >= _MAX_ITEMS_SHOWN or self._parsed > MAX_RECORD_CHARACTERS
            if self.is_cut:
                break
        return items if opening == "{" else list(items.values())

    def _scan(self, depth: int, most_levels: int) -> tuple[int, int]:
        """Returns where the value or the buffer ends, and how many of the value's brackets are open there."""
        at = self._at
        while True:
            token: Any = (_UP_TO_BRACKET if depth else _FIRST_TOKEN).match(self._text, at)
            at, depth = token.end(), depth + (0 if not token[1] else 1 if token[1] in _CLOSING else -1)
            if not (token[1] and 0 < depth <= most_levels):
                return at, depth

    def _read_more(self) -> bool:
        if more := "".join(islice(self._chunks, _CHUNKS_AT_ONCE)):
            self.line()
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise self._fatal_error(f"not JSON: expected '{character}'")
        self._at += 1

    def _fatal_error(self, problem: str, lines_ahead: int = 0) -> UserError:
        return self._state.error(self.line() + lines_ahead, f"{problem}; nothing after it can be read")


def _error_outside_strings(text: str) -> str:
    try:
        from_json(re.sub(_STRING, '""', text, flags=re.DOTALL))
    except ValueError as error:
        return str(error)
    return ""


def _describe_error(error: ValueError) -> str:
    return _TOO_DEEP if "recursion" in str(error) else f"not JSON: {str(error).partition(' at line ')[0]}"
