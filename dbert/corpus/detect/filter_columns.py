"""Detects the columns that keep data from training: a split, a weight, a label of negatives, or a message type."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import FileSample, UnclearLayout
from dbert.corpus.extract.dialogues import record_reader
from dbert.corpus.extract.expressions import fields_in, is_false, path_to
from dbert.corpus.layout import NONE, FileLayout, join_names, split_names
from dbert.corpus.splits import parse_split
from dbert.corpus.values import as_name, fraction, non_empty
from dbert.messages.content import BadRecord

_LABEL_SAMPLE_RECORDS = 50_000
_TRUE = re.compile(r"1(\.0*)?|true|yes|pos(itive)?|chosen|accepted|correct|good", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d*\.?\d+(e-?\d+)?")
_MAY_BE_A_CLASS = re.compile(r"[-\d.]+|pos(itive)?|neg(ative)?", re.IGNORECASE)


def with_splits(records: Columns, layout: FileLayout) -> FileLayout:
    for key in records.keys:
        splits = list(map(parse_split, non_empty(records[key])))
        if fraction(bool, splits) >= 0.5 if key in names.SPLIT else all(splits) and "train" in splits:
            return layout.with_defaults(split_column=key)
    return layout


def with_types(turns: Columns, layout: FileLayout) -> FileLayout:
    """Sets `type_column` if enough messages have an ordinary type or none. Otherwise "service" may be a class."""
    keys = [key for key in turns.keys if key in names.MESSAGE_TYPE and key not in split_names(layout.speaker_column)]
    types = [key for key in keys if fraction(lambda kind: not kind or kind in names.SPOKEN_TYPE, turns[key]) >= 0.3]
    return layout if layout.dialect else layout.with_defaults(type_column=join_names(types) or None)


def with_weights(records: Columns, turns: Columns, layout: FileLayout) -> FileLayout:
    """Sets `weight_column` by its name, and adds a `where` that drops the records flagged as rejected."""
    named = [(key, non_empty(each[key])) for each in (records, turns) for key in names.WEIGHT.among(each.keys)]
    weights = [key for key, cells in named if fraction(lambda x: _is_boolean(x) or _NUMBER.fullmatch(x), cells) == 1]
    for key in (key for key in records.keys if key in names.REJECTED):
        if key not in fields_in(layout.where) and fraction(_is_boolean, non_empty(records[key])) == 1:
            layout = replace(layout, where=f"({layout.where}) && " * bool(layout.where) + f"!{path_to(key)}")
    return layout.with_defaults(weight_column=next(iter(weights), None))


def with_negatives(sample: FileSample, records: Columns, layout: FileLayout) -> FileLayout:
    """Makes a binary label the weight if contexts recur under both values. Only a whole file can prove it a class."""
    if layout.weight_column or (layout.has_turn_per_row and not layout.has_linked_rows):
        return layout
    used = {layout.reply_column, layout.parent_column, *split_names(layout.dialogue_column), *fields_in(layout.where)}
    if not (keys := [key for key in records.keys if key not in used and _binary_values(records, key, layout)]):
        return layout
    more, is_whole = sample.records(layout, _LABEL_SAMPLE_RECORDS)
    rows = Columns([record.value for record in more])
    binary = {key: values for key in keys if (values := _binary_values(rows, key, layout))}
    rates = {key: _recurrence_rate(rows, key, layout) for key in binary}
    if sure := [key for key in rates if _is_label_name(key) and rates[key] >= 0.5 and not layout.has_linked_rows]:
        return layout.with_defaults(weight_column=sure[0])
    for key, values in binary.items():
        is_class = all(map(_MAY_BE_A_CLASS.fullmatch, values)) and not (key in names.IS_CORRECT or layout.dialect)
        is_harmless = (is_class and len(values) == 2) or not any(map(is_false, values))
        if rates[key] >= 0.5 or (_is_label_name(key) and (rates[key] or not (is_whole and is_harmless))):
            options = {"weight_column": key}, {"weight_column": NONE}
            raise UnclearLayout(f"its {key} may mark wrong replies, or be a class", *options)
    return layout


def _binary_values(rows: Columns, key: str, layout: FileLayout) -> set[str]:
    """Returns the column's one or two values if they can mean right and wrong, and else an empty set."""
    values = {str(as_name(value)).lower() for value in non_empty(rows[key])}
    is_suspect = _is_label_name(key) or (len(values) == 2 and not layout.has_linked_rows and key not in names.ID)
    return values if is_suspect and len(values) <= 2 and all(map(_is_boolean, values)) else set()


def _recurrence_rate(rows: Columns, key: str, layout: FileLayout) -> float:
    """Returns the fraction of the contexts with a reply marked false that also have a different reply marked true."""
    read, replies = record_reader(layout), defaultdict[str, tuple[set[str], set[str]]](lambda: (set(), set()))
    for row in rows.rows:
        with suppress(BadRecord, IndexError):
            parent = row.get(str(layout.parent_column)) or id(row)
            texts = [parent, row] if layout.has_linked_rows else read(row)[0].texts
            replies[repr(texts[:-1])][is_false(row.get(key))].add(repr(texts[-1]))
    return fraction(lambda pair: pair[0] - pair[1], [(right, wrong) for right, wrong in replies.values() if wrong])


def _is_label_name(key: str) -> bool:
    return key in names.LABEL or key in names.IS_CORRECT


def _is_boolean(value: str) -> bool:
    return is_false(value) or bool(_TRUE.fullmatch(value))
