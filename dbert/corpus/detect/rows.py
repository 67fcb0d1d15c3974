"""Finds how the rows of a table make dialogues."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.links import with_links
from dbert.corpus.detect.sample import Doubt
from dbert.corpus.detect.turn_keys import with_order
from dbert.corpus.extract.exchanges import ExchangeReader
from dbert.corpus.extract.ordering import place_of
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import NONE, FileLayout, joined, listed
from dbert.corpus.values import are_ids, filled, share
from dbert.messages.content import BadRecord
from dbert.messages.names import canonical


def with_dialogues_of_turns(
    columns: Columns, records: list[Record], layout: FileLayout, is_training: bool
) -> FileLayout:
    text = listed(layout.text_column)[0]
    taken = [*listed(layout.text_column), layout.weight_column or "", layout.split_column or ""]
    layout = with_links(columns, layout.filled(speaker_column=joined(columns.speakers(beside=taken)[:1]) or None))
    if layout.has_linked_rows or layout.dialogue_column:
        return layout if layout.has_linked_rows else _with_order(columns, layout)
    speakers = listed(layout.speaker_column)
    taken += [*speakers, *names.TURN_NUMBER.among(columns.keys), *names.TIME.among(columns.keys)]
    others = [key for key in columns.keys if key not in taken]
    if keys := names.DIALOGUE_ID.among(others) or [key for key in names.ID.among(others) if _has_runs(columns, key)]:
        wider = [[key, keys[0]] for key in others if _tells_apart(columns, key, keys[0])]
        choices = [[key] for key in keys] + wider[:1]
        if any(columns.groups(choice) != columns.groups(keys[:1]) for choice in choices):
            raise Doubt("several columns may be its dialogues' ids", *({"dialogue_column": joined(c)} for c in choices))
        return _with_order(columns, layout.filled(dialogue_column=joined(keys[:1])))

    whole = _with_order(columns, layout.filled(dialogue_column=NONE))
    has_empty_rows = layout.is_delimited and len({record.path for record in records}) > 1
    ids = sorted((key for key in others if _may_group(columns, key)), key=lambda key: not _has_runs(columns, key))
    options = [{"dialogue_column": joined([key])} for key in ids[:2]]
    is_chat_log = speakers and not (options or layout.is_delimited or layout.unit == "row")
    is_parted = has_empty_rows or (whole.number_column and _counts_up_again(columns, whole.number_column))
    if is_chat_log or (is_parted and not (ids and _has_runs(columns, ids[0]))):
        return whole
    options += [{"context_column": joined([text])}] * (not is_training) + [{"dialogue_column": NONE}] * bool(speakers)
    problem = f"nothing says where a dialogue ends in its column {text}, and --dialogue_column names no ids"
    raise Doubt(problem, *options, has_dialogues=bool(options))


def with_dialogues_of_exchanges(columns: Columns, layout: FileLayout) -> FileLayout:
    """Rows with an id are parts of a dialogue, or windows of it."""
    read = [_texts_of(row, layout) for row in columns.rows]
    keys = listed(layout.dialogue_column) if layout.dialogue_column else names.DIALOGUE_ID.among(columns.keys)[:1]
    groups = columns.groups(keys) if keys and filled(columns[keys[0]]) else []
    overlaps = any(_overlap([read[row] for row in group]) for group in groups)
    has_long_contexts = any(len(texts) > 2 for texts in read)
    is_named_context = any(canonical(key) == "context" or key in names.HISTORY for key in listed(layout.context_column))
    if layout.windows or (layout.windows is None and overlaps):
        return layout.filled(windows=True, dialogue_column=joined(keys) or None)
    if listed(layout.dialogue_column):
        return _with_order(columns, layout.filled(windows=False))
    if has_long_contexts or is_named_context:
        is_an_id_a_row = len(groups) == len(read) and _overlap(read)
        ids = None if is_an_id_a_row or not groups or layout.windows is False else joined(keys)
        return layout.filled(windows=True if has_long_contexts or ids else None, dialogue_column=ids)
    if groups and len(groups) < len(read):
        options = ({"dialogue_column": joined(keys)}, {"dialogue_column": NONE})
        raise Doubt(f"its exchanges share their {keys[0]}", *options)
    return layout


def with_separator(columns: Columns, layout: FileLayout) -> FileLayout:
    """Where contexts end in the replies of other rows, they hold several turns."""
    contexts = [cell for cell in columns[listed(layout.context_column)[-1]] if isinstance(cell, str)]
    replies = set(filled(columns[layout.reply_column or ""]))
    for separator in ("\n", "[SEP]", " EOS ", "</s>", "<sep>", "<|endoftext|>", "|||", "\t"):
        parts = [filled(text.split(separator)) for text in contexts]
        if share(lambda turns: len(turns) > 1 and not replies.isdisjoint(turns), parts) > 0.2:
            return layout.filled(context_separator=separator.replace("\n", "\\n").replace("\t", "\\t"))
    return layout


def _texts_of(row: dict[str, Any], layout: FileLayout) -> list[str]:
    with suppress(BadRecord):
        return ExchangeReader(layout).read(row).texts
    return []


def _overlap(rows: Sequence[list[str]]) -> bool:
    """Tells whether many replies are in the context of another row."""
    in_contexts = Counter(text for texts in rows for text in set(texts[:-1]))
    return share(lambda texts: in_contexts[texts[-1]] > (texts[-1] in texts[:-1]), list(filter(None, rows))) >= 0.4


def _with_order(columns: Columns, layout: FileLayout) -> FileLayout:
    ids = listed(layout.dialogue_column)
    first_ids = filled(columns[ids[0]]) if len(ids) == 1 and filled(columns[ids[0]][:1]) else []
    if 0 < len(set(first_ids)) == len(first_ids) <= len(columns.rows) / 2:  # as a spreadsheet saves merged cells
        layout = layout.filled(fill_down=True)
    usable = [key for key in columns.keys if key not in ids and share(place_of, columns[key]) >= 0.9]
    unnamed = [key for key in usable if ids and key != layout.weight_column and _numbers_turns(columns, key, ids)]
    unnamed += [key for key in names.MESSAGE_ID.among(usable) if key not in names.ID]
    return with_order(usable, layout, next(iter(unnamed), None))


def _has_runs(columns: Columns, key: str) -> bool:
    return columns.runs([key]) == len(set(filled(columns[key]))) <= len(columns.rows) / 1.5


def _counts_up_again(columns: Columns, key: str) -> bool:
    """The numbers go back only to where they began."""
    places = list(filter(None, map(place_of, columns[key])))
    falls = [later for earlier, later in pairwise(places) if later < earlier]
    return bool(falls) and all(place <= places[0] for place in falls)


def _may_group(columns: Columns, key: str) -> bool:
    groups = len(columns.groups([key])) * (key not in names.LABEL or key.isdigit())
    return 1 < groups < len(filled(columns[key])) and (are_ids(columns[key]) or columns.runs([key]) == groups)


def _tells_apart(columns: Columns, key: str, id_key: str) -> bool:
    """Ids that start again in each episode make whole dialogues together with it."""
    both, alone = len(columns.groups([key, id_key])), len(columns.groups([id_key]))
    return both > alone and both == columns.runs([key, id_key]) == columns.runs([id_key]) <= len(columns.rows) / 2


def _numbers_turns(columns: Columns, key: str, ids: list[str]) -> bool:
    """It counts from 0 or 1 in each dialogue."""
    numbers = [[str(columns.rows[row].get(key)) for row in group] for group in columns.groups(ids)]
    are_small = all(number.isdigit() and len(number) < 4 for own in numbers for number in own)
    are_distinct = all(len(set(own)) == len(own) for own in numbers)
    return are_small and are_distinct and sum("0" in own or "1" in own for own in numbers) > 1
