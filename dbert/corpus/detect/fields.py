"""Finds where a record holds its turns, from flags or the usual names. Values alone only give suggestions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import SAMPLE_RECORDS, UnclearLayout
from dbert.corpus.detect.speakers import have_speaker_labels
from dbert.corpus.detect.structure import holds_turns, is_transcript, is_turn_list, turn_list_keys
from dbert.corpus.detect.tables import is_metadata_column
from dbert.corpus.extract.expressions import path_to
from dbert.corpus.formats.cells import has_lines, is_list_or_eou
from dbert.corpus.layout import FileLayout, join_names, keys_in, split_names
from dbert.corpus.values import are_sentences, are_speech, fraction, non_empty
from dbert.errors import excerpt
from dbert.messages.names import canonical

_DEEPEST_SEARCH = 32


def with_turn_source(values: list[Any], asked: FileLayout, is_training: bool) -> FileLayout:
    """Sets where the turns are: `select`, `text_column`, or `context_column` and `reply_column`."""
    columns = Columns(values)
    if asked.select or asked.replies_column:
        return asked
    if fraction(lambda value: isinstance(value, list) or is_transcript(value), values) > 0.5:
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        if all(isinstance(item, int | float) for item in items):
            raise UnclearLayout(f"it holds no speech, but lists such as {excerpt(values[0])}", has_dialogues=False)
        return asked.with_defaults(select="@")
    if not (is_training or asked.reply_column or asked.text_column):
        beside_id = [key for key in columns.keys if canonical(key) != "id"]
        if asked.context_column or (len(beside_id) == 1 and beside_id[0] in names.CONTEXT):
            return asked.with_defaults(context_column=join_names(beside_id))
    if asked.context_column or asked.reply_column:
        return _with_exchange_columns(columns, asked)
    if found := _find_by_key_names(columns, asked) or _find_nested_turns(columns, asked):
        return found
    is_headerless = asked.table and not columns.has_header
    if is_headerless and not any(is_metadata_column(non_empty(columns[key])) for key in columns.keys):
        return asked.with_defaults(select="values(@)")
    problem = f"no name says where the turns are, in records such as {excerpt(values[0])}"
    raise UnclearLayout(problem, *_suggest_options(columns, asked), has_dialogues=None)


def _find_by_key_names(columns: Columns, asked: FileLayout) -> FileLayout | None:
    spoken = columns.text_keys()
    lists = names.TURN_LIST.among({key: None for row in columns.rows for key in turn_list_keys(row, asked)})
    contexts, replies = names.exchange_keys(spoken)
    is_exchange = replies or (names.HISTORY.among(columns.keys) and names.REPLY.among(spoken))
    lists = [key for key in lists if not (is_exchange and (key in names.HISTORY or key in replies))]
    cells = [cell for cell in columns[lists[0]] if isinstance(cell, str)] if lists else []
    # A column named Dialogue may hold single turns, a few of them with a line break.
    if lists and (not cells or fraction(lambda cell: holds_turns(cell, lists[0], asked), cells) >= 0.5):
        chosen = names.CHOSEN.among(spoken)
        if chosen and not _repeats_turns(columns, chosen[0], lists[0]):
            return asked.with_defaults(context_column=join_names(lists[:1]), reply_column=chosen[0])
        return _with_select(columns, [(key,) for key in lists], asked)
    if asked.text_column:
        texts = split_names(asked.text_column)
        return _with_text_column(columns, texts, asked) if texts[0] in columns.keys else None
    if (chosen := names.CHOSEN.among(spoken)) and _has_several_turns(columns, chosen[0], contexts):
        return asked.with_defaults(select=path_to(chosen[0]))
    if is_exchange:
        return _with_exchange_columns(columns, asked)
    texts = names.TEXT.among(spoken)
    return _with_text_column(columns, texts, asked) if texts else None


def _repeats_turns(columns: Columns, key: str, other: str) -> bool:
    """Tells whether, in some row, `key` holds the last of the turns in `other`, or a list that starts as they do."""
    for one, turns in zip(columns[key], columns[other], strict=True):
        if isinstance(turns, list) and turns and (one == turns[-1] or (isinstance(one, list) and one[:1] == turns[:1])):
            return True
    return False


def _has_several_turns(columns: Columns, key: str, contexts: list[str]) -> bool:
    are_lists = fraction(lambda cell: isinstance(cell, list) and len(cell) > 1, columns[key]) > 0.5
    return are_lists or (not contexts and any(map(has_lines, columns[key])))


def _find_nested_turns(columns: Columns, asked: FileLayout) -> FileLayout | None:
    """Finds a list of turns at any depth, by its own name, or else by the names of its turns' keys."""
    lists = dict(found for row in columns.rows for found in _turn_lists_in(row, (), asked))
    named = [path for path in lists if path[-1] in names.TURN_LIST or path[-1] in names.TEXT]
    has_records = any(isinstance(turn, dict) for turn in lists.values())
    best = named or [path for path, turn in lists.items() if has_records and not isinstance(turn, str)]
    return _with_select(columns, best, asked) if best else None


def _turn_lists_in(record: dict[str, Any], path: tuple[str, ...], asked: FileLayout) -> Iterator[tuple[Any, Any]]:
    """Yields the path and the first turn of each list of turns within a record."""
    for key, value in record.items():
        if key in names.METADATA or key in names.REJECTED:
            continue
        if is_turn_list(value, key, asked, needs_speech=not (key in names.TURN_LIST or key in names.TEXT)):
            yield (*path, key), value[0]
        elif isinstance(value, dict) and len(path) < _DEEPEST_SEARCH:
            yield from _turn_lists_in(value, (*path, key), asked)


