"""What each column of a table is for, by the user's flags, its name, or its first values."""

from itertools import pairwise
from typing import Any

from dbert.corpus.findings import BadRecord, NoDialogues, Reading, glimpse
from dbert.corpus.old_records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.names import key_named
from dbert.corpus.schema.values import are_ids, are_speech, filled, share
from dbert.corpus.settings import NO_COLUMN

_MANY_VALUES = 20


class Columns:
    def __init__(self, head: list[Record], reading: Reading) -> None:
        self._reading, self._settings = reading, reading.settings
        self.rows: list[dict[str, Any]] = [record.value for record in head]
        self.keys = list({key: None for row in self.rows for key in row})
        self.spoken = tuple(filter(self._may_be_text, self.keys))
        self.has_empty_rows = reading.is_delimited and len({record.path for record in head}) > 1
        self.has_header = not all(key.isdigit() for key in self.keys)
        self.has_speaker = bool(names.SPEAKER.among(self.keys))

    def __getitem__(self, key: str) -> list[Any]:
        return [row.get(key) for row in self.rows]

    def asked(self, flag: str) -> list[str]:
        """The columns that a flag names."""
        value = getattr(self._settings, flag)
        if value in (None, NO_COLUMN):
            return []
        keys = [key_named(name.strip(), self.keys) for name in ([value] if value in self.keys else value.split(","))]
        if None in keys:
            raise NoDialogues(
                f"{self._reading.name} lacks --{flag} {value}; its columns are {', '.join(self.keys[:20])}"
            )
        return [key for key in keys if key]

    def only(self, keys: list[str], flag: str) -> str:
        """The one of these columns, where those that are empty or repeat another do not count."""
        first, *others = keys = [key for key in keys if filled(self[key])] or keys[:1]
        if any(self[key] != self[first] for key in others):
            raise self._reading.ambiguity({f"--{flag} {key}": self[key] for key in keys})
        return first

    def _may_be_text(self, key: str) -> bool:
        return any(isinstance(value, str | list) for value in self[key]) or not filled(self[key])

    def is_speech(self, key: str) -> bool:
        """A topic is repeated down its dialogue, and names are few."""
        texts = filled(self[key])
        is_varied = len(set(texts)) > min(len(texts) / 2, _MANY_VALUES) and _share_of_changes(texts) >= 0.7
        return is_varied and key not in names.SPEAKER and are_speech(self[key])

    def is_label(self, key: str) -> bool:
        return len(filled(self[key])) >= 0.9 * len(self.rows)

    def is_unique(self, key: str) -> bool:
        return len(set(filled(self[key]))) == len(self.rows)

    def speaker(self, text: str) -> str | None:
        if self._settings.speaker_column:
            return next(iter(self.asked("speaker_column")), None)
        others = [key for key in self.keys if key != text and key not in names.DIALOGUE_ID]
        labels = [key for key in others if not self.is_speech(key) and not are_ids(self[key])]
        found = (
            names.SPEAKER.among(others)
            or [key for key in labels if share(names.is_role, filled(self[key])) > 0.9]
            or [key for key in labels if not names.is_column_name(key) and _share_of_changes(self[key]) >= 0.5]
        )
        return found[0] if found else None


def field(row: Any, key: str) -> Any:
    if not isinstance(row, dict) or key not in row:
        raise BadRecord(f"{glimpse(row)} has no column {key}")
    return row[key]


def _share_of_changes(values: list[Any]) -> float:
    return share(lambda pair: pair[0] != pair[1], list(pairwise(values))) if len(values) > 1 else 1.0
