"""Finds the records in a tree by its structure: the parts that hold one dialogue, or one row of a table."""

from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError

from dbert.corpus import names
from dbert.corpus.findings import Reading
from dbert.corpus.nodes import Key, Node, items_of
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import split_spelt
from dbert.corpus.turns import are_labelled_pairs, exchange_keys, is_list_in_cell, key_named
from dbert.corpus.values import END_OF_UTTERANCE, are_speech, share
from dbert.errors import UserError, one_line

_DEEPEST_SEARCH = 32
_ITEMS_JUDGED = 16
_KEYS_JUDGED = 256


class Record(NamedTuple):
    value: Any
    line: int
    path: tuple[Key, ...] = ()  # from the top of the document; in a table, the number of empty rows before it


class Kind(Enum):
    OTHER = 0
    RECORD = 1
    GROUP = 2  # has records in it, at any depth


class Selection:
    """`--select`."""

    def __init__(self, expression: str) -> None:
        try:
            self._compiled = jmespath.compile(expression)
        except JMESPathError as error:
            raise UserError(f"--select is not JMESPath: {one_line(error)}") from error

    def __call__(self, value: Any) -> Any:
        try:
            return self._compiled.search(value)
        except JMESPathError:  # a function met the wrong type
            return None

    def gives_turns(self, value: Any) -> bool:
        turns = self(value) if isinstance(value, list | dict) else None
        return isinstance(turns, list) and any(turn is not None for turn in turns)


class RecordFinder:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._settings = reading, reading.settings
        self._selection = Selection(reading.settings.select) if reading.settings.select else None

    def in_lines(self, nodes: Iterable[Node]) -> Iterator[Record]:
        for node in nodes:
            if not self._selection and self._kind(node.value, 0) is Kind.GROUP:
                yield from self._in_group(node, ())
            else:
                yield Record(node.value, node.line)

    def in_document(self, nodes: Iterable[Node]) -> Iterator[Record]:
        for node in nodes:
            kind = self._kind(node.value, None)
            is_container = isinstance(node.value, list | dict)
            if kind is Kind.GROUP or (node.flaw and is_container and kind is Kind.OTHER):
                yield from self._in_group(node, ())
            elif node.flaw:
                raise self._reading.error(*node.flaw)
            else:
                yield Record(node.value, node.line)

    def _in_group(self, group: Node, path: tuple[Key, ...]) -> Iterator[Record]:
        """In a list or a map from ids, every child should hold a dialogue. In a wrapper, some are about the corpus."""
        is_wrapper = isinstance(group.value, dict) and not self._is_map(group.value, path[-1] if path else None)
        if is_wrapper and not self._selection:
            self._refuse_two_readings(group.value)
        for key, node in group.children():
            kind = self._kind(node.value, key, len(path) + 1)
            if kind is Kind.GROUP:
                yield from self._in_group(node, (*path, key))
            elif node.flaw:
                self._reading.reject(*node.flaw)
            elif isinstance(key, str) and not isinstance(node.value, list | dict) and (is_wrapper or not _is_id(key)):
                continue
            elif is_wrapper and not (kind is Kind.RECORD and (self._selection or isinstance(node.value, dict))):
                if node.value and all(isinstance(step, str) for step in path):
                    place = ".".join(map(str, (*path, key)))
                    self._reading.findings.leave_out("keys without dialogues", f"{self._reading.name}, key {place}")
            else:
                yield Record(node.value, node.line, (*path, key))

    def _refuse_two_readings(self, wrapper: dict[str, Any]) -> None:
        """{"persona": [...], "utterances": [{"history": [...]}]} has speech in a list of its own, and deeper down."""
        kinds = self._kinds(wrapper, 0)
        groups = [key for key, kind in kinds.items() if kind is Kind.GROUP]
        lists = [key for key, kind in kinds.items() if kind is Kind.RECORD and isinstance(wrapper[key], list)]
        if groups and lists and not any(key in names.DIALOGUE_LIST or split_spelt(key) for key in groups):
            raise self._reading.ambiguity(
                {f"--select {lists[0]}": wrapper[lists[0]], f"a --select into {groups[0]}": wrapper[groups[0]]}
            )

    def _kind(self, value: Any, key: Key | None, depth: int = 0, needs_speech: bool = False) -> Kind:
        """`key` is None for a whole document. Under a key that says nothing, strings count only if they are speech."""
        if not isinstance(value, list | dict) or depth > _DEEPEST_SEARCH:
            return Kind.OTHER
        if self._selection:
            return self._selected_kind(self._selection, value, key, depth)
        if isinstance(key, str):
            needs_speech = not (_names_turns(key) or key in names.DIALOGUE_LIST or _is_id(key) or split_spelt(key))
        if isinstance(value, list):
            if is_turn_list(value, key, self._settings, needs_speech or key is None):
                return Kind.RECORD
            kinds = (self._kind(item, 0, depth + 1, needs_speech) for item in value[:_ITEMS_JUDGED])
            is_table = (key is None or key in names.DIALOGUE_LIST) and any(map(_has_speech, value[:_ITEMS_JUDGED]))
            return Kind.GROUP if is_table or any(kind is not Kind.OTHER for kind in kinds) else Kind.OTHER
        if is_named_record(value, self._settings, is_document=key is None):
            return Kind.RECORD
        found = self._kinds(value, depth)
        if Kind.GROUP in found.values() or _are_mapped_records(value, found, key):
            return Kind.GROUP
        return Kind.RECORD if Kind.RECORD in found.values() else Kind.OTHER

    def _selected_kind(self, selection: Selection, value: Any, key: Key | None, depth: int) -> Kind:
        children = [child for _, child in islice(items_of(value), _KEYS_JUDGED)]
        if selection.gives_turns(value):
            # `[].text` fits a list of dialogues as well as one of them, and would join them all.
            prefers_children = key is None or isinstance(value, list)
            return Kind.GROUP if prefers_children and any(map(selection.gives_turns, children)) else Kind.RECORD
        has_records = any(self._kind(child, 0, depth + 1) is not Kind.OTHER for child in children)
        return Kind.GROUP if has_records else Kind.OTHER

    def _kinds(self, value: dict[str, Any], depth: int) -> dict[str, Kind]:
        return {key: self._kind(child, key, depth + 1) for key, child in islice(value.items(), _KEYS_JUDGED)}

    def _is_map(self, value: dict[str, Any], key: Key | None) -> bool:
        return _are_mapped_records(value, self._kinds(value, 0), key)


