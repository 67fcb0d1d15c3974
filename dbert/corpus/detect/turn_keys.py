"""Detects the keys within turns that are JSON objects: their text, their speaker and their order."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import UnclearLayout
from dbert.corpus.detect.structure import are_speaker_pairs, multiline_text_keys
from dbert.corpus.extract.expressions import compile_select
from dbert.corpus.extract.ordering import sort_key
from dbert.corpus.extract.turns import as_turn_list
from dbert.corpus.formats.cells import turns_in_cells
from dbert.corpus.layout import FileLayout, join_names, keys_in, split_names
from dbert.corpus.values import are_speech, fraction
from dbert.errors import excerpt
from dbert.messages.content import BadRecord
from dbert.messages.roles import is_role


def turn_objects(values: list[Any], layout: FileLayout) -> Columns:
    """Gathers the turns of the sample's records that are JSON objects."""
    items = (item for items in _lists_of_turns(values, layout) for item in items)
    return Columns([turn for item in items for turn in (item if isinstance(item, list) else [item])])


def _lists_of_turns(values: list[Any], layout: FileLayout) -> Iterator[list[Any]]:
    select, keys = compile_select(layout.select or "@"), [*keys_in(layout.context_column), layout.reply_column or ""]
    for value in values:
        with suppress(BadRecord):
            if layout.select:
                yield as_turn_list(select(value))
            elif isinstance(value, dict):
                yield turns_in_cells([value.get(key) for key in keys])


def with_turn_keys(values: list[Any], turns: Columns, layout: FileLayout) -> FileLayout:
    """Sets the keys of text, speaker and order within the turns that the records `values` hold."""
    if not turns.rows:
        records = Columns(values)
        beside = [key for key in names.SPEAKER_LIST.among(records.keys) if isinstance(records[key][0], list)]
        layout = layout.with_defaults(speaker_column=join_names(beside[:1]) or None) if layout.select else layout
        return _with_pair_meaning([item for items in _lists_of_turns(values, layout) for item in items], layout)
    contexts, replies = names.exchange_keys(tuple(turns.keys))
    if layout.select and replies and not (layout.text_column or layout.speaker_column):
        layout = layout.with_defaults(context_column=join_names(contexts[:1]), reply_column=replies[0])
    elif not (layout.select and layout.reply_column):
        layout = layout.with_defaults(text_column=None if layout.text_column else join_names(_text_keys(turns)) or None)
        speakers = turns.speaker_keys(beside=split_names(layout.text_column)) if layout.text_column else []
        speakers = speakers[:1] if turns.share_a_row(speakers) else speakers
        layout = layout.with_defaults(speaker_column=join_names(speakers) or None)
    return with_order([key for key in turns.keys if fraction(sort_key, turns[key]) >= 0.5], layout)


def _with_pair_meaning(items: list[Any], layout: FileLayout) -> FileLayout:
    """Decides whether a turn that is a list of two holds a speaker and a text, or an exchange."""
    if layout.speaker_labels is not None or not (lists := [item for item in items if isinstance(item, list)]):
        return layout
    if all(len(item) == 2 and is_role(str(item[0])) for item in lists):
        return layout.with_defaults(speaker_labels=True)
    if are_speaker_pairs(lists):
        meanings = {"speaker_labels": True}, {"speaker_labels": False}
        raise UnclearLayout("its pairs may be speakers and their turns", *meanings)
    if layout.select and fraction(lambda item: len(item) != 2 or not isinstance(item[1], str | None), lists) > 0.5:
        indices = [index for index, cells in enumerate(zip(*lists, strict=False)) if are_speech(cells)]
        options = ({"select": f"{layout.select}[*][{index}]"} for index in indices)
        raise UnclearLayout(f"its turns are lists, such as {excerpt(lists[0])}", *options, has_dialogues=None)
    return layout


def with_order(usable: list[str], layout: FileLayout, unnamed: str | None = None) -> FileLayout:
    """Chooses among `usable` the column that orders turns. Only a usual name for turn numbers may reorder them."""
    if layout.order_by or layout.number_column or layout.order_check:
        return layout
    if numbers := names.TURN_NUMBER.among(usable):
        return layout.with_defaults(number_column=numbers[0])
    return layout.with_defaults(order_check=next(iter(names.TIME.among(usable)), unnamed))


def _text_keys(turns: Columns) -> list[str]:
    best = (names.TEXT.among(key for key in row if not isinstance(row[key], int | float)) for row in turns.rows)
    keys = list({key: None for own in best for key in own}) or multiline_text_keys(turns.rows[0])
    if not keys and any(len(row) > 1 for row in turns.rows):
        unnamed = [key for key in turns.keys if key not in names.SPEAKER and key not in names.METADATA]
        options = (turns.flags_for_turns(key) for key in unnamed if are_speech(turns[key]))
        problem = f"no name says which of {', '.join(turns.keys[:20])} is a turn's text"
        raise UnclearLayout(problem, *options, has_dialogues=None)
    if turns.share_a_row(keys := turns.distinct(keys)):
        raise UnclearLayout("its turns have several texts", *({"text_column": join_names([key])} for key in keys))
    return keys
