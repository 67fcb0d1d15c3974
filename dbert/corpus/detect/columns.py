"""The first rows of a table, or the first turns of some dialogues, by column."""

from itertools import groupby, pairwise
from typing import Any

from dbert.corpus import names
from dbert.corpus.layout import joined
from dbert.corpus.values import are_classes, are_ids, are_speech, filled, label_of, share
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

    def spoken(self) -> tuple[str, ...]:
        """Lists those that may hold text. Values outrank names: an emotion under `context` is none."""
        keys = [key for key in self.keys if self._may_be_text(key)]
        classes = [key for key in keys if are_classes(self[key]) and min(map(len, filled(self[key]))) > 1]
        has_speech = any(are_speech(self[key]) for key in keys if key not in classes)
        classes = [key for key in classes if key not in names.SPEAKER and key not in names.REPLY]
        return tuple(key for key in keys if key not in classes or not has_speech)

    def distinct(self, keys: list[str]) -> list[str]:
        """Leaves out those that are empty, or repeat the first."""
        first, *others = [key for key in keys if any(self[key])] or keys[:1] or [""]
        return [first, *(key for key in others if self[key] != self[first])] if keys else []

    def share_a_row(self, keys: list[str]) -> bool:
        """If not, they are alternatives, as in files that were joined."""
        return any(sum(bool(row.get(key)) for key in keys) > 1 for row in self.rows)

    def is_speech(self, key: str) -> bool:
        """A topic is repeated down its dialogue, and names are few."""
        texts = filled(self[key])
        is_varied = len(set(texts)) > min(len(texts) / 2, _MANY_VALUES) and _share_of_changes(texts) >= 0.7
        return is_varied and key not in names.SPEAKER and are_speech(self[key])

    def is_full(self, key: str) -> bool:
        return len(filled(self[key])) >= 0.9 * len(self.rows)

    def is_unique(self, key: str) -> bool:
        return len(set(filled(self[key]))) == len(self.rows)

    def speakers(self, beside: list[str]) -> list[str]:
        """Lists those with a usual name, or else with the names of roles."""
        others = [key for key in self.keys if key not in beside and key not in names.DIALOGUE_ID]
        labels = [key for key in others if not self.is_speech(key) and not are_ids(self[key])]
        roles = [key for key in labels if len(set(filled(self[key]))) > 1 and share(is_role, filled(self[key])) > 0.5]
        return names.SPEAKER.among(others) or roles

    def as_turns(self, text: str) -> dict[str, str]:
        """Gives the flags that read a column as turns, with another that changes as speakers do."""
        speakers = [] if self.speakers([text]) else [key for key in self.keys if key != text and self._alternates(key)]
        return {"text_column": joined([text])} | ({"speaker_column": joined(speakers[:1])} if speakers else {})

    def _alternates(self, key: str) -> bool:
        is_label = not self.is_speech(key) and not are_ids(self[key]) and not names.is_column_name(key)
        is_scalar = not any(isinstance(value, list | dict) for value in self[key])
        return is_label and is_scalar and _share_of_changes(self[key]) >= 0.5

    def runs(self, keys: list[str]) -> int:
        return sum(1 for _ in groupby(self._labels(keys)))

    def groups(self, keys: list[str]) -> list[list[int]]:
        """Gives the numbers of the rows that share their values in these columns."""
        groups: dict[tuple[str | None, ...], list[int]] = {}
        for row, labels in enumerate(self._labels(keys)):
            groups.setdefault(labels, []).append(row)
        return list(groups.values())

    def _labels(self, keys: list[str]) -> list[tuple[str | None, ...]]:
        return [tuple(label_of(row.get(key)) for key in keys) for row in self.rows]

    def _may_be_text(self, key: str) -> bool:
        values = (value for value in self[key] if not isinstance(value, dict) or names.TEXT.among(value))
        return any(isinstance(value, str | list | dict) for value in values) or not filled(self[key])


def _share_of_changes(values: list[Any]) -> float:
    return share(lambda pair: pair[0] != pair[1], list(pairwise(values))) if len(values) > 1 else 1.0
