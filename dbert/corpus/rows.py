"""Records to transcripts. The rows of one dialogue may lie anywhere in their file, so they are grouped on disk."""

import logging
import marshal
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

from dbert.corpus.columns import field
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Transcript
from dbert.corpus.findings import BadRecord, NoDialogues, Reading, head_of
from dbert.corpus.grouping import Grouping
from dbert.corpus.old_records import Record
from dbert.corpus.ordering import Place
from dbert.corpus.schema import names
from dbert.corpus.schema.values import label_of
from dbert.corpus.settings import NO_COLUMN
from dbert.corpus.shapes import Shape, ShapeFinder
from dbert.corpus.splits import split_spelt
from dbert.corpus.turns import transcript_of
from dbert.scratch import scratch_database

logger = logging.getLogger(__name__)

_ROW_OVERHEAD = 10  # characters, so that endless empty rows reach the limit too


class _Row(NamedTuple):
    line: int
    place: Place | None
    link: tuple[str | None, ...]  # its own id, and that of the row that it answers
    turns: list[str]
    speakers: list[str] | None


def read_records(records: Iterator[Record], reading: Reading) -> Iterator[Transcript]:
    if not (head := head_of(records, lambda record: len(str(record.value)))):
        raise NoDialogues(f"{reading.name} has no records")
    shape = ShapeFinder(head, reading).find()
    reading.layout += [shape.description, *([str(shape.grouping)] if shape.grouping else [])]
    records = chain(head, records)
    if isinstance(head[0].value, dict) and (keys := names.SPLIT.among(head[0].value)):
        records = _warning_of_splits(records, keys[0], reading)
    if shape.grouping:
        yield from _grouped(records, shape, shape.grouping, reading)
        return
    for record in records:
        try:
            turns, speakers, *_ = shape.read(record.value)
            if sum(map(len, turns)) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG)
        except BadRecord as problem:
            reading.reject(record.line, problem)
        else:
            yield Transcript(turns, speakers, _id_of(record, reading), _split_of(record))


def _warning_of_splits(records: Iterable[Record], key: str, reading: Reading) -> Iterator[Record]:
    splits = set()
    for record in records:
        splits.add(split_spelt(record.value.get(key)) if isinstance(record.value, dict) else None)
        yield record
    if len(splits - {None}) > 1:
        logger.warning("%s has several splits in its column %s, and dbert does not go by that", reading.name, key)


def _id_of(record: Record, reading: Reading) -> str | None:
    if record.path and isinstance(record.path[-1], str):
        return record.path[-1]
    if not isinstance(record.value, dict):
        return None
    asked = names.key_named(reading.settings.dialogue_column, record.value)
    return label_of(record.value.get(asked or next(iter(names.ID.among(record.value)), "")))


def _split_of(record: Record) -> str | None:
    return split_spelt(record.path[0]) if record.path else None


def _grouped(records: Iterable[Record], shape: Shape, grouping: Grouping, reading: Reading) -> Iterator[Transcript]:
    scattered = 0
    with closing(scratch_database()) as database:
        database.execute("CREATE TABLE stretches (dialogue TEXT, rows BLOB)")
        stretches = _stretches(_keyed_rows(records, shape, grouping, reading))
        database.executemany("INSERT INTO stretches VALUES (?, ?)", stretches)
        ordered = database.execute("SELECT * FROM stretches ORDER BY min(rowid) OVER (PARTITION BY dialogue), rowid")
        for _, group in groupby(ordered, itemgetter(0)):
            rows, total, count = list[_Row](), 0, 0
            for count, (_, stretch) in enumerate(group, 1):  # noqa: B007
                (split, dialogue_id, *_), characters, more = marshal.loads(stretch)
                rows += map(_Row._make, more)
                if (total := total + characters) > MAX_RECORD_CHARACTERS:
                    break
            try:
                if total > MAX_RECORD_CHARACTERS:
                    raise BadRecord(f"the dialogue that starts here has too many rows: {TOO_LONG}")
                rows = _in_order(rows, grouping, reading)
            except BadRecord as problem:
                reading.reject(rows[0].line, problem)
                continue
            scattered += count > 1
            yield _transcript(rows)._replace(id=dialogue_id, split=split)
    if scattered and not grouping.order and not reading.settings.order_by:
        logger.warning(
            f"{reading.name} has {scattered:,} dialogues whose rows lie apart, joined in the file's order; "
            "if that is wrong, name the order with --order_by, or more columns with --dialogue_column"
        )


def _keyed_rows(
    records: Iterable[Record], shape: Shape, grouping: Grouping, reading: Reading
) -> Iterator[tuple[Any, _Row]]:
    starts, last_place, last_ids = 0, None, list[str | None]()
    counts_starts = not grouping.ids and grouping.order and grouping.order.is_trusted and not grouping.order.is_asked
    for record in records:
        try:
            turns, speakers, *_ = shape.read(record.value)
            ids = [label_of(field(record.value, key)) for key in grouping.ids]
            if not all(ids):
                if not any(turn.strip() for turn in turns):
                    continue  # a line of totals or notes under a table
                if not grouping.fills_down:
                    raise BadRecord(f"it has no {' or '.join(grouping.ids)}")
                ids = last_ids
            place = grouping.order.place_of(record.value) if grouping.order else None
        except BadRecord as problem:
            reading.reject(record.line, problem)
            continue
        starts += bool(counts_starts and place and last_place and place < last_place)
        last_place, last_ids = place, ids
        # The last step of a path in JSON is the row's own number.
        section = record.path if not ids and reading.is_delimited else record.path[:-1]
        link = tuple(label_of(record.value.get(key)) for key in grouping.links)
        key = (_split_of(record), ",".join(map(str, ids)) or None, section, starts)
        yield key, _Row(record.line, place, link, turns, speakers)


def _stretches(rows: Iterable[tuple[Any, _Row]]) -> Iterator[tuple[str, bytes]]:
    """A dialogue's rows that follow one another, up to just past the limit."""
    for key, run in groupby(rows, itemgetter(0)):
        stretch, characters = [], 0
        for _, row in run:
            stretch.append(tuple(row))
            if (characters := characters + sum(map(len, row.turns)) + _ROW_OVERHEAD) > MAX_RECORD_CHARACTERS:
                break
        yield ascii(key), marshal.dumps((key, characters, stretch))


def _in_order(rows: list[_Row], grouping: Grouping, reading: Reading) -> list[_Row]:
    if grouping.order:
        rows = grouping.order.apply(rows, [row.place for row in rows], reading, lambda rows: _transcript(rows).turns)
    if grouping.links:
        own_ids = {row.link[0] for row in rows} - {None, ""}
        for row, before in zip(rows, [None, *(row.link[0] for row in rows)], strict=False):
            if row.link[1] in own_ids and row.link[1] != before:
                raise reading.error(
                    row.line,
                    f"by its {grouping.links[1]}, this turn does not answer the one before it; put each thread in "
                    f"order under an id of its own, or ignore such links with --order_by {NO_COLUMN}",
                )
    return rows


def _transcript(rows: list[_Row]) -> Transcript:
    return transcript_of([turn for row in rows for turn in zip_longest(row.speakers or (), row.turns)])