def _with_select(columns: Columns, paths: list[tuple[str, ...]], asked: FileLayout) -> FileLayout:
    found = Columns([{path_to(*path): _value_at(row, path) for path in paths} for row in columns.rows])
    expressions = found.distinct(found.keys)
    if found.share_a_row(expressions):
        raise UnclearLayout("its records have several lists of turns", *({"select": each} for each in expressions))
    return asked.with_defaults(select=" || ".join(expressions))


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    with suppress(KeyError, TypeError):
        return _value_at(value[path[0]], path[1:]) if path else value
    return None


def _suggest_options(columns: Columns, asked: FileLayout) -> list[dict[str, Any]]:
    """Lists the sets of flags that the values suggest, the likeliest first."""
    keys = [key for key in columns.keys if key not in names.METADATA and key not in names.REJECTED]
    paths = [path for row in columns.rows for path, _ in _turn_lists_in(row, (), asked)]
    whole = [key for key in keys if _holds_dialogues(columns, key, asked) or any(map(_is_nested_list, columns[key]))]
    paths += [(key,) for key in whole]
    options: list[dict[str, Any]] = [{"select": path_to(*path)} for path in dict.fromkeys(paths)]
    speech = [key for key in keys if (key,) not in paths and (columns.is_speech(key) or are_sentences(columns[key]))]
    if len(speech) > 1 and not columns.has_header:
        cells = [key for key in columns.keys if key in speech or not columns.is_full(key)]
        is_tail = cells == columns.keys[-len(cells) :]  # and rows may be longer than those of the sample
        tail = f"values(@)[{len(columns.keys) - len(cells)}:]"
        options.append({"select": tail if is_tail else f"[{', '.join(map(path_to, cells))}]"})
    if (posts := names.CONTEXT.among(speech)) and len(speech) > 2:
        return options + [{"reply_column": key} for key in speech if key != posts[0]]
    exchanges = [{"context_column": join_names(speech[:-1]), "reply_column": speech[-1]}] if len(speech) > 1 else []
    rows = [columns.flags_for_turns(key) for key in speech]
    return options + (rows + exchanges if any(len(row) > 1 for row in rows) else exchanges + rows)


def _is_nested_list(cell: Any) -> bool:
    return isinstance(cell, list) and len(cell) > 1 and isinstance(cell[0], list | dict)


def _holds_dialogues(columns: Columns, key: str, asked: FileLayout) -> bool:
    """Tells whether a column's cells are whole dialogues, and not single turns."""
    cells = [cell for cell in columns[key] if cell]
    if fraction(has_lines, cells) > 0.5 and not (columns.has_speaker or asked.dialogue_column or asked.parent_column):
        lines = [line for cell in cells if has_lines(cell) for line in non_empty(cell.split("\n"))]
        if (asked.text_column and not names.DIALOGUE_ID.among(columns.keys)) or have_speaker_labels(lines):
            return True
    if columns.has_speaker and cells and isinstance(cells[0], list):  # the parts of one message
        return False
    turns = (turn for cell in cells for turn in (cell if isinstance(cell, list) else [cell]))
    return fraction(lambda cell: is_turn_list(cell, key, asked, needs_speech=True), cells) > 0.5 or (
        fraction(lambda cell: isinstance(cell, list) or is_list_or_eou(cell), cells) > 0.5 and are_speech(turns)
    )


def _with_text_column(columns: Columns, keys: list[str], asked: FileLayout) -> FileLayout:
    keys = keys if asked.text_column else columns.distinct(keys)
    if not asked.text_column and columns.share_a_row(keys):
        raise UnclearLayout("its rows have several texts", *({"text_column": join_names([key])} for key in keys))
    if _holds_dialogues(columns, keys[0], asked):
        return replace(asked, select=path_to(keys[0]), text_column=None)
    return asked.with_defaults(text_column=join_names(keys))


def _with_exchange_columns(columns: Columns, asked: FileLayout) -> FileLayout:
    stated = keys_in(asked.context_column)
    others = tuple(key for key in columns.text_keys() if key not in (*stated, asked.reply_column))
    usual_contexts, usual_replies = names.exchange_keys(others)
    contexts, history = usual_contexts or names.CONTEXT.among(others), names.HISTORY.among(columns.keys)[:1]
    named_replies = usual_replies or names.REPLY.among(others)
    replies = [asked.reply_column] if asked.reply_column else columns.distinct(named_replies)
    if not replies or not (stated or contexts or history):
        missing = "reply_column" if stated else "context_column"
        options = ({missing: key} for key in others if columns.is_speech(key))
        raise UnclearLayout("it needs both --context_column and --reply_column", *options)
    if len(replies) > 1:
        raise UnclearLayout("its rows have several replies", *({"reply_column": key} for key in replies))
    if len(contexts := columns.distinct(contexts)) > 1 and not stated:
        orders = map(join_names, [contexts, contexts[::-1], *([key] for key in contexts[:2])])
        raise UnclearLayout("its rows have several contexts", *({"context_column": keys} for keys in orders))
    may_have_later_keys = asked.format in ("json", "jsonl") and len(columns.rows) >= SAMPLE_RECORDS - 1
    may_be_sparse = contexts == ["instruction"] and may_have_later_keys
    history = history or ["history"] * may_be_sparse
    turns = split_names(asked.context_column) or [join_names([key], "+") for key in history + contexts]
    if turns[-1] == "instruction" and (may_be_sparse or "input" in columns.keys) and "input" not in stated:
        turns[-1] += "+input"  # Alpaca's input continues its instruction
    return replace(asked, context_column=join_names(turns), reply_column=replies[0])
