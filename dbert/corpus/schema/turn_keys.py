"""Proposes the keys of turns that are records: their text, their speaker, their order and their weight."""

from contextlib import suppress
from typing import Any

from dbert.corpus.apply.cells import turns_in_cells
from dbert.corpus.apply.expressions import selection
from dbert.corpus.apply.ordering import place_of
from dbert.corpus.apply.turns import items_in
from dbert.corpus.findings import BadRecord, Doubt
from dbert.corpus.layout import Layout, joined, keys_in, listed
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.structure import lines_of_one_speaker
from dbert.corpus.schema.values import are_speech, share


def turn_records(values: list[Any], layout: Layout) -> Columns:
    """Those within the sample's records."""
    select, turns = selection(layout.select or "@"), []
    keys = [*keys_in(layout.context_column), layout.reply_column or ""]
    for value in values:
        with suppress(BadRecord):
            if layout.select:
                turns += items_in(select(value))
            elif isinstance(value, dict):
                turns += turns_in_cells([value.get(key) for key in keys])
    return Columns([turn for item in turns for turn in (item if isinstance(item, list) else [item])])


def with_turn_keys(records: Columns, turns: Columns, layout: Layout) -> Layout:
    if not turns.rows:
        beside = [key for key in names.SPEAKER_LIST.among(records.keys) if isinstance(records[key][0], list)]
        return layout.filled(speaker_column=joined(beside[:1]) or None) if layout.select else layout
    contexts, replies = names.exchange_in(tuple(turns.keys))
    if layout.select and replies and not (layout.text_column or layout.speaker_column):
        layout = layout.filled(context_column=joined(contexts[:1]), reply_column=replies[0])
    elif not (layout.select and layout.reply_column):
        layout = layout.filled(text_column=None if layout.text_column else joined(_text_keys(turns)) or None)
        speakers = turns.speakers(beside=listed(layout.text_column)) if layout.text_column else []
        layout = layout.filled(speaker_column=joined(speakers[: 1 if turns.share_a_row(speakers) else None]) or None)
    return with_order([key for key in turns.keys if share(place_of, turns[key]) >= 0.5], layout)


def with_order(usable: list[str], layout: Layout, unnamed: str | None = None) -> Layout:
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
        if not (keys := [key for key in unnamed if are_speech(turns[key])]):
            raise Doubt(f"no key of its turns holds their text, of {', '.join(turns.keys[:20])}", has_dialogues=False)
    if turns.share_a_row(keys := turns.distinct(keys)):
        raise Doubt("its turns have several texts", *({"text_column": joined([key])} for key in keys))
    return keys
