"""Finds the keys of turns that are records: their text, their speaker, their order and their weight."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import Doubt
from dbert.corpus.detect.structure import are_labelled_pairs, lines_of_one_speaker
from dbert.corpus.extract.expressions import selection
from dbert.corpus.extract.ordering import place_of
from dbert.corpus.extract.turns import items_in
from dbert.corpus.formats.cells import turns_in_cells
from dbert.corpus.layout import FileLayout, joined, keys_in, listed
from dbert.corpus.values import are_speech, share
from dbert.errors import excerpt
from dbert.messages.content import BadRecord
from dbert.messages.roles import is_role


def turn_records(values: list[Any], layout: FileLayout) -> Columns:
    """Gathers the turns within the sample's records that are themselves records."""
    items = (item for items in _lists_of_turns(values, layout) for item in items)
    return Columns([turn for item in items for turn in (item if isinstance(item, list) else [item])])


def _lists_of_turns(values: list[Any], layout: FileLayout) -> Iterator[list[Any]]:
    select, keys = selection(layout.select or "@"), [*keys_in(layout.context_column), layout.reply_column or ""]
    for value in values:
        with suppress(BadRecord):
            if layout.select:
                yield items_in(select(value))
            elif isinstance(value, dict):
                yield turns_in_cells([value.get(key) for key in keys])


def with_turn_keys(values: list[Any], turns: Columns, layout: FileLayout) -> FileLayout:
    if not turns.rows:
        records = Columns(values)
        beside = [key for key in names.SPEAKER_LIST.among(records.keys) if isinstance(records[key][0], list)]
        layout = layout.filled(speaker_column=joined(beside[:1]) or None) if layout.select else layout
        return _with_pairs([item for items in _lists_of_turns(values, layout) for item in items], layout)
    contexts, replies = names.exchange_in(tuple(turns.keys))
    if layout.select and replies and not (layout.text_column or layout.speaker_column):
        layout = layout.filled(context_column=joined(contexts[:1]), reply_column=replies[0])
    elif not (layout.select and layout.reply_column):
        layout = layout.filled(text_column=None if layout.text_column else joined(_text_keys(turns)) or None)
        speakers = turns.speakers(beside=listed(layout.text_column)) if layout.text_column else []
        layout = layout.filled(speaker_column=joined(speakers[: 1 if turns.share_a_row(speakers) else None]) or None)
    return with_order([key for key in turns.keys if share(place_of, turns[key]) >= 0.5], layout)


def _with_pairs(items: list[Any], layout: FileLayout) -> FileLayout:
    """A turn that is a list may be an exchange, or a text beside its speaker."""
    if layout.speaker_labels is not None or not (lists := [item for item in items if isinstance(item, list)]):
        return layout
    if all(len(item) == 2 and is_role(str(item[0])) for item in lists):
        return layout.filled(speaker_labels=True)
    if are_labelled_pairs(lists):
        raise Doubt("its pairs may be speakers and their turns", {"speaker_labels": True}, {"speaker_labels": False})
    if layout.select and share(lambda item: len(item) != 2 or not isinstance(item[1], str | None), lists) > 0.5:
        places = [place for place, cells in enumerate(zip(*lists, strict=False)) if are_speech(cells)]
        options = ({"select": f"{layout.select}[*][{place}]"} for place in places)
        raise Doubt(f"its turns are lists, such as {excerpt(lists[0])}", *options, has_dialogues=None)
    return layout


def with_order(usable: list[str], layout: FileLayout, unnamed: str | None = None) -> FileLayout:
    """Only numbers under a usual name are trusted to reorder turns."""
    if layout.order_by or layout.number_column or layout.order_check:
        return layout
    if numbers := names.TURN_NUMBER.among(usable):
        return layout.filled(number_column=numbers[0])
    return layout.filled(order_check=next(iter(names.TIME.among(usable)), unnamed))


def _text_keys(turns: Columns) -> list[str]:
    best = (names.TEXT.among(key for key in row if not isinstance(row[key], int | float)) for row in turns.rows)
    keys = list({key: None for own in best for key in own}) or lines_of_one_speaker(turns.rows[0])
    if not keys and any(len(row) > 1 for row in turns.rows):
        unnamed = [key for key in turns.keys if key not in names.SPEAKER and key not in names.ASIDE]
        options = (turns.as_turns(key) for key in unnamed if are_speech(turns[key]))
        raise Doubt(
            f"no name says which of {', '.join(turns.keys[:20])} is a turn's text", *options, has_dialogues=None
        )
    if turns.share_a_row(keys := turns.distinct(keys)):
        raise Doubt("its turns have several texts", *({"text_column": joined([key])} for key in keys))
    return keys
