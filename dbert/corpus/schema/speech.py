"""Proposes where a record has its turns: by what the user has said, then by the usual names, then by the values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dbert.corpus.apply.cells import has_lines, is_marked_dialogue
from dbert.corpus.apply.expressions import path_to
from dbert.corpus.findings import SAMPLE_RECORDS, Doubt, glimpse
from dbert.corpus.layout import Layout, joined, keys_in, listed
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.structure import holds_turns, is_transcript, is_turn_list, turn_list_keys
from dbert.corpus.schema.values import are_sentences, are_speech, filled, share
from dbert.corpus.speakers import are_labelled

_DEEPEST_SEARCH = 32


def with_speech(values: list[Any], asked: Layout, as_contexts: bool) -> Layout:
    columns = Columns(values)
    if asked.select or asked.replies_column:
        return asked
    if share(lambda value: isinstance(value, list), values) > 0.5:
        return _of_lists(values, asked)
    if share(is_transcript, values) > 0.5:
        return asked.filled(select="@")
    if as_contexts and not (asked.reply_column or asked.text_column):
        beside_id = [key for key in columns.keys if names.plain(key) != "id"]
        if asked.context_column or (len(beside_id) == 1 and beside_id[0] in names.CONTEXT):
            return asked.filled(context_column=joined(beside_id))
    if asked.context_column or asked.reply_column:
        return _of_exchanges(columns, asked)
    if found := _by_names(columns, asked) or _nested(columns, asked) or _by_values(columns, asked):
        return found
    raise Doubt(f"it has no turns that dbert can find in records such as {glimpse(values[0])}", has_dialogues=False)


def _of_lists(values: list[Any], asked: Layout) -> Layout:
    items = [item for value in values if isinstance(value, list) for item in value]
    is_list_of_ids = asked.records == "@" and all(isinstance(item, str) for item in items) and not are_speech(items)
    if is_list_of_ids or all(isinstance(item, int | float) for item in items):
        raise Doubt(f"it holds no speech, but lists such as {glimpse(values[0])}", has_dialogues=False)
    return asked.filled(select="@")


def _by_names(columns: Columns, asked: Layout) -> Layout | None:
    spoken = columns.spoken()
    lists = names.TURN_LIST.among({key: None for row in columns.rows for key in turn_list_keys(row, asked)})
    contexts, replies = names.exchange_in(spoken)
    is_exchange = replies or (names.HISTORY.among(columns.keys) and names.REPLY.among(spoken))
    lists = [key for key in lists if not (is_exchange and (key in names.HISTORY or key in replies))]
    cells = [cell for cell in columns[lists[0]] if isinstance(cell, str)] if lists else []
    # A column named Dialogue may hold single turns, a few of them with a line break.
    if lists and (not cells or share(lambda cell: holds_turns(cell, lists[0], asked), cells) >= 0.5):
        chosen = names.CHOSEN.among(spoken)
        if chosen and not _repeats(columns, chosen[0], lists[0]):
            return asked.filled(context_column=joined(lists[:1]), reply_column=chosen[0])
        return _selecting(columns, [(key,) for key in lists], asked)
    if asked.text_column:
        texts = listed(asked.text_column)
        return _of_text(columns, texts, asked) if texts[0] in columns.keys else None
    if (chosen := names.CHOSEN.among(spoken)) and _is_whole_dialogue(columns, chosen[0], contexts):
        return asked.filled(select=path_to(chosen[0]))
    if is_exchange:
        return _of_exchanges(columns, asked)
    texts = names.TEXT.among(spoken)
    return _of_text(columns, texts, asked) if texts else None


def _repeats(columns: Columns, key: str, other: str) -> bool:
    """Whether a list of turns starts as the other does, or a turn is its last."""
    for one, turns in zip(columns[key], columns[other], strict=True):
        if isinstance(turns, list) and turns and (one == turns[-1] or (isinstance(one, list) and one[:1] == turns[:1])):
            return True
    return False


def _is_whole_dialogue(columns: Columns, key: str, contexts: list[str]) -> bool:
    are_lists = share(lambda cell: isinstance(cell, list) and len(cell) > 1, columns[key]) > 0.5
    return are_lists or (not contexts and any(map(has_lines, columns[key])))


def _nested(columns: Columns, asked: Layout) -> Layout | None:
    ranks = dict(found for row in columns.rows for found in _turn_lists_in(row, (), asked))
    best = [path for path, rank in ranks.items() if rank == min(ranks.values())]
    return _selecting(columns, best, asked) if best else None


def _turn_lists_in(record: dict[str, Any], path: tuple[str, ...], asked: Layout) -> Iterator[tuple[Any, int]]:
    """Each with a rank: a usual name is the best sign, and a list of bare strings the weakest."""
    for key, value in record.items():
        is_named = key in names.TURN_LIST or key in names.TEXT
        if key in names.ASIDE or key in names.REJECTED:
            continue
        if is_turn_list(value, key, asked, needs_speech=not is_named):
            yield (*path, key), 0 if is_named else 1 if isinstance(value[0], dict) else 2
        elif isinstance(value, dict) and len(path) < _DEEPEST_SEARCH:
            yield from _turn_lists_in(value, (*path, key), asked)


def _selecting(columns: Columns, paths: list[tuple[str, ...]], asked: Layout) -> Layout:
    found = Columns([{path_to(*path): _at(row, path) for path in paths} for row in columns.rows])
    expressions = found.distinct(found.keys)
    if found.share_a_row(expressions):
        raise Doubt("its records have several lists of turns", *({"select": each} for each in expressions))
    return asked.filled(select=" || ".join(expressions))


def _at(value: Any, path: tuple[str, ...]) -> Any:
    with suppress(KeyError, TypeError):
        return _at(value[path[0]], path[1:]) if path else value
    return None


def _by_values(columns: Columns, asked: Layout) -> Layout | None:
    keys = [key for key in columns.keys if key not in names.ASIDE and key not in names.REJECTED]
    if whole := [key for key in keys if _holds_dialogues(columns, key, asked)]:
        return _of_text(columns, whole, asked)
    is_marked = not columns.has_header and keys and _is_last_mark(columns, keys[-1])  # so that contexts recur
    speech = [key for key in keys if columns.is_speech(key) or (is_marked and are_sentences(columns[key]))]
    if len(speech) < 2:
        return _of_text(columns, speech, asked) if speech else None
    labels = [key for key in columns.keys if key not in speech and columns.is_full(key)]
    rest = [key for key in columns.keys if key not in labels]
    is_tail = labels == columns.keys[: len(labels)]  # and rows may be longer than those of the sample
    cells = f"values(@)[{len(labels)}:]" if is_tail else f"[{', '.join(map(path_to, rest))}]"
    if not columns.has_header and all(columns.is_unique(key) or _is_last_mark(columns, key) for key in labels):
        return asked.filled(select=cells)
    if (posts := names.CONTEXT.among(speech)) and len(speech) > 2:
        raise Doubt("several columns may be the reply", *({"reply_column": key} for key in speech if key != posts[0]))
    options = [{"context_column": joined(speech[:-1]), "reply_column": speech[-1]}]
    options += [{"select": cells}] * (not columns.has_header) + [{"text_column": joined([key])} for key in speech]
    raise Doubt("no name says what its columns are", *options)


def _is_last_mark(columns: Columns, key: str) -> bool:
    return key == columns.keys[-1] and set(filled(columns[key])) <= {"0", "1"}


def _holds_dialogues(columns: Columns, key: str, asked: Layout) -> bool:
    cells = [cell for cell in columns[key] if cell]
    if share(has_lines, cells) > 0.5 and not (columns.has_speaker or asked.dialogue_column or asked.parent_column):
        lines = [line for cell in cells if has_lines(cell) for line in filled(cell.split("\n"))]
        if (asked.text_column and not names.DIALOGUE_ID.among(columns.keys)) or are_labelled(lines):
            return True
    if columns.has_speaker and cells and isinstance(cells[0], list):  # the parts of one message
        return False
    turns = (turn for cell in cells for turn in (cell if isinstance(cell, list) else [cell]))
    return share(lambda cell: is_turn_list(cell, key, asked, needs_speech=True), cells) > 0.5 or (
        share(lambda cell: isinstance(cell, list) or is_marked_dialogue(cell), cells) > 0.5 and are_speech(turns)
    )


def _of_text(columns: Columns, keys: list[str], asked: Layout) -> Layout:
    keys = keys if asked.text_column else columns.distinct(keys)
    if not asked.text_column and columns.share_a_row(keys):
        raise Doubt("its rows have several texts", *({"text_column": joined([key])} for key in keys))
    if _holds_dialogues(columns, keys[0], asked):
        return replace(asked, select=path_to(keys[0]), text_column=None)
    return asked.filled(text_column=joined(keys))


def _of_exchanges(columns: Columns, asked: Layout) -> Layout:
    stated = keys_in(asked.context_column)
    others = tuple(key for key in columns.spoken() if key not in (*stated, asked.reply_column))
    usual_contexts, usual_replies = names.exchange_in(others)
    contexts, history = usual_contexts or names.CONTEXT.among(others), names.HISTORY.among(columns.keys)[:1]
    replies = (
        [asked.reply_column] if asked.reply_column else columns.distinct(usual_replies or names.REPLY.among(others))
    )
    if not replies or not (stated or contexts or history):
        missing = "reply_column" if stated else "context_column"
        options = ({missing: key} for key in others if columns.is_speech(key))
        raise Doubt("it needs both --context_column and --reply_column", *options)
    if len(replies) > 1:
        raise Doubt("its rows have several replies", *({"reply_column": key} for key in replies))
    if len(contexts := columns.distinct(contexts)) > 1 and not stated:
        orders = [*([key] for key in contexts[:2]), contexts, contexts[::-1]]
        raise Doubt("its rows have several contexts", *({"context_column": joined(keys)} for keys in orders))
    may_be_sparse = (
        contexts == ["instruction"] and asked.format in ("json", "jsonl") and len(columns.rows) >= SAMPLE_RECORDS - 1
    )
    history = history or ["history"] * may_be_sparse
    turns = listed(asked.context_column) or [joined([key], "+") for key in history + contexts]
    if turns[-1] == "instruction" and (may_be_sparse or "input" in columns.keys) and "input" not in stated:
        turns[-1] += "+input"  # Alpaca's goes on from the instruction
    return replace(asked, context_column=joined(turns), reply_column=replies[0])
