"""Finds `--label_column`, and hides it from detection, which could take it for speakers, ids or text."""

from dataclasses import replace
from typing import Any

from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.flag_columns import missing_column_message
from dbert.corpus.detect.sample import FileSample, Purpose
from dbert.corpus.extract.dialogues import record_reader
from dbert.corpus.extract.labels import as_list, is_vector, value_in
from dbert.corpus.formats.records import Record, objects_within
from dbert.corpus.label_files import label_file_of
from dbert.corpus.layout import FileLayout
from dbert.corpus.names import key_named
from dbert.corpus.reading import NoDialogues
from dbert.messages.content import BadRecord


def with_label_file(sample: FileSample, layout: FileLayout) -> FileLayout:
    is_wanted = layout.format == "eou" and sample.purpose == Purpose.LABELLING
    return replace(layout, label_file=label_file_of(sample.file.name, layout.label_column or "") if is_wanted else None)


def hide_labels(sample: FileSample, records: list[Record], layout: FileLayout) -> tuple[FileLayout, list[Record]]:
    """Removes the label column from the records. The layout gets the column's real key if labels are to be read."""
    if not (asked := layout.label_column):
        return layout, records
    values, needs_labels = [record.value for record in records], sample.purpose == Purpose.LABELLING
    inner = list(objects_within(values))
    keys = list(dict.fromkeys([*Columns(values).keys, *Columns(inner).keys]))
    is_path = asked not in keys and any(sign in asked for sign in ".[") and not asked.isdigit()
    if is_path and any(value_in(value, asked) not in (None, []) for value in (*values, *inner)):
        key: str | None = asked
    elif key := key_named(asked.strip(), keys):
        records = [record._replace(value=_without_key(record.value, key)) for record in records]
    elif needs_labels:
        raise NoDialogues(missing_column_message(sample, "label_column", keys))
    return replace(layout, label_column=key if needs_labels else None), records


def with_label_vectors(records: list[Record], layout: FileLayout) -> FileLayout:
    """Treats lists such as [0, 1, 0] as one-hot labels if all have one length that does not match the turns."""
    if not layout.label_column or layout.has_turn_per_row:
        return layout
    try:
        lists = [as_list(value_in(record.value, layout.label_column)) or [] for record in records]
        if len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and all(map(is_vector, lists)):
            read = record_reader(replace(layout, label_column=None))
            sizes = {len(each.turns) for record in records for each in read(record.value)}
            return replace(layout, has_label_vectors=sizes != {len(lists[0])})
    except BadRecord:
        pass  # the full read reports it, with its line
    return layout


def _without_key(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _without_key(child, key) for name, child in value.items() if name != key}
    return [_without_key(child, key) for child in value] if isinstance(value, list) else value
