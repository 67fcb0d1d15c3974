"""Drops the records that `--where` or a weight excludes, and finds the split that a file assigns to a record."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.extract.expressions import compile_where, is_false
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import Layout, column
from dbert.corpus.reading import ReadState
from dbert.corpus.splits import parse_split
from dbert.errors import excerpt
from dbert.messages.content import BadRecord


class ExcludedRow(dict[str, Any]):
    """Marks a row that failed `--where`, so that the turns on either side of it are not read as an exchange."""


def filter_records(records: Iterable[Record], layout: Layout, state: ReadState) -> Iterable[Record]:
    """Drops excluded records. A single turn stays: as context if its weight is 0, or as a gap if it fails `--where`."""
    weight = None if layout.has_turn_per_row else column(layout.weight_column)
    meets = compile_where(layout.where) if layout.where else None

    def kept_records() -> Iterator[Record]:
        for record in records:
            if meets and not meets(record.value):
                state.statistics.dropped["records that fail --where"] += 1
                row = record.value if layout.groups_rows and isinstance(record.value, dict) else None
                # A rejected reply was never said, so it leaves no gap.
                if row and all(is_false(row[key] or 0) for key in names.REJECTED.among(row)):
                    yield record._replace(value=ExcludedRow(record.value))
            elif weight and isinstance(record.value, dict) and is_false(record.value.get(weight)):
                state.statistics.dropped[f"negatives, by their {weight}"] += 1
            else:
                yield record

    return kept_records() if meets or weight else records


def split_of(record: Record, key: str | None) -> str | None:
    if key and isinstance(record.value, dict) and (value := record.value.get(key)):
        if split := parse_split(value):
            return split
        raise BadRecord(f"its {key} is {excerpt(value)}, which is no split; --split_column none ignores that column")
    return next(filter(None, map(parse_split, record.path)), None) if record.path else None
