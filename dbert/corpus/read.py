"""Reads a file's records, given its layout. Nothing here imports detection."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects import RECORD_DIALECTS, TEXT_DIALECTS
from dbert.corpus.files import File
from dbert.corpus.formats import arrow, plain
from dbert.corpus.formats.json_files import document_records, jsonl_records
from dbert.corpus.formats.records import Key, OnSkip, Record, keys_within, rows_of_frame, steps_in, walk
from dbert.corpus.formats.tables import read_table
from dbert.corpus.formats.text import lines_in, text_in
from dbert.corpus.formats.yaml_files import yaml_as_json
from dbert.corpus.label_files import with_labels
from dbert.corpus.layout import BY_COLUMN, FileLayout, as_flags, join_names, keys_in
from dbert.corpus.reading import ReadState
from dbert.corpus.values import are_speech


def records_in(file: File, layout: FileLayout, state: ReadState, piece: tuple[int, int] = (0, 1)) -> Iterator[Record]:
    """Yields a file's records. For Parquet, `piece` selects piece i of n; a piece of text comes as its own `File`."""
    records = _parse_format(file, layout, state, piece)
    if layout.label_file:
        records = with_labels(records, file, layout.label_file, state)
    if dialect := RECORD_DIALECTS.get(layout.dialect or ""):
        records = dialect.records(records, state, *layout.variant)
    is_watched = layout.known_keys and not layout.dialect
    return _check_late_keys(records, layout, state) if is_watched or layout.unseen_keys else records


def _parse_format(file: File, layout: FileLayout, state: ReadState, piece: tuple[int, int]) -> Iterator[Record]:
    if dialect := TEXT_DIALECTS.get(layout.dialect or ""):
        return dialect.records(lines_in(file, state), state, *layout.variant)
    if layout.table:
        return read_table(lines_in(file, state), layout.table, layout.keeps_empty_cells, state)
    steps, on_skip = steps_in(layout.records), _skipped_key_handler(layout, state)
    match layout.format:
        case "parquet":
            return arrow.parquet_records(file, state, *piece)
        case "arrow":
            return arrow.arrow_records(file, state)
        case "blocks":
            return plain.read_blocks(lines_in(file, state), layout, state)
        case "eou" | "tabs":
            return plain.read_rows(lines_in(file, state), layout, state)
        case "jsonl":
            tops = jsonl_records(lines_in(file, state), state)
            records = (record for top in tops for record in walk(top, steps, on_skip)) if steps else tops
        case _:
            records = document_records(json_text(file, layout, state), steps, state, on_skip)
    if layout.records != BY_COLUMN:
        return records
    frames = ((top.line, rows_of_frame(top.value) or [top.value]) for top in records)
    return (Record(row, line, (number,)) for line, rows in frames for number, row in enumerate(rows))


def json_text(file: File, layout: FileLayout, state: ReadState) -> Iterator[str]:
    if layout.format != "yaml":
        yield from text_in(file, state)
        return
    with file.seekable() as stream:
        yield from yaml_as_json(stream, file.name, file.encoding)


def _skipped_key_handler(layout: FileLayout, state: ReadState) -> OnSkip:
    """Returns a callback for JSON values outside `--records`. It refuses keys that detection's sample did not have."""

    def on_skip(path: tuple[Key, ...], line: int) -> None:
        place = ".".join(map(str, path))
        if state.settings.records or not all(isinstance(step, str) for step in path):
            return
        if layout.known_keys is not None and path[-1] not in layout.skipped_keys and path[-1] not in names.METADATA:
            flags = as_flags({"records": layout.records})
            raise state.error(line, f"it may have dialogues in {place} too; say what to read, as with {flags}")
        state.statistics.leave_out("keys without dialogues", f"{state.name}, key {place}")

    return on_skip


def _check_late_keys(records: Iterable[Record], layout: FileLayout, state: ReadState) -> Iterator[Record]:
    """Yields the records, but stops if a key that would change the layout first appears after detection's sample."""
    known, unseen = layout.known_keys or frozenset(), set(layout.unseen_keys)
    for record in records:
        if unseen and (found := unseen & keys_within(record.value)):
            unseen -= found
            state.statistics.found_keys |= found
        for row in record_and_turns(record.value) if known else ():
            for key in () if known.issuperset(row) else row.keys() - known:
                is_filled, is_record = row[key] not in (None, "", []), row is record.value
                if is_filled and (flags := as_flags(_flags_for(key, row, is_record, layout, state))):
                    problem = f"it has a {key}, unlike the first records; say how to read that, as with {flags}"
                    raise state.error(record.line, problem)
        yield record


def record_and_turns(value: Any) -> list[dict[str, Any]]:
    """Lists the record itself and the items of its lists, keeping only JSON objects."""
    parts = value.values() if isinstance(value, dict) else [value]
    items = (item for part in parts if type(part) is list for item in part)
    return [row for row in (value, *items) if type(row) is dict]


def _flags_for(key: str, row: dict[str, Any], is_record: bool, layout: FileLayout, state: ReadState) -> dict[str, Any]:
    """Returns the flags that would read a key which detection did not see, or none if the key does not matter."""
    is_turn = layout.text_column and (layout.has_turn_per_row or not is_record) and key not in names.METADATA
    if is_turn and row.keys().isdisjoint(keys_in(layout.text_column)) and are_speech([row[key]]):
        return {"text_column": f"{layout.text_column},{join_names([key])}"}
    if key in names.MESSAGE_TYPE and row[key] in names.NOTICE_TYPE and not layout.type_column:
        return {"type_column": key}
    if key in names.SPLIT and not layout.split_column:
        return {"split_column": key}
    if (key in names.WEIGHT or key in names.IS_CORRECT) and key not in names.REPLY and not layout.weight_column:
        return {"weight_column": key}
    if key in names.PARENT and layout.has_turn_per_row and not (layout.parent_column or layout.order_by):
        return {"parent_column": key}
    has_context = state.settings.context_column or key in str(layout.context_column)
    if key in names.HISTORY and layout.reply_column and not has_context:
        return {"context_column": f"{join_names([key])},{layout.context_column}"}
    if key in names.REPLY and layout.select and not (state.settings.select or layout.reply_column):
        return {"select": f"[{layout.select}, {key}][]"}
    return {}