def is_turn_list(value: Any, key: Key | None, settings: ReadSettings, needs_speech: bool) -> bool:
    items = [item for item in value[:_ITEMS_JUDGED] if item is not None] if isinstance(value, list) else []
    if not items:
        return False
    if any(isinstance(item, str) for item in items):
        return not needs_speech or are_speech(items)
    holds_one_dialogue = key in names.TURN_LIST and key not in names.DIALOGUE_LIST
    if all(isinstance(item, list) for item in items):
        are_pairs = all(len(item) == 2 and isinstance(item[0], str) for item in items)
        return are_pairs and (
            holds_one_dialogue or (key is not None and are_labelled_pairs(items, by_roles_alone=True))
        )
    turns = [item for item in items if isinstance(item, dict)]
    if key is None or not turns or any(turn_list_keys(turn, settings) for turn in turns):
        return False
    ids = key_named(settings.dialogue_column, turns[0]) or next(iter(names.DIALOGUE_ID.among(turns[0])), None)
    if ids and (not holds_one_dialogue or len({str(row.get(ids)) for row in value if isinstance(row, dict)}) > 1):
        return False  # the rows of a table
    if exchange_keys(tuple(turns[0])):
        return holds_one_dialogue
    if key in names.DIALOGUE_LIST and key not in names.TURN_LIST:
        return False
    has_speaker = any(names.SPEAKER.among(turn) for turn in turns)
    texts = [turn[name] for turn in turns for name in _text_keys(turn, settings)]
    if texts:
        return not needs_speech or (has_speaker and are_speech(texts)) or are_speech(texts[1:])
    return (has_speaker or holds_one_dialogue) and not needs_speech and any(map(_has_speech, turns))


def turn_list_keys(record: dict[str, Any], settings: ReadSettings) -> list[str]:
    """The keys with a usual name for a dialogue, and one under them."""
    return names.TURN_LIST.among(
        key for key, value in record.items() if key in names.TURN_LIST and holds_turns(value, key, settings)
    )


def holds_turns(value: Any, key: str, settings: ReadSettings) -> bool:
    if isinstance(value, str):
        return "\n" in value.strip() or is_list_in_cell(value) or bool(END_OF_UTTERANCE.search(value))
    if isinstance(value, dict):  # a list of records, stored by column
        return any(isinstance(value[name], list) for name in names.TEXT.among(value))
    return is_turn_list(value, key, settings, needs_speech=False)


def is_named_record(value: dict[str, Any], settings: ReadSettings, is_document: bool = False) -> bool:
    """Its keys say that it holds a dialogue, a context and its reply, or one turn of a table."""
    if keys := turn_list_keys(value, settings):
        first = value[keys[0]]
        return not (is_document and isinstance(first, list) and key_named(settings.dialogue_column, first[0] or ()))
    fields = tuple(key for key, field in value.items() if isinstance(field, str) or _is_list_of_strings(field))
    if key_named(settings.reply_column, fields) or exchange_keys(fields):
        return True
    return bool(_text_keys(fields, settings) and (names.DIALOGUE_ID.among(value) or names.SPEAKER.among(value)))


def _are_mapped_records(value: dict[str, Any], kinds: dict[str, Kind], key: Key | None) -> bool:
    """{"MUL0484": ..., "SNG0073": ...}, and not one record with two lists of strings."""
    records = [name for name, kind in kinds.items() if kind is Kind.RECORD]
    if not records or len(records) < sum(isinstance(value[name], list | dict) for name in kinds) / 2:
        return False
    are_records_apart = not isinstance(key, int) and sum(isinstance(value[name], dict) for name in records) > 1
    return share(_is_id, records) > 0.5 or are_records_apart


def _text_keys(keys: Any, settings: ReadSettings) -> list[str]:
    if settings.text_column:
        return [key] if (key := key_named(settings.text_column, keys)) else []
    return names.TEXT.among(keys)


def _names_turns(key: str) -> bool:
    return key in names.TURN_LIST or key in names.TEXT


def _is_id(key: str) -> bool:
    return any(character.isdigit() for character in key)


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value[:_ITEMS_JUDGED])


def _has_speech(row: Any) -> bool:
    return isinstance(row, dict) and any(are_speech([field]) for field in row.values())
