"""Joins rows into dialogues. A dialogue's rows may lie anywhere in the file, so they are grouped on disk."""

import marshal
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Dialogue, Turn
from dbert.corpus.extract.exchanges import ExchangeReader, value_at
from dbert.corpus.extract.ordering import TurnOrder, sort_key
from dbert.corpus.extract.record_filter import ExcludedRow, split_of
from dbert.corpus.extract.turns import TurnReader, ordered_dialogue
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import FileLayout, column, keys_in, split_names
from dbert.corpus.reading import ReadState
from dbert.corpus.values import as_name
from dbert.messages.content import BadRecord
from dbert.storage.scratch import scratch_database

Row = tuple[int, Any, list[Any]]  # its line, its number or time, and its turns as plain tuples

_GAP = Turn("", "(gap)")
_ROWS_AT_ONCE = 256
_ROW_OVERHEAD = 10  # characters, so that endless empty rows reach the limit too


class RowGrouper:
    """Groups rows by dialogue id. Without ids, a dialogue ends at an empty row or where turn numbers restart."""

    def __init__(self, layout: FileLayout, state: ReadState) -> None:
        self._layout, self._state, self._order = layout, state, TurnOrder(layout)
        self._ids, self._split = split_names(layout.dialogue_column), column(layout.split_column)
        self._text = next(iter(keys_in(layout.text_column)), "")
        self._turns, self._exchanges = TurnReader(layout), None if layout.has_turn_per_row else ExchangeReader(layout)

    def dialogues(self, records: Iterable[Record]) -> Iterator[Dialogue]:
        with closing(scratch_database()) as database:
            database.execute("CREATE TABLE runs (dialogue TEXT, rows BLOB)")
            database.executemany("INSERT INTO runs VALUES (?, ?)", self._runs(records))
            [[scattered]] = database.execute(
                "SELECT count(*) FROM (SELECT 1 FROM runs GROUP BY dialogue HAVING max(rowid) - min(rowid) >= count(*))"
            )
            order = "min(rowid) OVER (PARTITION BY dialogue), rowid" if scattered else "rowid"
            for key, runs in groupby(database.execute(f"SELECT * FROM runs ORDER BY {order}"), itemgetter(0)):
                yield from self._join_runs(key, (marshal.loads(run) for _, run in runs))
        if scattered and not (self._order.key or self._layout.order_by):
            self._state.statistics.warn(
                "scattered rows",
                f"{self._state.name} has {scattered:,} dialogues whose rows lie apart, joined in the file's order; "
                "if that is wrong, name the order with --order_by, or more columns with --dialogue_column",
            )

    def _runs(self, records: Iterable[Record]) -> Iterator[tuple[str, bytes]]:
        """Yields each run of consecutive rows of one dialogue, as the dialogue's key and the serialized rows."""
        for (section, ids, split), run in groupby(self._keyed_rows(records), itemgetter(0)):
            while rows := [row for _, row in islice(run, _ROWS_AT_ONCE)]:
                yield ascii((section, ids, split)), marshal.dumps((",".join(ids) or None, split, rows))

    def _keyed_rows(self, records: Iterable[Record]) -> Iterator[tuple[Any, Row]]:
        """Yields each row with the key of its dialogue, which is made of its section of the file, ids and split."""
        layout, key, ids = self._layout, self._order.key, list[Any]()
        starts, last_number = 0, None
        for record in records:
            row = record.value if isinstance(record.value, dict) else {}
            own = [as_name(row.get(name)) for name in self._ids]
            ids = ids if layout.fill_down and not all(own) else own
            if not ids and self._order.counts and (number := sort_key(row.get(key))):
                starts, last_number = starts + bool(last_number and number < last_number), number
            section = record.path if layout.is_delimited and not ids else record.path[:-1]  # drops a JSON index
            try:
                turns = self._turns_of(record.value)
                if all(ids):
                    own_key, value = ((section, starts), ids, split_of(record, self._split)), row.get(key)
                    yield own_key, (record.line, value if type(value) is int else str(value), [*map(tuple, turns)])
                elif any(turn.text for turn in turns):  # and not a line of totals under a table
                    raise BadRecord(f"it has no {' or '.join(self._ids)}")
            except BadRecord as problem:
                if not isinstance(row, ExcludedRow):
                    self._state.reject(record.line, problem)

    def _turns_of(self, row: Any) -> list[Turn]:
        if isinstance(row, ExcludedRow):
            return [_GAP]
        if self._exchanges:
            return self._exchanges.read(row).turns
        if self._layout.is_delimited or not isinstance(row, dict):  # in JSON, a message may have no text
            value_at(row, self._text)
        return [self._turns.read_turn(row)]

    def _join_runs(self, key: str, runs: Iterator[tuple[Any, Any, list[Row]]]) -> list[Dialogue]:
        """Joins one dialogue's runs of rows in order, and splits the result wherever `--where` left a gap."""
        rows, characters = list[Row](), 0
        try:
            for name, split, more in runs:  # noqa: B007 - all runs have the same name and split
                rows += more
                characters += sum(len(turn[0]) + _ROW_OVERHEAD for _, _, turns in more for turn in turns)
                if characters > MAX_RECORD_CHARACTERS:
                    raise BadRecord(f"the dialogue that starts here has too many rows: {TOO_LONG}")
            if self._layout.where and self._order.may_reorder and not (rows := _drop_false_gaps(rows)):
                return []
            _, values, items = zip(*rows, strict=True)
            turns_by_row = [[*map(Turn._make, turns)] for turns in items]
            whole = ordered_dialogue(turns_by_row, self._order, list(values) if self._order.key else [])
        except BadRecord as problem:
            self._state.reject(rows[0][0], problem)
            return []
        if not (self._layout.where and _GAP in whole.turns):
            return [self._turns.with_speakers(whole._replace(id=name, split=split))]
        segments = [list(turns) for is_gap, turns in groupby(whole.turns, _GAP.__eq__) if not is_gap]
        return [self._turns.with_speakers(Dialogue(turns, name, split, self._state.name + key)) for turns in segments]


def _drop_false_gaps(rows: list[Row]) -> list[Row]:
    """Drops each gap without a turn number of its own: it stands for an alternative row, such as a translation."""
    taken = {value for _, value, turns in rows if turns != [_GAP]}
    gaps = {row[1]: row for row in rows if row[1] not in taken and sort_key(row[1])}
    return [row for row in rows if row[2] != [_GAP] or gaps.get(row[1]) is row]
