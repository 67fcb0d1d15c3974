"""Extracts dialogues from records, or posts if the records name their parents."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG, Dialogue, Post
from dbert.corpus.extract.exchanges import ExchangeReader
from dbert.corpus.extract.expressions import compile_select
from dbert.corpus.extract.grouping import RowGrouper
from dbert.corpus.extract.labels import with_labels_of
from dbert.corpus.extract.posts import PostReader
from dbert.corpus.extract.record_filter import filter_records, split_of
from dbert.corpus.extract.trees import paths_in
from dbert.corpus.extract.turns import TurnReader, as_turn_list, dialogue_of_texts
from dbert.corpus.formats.cells import is_list_or_eou
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import FileLayout, column, split_names
from dbert.corpus.reading import ReadState
from dbert.corpus.values import as_name
from dbert.errors import excerpt
from dbert.messages.content import BadRecord


def posts_in(records: Iterable[Record], layout: FileLayout, state: ReadState) -> Iterator[Post]:
    return PostReader(layout).read_rows(filter_records(records, layout, state), state)


def dialogues_in(records: Iterable[Record], layout: FileLayout, state: ReadState) -> Iterator[Dialogue]:
    records = filter_records(records, layout, state)
    if layout.groups_rows:
        yield from RowGrouper(layout, state).dialogues(records)
        return
    is_text = layout.is_plain_text and layout.select == "@"
    if is_text and not (layout.speaker_labels or layout.newest_first or layout.label_column):
        yield from (dialogue_of_texts(record.value) for record in records)  # a fast path for the largest corpora
        return
    read, split_key, ids = record_reader(layout), column(layout.split_column), split_names(layout.dialogue_column)
    are_windows = layout.windows and ids
    is_bounded = layout.unit == "line"  # text is measured as it is read, and a Parquet row only in bytes
    for record in records:
        try:
            found, name, split = read(record.value), _dialogue_id(record, ids), split_of(record, split_key)
            if not is_bounded and found and sum(len(turn.text) for turn in found[0].turns) > MAX_RECORD_CHARACTERS:
                raise BadRecord(TOO_LONG)
        except BadRecord as problem:
            state.reject(record.line, problem)
            continue
        for each in found:
            group = name if are_windows else each.group
            yield each._replace(id=name, split=split, group=group) if name or split else each


def record_reader(layout: FileLayout) -> Callable[[Any], list[Dialogue]]:
    """Returns a function from a record to its dialogues: just one, or each path if the record holds a tree."""
    select, turns, posts = compile_select(layout.select or "@"), TurnReader(layout), PostReader(layout)
    exchanges, speakers = ExchangeReader(layout), column(layout.speaker_column)
    is_nested, is_linked, is_table = column(layout.replies_column), column(layout.parent_column), layout.is_delimited

    def read(record: Any) -> list[Dialogue]:
        if not (layout.select or is_nested):
            return [exchanges.read(record)]
        if (items := select(record)) is None:
            raise BadRecord(f"{excerpt(record)} has no {layout.select}")
        if is_nested or is_linked:
            tree = posts.flatten_tree(items) if is_nested else list(map(posts.read_row, as_turn_list(items)))
            return list(map(turns.with_speakers, paths_in(tree, hashlib.sha256(ascii(tree).encode()).hexdigest())))
        while is_table and isinstance(items, list) and items and not str(items[-1] or "").strip():
            items = items[:-1]  # a shorter dialogue than the longest
        dialogue = turns.read(items)
        parallel = record.get(speakers) if speakers and isinstance(record, dict) else None
        if isinstance(parallel, list) and len(parallel) == len(dialogue.turns):
            pairs = zip(dialogue.turns, map(as_name, parallel[::-1] if layout.newest_first else parallel), strict=True)
            dialogue = dialogue._replace(turns=[turn._replace(speaker=turn.speaker or name) for turn, name in pairs])
        if layout.speaker_labels:
            are_lines = layout.format == "blocks" or (isinstance(items, str) and not is_list_or_eou(items))
            dialogue = turns.with_speakers(dialogue, are_lines)
        return [with_labels_of(record, layout, dialogue) if layout.label_column else dialogue]

    return read


def _dialogue_id(record: Record, keys: list[str]) -> str | None:
    if record.path and isinstance(record.path[-1], str):
        return record.path[-1]
    if not isinstance(record.value, dict):
        return None
    return ",".join(as_name(record.value.get(key)) or "" for key in keys or names.ID.among(record.value)[:1]) or None
