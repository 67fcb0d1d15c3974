"""Rows to dialogues. Those of one dialogue may lie anywhere in their file, so they are grouped on disk."""

import marshal
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby, islice, zip_longest
from operator import itemgetter
from typing import Any

from dbert.corpus.apply.exchanges import ExchangeReader, field
from dbert.corpus.apply.marks import split_of
from dbert.corpus.apply.ordering import Order, place_of
from dbert.corpus.apply.turns import Turn, TurnReader, in_order
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Transcript
from dbert.corpus.findings import BadRecord, Reading
from dbert.corpus.layout import Layout, column, listed
from dbert.corpus.records import Record
from dbert.corpus.schema.values import label_of
from dbert.storage.scratch import scratch_database

Row = str | list[Turn]  # a bare text, for speed, or its turns

_ROWS_AT_ONCE = 256
_ROW_OVERHEAD = 10  # characters, so that endless empty rows reach the limit too


class Grouping:
    """Without ids, a dialogue ends at an empty row, or where the turns' numbers start again."""

    def __init__(self, layout: Layout, reading: Reading) -> None:
        self._layout, self._reading, self._order = layout, reading, Order.of(layout)
        self._ids, self._split = listed(layout.dialogue_column), column(layout.split_column)
        self._text = next(iter(listed(layout.text_column)), "")
        self._turns, self._exchanges = TurnReader(layout), None if layout.has_a_turn_a_row else ExchangeReader(layout)
        beside_text = layout.speaker_column, layout.weight_column, layout.label_column
        self._is_bare = not (self._exchanges or any(map(column, beside_text)))

    def transcripts(self, records: Iterable[Record]) -> Iterator[Transcript]:
        with closing(scratch_database()) as database:
            database.execute("CREATE TABLE stretches (dialogue TEXT, rows BLOB)")
            database.executemany("INSERT INTO stretches VALUES (?, ?)", self._stretches(records))
            [[scattered]] = database.execute(
                "SELECT count(*) FROM "
                "(SELECT 1 FROM stretches GROUP BY dialogue HAVING max(rowid) - min(rowid) >= count(*))"
            )
            order = "min(rowid) OVER (PARTITION BY dialogue), rowid" if scattered else "rowid"
            for _, group in groupby(database.execute(f"SELECT * FROM stretches ORDER BY {order}"), itemgetter(0)):
                if transcript := self._joined(marshal.loads(stretch) for _, stretch in group):
                    yield transcript
        if scattered and not (self._order or self._layout.order_by):
            self._reading.findings.warn(
                "scattered rows",
                f"{self._reading.name} has {scattered:,} dialogues whose rows lie apart, joined in the file's order; "
                "if that is wrong, name the order with --order_by, or more columns with --dialogue_column",
            )

    def _stretches(self, records: Iterable[Record]) -> Iterator[tuple[str, bytearray]]:
        """Rows of one dialogue that follow one another."""
        last_ids: list[str | None] = []
        for (section, cells), run in groupby(records, self._key_function()):
            ids = list(map(label_of, cells[: len(self._ids)]))
            last_ids = ids = last_ids if self._layout.fill_down and not all(ids) else ids
            while batch := list(islice(run, _ROWS_AT_ONCE)):
                batch, rows = self._read(batch, has_id=all(ids))
                if rows:
                    split, name = split_of(batch[0], self._split), ",".join(map(str, ids)) or None
                    places = [record.value.get(self._order.key) for record in batch] if self._order else []
                    places = places if not places or isinstance(places[0], str | int) else list(map(str, places))
                    yield (
                        ascii((section, ids, split)),
                        bytearray(marshal.dumps((batch[0].line, name, split, rows, places))),
                    )

    def _key_function(self) -> Callable[[Record], Any]:
        ids, split, order, by_gaps = self._ids, self._split, self._order, self._layout.is_delimited
        starts, last_place = 0, None

        cells_of = itemgetter(*ids, split or ids[0]) if ids else itemgetter(0)

        def by_id(record: Record) -> Any:
            row, _, path = record  # a path in JSON ends in the row's number
            try:
                return path[:-1], cells_of(row)
            except (KeyError, TypeError):
                return path[:-1], tuple(map(row.get, [*ids, split]) if isinstance(row, dict) else [None] * len(ids))

        def by_place(record: Record) -> Any:
            nonlocal starts, last_place
            row = record.value if type(record.value) is dict else {}
            if order and order.counts and (place := place_of(row.get(order.key))):
                starts, last_place = starts + bool(last_place and place < last_place), place
            return (record.path if by_gaps else record.path[:-1], starts), (row.get(split),)

        return by_id if ids else by_place

    def _read(self, batch: list[Record], has_id: bool) -> tuple[list[Record], list[Row]]:
        """The sound records, and what each says."""
        if self._is_bare and has_id and not self._split:
            with suppress(KeyError, TypeError):
                texts = [record.value[self._text] for record in batch]
                if set(map(type, texts)) == {str}:
                    return batch, texts
        sound, rows = [], list[Row]()
        for record in batch:
            try:
                turns = self._turns_of(record.value)
                split_of(record, self._split)
                if has_id:
                    sound.append(record)
                    rows.append(turns)
                elif any(text.strip() for _, text, *_ in turns):  # and not a line of totals under a table
                    raise BadRecord(f"it has no {' or '.join(self._ids)}")
            except BadRecord as problem:
                self._reading.reject(record.line, problem)
        return sound, rows

    def _turns_of(self, row: Any) -> list[Turn]:
        if self._exchanges:
            read = self._exchanges.read(row)
            turns = zip_longest(read.speakers or (), read.turns, read.labels)
            return [(speaker, text, True, label) for speaker, text, label in turns]
        field(row, self._text)
        return [self._turns.turn(row)]

    def _joined(self, stretches: Iterator[Any]) -> Transcript | None:
        line, name, split, rows, places = next(stretches)
        try:
            characters = _characters_in(rows)
            while characters <= MAX_RECORD_CHARACTERS and (more := next(stretches, None)):
                rows += more[3]
                places += more[4]
                characters += _characters_in(more[3])
            if characters > MAX_RECORD_CHARACTERS:
                raise BadRecord(f"the dialogue that starts here has too many rows: {TOO_LONG}")
            indices = self._order.indices(places) if self._order else None
        except BadRecord as problem:
            self._reading.reject(line, problem)
            return None
        if set(map(type, rows)) == {str} and not indices:
            return Transcript(rows, None, name, split)
        items = [[(None, row, True, None)] if isinstance(row, str) else row for row in rows]
        return in_order(items, indices)._replace(id=name, split=split)


def _characters_in(rows: list[Any]) -> int:
    texts = rows if isinstance(rows[0], str) else (text for row in rows for _, text, _, _ in row)
    return sum(map(len, texts)) + _ROW_OVERHEAD * len(rows)
