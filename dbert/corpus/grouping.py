"""Works out how the rows of a table make dialogues."""

from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from dbert.corpus.columns import Columns
from dbert.corpus.findings import NoDialogues, Reading
from dbert.corpus.ordering import Order, place_of
from dbert.corpus.schema import names
from dbert.corpus.schema.values import are_ids, filled, label_of, share
from dbert.corpus.settings import NO_COLUMN


@dataclass(frozen=True)
class Grouping:
    """Without ids, a dialogue ends at an empty row, or where the turns' numbers start again."""

    ids: list[str]
    order: Order | None = None
    links: tuple[str, ...] = ()  # the columns with a row's own id, and with that of the row that it answers
    fills_down: bool = False  # only a dialogue's first row has its id, as a spreadsheet saves merged cells

    def __str__(self) -> str:
        groups = f"dialogues by {', '.join(self.ids)}" if self.ids else "dialogues one after the other"
        return f"{groups}, ordered by {self.order.key}" if self.order and self.order.is_trusted else groups


class GroupingFinder:
    def __init__(self, columns: Columns, reading: Reading) -> None:
        self._columns, self._reading, self._settings = columns, reading, reading.settings

    def of_turns(self, text: str, speaker: str | None) -> Grouping:
        columns = self._columns
        if self._settings.dialogue_column:
            return self._grouping(columns.asked("dialogue_column"))
        taken = (text, speaker, *names.TURN_NUMBER.among(columns.keys), *names.TIME.among(columns.keys))
        others = [key for key in columns.keys if key not in taken]
        if keys := names.DIALOGUE_ID.among(others) or [key for key in others if self._has_runs_of_ids(key)]:
            choices = [[key] for key in keys]
            choices += [[key, keys[0]] for key in others if self._tells_apart(key, keys[0])][:1]
            if any(self._groups(choice) != self._groups(keys[:1]) for choice in choices):
                raise self._reading.ambiguity(self._readings(choices, text))
            return self._grouping(keys[:1])

        grouping = self._grouping([])
        if columns.has_empty_rows or (grouping.order and self._counts_up_again(grouping.order)):
            return grouping
        if candidates := [[key] for key in others if self._may_group(key)]:
            whole = {f"--dialogue_column {NO_COLUMN}": columns[text]}
            raise self._reading.ambiguity(self._readings(candidates[:2], text) | whole)
        is_chat_log = speaker and (text in names.TEXT or not columns.is_unique(speaker))
        if is_chat_log and self._reading.format in ("json", "jsonl"):
            return grouping
        raise NoDialogues(
            f"{self._reading.name} has text in the column {text}, and nothing that says where a dialogue ends; name "
            f"its ids with --dialogue_column, or say --dialogue_column {NO_COLUMN} if the file is one dialogue"
        )

    def of_exchanges(self, contexts: list[str], reply: str) -> Grouping | None:
        columns = self._columns
        if self._settings.dialogue_column:
            return self._grouping(ids) if (ids := columns.asked("dialogue_column")) else None
        if names.HISTORY.among(columns.keys) or "context" in map(names.plain, contexts):  # each repeats earlier turns
            return None
        for key in names.DIALOGUE_ID.among(columns.keys):
            if filled(columns[key]) and not columns.is_unique(key):
                joined = [columns.rows[row].get(name) for row in self._groups([key])[0] for name in (*contexts, reply)]
                raise self._reading.ambiguity(
                    {f"--dialogue_column {key}": joined, f"--dialogue_column {NO_COLUMN}": joined[:2]}
                )
        return None

    def _grouping(self, ids: list[str]) -> Grouping:
        columns = self._columns
        first_ids = filled(columns[ids[0]]) if len(ids) == 1 and filled(columns[ids[0]][:1]) else []
        fills_down = 0 < len(set(first_ids)) == len(first_ids) <= len(columns.rows) / 2
        if self._settings.order_by:
            asked = [Order(key, is_trusted=True, is_asked=True) for key in columns.asked("order_by")]
            return Grouping(ids, asked[0] if asked else None, fills_down=fills_down)
        usable = [key for key in columns.keys if key not in ids and share(place_of, columns[key]) >= 0.9]
        unnamed = [Order(key, is_trusted=False) for key in usable if ids and self._numbers_turns(key, ids)]
        unnamed += [Order(key, is_trusted=False) for key in names.MESSAGE_ID.among(usable) if key not in names.ID]
        links = (*names.MESSAGE_ID.among(columns.keys)[:1], *names.PARENT.among(columns.keys)[:1])
        order = Order.by_name(usable) or next(iter(unnamed), None)
        return Grouping(ids, order, links if len(links) == 2 else (), fills_down)

    def _has_runs_of_ids(self, key: str) -> bool:
        columns, runs = self._columns, self._runs([key])
        is_contiguous = runs == len(set(filled(columns[key]))) <= len(columns.rows) / 1.5
        is_id = are_ids(columns[key]) or key in names.ID or (not columns.has_header and key == "1" and runs > 1)
        return is_contiguous and is_id and (runs > 1 or key in (columns.keys[0], "id"))

    def _counts_up_again(self, order: Order) -> bool:
        """The numbers go back only to where they began."""
        places = list(filter(None, map(place_of, self._columns[order.key])))
        falls = [later for earlier, later in pairwise(places) if later < earlier]
        return order.is_trusted and bool(falls) and all(place <= places[0] for place in falls)

    def _may_group(self, key: str) -> bool:
        groups = len(self._groups([key]))
        return 1 < groups < len(filled(self._columns[key])) and (
            are_ids(self._columns[key]) or self._runs([key]) == groups
        )

    def _tells_apart(self, key: str, id_key: str) -> bool:
        """Ids that start again in each episode make whole dialogues together with it."""
        both, alone = len(self._groups([key, id_key])), len(self._groups([id_key]))
        are_whole = both == self._runs([key, id_key]) == self._runs([id_key]) <= len(self._columns.rows) / 2
        return both > alone and (are_whole or key in names.SPLIT)

    def _numbers_turns(self, key: str, ids: list[str]) -> bool:
        """It counts from 0 or 1 in each dialogue."""
        numbers = [[str(self._columns.rows[row].get(key)) for row in group] for group in self._groups(ids)]
        are_small = all(number.isdigit() and len(number) < 4 for own in numbers for number in own)
        are_distinct = all(len(set(own)) == len(own) for own in numbers)
        return are_small and are_distinct and sum("0" in own or "1" in own for own in numbers) > 1

    def _labels(self, keys: list[str]) -> list[tuple[str | None, ...]]:
        return [tuple(label_of(row.get(key)) for key in keys) for row in self._columns.rows]

    def _runs(self, keys: list[str]) -> int:
        return sum(1 for _ in groupby(self._labels(keys)))

    def _groups(self, keys: list[str]) -> list[list[int]]:
        """The numbers of the rows that share their values in these columns."""
        groups: dict[tuple[str | None, ...], list[int]] = {}
        for row, labels in enumerate(self._labels(keys)):
            groups.setdefault(labels, []).append(row)
        return list(groups.values())

    def _readings(self, choices: list[list[str]], text: str) -> dict[str, Any]:
        return {
            f"--dialogue_column {','.join(keys)}": [self._columns.rows[row].get(text) for row in self._groups(keys)[0]]
            for keys in choices
        }
