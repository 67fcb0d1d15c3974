"""A file's records: a sample of them as often as detection asks, and then all of them, once."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Protocol

from dbert.corpus.apply.turns import rows_of_columns
from dbert.corpus.dialects import TEXT_DIALECTS
from dbert.corpus.files import File
from dbert.corpus.findings import NoDialogues, Reading, head_of
from dbert.corpus.layout import BY_COLUMN, Layout
from dbert.corpus.readers import arrow, custom, formats, plain
from dbert.corpus.readers.json_files import document_records, document_start, jsonl_records
from dbert.corpus.readers.text import Line, Text
from dbert.corpus.records import Aside, Record, steps_in, walk
from dbert.errors import UserError

LINE_FORMATS = ("jsonl", "eou", "tabs")


class Container(Protocol):
    is_long: bool  # longer than its sample

    def with_format(self, layout: Layout) -> Layout: ...

    def sample(self, layout: Layout) -> list[Record]: ...

    def records(self, layout: Layout, aside: Aside) -> Iterator[Record]: ...


def container_of(file: File, reading: Reading) -> Container:
    asked = reading.settings
    if asked.reader:
        return _Rows(custom.custom_records(custom.load_reader(asked.reader), file, reading), reading, "dialogue")
    if asked.format in ("parquet", "arrow") and not (file.is_chosen or arrow.is_parquet(file) or arrow.is_arrow(file)):
        raise NoDialogues(f"{file.name} is not --format {asked.format}")
    if asked.format == "parquet" or arrow.is_parquet(file):
        return _Rows(arrow.parquet_records(file, reading), reading, format="parquet")
    if asked.format == "arrow" or arrow.is_arrow(file):
        return _Rows(arrow.arrow_records(file, reading), reading, format="arrow")
    return TextFile(file, reading)


class _Rows:
    is_long = True

    def __init__(self, records: Iterator[Record], reading: Reading, unit: str = "row", **known: Any) -> None:
        reading.unit = unit
        self._head, self._rest, self._known = _head_of(records), records, known

    def with_format(self, layout: Layout) -> Layout:
        return layout.filled(**self._known)

    def sample(self, layout: Layout) -> list[Record]:
        return copy.deepcopy(self._head)  # a dialect may change them

    def records(self, layout: Layout, aside: Aside) -> Iterator[Record]:
        return chain(self._head, self._rest)


class TextFile:
    def __init__(self, file: File, reading: Reading) -> None:
        self._text, self._reading = Text(file.stream, reading), reading
        self.is_long = self._text.is_long
        self._begun: _Rows | None = None
        self._passed: list[tuple[Any, Any]] = []
        self._aside: Aside = lambda path, value: self._passed.append((path, value))
        if reading.settings.format and not file.is_chosen:
            formats.refuse_labels_alone(self._text.head, reading)

    def with_format(self, layout: Layout) -> Layout:
        if layout.format or layout.dialect in TEXT_DIALECTS:
            return layout
        if not (layout.dialect or layout.says_where_turns_are):
            lines = [text for _, text in self._text.head if text.strip()]
            if name := next((name for name, each in TEXT_DIALECTS.items() if lines and each.recognises(lines)), None):
                return layout.filled(dialect=name)
        return layout.filled(format=formats.detect_format(self._text.head, layout, self._reading))

    def sample(self, layout: Layout) -> list[Record]:
        """Without `layout.records`, a JSON document is one record, as far as the sample holds it."""
        if layout.format == "json":
            values, is_whole = document_start(self._text.start)
            tops = (Record(value, 1) for value in values)
            records = _head_of(_within(tops, layout, lambda *_: None))
            head = records if is_whole or not layout.records else records[:-1]
        else:
            head = _head_of(_until_an_error(self._of_lines(self._text.start_lines(), layout, self._reading.trial())))
        if not head and not self._begun:  # they begin later, or the file is damaged and this says how
            self._begun = _Rows(self._all(layout, lambda path, value: self._aside(path, value)), self._reading, "line")
        return head or (self._begun.sample(layout) if self._begun else [])

    def records(self, layout: Layout, aside: Aside) -> Iterator[Record]:
        self._aside = aside
        for path, value in self._passed:
            aside(path, value)
        return self._begun.records(layout, aside) if self._begun else self._all(layout, aside)

    def _all(self, layout: Layout, aside: Aside) -> Iterator[Record]:
        if layout.format != "json":
            return self._of_lines(self._text.lines(), layout, self._reading, aside)
        records = document_records(self._text.chunks(), steps_in(layout.records), self._reading, aside)
        return _within(records, layout, aside) if layout.records == BY_COLUMN else records

    def _of_lines(
        self, lines: Iterator[Line], layout: Layout, reading: Reading, aside: Aside = lambda *_: None
    ) -> Iterator[Record]:
        head = self._text.head
        match layout.format:
            case _ if layout.dialect in TEXT_DIALECTS:
                return TEXT_DIALECTS[layout.dialect].records(lines, reading)
            case name if name in LINE_FORMATS:
                return line_records(lines, layout, reading, aside)
            case "csv" | "tsv":
                if not (table := formats.find_table(head, layout, reading)):
                    raise NoDialogues(f"{reading.name} has no columns as --format {layout.format}")
                return table.records(lines, reading)
        texts = plain.without_quoting(lines) if formats.is_named_as_table(reading.name) else lines
        return plain.read_blocks(texts if formats.has_gaps(head) else plain.with_rules_as_gaps(texts), reading)


def line_records(lines: Iterator[Line], layout: Layout, reading: Reading, aside: Aside) -> Iterator[Record]:
    """In one of the `LINE_FORMATS`, which need nothing from the head of their file."""
    if layout.format == "jsonl":
        return _within(jsonl_records(lines, reading), layout, aside)
    return plain.read_eou(lines) if layout.format == "eou" else plain.read_tabs(lines, reading)


def _within(tops: Iterator[Record], layout: Layout, aside: Aside) -> Iterator[Record]:
    if layout.records == BY_COLUMN:
        frames = ((top, rows_of_frame(top.value) or [top.value]) for top in tops)
        return (Record(row, top.line, (number,)) for top, rows in frames for number, row in enumerate(rows))
    steps = steps_in(layout.records)
    return (record for top in tops for record in walk(top, steps, aside)) if steps else tops


def rows_of_frame(frame: Any) -> list[dict[str, Any]]:
    """A table as pandas writes it: by column, or with its header apart."""
    parts = list(frame.values()) if isinstance(frame, dict) else []
    if len(parts) < 2 or not all(isinstance(part, list | dict) for part in parts):
        return []
    if isinstance(frame.get("columns"), list) and isinstance(frame.get("data"), list):
        rows = (row for row in frame["data"] if isinstance(row, list))
        return [dict(zip(map(str, frame["columns"]), row, strict=False)) for row in rows]
    found = rows_of_columns(frame)
    return found if found and len(found[0]) == len(frame) else []


def _head_of(records: Iterator[Record]) -> list[Record]:
    return head_of(records, lambda record: len(str(record.value)))


def _until_an_error(records: Iterator[Record]) -> Iterator[Record]:
    """The sample may end in mid-record. A true error comes again when the file is read."""
    with suppress(UserError):
        yield from records
