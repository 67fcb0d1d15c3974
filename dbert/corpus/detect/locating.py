"""Finds `--records`: where a JSON document or line has the parts that each hold a dialogue, or a row of a table."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.sample import Doubt, Sample
from dbert.corpus.detect.structure import (
    ITEMS_JUDGED,
    are_labelled_pairs,
    has_speech,
    is_id,
    is_list_of_strings,
    is_named_record,
    is_transcript,
    is_turn_list,
)
from dbert.corpus.extract.expressions import selection
from dbert.corpus.formats.cells import has_lines, is_marked_dialogue
from dbert.corpus.formats.json_files import document_start
from dbert.corpus.formats.records import (
    ANY,
    ANY_SPLIT,
    Key,
    Record,
    Steps,
    items_of,
    rows_of_columns,
    rows_of_frame,
    walk,
)
from dbert.corpus.layout import BY_COLUMN, FileLayout, Layout, joined
from dbert.corpus.read import json_text
from dbert.corpus.splits import split_spelt
from dbert.corpus.values import share

_DEEPEST_SEARCH = 32
_KEYS_JUDGED = 256


def with_records(sample: Sample, layout: FileLayout) -> FileLayout:
    if is_document := layout.format != "jsonl":
        tops = document_start(json_text(sample.file, layout, reading := sample.reading()), reading)
    else:
        tops = [record.value for record in sample.records(layout, ITEMS_JUDGED)[0]]
    if is_document and not layout.select and tops and rows_of_frame(tops[0]):
        return layout.filled(records=BY_COLUMN)
    steps = _commonest(_steps_to(top, None if is_document else 0, layout) for top in tops[:ITEMS_JUDGED]) or ()
    if layout.select and not steps and is_document and tops and _are_dialogues(selection(layout.select)(tops[0])):
        inner = layout.select.partition("[]")[2].removeprefix(".")
        raise Doubt("--select gives several lists of turns, and it is for one record", {"select": inner or "@"})
    passed: set[str] = set()
    for top in tops:
        deque(walk(Record(top, 1), steps, lambda path, _: passed.add(str(path[-1]))), 0)
    return replace(layout, records=joined(steps, ".") or "@" * is_document or None, passed_keys=frozenset(passed))


def _steps_to(value: Any, key: Key | None, asked: Layout, depth: int = 0, needs_speech: bool = False) -> Steps | None:
    """Gives no steps if it is a record itself, and None if it holds none."""
    if not isinstance(value, list | dict) or depth > _DEEPEST_SEARCH:
        return None
    if asked.select and _gives_turns(asked.select, value):
        # `[].text` fits a list of dialogues as well as one of them, and would join them all.
        children = islice(items_of(value), _KEYS_JUDGED) if key is None or isinstance(value, list) else ()
        if not any(_gives_turns(asked.select, child) for _, child in children):
            return ()
    if isinstance(key, str):
        is_telling = any(key in kind for kind in (names.TURN_LIST, names.TEXT, names.DIALOGUE_LIST))
        needs_speech = not (is_telling or is_id(key) or split_spelt(key))
    if isinstance(value, dict):
        return () if not asked.select and is_named_record(value, asked) else _steps_in_object(value, key, asked, depth)
    if not asked.select and is_turn_list(value, key, asked, needs_speech or key is None):
        return ()
    if not asked.select and isinstance(key, int) and len(value) > 1 and all(map(_is_pair, value)):
        raise Doubt("its pairs may be exchanges or dialogues", {"select": "[*][*][]"}, {"select": "@"})
    steps = _commonest(_steps_to(item, 0, asked, depth + 1, needs_speech) for item in value[:ITEMS_JUDGED])
    is_table = not asked.select and (key is None or key in names.DIALOGUE_LIST)
    if steps is None and not (
        is_table and any(has_speech(item) or is_transcript(item) for item in value[:ITEMS_JUDGED])
    ):
        return None
    return ANY, *(steps or ())


def _steps_in_object(value: dict[str, Any], key: Key | None, asked: Layout, depth: int) -> Steps | None:
    """It is a map from ids or splits, a wrapper with facts about the corpus, or a record under unusual names."""
    parts = {name: part for name, part in islice(value.items(), _KEYS_JUDGED) if isinstance(part, list | dict)}
    found = {
        name: steps
        for name, part in parts.items()
        if (steps := _steps_to(part, name, asked, depth + 1)) is not None and (asked.select or name not in names.ASIDE)
    }
    if not found:
        return None
    groups = {name: steps for name, steps in found.items() if steps}
    inner = _commonest(groups.values()) or ()
    if all(map(split_spelt, groups or found)):
        return ANY_SPLIT, *inner
    objects = sum(isinstance(parts[name], dict) for name in found)
    is_map = share(is_id, list(found)) > 0.5 or (objects > 1 and not isinstance(key, int))
    if (is_map and len(found) >= len(parts) / 2) or (asked.select and not groups):
        return ANY, *inner
    if not groups or (isinstance(key, int) and len(groups) < len(found)):
        return ()
    if len(set(groups.values())) > 1:
        options = [{"records": joined((name, *steps), ".")} for name, steps in groups.items()]
        raise Doubt(f"it has dialogues under {' and under '.join(groups)}", *options)
    # Where the sample ends in its first key, others like it may follow.
    is_one_of_many = len(groups) > 1 or (len(parts) == 1 and next(iter(groups)) not in names.DIALOGUE_LIST)
    return ANY if is_one_of_many else next(iter(groups)), *inner


def _commonest(found: Iterable[Steps | None]) -> Steps | None:
    return next((steps for steps, _ in Counter(each for each in found if each is not None).most_common(1)), None)


def _gives_turns(select: str, value: Any) -> bool:
    turns = selection(select)(value) if isinstance(value, list | dict) else None
    if isinstance(turns, list):  # and not a record such as [turns, questions, id]
        return any(turn is not None for turn in turns) and len({type(turn) is list for turn in turns if turn}) < 2
    return has_lines(turns) or is_marked_dialogue(turns) or bool(isinstance(turns, dict) and rows_of_columns(turns))


def _are_dialogues(turns: Any) -> bool:
    return isinstance(turns, list) and {type(turn) for turn in turns} == {list} and not are_labelled_pairs(turns)


def _is_pair(value: Any) -> bool:
    return is_list_of_strings(value) and len(value) == 2
