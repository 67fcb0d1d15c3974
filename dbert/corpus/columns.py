"""What each column of a table is for, by the user's flags, its name, or its first values."""

from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from dbert.corpus import names
from dbert.corpus.findings import BadRecord, NoDialogues, Reading, glimpse
from dbert.corpus.ordering import is_orderable, order_key
from dbert.corpus.records import Record
from dbert.corpus.settings import NO_COLUMN
from dbert.corpus.turns import key_named, label_of
from dbert.corpus.values import are_ids, are_speech, filled, share

_MANY_VALUES = 20


@dataclass(frozen=True)
class Grouping:
    """How rows make dialogues. Without ids, one ends at an empty row, or where `order` starts again."""

    ids: list[str]
    order: str | None = None
    time: str | None = None  # not trusted to order the rows, but they must agree with it
    is_order_asked: bool = False

    def __str__(self) -> str:
        groups = f"dialogues by {', '.join(self.ids)}" if self.ids else "dialogues one after the other"
        return f"{groups}, ordered by {self.order}" if self.order else groups


class Columns:
    def __init__(self, head: list[Record], reading: Reading) -> None:
        self._head, self._reading, self._settings = head, reading, reading.settings
        self.rows: list[dict[str, Any]] = [record.value for record in head]
        self.keys = list({key: None for row in self.rows for key in row})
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

    def may_be_text(self, key: str) -> bool:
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

    def grouping_of_turns(self, text: str, speaker: str | None) -> Grouping:
        if self._settings.dialogue_column:
            return self._grouping(self.asked("dialogue_column"))
        others = [key for key in self.keys if key not in (text, speaker, *names.TURN_NUMBER.among(self.keys))]
        if keys := names.DIALOGUE_ID.among(others) or [key for key in others if self._has_runs_of_ids(key)]:
            if any(self._runs(key) != self._runs(keys[0]) for key in keys):
                raise self._reading.ambiguity({f"--dialogue_column {key}": self._first_run(key, text) for key in keys})
            return self._grouping(keys[:1])
        grouping = self._grouping([])
        repeated = [key for key in others if are_ids(self[key]) and not self.is_unique(key) and key not in names.TIME]
        has_gaps = len({record.path for record in self._head}) > 1 and self._reading.is_delimited
        starts_again = grouping.order and any(a > b for a, b in pairwise(map(order_key, self[grouping.order])))
        is_chat_log = speaker and not repeated and self._reading.format in ("json", "jsonl")
        if has_gaps or starts_again or is_chat_log:
            return grouping
        if repeated:
            choices = {f"--dialogue_column {key}": self._first_run(key, text) for key in repeated[:2]}
            raise self._reading.ambiguity(choices | {f"--dialogue_column {NO_COLUMN}": self[text]})
        raise NoDialogues(
            f"{self._reading.name} has text in the column {text}, and nothing that says where a dialogue ends; name "
            f"its ids with --dialogue_column, or say --dialogue_column {NO_COLUMN} if the file is one dialogue"
        )

    def grouping_of_exchanges(self, contexts: list[str], reply: str) -> Grouping | None:
        if self._settings.dialogue_column:
            return self._grouping(ids) if (ids := self.asked("dialogue_column")) else None
        repeats_earlier_turns = any(key in names.HISTORY or names.plain(key) == "context" for key in contexts)
        for key in [] if repeats_earlier_turns else names.DIALOGUE_ID.among(self.keys):
            if not self.is_unique(key) and filled(self[key]):
                joined = [row.get(name) for row in self._first_group(key) for name in (*contexts, reply)]
                raise self._reading.ambiguity(
                    {f"--dialogue_column {key}": joined, f"--dialogue_column {NO_COLUMN}": joined[:2]}
                )
        return None

    def _grouping(self, ids: list[str]) -> Grouping:
        if self._settings.order_by:
            return Grouping(ids, order=next(iter(self.asked("order_by")), None), is_order_asked=True)
        usable = [key for key in self.keys if key not in ids and share(is_orderable, self[key]) >= 0.9]
        order, time = (next(iter(kind.among(usable)), None) for kind in (names.TURN_NUMBER, names.TIME))
        return Grouping(ids, order, None if order else time)

    def _has_runs_of_ids(self, key: str) -> bool:
        runs = self._runs(key)
        is_contiguous = len(runs) == len(set(filled(self[key]))) <= len(self.rows) / 1.5
        is_id = are_ids(self[key]) or key in names.ID or (not self.has_header and key == "1" and len(runs) > 1)
        return is_contiguous and is_id and key not in names.TIME and (len(runs) > 1 or key in (self.keys[0], "id"))

    def _runs(self, key: str) -> list[int]:
        return [len(list(run)) for _, run in groupby(map(label_of, self[key]))]

    def _first_group(self, key: str) -> list[dict[str, Any]]:
        return [row for row in self.rows if row.get(key) == self.rows[0].get(key)]

    def _first_run(self, key: str, text: str) -> list[Any]:
        return [row.get(text) for row in self._first_group(key)]


def field(row: Any, key: str) -> Any:
    if not isinstance(row, dict) or key not in row:
        raise BadRecord(f"{glimpse(row)} has no column {key}")
    return row[key]


def _share_of_changes(values: list[Any]) -> float:
    return share(lambda pair: pair[0] != pair[1], list(pairwise(values))) if len(values) > 1 else 1.0
