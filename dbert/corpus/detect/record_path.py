"""Detects `--records`: the path in a JSON value to the parts that each hold a dialogue, or a row of a table."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from dbert.corpus.detect import structure
from dbert.corpus.detect.sample import FileSample, UnclearLayout
from dbert.corpus.detect.structure import ITEMS_SAMPLED, has_digit, has_speech, is_transcript
from dbert.corpus.extract.expressions import compile_select
from dbert.corpus.formats import records
from dbert.corpus.formats.cells import has_lines, is_list_or_eou
from dbert.corpus.formats.json_files import document_start
from dbert.corpus.formats.records import ANY, ANY_SPLIT, Key, Record, Steps, items_of, walk
from dbert.corpus.layout import BY_COLUMN, FileLayout, Layout, join_names
from dbert.corpus.names import DIALOGUE_LIST, METADATA, TEXT, TURN_LIST
from dbert.corpus.read import json_text
from dbert.corpus.splits import parse_split
from dbert.corpus.values import fraction

_DEEPEST_SEARCH = 32
_KEYS_SAMPLED = 256


def with_record_path(sample: FileSample, layout: FileLayout) -> FileLayout:
    if is_document := layout.format != "jsonl":
        tops = document_start(json_text(sample.file, layout, state := sample.new_state()), state)
    else:
        tops = [record.value for record in sample.records(layout, ITEMS_SAMPLED)[0]]
    if is_document and not layout.select and tops and records.rows_of_frame(tops[0]):
        return layout.with_defaults(records=BY_COLUMN)
    steps = _most_common(_steps_to(top, None if is_document else 0, layout) for top in tops[:ITEMS_SAMPLED]) or ()
    if layout.select and not steps and is_document and tops and _are_dialogues(compile_select(layout.select)(tops[0])):
        inner = layout.select.partition("[]")[2].removeprefix(".")
        raise UnclearLayout("--select gives several lists of turns, and it is for one record", {"select": inner or "@"})
    skipped: set[str] = set()
    for top in tops:
        deque(walk(Record(top, 1), steps, lambda path, _: skipped.add(str(path[-1]))), 0)
    return replace(layout, records=join_names(steps, ".") or "@" * is_document or None, skipped_keys=frozenset(skipped))


def _steps_to(value: Any, key: Key | None, asked: Layout, depth: int = 0, needs_speech: bool = False) -> Steps | None:
    """Returns the path from a value to its records: empty if the value is itself a record, and None if it has none."""
    if not isinstance(value, list | dict) or depth > _DEEPEST_SEARCH:
        return None
    if asked.select and _gives_turns(asked.select, value):
        # `[].text` fits a list of dialogues as well as one of them, and would join them all.
        children = islice(items_of(value), _KEYS_SAMPLED) if key is None or isinstance(value, list) else ()
        if not any(_gives_turns(asked.select, child) for _, child in children):
            return ()
    if isinstance(key, str):
        has_usual_name = any(key in kind for kind in (TURN_LIST, TEXT, DIALOGUE_LIST))
        needs_speech = not (has_usual_name or has_digit(key) or parse_split(key))
    if isinstance(value, dict):
        is_record = not asked.select and structure.is_named_record(value, asked)
        return () if is_record else _steps_in_object(value, key, asked, depth)
    if not asked.select and structure.is_turn_list(value, key, asked, needs_speech or key is None):
        return ()
    if not asked.select and isinstance(key, int) and len(value) > 1 and all(map(_is_pair, value)):
        raise UnclearLayout("its pairs may be exchanges or dialogues", {"select": "[*][*][]"}, {"select": "@"})
    steps = _most_common(_steps_to(item, 0, asked, depth + 1, needs_speech) for item in value[:ITEMS_SAMPLED])
    is_table = not asked.select and (key is None or key in DIALOGUE_LIST)
    has_rows = (has_speech(item) or is_transcript(item) for item in value[:ITEMS_SAMPLED])
    return (ANY, *(steps or ())) if steps is not None or (is_table and any(has_rows)) else None


def _steps_in_object(value: dict[str, Any], key: Key | None, asked: Layout, depth: int) -> Steps | None:
    """Does `_steps_to` for an object: a map from ids or splits, a wrapper with metadata, or an unusual record."""
    parts = {name: part for name, part in islice(value.items(), _KEYS_SAMPLED) if isinstance(part, list | dict)}
    paths = {name: _steps_to(part, name, asked, depth + 1) for name, part in parts.items()}
    found = {name: path for name, path in paths.items() if path is not None and (asked.select or name not in METADATA)}
    if not found:
        return None
    groups = {name: steps for name, steps in found.items() if steps}
    inner = _most_common(groups.values()) or ()
    if all(map(parse_split, groups or found)):
        return ANY_SPLIT, *inner
    objects = sum(isinstance(parts[name], dict) for name in found)
    is_map = fraction(has_digit, list(found)) > 0.5 or (objects > 1 and not isinstance(key, int))
    if (is_map and len(found) >= len(parts) / 2) or (asked.select and not groups):
        return ANY, *inner
    if not groups or (isinstance(key, int) and len(groups) < len(found)):
        return ()
    if len(set(groups.values())) > 1:
        options = [{"records": join_names((name, *steps), ".")} for name, steps in groups.items()]
        raise UnclearLayout(f"it has dialogues under {' and under '.join(groups)}", *options)
    # Where the sample ends in its first key, others like it may follow.
    is_one_of_many = len(groups) > 1 or (len(parts) == 1 and next(iter(groups)) not in DIALOGUE_LIST)
    return ANY if is_one_of_many else next(iter(groups)), *inner


def _most_common(found: Iterable[Steps | None]) -> Steps | None:
    return next((steps for steps, _ in Counter(each for each in found if each is not None).most_common(1)), None)


def _gives_turns(select: str, value: Any) -> bool:
    turns = compile_select(select)(value) if isinstance(value, list | dict) else None
    if isinstance(turns, list):  # and not a record such as [turns, questions, id]
        return any(turn is not None for turn in turns) and len({type(turn) is list for turn in turns if turn}) < 2
    is_by_column = isinstance(turns, dict) and records.rows_of_columns(turns)
    return has_lines(turns) or is_list_or_eou(turns) or bool(is_by_column)


def _are_dialogues(turns: Any) -> bool:
    return isinstance(turns, list) and set(map(type, turns)) == {list} and not structure.are_speaker_pairs(turns)


def _is_pair(value: Any) -> bool:
    return structure.is_list_of_strings(value) and len(value) == 2
