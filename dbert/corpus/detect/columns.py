"""Gives access by column to the first rows of a table, or to the first turns of some dialogues."""

from itertools import groupby, pairwise
from typing import Any

from dbert.corpus import names
from dbert.corpus.layout import join_names
from dbert.corpus.values import are_classes, are_ids, are_speech, as_name, fraction, non_empty
from dbert.messages.roles import is_role

_MANY_VALUES = 20


class Columns:
    def __init__(self, values: list[Any]) -> None:
        self.rows: list[dict[str, Any]] = [value for value in values if isinstance(value, dict)]
        self.keys = list({key: None for row in self.rows for key in row})
        self.has_header = not all(key.isdigit() for key in self.keys)
        self.has_speaker = any(not isinstance(self[key][0], list) for key in names.SPEAKER.among(self.keys))

    def __getitem__(self, key: str) -> list[Any]:
        return [row.get(key) for row in self.rows]

    def text_keys(self) -> tuple[str, ...]:
        """Lists the columns that may hold text. Values outrank names: emotions under `context` are not text."""
        keys = [key for key in self.keys if self._may_be_text(key)]
        classes = [key for key in keys if are_classes(self[key]) and min(map(len, non_empty(self[key]))) > 1]
        has_speech = any(are_speech(self[key]) for key in keys if key not in classes)
        classes = [key for key in classes if key not in names.SPEAKER and key not in names.REPLY]
        return tuple(key for key in keys if key not in classes or not has_speech)

    def distinct(self, keys: list[str]) -> list[str]:
        """Returns the keys without those whose column is empty or repeats the first."""
        first, *others = [key for key in keys if any(self[key])] or keys[:1] or [""]
        return [first, *(key for key in others if self[key] != self[first])] if keys else []

    def share_a_row(self, keys: list[str]) -> bool:
        """Tells whether any row fills two of these columns. If not, they are alternatives, as in merged files."""
        return any(sum(bool(row.get(key)) for key in keys) > 1 for row in self.rows)

    def is_speech(self, key: str) -> bool:
        """Tells whether a column is varied text, unlike a topic, which repeats down its dialogue, or a few names."""
        texts = non_empty(self[key])
        is_varied = len(set(texts)) > min(len(texts) / 2, _MANY_VALUES) and _change_rate(texts) >= 0.7
        return is_varied and key not in names.SPEAKER and are_speech(self[key])

    def is_full(self, key: str) -> bool:
        return len(non_empty(self[key])) >= 0.9 * len(self.rows)

    def is_unique(self, key: str) -> bool:
        return len(set(non_empty(self[key]))) == len(self.rows)

    def speaker_keys(self, beside: list[str]) -> list[str]:
        """Lists the speaker columns, apart from `beside`: those with a usual name, or else with roles as values."""
        others = [key for key in self.keys if key not in beside and key not in names.DIALOGUE_ID]
        tags = {key: non_empty(self[key]) for key in others if not self.is_speech(key) and not are_ids(self[key])}
        roles = [key for key, values in tags.items() if len(set(values)) > 1 and fraction(is_role, values) > 0.5]
        return names.SPEAKER.among(others) or roles

    def flags_for_turns(self, text: str) -> dict[str, str]:
        """Returns the flags that read a column as turns, with a speaker column if one alternates as speakers do."""
        others = [] if self.speaker_keys([text]) else [key for key in self.keys if key != text]
        speakers = list(filter(self._alternates, others))
        return {"text_column": join_names([text])} | ({"speaker_column": join_names(speakers[:1])} if speakers else {})

    def _alternates(self, key: str) -> bool:
        is_category = not self.is_speech(key) and not are_ids(self[key]) and not names.is_column_name(key)
        is_scalar = not any(isinstance(value, list | dict) for value in self[key])
        return is_category and is_scalar and _change_rate(self[key]) >= 0.5

    def count_runs(self, keys: list[str]) -> int:
        return sum(1 for _ in groupby(self._row_values(keys)))

    def groups(self, keys: list[str]) -> list[list[int]]:
        """Groups the indices of the rows that have equal values in these columns."""
        groups: dict[tuple[str | None, ...], list[int]] = {}
        for row, tags in enumerate(self._row_values(keys)):
            groups.setdefault(tags, []).append(row)
        return list(groups.values())

    def _row_values(self, keys: list[str]) -> list[tuple[str | None, ...]]:
        return [tuple(as_name(row.get(key)) for key in keys) for row in self.rows]

    def _may_be_text(self, key: str) -> bool:
        values = (value for value in self[key] if not isinstance(value, dict) or names.TEXT.among(value))
        return any(isinstance(value, str | list | dict) for value in values) or not non_empty(self[key])


def _change_rate(values: list[Any]) -> float:
    return fraction(lambda pair: pair[0] != pair[1], list(pairwise(values))) if len(values) > 1 else 1.0
