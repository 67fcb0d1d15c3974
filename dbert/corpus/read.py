"""Reads a file by its layout. Nothing here imports detection."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects import RECORD_DIALECTS, TEXT_DIALECTS
from dbert.corpus.files import File
from dbert.corpus.formats import arrow, plain
from dbert.corpus.formats.json_files import document_records, jsonl_records
from dbert.corpus.formats.records import Aside, Key, Record, keys_within, rows_of_frame, steps_in, walk
from dbert.corpus.formats.tables import read_table
from dbert.corpus.formats.text import lines_in, text_in
from dbert.corpus.formats.yaml_files import yaml_as_json
from dbert.corpus.label_files import with_labels
from dbert.corpus.layout import BY_COLUMN, FileLayout, as_flags, joined, keys_in
from dbert.corpus.reading import Reading
from dbert.corpus.values import are_speech


def records_in(file: File, layout: FileLayout, reading: Reading, piece: tuple[int, int] = (0, 1)) -> Iterator[Record]:
    """`piece` is the index and the count of a Parquet file's. Text comes as a file of the piece's own."""
    records = _of_format(file, layout, reading, piece)
    if layout.label_file:
        records = with_labels(records, file, layout.label_file, reading)
    if dialect := RECORD_DIALECTS.get(layout.dialect or ""):
        records = dialect.records(records, reading, *layout.variant)
    is_watched = layout.known_keys and not layout.dialect
    return _refusing_late_keys(records, layout, reading) if is_watched or layout.awaited_keys else records


def _of_format(file: File, layout: FileLayout, reading: Reading, piece: tuple[int, int]) -> Iterator[Record]:
    if dialect := TEXT_DIALECTS.get(layout.dialect or ""):
        return dialect.records(lines_in(file, reading), reading, *layout.variant)
    if layout.table:
        return read_table(lines_in(file, reading), layout.table, layout.keeps_empty_cells, reading)
    steps, aside = steps_in(layout.records), _aside(layout, reading)
    match layout.format:
        case "parquet":
            return arrow.parquet_records(file, reading, *piece)
        case "arrow":
            return arrow.arrow_records(file, reading)
        case "blocks":
            return plain.read_blocks(lines_in(file, reading), layout, reading)
        case "eou" | "tabs":
            return plain.read_rows(lines_in(file, reading), layout, reading)
        case "jsonl":
            tops = jsonl_records(lines_in(file, reading), reading)
            records = (record for top in tops for record in walk(top, steps, aside)) if steps else tops
        case _:
            records = document_records(json_text(file, layout, reading), steps, reading, aside)
    if layout.records != BY_COLUMN:
        return records
    frames = ((top.line, rows_of_frame(top.value) or [top.value]) for top in records)
    return (Record(row, line, (number,)) for line, rows in frames for number, row in enumerate(rows))


def json_text(file: File, layout: FileLayout, reading: Reading) -> Iterator[str]:
    if layout.format != "yaml":
        yield from text_in(file, reading)
        return
    with file.seekable() as stream:
        yield from yaml_as_json(stream, file.name, file.encoding)


def _aside(layout: FileLayout, reading: Reading) -> Aside:
    """Detection has looked at what `--records` passes by, but only within its sample."""

    def note(path: tuple[Key, ...], line: int) -> None:
        place = ".".join(map(str, path))
        if reading.settings.records or not all(isinstance(step, str) for step in path):
            return
        if layout.known_keys is not None and path[-1] not in layout.passed_keys and path[-1] not in names.ASIDE:
            theirs = as_flags({"records": layout.records})
            raise reading.error(line, f"it may have dialogues in {place} too; say what to read, as with {theirs}")
        reading.statistics.leave_out("keys without dialogues", f"{reading.name}, key {place}")

    return note


def _refusing_late_keys(records: Iterable[Record], layout: FileLayout, reading: Reading) -> Iterator[Record]:
    """JSON records need not all have the same keys, so one that matters may first come after the sample."""
    known, awaited = layout.known_keys or frozenset(), set(layout.awaited_keys)
    for record in records:
        if awaited and (found := awaited & keys_within(record.value)):
            awaited -= found
            reading.statistics.found_keys |= found
        for row in rows_within(record.value) if known else ():
            for key in () if known.issuperset(row) else row.keys() - known:
                if row[key] not in (None, "", []) and (
                    flags := as_flags(_flags_for(key, row, row is record.value, layout, reading))
                ):
                    problem = f"it has a {key}, unlike the first records; say how to read that, as with {flags}"
                    raise reading.error(record.line, problem)
        yield record


def rows_within(value: Any) -> list[dict[str, Any]]:
    """Lists the record and its turns, where they are objects."""
    parts = value.values() if isinstance(value, dict) else [value]
    return [
        row for row in (value, *(item for part in parts if type(part) is list for item in part)) if type(row) is dict
    ]


def _flags_for(key: str, row: dict[str, Any], is_record: bool, layout: FileLayout, reading: Reading) -> dict[str, Any]:
    is_turn = layout.text_column and (layout.has_a_turn_a_row or not is_record) and key not in names.ASIDE
    if is_turn and row.keys().isdisjoint(keys_in(layout.text_column)) and are_speech([row[key]]):
        return {"text_column": f"{layout.text_column},{joined([key])}"}
    if key in names.MESSAGE_TYPE and row[key] in names.NOTICE_TYPE and not layout.type_column:
        return {"type_column": key}
    if key in names.SPLIT and not layout.split_column:
        return {"split_column": key}
    if (key in names.WEIGHT or key in names.VERDICT) and key not in names.REPLY and not layout.weight_column:
        return {"weight_column": key}
    if key in names.PARENT and layout.has_a_turn_a_row and not (layout.parent_column or layout.order_by):
        return {"parent_column": key}
    has_context = reading.settings.context_column or key in str(layout.context_column)
    if key in names.HISTORY and layout.reply_column and not has_context:
        return {"context_column": f"{joined([key])},{layout.context_column}"}
    if key in names.REPLY and layout.select and not (reading.settings.select or layout.reply_column):
        return {"select": f"[{layout.select}, {key}][]"}
    return {}
