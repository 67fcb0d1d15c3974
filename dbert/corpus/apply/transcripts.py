"""Records to transcripts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dbert.corpus.apply.exchanges import ExchangeReader
from dbert.corpus.apply.expressions import selection
from dbert.corpus.apply.grouping import Grouping
from dbert.corpus.apply.labels import with_labels_of
from dbert.corpus.apply.marks import split_of, wanted
from dbert.corpus.apply.posts import PostReader
from dbert.corpus.apply.turns import TurnReader, items_in
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Transcript
from dbert.corpus.findings import BadRecord, Reading, glimpse
from dbert.corpus.layout import Layout, column, listed
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.values import label_of
from dbert.corpus.trees import paths_in


def transcripts_in(records: Iterable[Record], layout: Layout, reading: Reading) -> Iterator[Transcript]:
    """Of any layout but linked rows, whose parents may lie in other files."""
    records = wanted(records, layout, reading)
    if groups_rows(layout):
        yield from Grouping(layout, reading).transcripts(records)
        return
    read, split_key, ids = record_reader(layout), column(layout.split_column), listed(layout.dialogue_column)
    for number, record in enumerate(records):
        try:
            found = read(record.value, (reading.name, number))
            name, split = _id_of(record, ids), split_of(record, split_key)
            if found and sum(map(len, found[0].turns)) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG)
        except BadRecord as problem:
            reading.reject(record.line, problem)
            continue
        for transcript in found:
            yield transcript._replace(id=name, split=split) if name or split else transcript


def groups_rows(layout: Layout) -> bool:
    joins_exchanges = layout.reply_column and listed(layout.dialogue_column) and not (layout.select or layout.windows)
    return bool(layout.has_a_turn_a_row or joins_exchanges)


def record_reader(layout: Layout) -> Callable[[Any, object], list[Transcript]]:
    """Takes a record, and a name for its family in case it is a tree."""
    select, turns, posts = selection(layout.select or "@"), TurnReader(layout), PostReader(layout)
    exchanges, speakers = ExchangeReader(layout), column(layout.speaker_column)
    is_nested, is_linked, is_table = column(layout.replies_column), column(layout.parent_column), layout.is_delimited
    are_lines = layout.format == "blocks"

    def read(record: Any, family: object) -> list[Transcript]:
        if not (layout.select or is_nested):
            return [exchanges.read(record)]
        if (items := select(record)) is None:
            raise BadRecord(f"{glimpse(record)} has no {layout.select}")
        if is_nested or is_linked:
            tree = posts.nested(items) if is_nested else list(map(posts.linked, items_in(items)))
            return list(paths_in(tree, str(family)))
        if are_lines:
            return [Transcript(items, is_lines=True)]
        while is_table and isinstance(items, list) and items and not str(items[-1] or "").strip():
            items = items[:-1]  # a shorter dialogue than the longest
        transcript = turns.read(items)
        beside = record.get(speakers) if speakers and isinstance(record, dict) else None
        if isinstance(beside, list) and len(beside) == len(transcript.turns) and not transcript.speakers:
            transcript = transcript._replace(speakers=[label_of(speaker) or "" for speaker in beside])
        return [with_labels_of(record, layout.label_column, transcript)]

    return read


def _id_of(record: Record, keys: list[str]) -> str | None:
    if record.path and isinstance(record.path[-1], str):
        return record.path[-1]
    if not isinstance(record.value, dict):
        return None
    return ",".join(label_of(record.value.get(key)) or "" for key in keys or names.ID.among(record.value)[:1]) or None
