"""Finds the records in a tree by its structure: the parts that hold one dialogue, or one row of a table."""

from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

from dbert.corpus.cells import has_lines, is_marked_dialogue
from dbert.corpus.dialogue import TOO_LONG
from dbert.corpus.findings import Reading
from dbert.corpus.nodes import Key, Node, items_of
from dbert.corpus.schema import names
from dbert.corpus.schema.names import key_named
from dbert.corpus.schema.values import are_speech, share
from dbert.corpus.selection import Selection
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import split_spelt
from dbert.corpus.turns import are_labelled_pairs, rows_of_columns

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


class RecordFinder:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._settings = reading, reading.settings
        self._selection = Selection(reading.settings.select) if reading.settings.select else None

    def in_lines(self, nodes: Iterable[Node]) -> Iterator[Record]:
        for node in nodes:
            if not self._selection and self._kind(node.value, 0) is Kind.GROUP:
                yield from self._in_group(node, (), is_item=True)
            else:
                yield Record(node.value, node.line)

    def in_document(self, nodes: Iterable[Node]) -> Iterator[Record]:
        for node in nodes:
            if not self._selection and (rows := self._rows_of_frame(node)):
                yield from (Record(row, node.line, (number,)) for number, row in enumerate(rows))
                continue
            kind = self._kind(node.value, None)
            is_container = isinstance(node.value, list | dict)
            if kind is Kind.GROUP or (node.flaw and is_container and kind is Kind.OTHER):
                yield from self._in_group(node, ())
            elif node.flaw:
                raise self._reading.error(*node.flaw)
            else:
                yield Record(node.value, node.line)

    def _rows_of_frame(self, node: Node) -> list[dict[str, Any]] | None:
        """A table as pandas writes it: by column, or with its header apart."""
        if not isinstance(frame := node.value, dict) or not all(
            isinstance(part, list | dict) for part in frame.values()
        ):
            return None
        if isinstance(frame.get("columns"), list) and isinstance(frame.get("data"), list):
            rows = [
                dict(zip(map(str, frame["columns"]), row, strict=False))
                for row in frame["data"]
                if isinstance(row, list)
            ]
        else:
            rows = (rows_of_columns(frame) or []) if len(frame) > 1 else []
            rows = rows if rows and len(rows[0]) == len(frame) else []
        if rows and node.flaw:
            raise self._reading.error(node.flaw.line, f"{node.flaw.problem}; save the table with a record a row")
        return rows

    def _in_group(self, group: Node, path: tuple[Key, ...], is_item: bool = False) -> Iterator[Record]:
        """In a list or a map from ids, every child should hold a dialogue. In a wrapper, some are about the corpus."""
        is_wrapper = isinstance(group.value, dict) and not self._is_map(group.value, path[-1] if path else None)
        if is_wrapper and not self._selection:
            self._refuse_two_readings(group.value)
        if not self._selection and (is_item or (path and isinstance(path[-1], int))) and _are_pairs(group.value):
            joined = [turn for pair in group.value for turn in pair]
            raise self._reading.ambiguity({"--select '[*][*][]'": joined, "--select @": group.value[0]})
        for key, node in group.children():
            kind = self._kind(node.value, key, len(path) + 1)
            is_aside = is_wrapper and kind is Kind.OTHER and not _is_id(str(key))
            if kind is Kind.GROUP:
                yield from self._in_group(node, (*path, key))
            elif node.flaw and not (is_aside and node.flaw.problem == TOO_LONG):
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
        if is_named_record(value, self._settings):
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
        if holds_one_dialogue:
            return all(len(item) == 2 and isinstance(item[1], str | None) for item in items)
        is_apart = isinstance(key, int) or (isinstance(key, str) and _is_id(key))
        return is_apart and not needs_speech and are_labelled_pairs(items)
    turns = [item for item in items if isinstance(item, dict)]
    if key is None or not turns or any(turn_list_keys(turn, settings) for turn in turns):
        return False
    ids = key_named(settings.dialogue_column, turns[0]) or next(iter(names.DIALOGUE_ID.among(turns[0])), None)
    if ids and (not holds_one_dialogue or len({str(row.get(ids)) for row in value if isinstance(row, dict)}) > 1):
        return False  # the rows of a table
    if names.exchange_in(tuple(turns[0]))[1]:
        return holds_one_dialogue
    if key in names.DIALOGUE_LIST and key not in names.TURN_LIST:
        return False
    if all(len(turn) == 1 for turn in turns) and len({name for turn in turns for name in turn}) > 1:
        return not needs_speech and any(map(_has_speech, turns))  # [{"Ann": "Tea?"}, {"Bo": "Please."}]
    speakers = [str(turn[name]) for turn in turns for name in names.SPEAKER.among(turn)]
    texts = [turn[name] for turn in turns for name in _text_keys(turn, settings)]
    if texts:
        return not needs_speech or any(map(names.is_role, speakers)) or are_speech(texts if speakers else texts[1:])
    return bool(speakers or holds_one_dialogue) and not needs_speech and any(map(_has_speech, turns))


def turn_list_keys(record: dict[str, Any], settings: ReadSettings) -> list[str]:
    """The keys with a usual name for a dialogue, and one under them."""
    return names.TURN_LIST.among(
        key for key, value in record.items() if key in names.TURN_LIST and holds_turns(value, key, settings)
    )


def holds_turns(value: Any, key: str, settings: ReadSettings) -> bool:
    if isinstance(value, str):
        return has_lines(value) or is_marked_dialogue(value)
    if isinstance(value, dict):  # a list of records, stored by column
        return any(isinstance(value[name], list) for name in names.TEXT.among(value))
    return is_turn_list(value, key, settings, needs_speech=False)


def is_named_record(value: dict[str, Any], settings: ReadSettings) -> bool:
    """Its keys say that it holds a dialogue, a context and its reply, or one turn of a table."""
    if turn_list_keys(value, settings):
        return True
    fields = tuple(key for key, field in value.items() if isinstance(field, str) or _is_list_of_strings(field))
    if key_named(settings.reply_column, fields) or names.exchange_in(fields)[1]:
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


def _are_pairs(value: Any) -> bool:
    pairs = value if isinstance(value, list) and len(value) > 1 else [None]
    return all(isinstance(pair, list) and len(pair) == 2 and _is_list_of_strings(pair) for pair in pairs)


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value[:_ITEMS_JUDGED])


def _has_speech(row: Any) -> bool:
    return isinstance(row, dict) and any(are_speech([field]) for field in row.values())
