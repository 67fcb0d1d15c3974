"""A list of turns in any of its forms, to text and speakers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dbert.corpus.cells import turns_in_cell
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, Reading, glimpse
from dbert.corpus.ordering import Order, place_of
from dbert.corpus.schema import names
from dbert.corpus.schema.names import key_named
from dbert.corpus.schema.values import are_speech, is_label, label_of
from dbert.corpus.settings import NO_COLUMN
from dbert.errors import UserError

Turn = tuple[str | None, str]  # speaker, text

_TOOL_CALL = "tool_call"


class _Keys(NamedTuple):
    """Of the turn records that have one set of keys."""

    exchange: tuple[str, ...] = ()
    text: str | None = None
    speaker: str | None = None


class TurnReader:
    """Turns are strings, records of one turn, records of a context and its reply, or pairs."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._settings = reading, reading.settings
        self._keys: dict[tuple[str, ...], _Keys] = {}

    def read(self, items: Any) -> Transcript:
        if isinstance(items, str):
            items = turns_in_cell(items)
        if isinstance(items, dict):
            items = rows_of_columns(items) or items
        if not isinstance(items, list):
            raise BadRecord(f"{glimpse(items)} is not a list of turns")
        if all(type(item) is str for item in items):
            return Transcript(items)
        if are_labelled_pairs(items):
            return transcript_of([(label_of(speaker), text_of(text)) for speaker, text in items])
        return transcript_of(self._turns_in(self._ordered(items)))

    def _ordered(self, items: list[Any]) -> list[Any]:
        if not isinstance(first := items[0], dict) or self._settings.order_by == NO_COLUMN:
            return items
        order: Order | None
        if self._settings.order_by:
            order = Order(self._asked("order_by", items), is_trusted=True, is_asked=True)
        elif not (order := Order.by_name(tuple(first))) or not place_of(first[order.key]):
            return items
        places = [order.place_of(item) for item in items]
        return order.apply(items, places, self._reading, lambda turns: transcript_of(self._turns_in(turns)).turns)

    def _turns_in(self, items: list[Any]) -> list[Turn]:
        return [turn for item in items for turn in self._turns_of(item, items)]

    def _turns_of(self, item: Any, items: list[Any]) -> list[Turn]:
        if isinstance(item, list) and not all(isinstance(part, dict) and "type" in part for part in item):
            if len(item) != 2 or isinstance(item[1], int | float):
                raise BadRecord(
                    f"a turn is the list {glimpse(item)}; --select can pick the text from it, as in '[][0]'"
                )
            return [(None, text_of(text)) for text in item]
        if not isinstance(item, dict):
            return [(None, text_of(item))]
        keys = self._keys.get(tuple(item))
        if not keys or not (keys.exchange or keys.text):
            keys = self._keys[tuple(item)] = self._find_keys(item, items)
        if keys.exchange:
            return [(key, text_of(item[key])) for key in keys.exchange]
        text = text_of(item[keys.text]) if keys.text else ""
        if not text and (item.get("tool_calls") or item.get("function_call")):
            return [(_TOOL_CALL, text)]
        if not keys.text:
            raise BadRecord(f"no key holds the text of the turn {glimpse(item)}; --text_column names one")
        return [
            (keys.text if len(item) == 1 and keys.text not in names.TEXT else label_of(item.get(keys.speaker)), text)
        ]

    def _find_keys(self, turn: dict[str, Any], items: list[Any]) -> _Keys:
        contexts, replies = names.exchange_in(tuple(turn))
        if replies and not (self._settings.text_column or self._settings.speaker_column):
            return _Keys(exchange=(contexts[0], replies[0]))
        turns = [item for item in items if isinstance(item, dict)]
        columns = {key: [other.get(key) for other in turns] for key in turn}
        text = (
            key_named(self._settings.text_column, turn)
            if self._settings.text_column
            else self._text_key(columns, turns)
        )
        if self._settings.speaker_column:
            is_wanted = self._settings.speaker_column != NO_COLUMN
            return _Keys(text=text, speaker=self._asked("speaker_column", turns) if is_wanted else None)
        roles = [
            key for key in turn if key != text and any(isinstance(v, str) and names.is_role(v) for v in columns[key])
        ]
        return _Keys(text=text, speaker=next(iter(names.SPEAKER.among(turn) or roles), None))

    def _text_key(self, columns: dict[str, list[Any]], turns: list[dict[str, Any]]) -> str | None:
        keys = names.TEXT.among(key for key, values in columns.items() if not isinstance(values[0], int | float))
        if not any(key in names.TEXT for turn in turns for key in turn):
            unnamed = [key for key in columns if key not in names.SPEAKER or len(columns) == 1]
            keys = [key for key in unnamed if are_speech(columns[key]) or len(columns) == 1]
        keys = [key for key in keys if any(columns[key])] or keys[:1]
        if any(columns[key] != columns[keys[0]] for key in keys):
            raise self._reading.ambiguity({f"--text_column {key}": columns[key] for key in keys})
        return keys[0] if keys else None

    def _asked(self, flag: str, items: list[Any]) -> str:
        keys = list({key: None for item in items if isinstance(item, dict) for key in item})
        if key := key_named(name := getattr(self._settings, flag), keys):
            return key
        raise UserError(f"{self._reading.name} lacks --{flag} {name}; its turns have the keys {', '.join(keys[:20])}")


def transcript_of(turns: Sequence[Turn]) -> Transcript:
    has_speakers = any(speaker is not None for speaker, _ in turns)
    return Transcript([text for _, text in turns], [speaker or "" for speaker, _ in turns] if has_speakers else None)


def text_of(content: Any) -> str:
    """A string, or the parts of a message that are text."""
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        is_marked_up = len({type(part) for part in content}) > 1  # ["See ", {"type": "bold", "text": "this"}]
        return ("" if is_marked_up else " ").join(text for part in content if (text := text_of(part)))
    if not isinstance(content, dict):
        raise BadRecord(f"a turn is {glimpse(content)}, which is not text")
    if content.get("type") in names.NO_TEXT:
        return ""
    keys = names.TEXT.among(key for key, value in content.items() if value is not None)
    return text_of(content[keys[0]]) if keys else ""


def are_labelled_pairs(items: list[Any]) -> bool:
    """[["A", "hello"], ["B", "hi"]], and not two dialogues, or a question and its answer twice."""
    if len(items) < 2 or not all(isinstance(item, list) and len(item) == 2 and type(item[1]) is str for item in items):
        return False
    labels = [str(label) for label, _ in items]
    are_names = len(set(labels)) < len(labels) or all(map(str.istitle, labels)) or all(map(names.is_role, labels))
    return all(type(label) is int for label, _ in items) or (all(map(is_label, labels)) and are_names)


def rows_of_columns(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """{"speaker": [0, 1], "utterance": ["hello", "hi"]}, as datasets and pandas store a list of records."""
    lists = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in columns.items()
        if isinstance(column, list) or (isinstance(column, dict) and all(map(str.isdigit, column)))
    }
    if not (texts := names.TEXT.among(lists) or names.exchange_in(tuple(lists))[1]):
        return None
    keys = [key for key, column in lists.items() if len(column) == len(lists[texts[0]])]
    return [dict(zip(keys, row, strict=True)) for row in zip(*(lists[key] for key in keys), strict=True)]
