"""Proposes the columns that mark what is not for training: a split, a weight, or a label of negatives."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from dbert.corpus.apply.expressions import fields_in, is_false, path_to
from dbert.corpus.apply.transcripts import record_reader
from dbert.corpus.findings import BadRecord, Doubt
from dbert.corpus.layout import NONE, Layout, listed
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.values import filled, label_of, share
from dbert.corpus.splits import split_spelt
from dbert.storage.scratch import scratch_database

_MOST = 0.5
_CONTEXTS_SAMPLED = 1024
# Those with the least hashes, so that the samples of a corpus's parts hold the sample of the whole.
_CONTEXTS = """
SELECT context, min(reply) AS least, max(reply) AS most, min(is_false) AS all_false, max(is_false) AS any_false
FROM seen WHERE key = ? GROUP BY context ORDER BY context LIMIT ?
"""
_NO_LIMIT = -1
_TRUE = re.compile(r"1(\.0*)?|true|yes|pos(itive)?|chosen|accepted|correct|good", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d*\.?\d+(e-?\d+)?")
_MAY_BE_A_CLASS = re.compile(r"[-\d.]+|pos(itive)?|neg(ative)?", re.IGNORECASE)


def with_splits(records: Columns, layout: Layout) -> Layout:
    splits = (key for key in records.keys if _names_splits(key, filled(records[key])))
    return layout.filled(split_column=next(splits, None))


def with_weights(records: Columns, turns: Columns, layout: Layout) -> Layout:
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


def _names_splits(key: str, values: list[str]) -> bool:
    if key in names.SPLIT:
        return share(split_spelt, values) >= 0.5
    return share(split_spelt, values) == 1 and "train" in map(split_spelt, values)


def suspect_labels(records: Columns, layout: Layout) -> list[str]:
    """Columns that may mark negatives, and about which nothing is said."""
    if layout.weight_column or (layout.has_a_turn_a_row and not layout.has_linked_rows):
        return []
    said = {layout.reply_column, layout.parent_column, *listed(layout.dialogue_column), *fields_in(layout.where)}
    marks = {key: set(map(label_of, filled(records[key]))) for key in records.keys if key not in said}
    keys = [key for key, values in marks.items() if 0 < len(values) <= 2 and all(map(_is_mark, values))]
    return [
        key
        for key in keys
        if is_named_label(key) or (len(marks[key]) == 2 and not layout.has_linked_rows and key not in names.ID)
    ]


def with_label(sample: list[Record], layout: Layout) -> Layout:
    with closing(LabelWatch()) as watch:
        deque(watch.over(sample, suspect_labels(Columns([record.value for record in sample]), layout), layout), 0)
        if key := watch.sure_label():
            return layout.filled(weight_column=key)
        watch.refuse_doubt()
    return layout


@dataclass(frozen=True)
class LabelSample:
    key: str
    values: list[str]
    contexts: list[tuple[int, int, int, int, int]]


class LabelWatch:
    """A label marks negatives where it has two values, and contexts recur under both."""

    def __init__(self) -> None:
        self._values, self._layouts = defaultdict[str, set[str]](set), dict[str, Layout]()
        self._database = scratch_database()
        self._database.execute("CREATE TABLE seen (key, context, reply, is_false)")

    def over(self, records: Iterable[Record], keys: list[str], layout: Layout) -> Iterator[Record]:
        read = record_reader(layout)
        self._layouts |= dict.fromkeys(keys, layout)
        for record in records:
            row = record.value if isinstance(record.value, dict) else {}
            for key in keys:
                if (mark := label_of(row.get(key))) and len(self._values[key]) <= 2:
                    self._values[key].add(mark.lower())
                    with suppress(BadRecord, IndexError):
                        is_post = layout.has_linked_rows
                        turns = (
                            [repr(row.get(layout.parent_column) or id(row)), repr(row)]
                            if is_post
                            else read(row, "")[0].turns
                        )
                        seen = key, _hash(turns[:-1]), _hash(turns[-1:]), is_false(mark)
                        self._database.execute("INSERT INTO seen VALUES (?, ?, ?, ?)", seen)
            yield record

    def samples(self) -> list[LabelSample]:
        return [
            LabelSample(key, sorted(values), self._database.execute(_CONTEXTS, [key, _CONTEXTS_SAMPLED]).fetchall())
            for key, values in self._values.items()
        ]

    def add(self, samples: Iterable[LabelSample]) -> None:
        for sample in samples:
            self._values[sample.key].update(sample.values)
            for context, least, most, all_false, any_false in sample.contexts:
                seen = [(sample.key, context, least, all_false), (sample.key, context, most, any_false)]
                self._database.executemany("INSERT INTO seen VALUES (?, ?, ?, ?)", seen)

    def suspects(self) -> list[str]:
        """No other column can leave doubt, unless its name is that of a label."""
        return [key for key in self._values if self._share_recurring(key, _CONTEXTS_SAMPLED) >= _MOST]

    def sure_label(self) -> str | None:
        """Replies to one post differ in their class too, and so may those to a greeting."""
        keys = (key for key, layout in self._layouts.items() if is_named_label(key) and not layout.has_linked_rows)
        return next((key for key in keys if self._share_recurring(key) >= _MOST), None)

    def refuse_doubt(self) -> None:
        """Where no context recurs, a label that reads as a verdict on a reply still leaves doubt."""
        for key, layout in self._layouts.items():
            values, recurring = self._values[key], self._share_recurring(key)
            is_verdict = (
                key in names.VERDICT
                or layout.dialect == "label_first"
                or not all(map(_MAY_BE_A_CLASS.fullmatch, values))
            )
            is_verdict = is_verdict and len(values) <= 2 and any(map(is_false, values))
            if (recurring >= _MOST and key in self.suspects()) or (is_named_label(key) and (recurring or is_verdict)):
                raise Doubt(
                    f"its {key} may mark wrong replies, or be a class", {"weight_column": key}, {"weight_column": NONE}
                )

    def close(self) -> None:
        self._database.close()

    def _share_recurring(self, key: str, contexts: int = _NO_LIMIT) -> float:
        """Of the contexts that have a false mark, those that also have another reply with a true one."""
        [[found]] = self._database.execute(
            f"SELECT avg(NOT all_false AND least < most) FROM ({_CONTEXTS}) WHERE any_false", [key, contexts]
        )
        return found or 0 if len(self._values[key]) == 2 else 0


def is_named_label(key: str) -> bool:
    return key in names.LABEL or key in names.VERDICT


def _hash(turns: list[str]) -> int:
    """The same in every process, unlike Python's."""
    text = "\0".join(turns).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())


def _is_mark(value: str | None) -> bool:
    return is_false(value) or bool(_TRUE.fullmatch(value or ""))
