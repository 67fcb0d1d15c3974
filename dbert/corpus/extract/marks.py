"""What a file marks as not for training: records that `--where` or a weight leaves out, and those of other splits."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.extract.expressions import condition, is_false
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import Layout, column
from dbert.corpus.reading import Reading
from dbert.corpus.splits import split_spelt
from dbert.errors import excerpt
from dbert.messages.content import BadRecord


class UnwantedRow(dict[str, Any]):
    """It is left out, and the turns on either side of it are no exchange."""


def wanted(records: Iterable[Record], layout: Layout, reading: Reading) -> Iterable[Record]:
    """A turn of weight 0 stays, as context. So does a row that fails `--where`, as a gap in its dialogue."""
    weight = None if layout.has_a_turn_a_row else column(layout.weight_column)
    meets = condition(layout.where) if layout.where else None

    def filtered() -> Iterator[Record]:
        for record in records:
            if meets and not meets(record.value):
                reading.statistics.dropped["records that fail --where"] += 1
                row = record.value if layout.groups_rows and isinstance(record.value, dict) else None
                if row and all(is_false(row[key] or 0) for key in names.REJECTED.among(row)):  # else it was never said
                    yield record._replace(value=UnwantedRow(record.value))
            elif weight and isinstance(record.value, dict) and is_false(record.value.get(weight)):
                reading.statistics.dropped[f"negatives, by their {weight}"] += 1
            else:
                yield record

    return filtered() if meets or weight else records


def split_of(record: Record, key: str | None) -> str | None:
    if key and isinstance(record.value, dict) and (mark := record.value.get(key)):
        if split := split_spelt(mark):
            return split
        raise BadRecord(f"its {key} is {excerpt(mark)}, which is no split; --split_column none ignores that column")
    return next(filter(None, map(split_spelt, record.path)), None) if record.path else None
