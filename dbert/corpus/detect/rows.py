"""Detects how the rows of a table make up dialogues."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.links import with_links
from dbert.corpus.detect.sample import UnclearLayout
from dbert.corpus.detect.turn_keys import with_order
from dbert.corpus.extract.exchanges import ExchangeReader
from dbert.corpus.extract.ordering import sort_key
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import NONE, FileLayout, join_names, split_names
from dbert.corpus.values import are_ids, fraction, non_empty
from dbert.messages.content import BadRecord
from dbert.messages.names import canonical


def with_turn_grouping(columns: Columns, records: list[Record], layout: FileLayout, is_training: bool) -> FileLayout:
    """Detects how rows of one turn each form dialogues: by parent links, ids, empty rows or restarting numbers."""
    text = split_names(layout.text_column)[0]
    taken = [*split_names(layout.text_column), layout.weight_column or "", layout.split_column or ""]
    layout = layout.with_defaults(speaker_column=join_names(columns.speaker_keys(beside=taken)[:1]) or None)
    layout = with_links(columns, layout)
    if layout.has_linked_rows or layout.dialogue_column:
        return layout if layout.has_linked_rows else _with_row_order(columns, layout)
    speakers = split_names(layout.speaker_column)
    taken += [*speakers, *names.TURN_NUMBER.among(columns.keys), *names.TIME.among(columns.keys)]
    others = [key for key in columns.keys if key not in taken]
    if keys := names.DIALOGUE_ID.among(others) or [key for key in names.ID.among(others) if _is_in_runs(columns, key)]:
        wider = [[key, keys[0]] for key in others if _disambiguates(columns, key, keys[0])]
        choices = [[key] for key in keys] + wider[:1]
        if any(columns.groups(choice) != columns.groups(keys[:1]) for choice in choices):
            flags = ({"dialogue_column": join_names(choice)} for choice in choices)
            raise UnclearLayout("several columns may be its dialogues' ids", *flags)
        return _with_row_order(columns, layout.with_defaults(dialogue_column=join_names(keys[:1])))

    whole = _with_row_order(columns, layout.with_defaults(dialogue_column=NONE))
    has_empty_rows = layout.is_delimited and len({record.path for record in records}) > 1
    ids = [key for key in others if _may_be_dialogue_id(columns, key)]
    ids.sort(key=lambda key: not _is_in_runs(columns, key))
    options = [{"dialogue_column": join_names([key])} for key in ids[:2]]
    is_chat_log = speakers and not (options or layout.is_delimited or layout.unit == "row")
    has_boundaries = has_empty_rows or (whole.number_column and _numbers_restart(columns, whole.number_column))
    if is_chat_log or (has_boundaries and not (ids and _is_in_runs(columns, ids[0]))):
        return whole
    options += [{"context_column": join_names([text])}] * (not is_training)
    options += [{"dialogue_column": NONE}] * bool(speakers)
    problem = f"nothing says where a dialogue ends in its column {text}, and --dialogue_column names no ids"
    raise UnclearLayout(problem, *options, has_dialogues=bool(options))


def with_exchange_grouping(columns: Columns, layout: FileLayout) -> FileLayout:
    """Detects whether rows of a context and a reply are separate, parts of one dialogue, or overlapping windows."""
    reader = ExchangeReader(layout)
    read = [_texts_of(row, reader) for row in columns.rows]
    keys = split_names(layout.dialogue_column) if layout.dialogue_column else names.DIALOGUE_ID.among(columns.keys)[:1]
    groups = columns.groups(keys) if keys and non_empty(columns[keys[0]]) else []
    overlaps = any(_rows_overlap([read[row] for row in group]) for group in groups)
    has_long_contexts = any(len(texts) > 2 for texts in read)
    contexts = split_names(layout.context_column)
    is_named_context = any(canonical(key) == "context" or key in names.HISTORY for key in contexts)
    if layout.windows or (layout.windows is None and overlaps):
        return layout.with_defaults(windows=True, dialogue_column=join_names(keys) or None)
    if split_names(layout.dialogue_column):
        return _with_row_order(columns, layout.with_defaults(windows=False))
    if has_long_contexts or is_named_context:
        is_an_id_a_row = len(groups) == len(read) and _rows_overlap(read)
        ids = None if is_an_id_a_row or not groups or layout.windows is False else join_names(keys)
        return layout.with_defaults(windows=True if has_long_contexts or ids else None, dialogue_column=ids)
    if groups and len(groups) < len(read):
        options = ({"dialogue_column": join_names(keys)}, {"dialogue_column": NONE})
        raise UnclearLayout(f"its exchanges share their {keys[0]}", *options)
    return layout


def with_separator(columns: Columns, layout: FileLayout) -> FileLayout:
    """Sets `context_separator` if splitting the contexts at a usual separator gives the replies of other rows."""
    contexts = [cell for cell in columns[split_names(layout.context_column)[-1]] if isinstance(cell, str)]
    replies = set(non_empty(columns[layout.reply_column or ""]))
    for separator in ("\n", "[SEP]", " EOS ", "</s>", "<sep>", "<|endoftext|>", "|||", "\t"):
        parts = [non_empty(text.split(separator)) for text in contexts]
        if fraction(lambda turns: len(turns) > 1 and not replies.isdisjoint(turns), parts) > 0.2:
            return layout.with_defaults(context_separator=separator.replace("\n", "\\n").replace("\t", "\\t"))
    return layout


def _texts_of(row: dict[str, Any], reader: ExchangeReader) -> list[str]:
    with suppress(BadRecord):
        return reader.read(row).texts
    return []


def _rows_overlap(rows: Sequence[list[str]]) -> bool:
    """Tells whether many replies are in the context of another row."""
    in_contexts = Counter(text for texts in rows for text in set(texts[:-1]))
    return fraction(lambda texts: in_contexts[texts[-1]] > (texts[-1] in texts[:-1]), list(filter(None, rows))) >= 0.4


def _with_row_order(columns: Columns, layout: FileLayout) -> FileLayout:
    """Sets the column that orders the rows of a dialogue, and `fill_down` if only first rows have ids."""
    ids = split_names(layout.dialogue_column)
    first_ids = non_empty(columns[ids[0]]) if len(ids) == 1 and non_empty(columns[ids[0]][:1]) else []
    if 0 < len(set(first_ids)) == len(first_ids) <= len(columns.rows) / 2:  # as a spreadsheet saves merged cells
        layout = layout.with_defaults(fill_down=True)
    usable = [key for key in columns.keys if key not in ids and fraction(sort_key, columns[key]) >= 0.9]
    unnamed = [key for key in usable if ids and key != layout.weight_column and _is_turn_number(columns, key, ids)]
    unnamed += [key for key in names.MESSAGE_ID.among(usable) if key not in names.ID]
    return with_order(usable, layout, next(iter(unnamed), None))


def _is_in_runs(columns: Columns, key: str) -> bool:
    return columns.count_runs([key]) == len(set(non_empty(columns[key]))) <= len(columns.rows) / 1.5


def _numbers_restart(columns: Columns, key: str) -> bool:
    """Tells whether the column's numbers fall at times, and always back to where they began."""
    numbers = list(filter(None, map(sort_key, columns[key])))
    falls = [later for earlier, later in pairwise(numbers) if later < earlier]
    return bool(falls) and all(number <= numbers[0] for number in falls)


def _may_be_dialogue_id(columns: Columns, key: str) -> bool:
    groups = len(columns.groups([key])) * (key not in names.LABEL or key.isdigit())
    return 1 < groups < len(non_empty(columns[key])) and (are_ids(columns[key]) or columns.count_runs([key]) == groups)


def _disambiguates(columns: Columns, key: str, id_key: str) -> bool:
    """Tells whether ids restart within each value of `key`, such as an episode, so that dialogues need both."""
    both, alone = len(columns.groups([key, id_key])), len(columns.groups([id_key]))
    are_runs = both == columns.count_runs([key, id_key]) == columns.count_runs([id_key])
    return are_runs and alone < both <= len(columns.rows) / 2


def _is_turn_number(columns: Columns, key: str, ids: list[str]) -> bool:
    """Tells whether the column counts from 0 or 1 within each dialogue."""
    numbers = [[str(columns.rows[row].get(key)) for row in group] for group in columns.groups(ids)]
    are_small = all(number.isdigit() and len(number) < 4 for own in numbers for number in own)
    are_distinct = all(len(set(own)) == len(own) for own in numbers)
    return are_small and are_distinct and sum("0" in own or "1" in own for own in numbers) > 1
