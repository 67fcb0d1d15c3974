"""Finds the columns that mark what is not for training: a split, a weight, a label of negatives, or a notice's type."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import Doubt, Sample
from dbert.corpus.extract.dialogues import record_reader
from dbert.corpus.extract.expressions import fields_in, is_false, path_to
from dbert.corpus.layout import NONE, FileLayout, joined, listed
from dbert.corpus.splits import split_spelt
from dbert.corpus.values import filled, label_of, share
from dbert.messages.content import BadRecord

_RECORDS_TO_JUDGE_A_LABEL_BY = 50_000
_TRUE = re.compile(r"1(\.0*)?|true|yes|pos(itive)?|chosen|accepted|correct|good", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d*\.?\d+(e-?\d+)?")
_MAY_BE_A_CLASS = re.compile(r"[-\d.]+|pos(itive)?|neg(ative)?", re.IGNORECASE)


def with_splits(records: Columns, layout: FileLayout) -> FileLayout:
    for key in records.keys:
        splits = list(map(split_spelt, filled(records[key])))
        if share(bool, splits) >= 0.5 if key in names.SPLIT else all(splits) and "train" in splits:
            return layout.filled(split_column=key)
    return layout


def with_types(turns: Columns, layout: FileLayout) -> FileLayout:
    """Most messages are of an ordinary type, or of none. Otherwise the column may hold classes, such as "service"."""
    keys = [key for key in turns.keys if key in names.MESSAGE_TYPE and key not in listed(layout.speaker_column)]
    types = [key for key in keys if share(lambda kind: not kind or kind in names.SPOKEN_TYPE, turns[key]) >= 0.3]
    return layout if layout.dialect else layout.filled(type_column=joined(types) or None)


def with_weights(records: Columns, turns: Columns, layout: FileLayout) -> FileLayout:
    weights = [
        key
        for columns in (records, turns)
        for key in names.WEIGHT.among(columns.keys)
        if share(lambda mark: _is_mark(mark) or _NUMBER.fullmatch(mark), filled(columns[key])) == 1
    ]
    for key in records.keys:
        if key in names.REJECTED and key not in fields_in(layout.where) and share(_is_mark, filled(records[key])) == 1:
            layout = replace(layout, where=f"({layout.where}) && " * bool(layout.where) + f"!{path_to(key)}")
    return layout.filled(weight_column=next(iter(weights), None))


def with_negatives(sample: Sample, records: Columns, layout: FileLayout) -> FileLayout:
    """A label of two values marks wrong replies if contexts recur under both. Only a whole file shows it a class."""
    if layout.weight_column or (layout.has_a_turn_a_row and not layout.has_linked_rows):
        return layout
    said = {layout.reply_column, layout.parent_column, *listed(layout.dialogue_column), *fields_in(layout.where)}
    if not (keys := [key for key in records.keys if key not in said and _marks_in(records, key, layout)]):
        return layout
    more, is_whole = sample.records(layout, _RECORDS_TO_JUDGE_A_LABEL_BY)
    rows = Columns([record.value for record in more])
    shares = {key: _share_recurring(rows, key, layout) for key in keys if _marks_in(rows, key, layout)}
    if sure := [key for key in shares if _is_label(key) and shares[key] >= 0.5 and not layout.has_linked_rows]:
        return layout.filled(weight_column=sure[0])
    for key, recurring in shares.items():
        marks = _marks_in(rows, key, layout)
        is_class = all(map(_MAY_BE_A_CLASS.fullmatch, marks)) and not (key in names.VERDICT or layout.dialect)
        is_harmless = (is_class and len(marks) == 2) or not any(map(is_false, marks))
        if recurring >= 0.5 or (_is_label(key) and (recurring or not (is_whole and is_harmless))):
            options = {"weight_column": key}, {"weight_column": NONE}
            raise Doubt(f"its {key} may mark wrong replies, or be a class", *options)
    return layout


def _marks_in(rows: Columns, key: str, layout: FileLayout) -> set[str]:
    """Gives the column's one or two values, if they can mean right and wrong."""
    marks = {str(label_of(value)).lower() for value in filled(rows[key])}
    is_suspect = _is_label(key) or (len(marks) == 2 and not layout.has_linked_rows and key not in names.ID)
    return marks if is_suspect and len(marks) <= 2 and all(map(_is_mark, marks)) else set()


def _share_recurring(rows: Columns, key: str, layout: FileLayout) -> float:
    """Of the contexts with a reply that is marked false, measures those with another reply that is not."""
    read, replies = record_reader(layout), defaultdict[str, tuple[set[str], set[str]]](lambda: (set(), set()))
    for row in rows.rows:
        with suppress(BadRecord, IndexError):
            texts = (
                [row.get(str(layout.parent_column)) or id(row), row] if layout.has_linked_rows else read(row)[0].texts
            )
            replies[repr(texts[:-1])][is_false(row.get(key))].add(repr(texts[-1]))
    return share(lambda pair: pair[0] - pair[1], [(right, wrong) for right, wrong in replies.values() if wrong])


def _is_label(key: str) -> bool:
    return key in names.LABEL or key in names.VERDICT


def _is_mark(value: str) -> bool:
    return is_false(value) or bool(_TRUE.fullmatch(value))
