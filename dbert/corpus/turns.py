"""A list of turns in any of its forms, to text and speakers."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from dbert.corpus import names
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, Reading, glimpse
from dbert.corpus.ordering import order_key
from dbert.corpus.settings import NO_COLUMN
from dbert.corpus.values import END_OF_UTTERANCE, are_speech, is_label, split_at_eou

Turn = tuple[str | None, str]  # speaker, text

_TOOL_CALL = "tool_call"
_LONGEST_PYTHON_LIST = 200_000  # parsing one takes a few hundred times its size in memory


class TurnReader:
    """Turns are strings, records of one turn, records of a context and its reply, or pairs."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._settings = reading, reading.settings
        self._text_keys: dict[tuple[str, ...], str | None] = {}

    def read(self, items: Any) -> Transcript:
        if isinstance(items, str):
            items = turns_in_cell(items)
        if isinstance(items, dict):
            items = _rows_of_columns(items)
        if not isinstance(items, list):
            raise BadRecord(f"{glimpse(items)} is not a list of turns")
        if all(type(item) is str for item in items):
            return Transcript(items)
        if are_labelled_pairs(items):
            return transcript_of([(speaker, text_of(text)) for speaker, text in items])
        return transcript_of([turn for item in self._ordered(items) for turn in self._turns_of(item, items)])

    def _ordered(self, items: list[Any]) -> list[Any]:
        if (column := self._settings.order_by) in (None, NO_COLUMN):
            return items
        return sorted(
            items, key=lambda item: order_key(item.get(key_named(column, item)) if type(item) is dict else None)
        )

    def _turns_of(self, item: Any, items: list[Any]) -> list[Turn]:
        if isinstance(item, list) and len(item) == 2:
            return [(None, text_of(text)) for text in item]
        if not isinstance(item, dict):
            return [(None, text_of(item))]
        keys = tuple(item)
        if not self._settings.text_column and (exchange := exchange_keys(keys)):
            return [(key, text_of(item[key])) for key in exchange]
        if self._text_keys.get(keys) is None:
            self._text_keys[keys] = self._text_key(item, items)
        key = self._text_keys[keys]
        text = text_of(item[key]) if key else ""
        if not text and (item.get("tool_calls") or item.get("function_call")):
            return [(_TOOL_CALL, text)]
        if not key:
            raise BadRecord(f"no key holds the text of the turn {glimpse(item)}; --text_column names one")
        return [(label_of(item.get(_speaker_key(keys, self._settings.speaker_column))), text)]

    def _text_key(self, turn: dict[str, Any], turns: list[Any]) -> str | None:
        if self._settings.text_column:
            return key_named(self._settings.text_column, turn)
        columns = {key: [other.get(key) for other in turns if isinstance(other, dict)] for key in turn}
        keys = names.TEXT.among(key for key in turn if isinstance(turn[key], str | list | dict | None))
        if not keys and not any(key in names.TEXT for other in turns if isinstance(other, dict) for key in other):
            unnamed = [key for key in turn if isinstance(turn[key], str) and key not in names.SPEAKER]
            keys = [key for key in unnamed if are_speech(columns[key])]
        keys = [key for key in keys if any(columns[key])] or keys[:1]
        if any(columns[key] != columns[keys[0]] for key in keys):
            raise self._reading.ambiguity({f"--text_column {key}": columns[key] for key in keys})
        return keys[0] if keys else None


def transcript_of(turns: Sequence[Turn]) -> Transcript:
    has_speakers = any(speaker is not None for speaker, _ in turns)
    return Transcript([text for _, text in turns], [speaker or "" for speaker, _ in turns] if has_speakers else None)


def text_of(content: Any) -> str:
    """A string, or the parts of a message that are text."""
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        return " ".join(text for part in content if (text := text_of(part)))
    if not isinstance(content, dict):
        raise BadRecord(f"a turn is {glimpse(content)}, which is not text")
    if not names.plain(str(content.get("type") or "text")).endswith("text"):  # an image, or a model's thinking
        return ""
    keys = names.TEXT.among(key for key, value in content.items() if value is not None)
    return text_of(content[keys[0]]) if keys else ""


def label_of(value: Any) -> str | None:
    """A speaker or an id. A spreadsheet may have made 12.0 of 12."""
    if isinstance(value, dict):
        return next((label_of(value[key]) for key in names.SPEAKER.among(value) or names.ID.among(value)), None)
    return None if value is None else str(value).strip().removesuffix(".0")


def turns_in_cell(cell: str) -> list[Any]:
    """A whole dialogue in one string: a list as JSON or Python writes it, turns with `__eou__`, or a turn a line."""
    if END_OF_UTTERANCE.search(cell):
        return split_at_eou(cell)
    if is_list_in_cell(cell):
        with suppress(ValueError):
            return from_json(cell)
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if len(cell) <= _LONGEST_PYTHON_LIST:
                return list(ast.literal_eval(cell.strip()))
        raise BadRecord(f"{glimpse(cell)} is not a list as JSON or Python writes one")
    return [line for line in cell.split("\n") if line.strip()]


def is_list_in_cell(cell: str) -> bool:
    return cell.strip()[:2] in ('["', "['", "[{", "[[", "[]") and cell.rstrip()[-2:] in ('"]', "']", "}]", "]]", "[]")


def are_labelled_pairs(items: list[Any], by_roles_alone: bool = False) -> bool:
    """[["A", "hello"], ["B", "hi"]], and not two dialogues, or a question and its answer twice."""
    if len(items) < 2 or not all(isinstance(item, list) and len(item) == 2 and type(item[0]) is str for item in items):
        return False
    labels = [label for label, _ in items]
    are_names = all(is_label(label) for label in labels) and (
        len(set(labels)) < len(labels) or all(map(str.istitle, labels))
    )
    return all(is_label(label) and names.is_role(label) for label in labels) or (are_names and not by_roles_alone)


@lru_cache(256)
def exchange_keys(keys: tuple[str, ...]) -> tuple[str, str] | None:
    """Those of a context and its reply, unless a speaker and a text show that the record is one turn."""
    contexts, replies = names.CONTEXT.among(keys), names.REPLY.among(keys)
    speakers = set(names.SPEAKER.among(keys)) - {*contexts, *replies}
    is_one_turn = speakers and names.TEXT.among(keys)
    return (contexts[0], replies[0]) if contexts and replies and not is_one_turn else None


def key_named(name: str | None, keys: Sequence[str] | dict[str, Any]) -> str | None:
    """The key that a flag means, by its name in any spelling, or by its number."""
    if name is None or name in keys:
        return name
    numbered = {str(number): key for number, key in enumerate(keys, 1)}
    return next((key for key in keys if names.plain(key) == names.plain(name)), numbered.get(name))


@lru_cache(256)
def _speaker_key(keys: tuple[str, ...], asked: str | None) -> str:
    return (key_named(asked, keys) if asked else next(iter(names.SPEAKER.among(keys)), None)) or ""


def _rows_of_columns(columns: dict[str, Any]) -> Any:
    """{"speaker": [0, 1], "utterance": ["hello", "hi"]}, as the datasets library stores a list of records."""
    lists = {key: column for key, column in columns.items() if isinstance(column, list)}
    if not (texts := names.TEXT.among(lists)):
        return columns
    keys = [key for key, column in lists.items() if len(column) == len(lists[texts[0]])]
    return [dict(zip(keys, row, strict=True)) for row in zip(*(lists[key] for key in keys), strict=True)]
