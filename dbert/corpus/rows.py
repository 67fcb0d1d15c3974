"""Records to transcripts. The rows of one dialogue may lie anywhere in their file, so they are grouped on disk."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, pairwise, zip_longest
from operator import itemgetter
from typing import NamedTuple

from dbert.corpus import names
from dbert.corpus.columns import Grouping, field
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Transcript
from dbert.corpus.findings import BadRecord, NoDialogues, Reading, head_of
from dbert.corpus.ordering import is_orderable, order_key
from dbert.corpus.records import Record
from dbert.corpus.settings import NO_COLUMN
from dbert.corpus.shapes import Shape, ShapeFinder
from dbert.corpus.splits import split_spelt
from dbert.corpus.turns import key_named, label_of, transcript_of
from dbert.scratch import scratch_database


class _Row(NamedTuple):
    line: int
    place: float | None
    turns: list[str]
    speakers: list[str] | None


def read_records(records: Iterator[Record], reading: Reading) -> Iterator[Transcript]:
    if not (head := head_of(records, lambda record: len(str(record.value)))):
        raise NoDialogues(f"{reading.name} has no records")
    shape = ShapeFinder(head, reading).find()
    reading.layout += [shape.description, *([str(shape.grouping)] if shape.grouping else [])]
    if shape.grouping:
        yield from _grouped(chain(head, records), shape, shape.grouping, reading)
        return
    for record in chain(head, records):
        try:
            turns, speakers, *_ = shape.read(record.value)
            if sum(map(len, turns)) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG)
        except BadRecord as problem:
            reading.reject(record.line, problem)
        else:
            yield Transcript(turns, speakers, _id_of(record, reading), _split_of(record))


def _id_of(record: Record, reading: Reading) -> str | None:
    if record.path and isinstance(record.path[-1], str):
        return record.path[-1]
    if not isinstance(record.value, dict):
        return None
    key = key_named(reading.settings.dialogue_column, record.value) or next(iter(names.ID.among(record.value)), "")
    return label_of(record.value.get(key))


def _split_of(record: Record) -> str | None:
    return split_spelt(record.path[0]) if record.path else None


def _grouped(records: Iterable[Record], shape: Shape, grouping: Grouping, reading: Reading) -> Iterator[Transcript]:
    with closing(scratch_database()) as database:
        database.execute("CREATE TABLE rows (dialogue TEXT, row TEXT)")
        database.executemany("INSERT INTO rows VALUES (?, ?)", _keyed_rows(records, shape, grouping, reading))
        ordered = database.execute("SELECT * FROM rows ORDER BY min(rowid) OVER (PARTITION BY dialogue), rowid")
        for key, group in groupby(ordered, itemgetter(0)):
            rows, characters = [], 0
            for _, row in group:
                rows.append(_Row(*json.loads(row)))
                if (characters := characters + len(row)) > MAX_RECORD_CHARACTERS:
                    break
            try:
                if characters > MAX_RECORD_CHARACTERS:
                    raise BadRecord(f"the dialogue that starts here has too many rows: {TOO_LONG}")
                rows = _in_order(rows, grouping, reading)
            except BadRecord as problem:
                reading.reject(rows[0].line, problem)
                continue
            split, dialogue_id, *_ = json.loads(key)
            turns = [turn for row in rows for turn in zip_longest(row.speakers or (), row.turns)]
            yield transcript_of(turns)._replace(id=dialogue_id, split=split)


def _keyed_rows(
    records: Iterable[Record], shape: Shape, grouping: Grouping, reading: Reading
) -> Iterator[tuple[str, str]]:
    starts, last_place = 0, None
    for record in records:
        try:
            turns, speakers, *_ = shape.read(record.value)
            ids = [label_of(field(record.value, key)) for key in grouping.ids]
            if not any(turn.strip() for turn in turns) and not all(ids):
                continue  # a line of totals or notes under a table
            if not all(ids):
                raise BadRecord(f"it has no {' or '.join(grouping.ids)}")
            place = _place_of(record, grouping)
        except BadRecord as problem:
            reading.reject(record.line, problem)
            continue
        if not ids and grouping.order and not grouping.is_order_asked and place is not None:
            starts += last_place is not None and place < last_place
            last_place = place
        # The last step of a path in JSON is the row's own number.
        section = record.path if not ids and reading.is_delimited else record.path[:-1]
        key = [_split_of(record), ",".join(map(str, ids)) or None, section, starts]
        yield json.dumps(key), json.dumps(_Row(record.line, place, turns, speakers), ensure_ascii=False)


def _place_of(record: Record, grouping: Grouping) -> float | None:
    if grouping.order:
        return order_key(field(record.value, grouping.order))
    time = record.value.get(grouping.time)
    return order_key(time) if grouping.time and is_orderable(time) else None


def _in_order(rows: list[_Row], grouping: Grouping, reading: Reading) -> list[_Row]:
    places = [row.place for row in rows if row.place is not None]
    if all(earlier <= later for earlier, later in pairwise(places)):
        return rows
    ordered = sorted(rows, key=lambda row: row.place or 0)
    if grouping.time:
        choices = {f"--order_by {grouping.time}": ordered, f"--order_by {NO_COLUMN}": rows}
        raise reading.ambiguity(
            {flag: [turn for row in order for turn in row.turns] for flag, order in choices.items()}
        )
    if len(set(places)) < len(places) and not grouping.is_order_asked:
        raise BadRecord(
            f"{grouping.order} starts again within one {', '.join(grouping.ids)}, so two dialogues may share an id; "
            "--dialogue_column takes several columns, and --order_by says how to order the rows"
        )
    return ordered
