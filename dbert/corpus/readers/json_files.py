"""JSONL, and JSON documents of any size, to records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from dbert.corpus.dialogue import TOO_LONG
from dbert.corpus.findings import BadRecord, Reading
from dbert.corpus.readers.json_events import CLOSING, OPENING, Event, EventParser, problem_in
from dbert.corpus.readers.text import FLAW, Line, wrong_encoding
from dbert.corpus.records import Aside, Key, Record, Steps, takes


def jsonl_records(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    for number, text in lines:
        if text.strip() and FLAW not in text:
            try:
                yield Record(from_json(text), number)
            except ValueError as error:
                reading.reject(number, problem_in(error))


def document_records(chunks: Iterator[str], steps: Steps, reading: Reading, aside: Aside) -> Iterator[Record]:
    """`records.walk`, over each value of a stream."""
    parser = EventParser(chunks, wrong_encoding(reading))

    def walk(first: Event, steps: Steps, path: tuple[Key, ...]) -> Iterator[Record]:
        if not steps:
            line, values = parser.line, list[Any]()
            if flaw := parser.build(first, values):
                reading.reject(line if flaw.problem == TOO_LONG else parser.line, flaw.problem)
                parser.skip()
            else:
                yield Record(values[0], line, path)
        elif first[0] not in OPENING:
            pass_by(first, path)
        else:
            key: Key
            for key, event in enumerate(parser.events):
                if event[0] in CLOSING:
                    return
                if event[0] == "map_key":
                    key, event = event[1], next(parser.events)
                elif first[0] == "start_map":  # the key has a flaw, which spoils all that is under it
                    yield from walk(event, (), path)
                    continue
                if takes(steps[0], key):
                    yield from walk(event, steps[1:], (*path, key))
                else:
                    pass_by(event, (*path, key))

    def pass_by(first: Event, path: tuple[Key, ...]) -> None:
        values: list[Any] = []
        if flaw := parser.build(first, values):
            values.append(flaw.start)
            parser.skip()
        aside(path, values[0])

    try:
        for event in parser.events:
            yield from walk(event, steps, ())
    except BadRecord as error:
        raise reading.error(parser.line, f"{error}; nothing after it can be read") from error


def document_start(text: str) -> tuple[list[Any], bool]:
    """The values that a document starts with, the last as far as it goes, and whether that one is whole."""
    parser, is_whole = EventParser([text, "\n"], wrong_encoding=""), False
    parser.events = (event for event in parser.events if event[0] != "flaw")  # one bad string does not end the sample
    values: list[Any] = []
    with suppress(BadRecord):
        for event in parser.events:
            is_whole = False
            if parser.build(event, values):
                break
            is_whole = True
    return values, is_whole
