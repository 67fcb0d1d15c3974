"""Proposes the columns that mark what is not for training: a split, a weight, or a label of negatives."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from dbert.corpus.apply.expressions import fields_in, is_false, path_to
from dbert.corpus.apply.transcripts import record_reader
from dbert.corpus.findings import BadRecord, Doubt
from dbert.corpus.layout import NONE, Layout
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.values import filled, label_of, share
from dbert.corpus.splits import split_spelt
from dbert.storage.scratch import scratch_database

_TRUE = re.compile(r"1(\.0*)?|true|yes|pos(itive)?|chosen|accepted|correct|good", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d*\.?\d+(e-?\d+)?")
_MAY_BE_A_CLASS = re.compile(r"[-\d.]+|pos(itive)?|neg(ative)?", re.IGNORECASE)


def with_marks(records: Columns, turns: Columns, layout: Layout) -> Layout:
    splits = [key for key in records.keys if key in names.SPLIT and share(split_spelt, filled(records[key])) >= 0.5]
    weights = [
        key
        for columns in (records, turns)
        for key in names.WEIGHT.among(columns.keys)
        if share(lambda mark: _is_mark(mark) or _NUMBER.fullmatch(mark), filled(columns[key])) == 1
    ]
    for key in records.keys:
        if key in names.REJECTED and key not in fields_in(layout.where) and share(_is_mark, filled(records[key])) == 1:
            layout = replace(layout, where=f"({layout.where}) && " * bool(layout.where) + f"!{path_to(key)}")
    return layout.filled(split_column=next(iter(splits), None), weight_column=next(iter(weights), None))


def suspect_label(records: Columns, layout: Layout) -> str | None:
    """A column that may mark negatives, and about which nothing is said."""
    if layout.weight_column or layout.has_a_turn_a_row:
        return None
    keys = [key for key in records.keys if (key in names.LABEL or key in names.VERDICT) and key != layout.reply_column]
    keys = [key for key in keys if key not in fields_in(layout.where) and share(_is_mark, filled(records[key])) == 1]
    return next((key for key in keys if len(set(map(label_of, filled(records[key])))) <= 2), None)


def with_label(sample: list[Record], layout: Layout) -> Layout:
    if key := suspect_label(Columns([record.value for record in sample]), layout):
        with closing(LabelWatch(key, layout)) as watch:
            if list(watch.over(sample)) and watch.context_recurs():
                return layout.filled(weight_column=key)
            watch.refuse_verdicts()
    return layout


class LabelWatch:
    """A label marks negatives where it has two values, and a context recurs under both."""

    def __init__(self, key: str, layout: Layout) -> None:
        self._key, self._layout, self._read = key, layout, record_reader(layout)
        self._values, self._database = set[str](), scratch_database()
        self._database.execute("CREATE TABLE seen (context INTEGER, reply INTEGER, is_false INTEGER)")

    def over(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            mark = label_of(record.value.get(self._key)) if isinstance(record.value, dict) else None
            if mark and len(self._values) <= 2:
                self._values.add(mark.lower())
                with suppress(BadRecord):
                    for turns, *_ in self._read(record.value, ""):
                        row = hash(tuple(turns[:-1])), hash(tuple(turns[-1:])), is_false(mark)
                        self._database.execute("INSERT INTO seen VALUES (?, ?, ?)", row)
            yield record

    def context_recurs(self) -> bool:
        found = "SELECT 1 FROM seen GROUP BY context HAVING min(is_false) < max(is_false) AND min(reply) < max(reply)"
        return len(self._values) == 2 and bool(self._database.execute(found).fetchone())

    def refuse_verdicts(self) -> None:
        """Where no context recurs, a label that reads as a verdict on a reply leaves doubt."""
        is_of_reply = self._layout.reply_column and not all(map(_MAY_BE_A_CLASS.fullmatch, self._values))
        is_verdict = is_of_reply or self._key in names.VERDICT or self._layout.dialect == "label_first"
        if is_verdict and len(self._values) <= 2 and any(map(is_false, self._values)):
            raise self.doubt()

    def doubt(self) -> Doubt:
        options: list[dict[str, Any]] = [{"weight_column": self._key}, {"weight_column": NONE}]
        return Doubt(f"its {self._key} may mark wrong replies, or be a class", *options)

    def close(self) -> None:
        self._database.close()


def watching_label(records: Iterable[Record], key: str, layout: Layout) -> Iterator[Record]:
    """A file may be sorted or shuffled, so that its sample does not show what the label is."""
    with closing(LabelWatch(key, layout)) as watch:
        yield from watch.over(records)
        if watch.context_recurs():
            raise watch.doubt()
        watch.refuse_verdicts()


def _is_mark(value: str) -> bool:
    return is_false(value) or bool(_TRUE.fullmatch(value))
