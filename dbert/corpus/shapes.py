"""Works out, from a file's first records, where a record keeps its turns."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dbert.corpus.cells import has_lines, is_marked_dialogue, turns_in_cells
from dbert.corpus.columns import Columns, field
from dbert.corpus.dialogue import Transcript
from dbert.corpus.exchanges import Exchanges
from dbert.corpus.findings import BadRecord, NoDialogues, Reading, glimpse
from dbert.corpus.grouping import Grouping, GroupingFinder
from dbert.corpus.old_records import Record, holds_turns, is_turn_list, turn_list_keys
from dbert.corpus.schema import names
from dbert.corpus.schema.values import are_speech, filled, label_of, share
from dbert.corpus.selection import Selection
from dbert.corpus.speakers import are_labelled
from dbert.corpus.turns import TurnReader, text_of

Path = tuple[str, ...]

_DEEPEST_SEARCH = 32


@dataclass(frozen=True)
class Shape:
    description: str
    read: Callable[[Any], Transcript]  # raises BadRecord
    grouping: Grouping | None = None  # if a record is only a part of a dialogue


class ShapeFinder:
    def __init__(self, head: list[Record], reading: Reading) -> None:
        self._head, self._reading, self._settings = head, reading, reading.settings
        self._turns = TurnReader(reading)
        self._columns = Columns([record for record in head if isinstance(record.value, dict)], reading)
        self._groupings = GroupingFinder(self._columns, reading)

    def find(self) -> Shape:
        """What the user has said goes first, then the usual names, and then what the values look like."""
        if self._settings.select:
            return self._selected(Selection(self._settings.select))
        if share(lambda record: isinstance(record.value, list), self._head) > 0.5:
            return self._lists()
        self._columns.asked("dialogue_column")  # refuses a misspelt one
        if self._reading.as_contexts and (prompts := self._prompts()):
            return prompts
        if self._settings.context_column or self._settings.reply_column:
            return self._exchanges()
        shape = self._named() or self._nested() or self._unnamed()
        if not shape:
            raise NoDialogues(
                f"{self._reading.name} has no turns that dbert can find in records such as "
                f"{glimpse(self._head[0].value)}; say where they are with --select, --text_column or --reply_column"
            )
        return shape

    def _selected(self, selection: Selection) -> Shape:
        def read(value: Any) -> Transcript:
            if (turns := selection(value)) is None:
                raise BadRecord(f"--select finds nothing in {glimpse(value)}")
            return self._turns.read(turns)

        if all(selection(record.value) is None for record in self._head):
            first = glimpse(self._head[0].value)
            raise NoDialogues(f"--select {self._settings.select} finds no turns in {self._reading.name}: {first}")
        if self._reading.format == "json" and len(self._head) == 1 and not self._head[0].path:
            selection.check_whole_document(self._head[0].value, self._reading)
        return Shape(f"turns at {self._settings.select}", read)

    def _lists(self) -> Shape:
        def read(value: Any) -> Transcript:
            if not isinstance(value, list):
                raise BadRecord(f"{glimpse(value)} is not a list of turns")
            return self._turns.read(value)

        items = [item for record in self._head if isinstance(record.value, list) for item in record.value]
        is_lone_list = len(self._head) == 1 and not self._head[0].path
        has_words = any(not isinstance(item, int | float) for item in items)
        if not has_words or (is_lone_list and all(isinstance(item, str) for item in items) and not are_speech(items)):
            raise NoDialogues(f"{self._reading.name} holds no speech, but lists such as {glimpse(self._head[0].value)}")
        return Shape("lists of turns", read)

    def _prompts(self) -> Shape | None:
        """Contexts with no reply: the columns that were asked for, or one with a usual name and at most an id."""
        beside_id = [key for key in self._columns.keys if names.plain(key) != "id"]
        keys = self._columns.asked("context_column") or (names.CONTEXT.among(beside_id) if len(beside_id) == 1 else [])
        if not keys or self._settings.reply_column or self._settings.text_column:
            return None
        return Shape(
            f"a context a row in {', '.join(keys)}",
            lambda row: self._turns.read(turns_in_cells([field(row, key) for key in keys])),
        )

    def _named(self) -> Shape | None:
        keys, rows = self._columns.keys, self._columns.rows
        found = names.TURN_LIST.among({key: None for row in rows for key in turn_list_keys(row, self._settings)})
        replies = names.exchange_in(self._columns.spoken)[1]
        is_exchange = replies or (names.HISTORY.among(keys) and names.REPLY.among(self._columns.spoken))
        lists = [key for key in found if not (is_exchange and (key in names.HISTORY or key in replies))]
        if lists and not self._is_turn_table(lists[0]):
            with suppress(BadRecord):  # it is named by its line when it is read
                self._refuse_reply_beside(lists[0])
            return self._turn_lists([(key,) for key in lists])
        if self._settings.text_column:
            is_in_turns = not names.key_named(self._settings.text_column, keys)
            return (is_in_turns and self._nested()) or self._texts(self._columns.asked("text_column"))
        if len(numbered := names.NUMBERED_TURN.among(keys)) > 1:
            numbered.sort(key=lambda key: int(re.sub(r"\D", "", key)))
            return self._cells(f"turns in {', '.join(numbered)}", lambda row: [row.get(key) for key in numbered])
        if is_exchange:
            return self._exchanges()
        texts = names.TEXT.among(self._columns.spoken)
        return self._texts(texts) if texts else None

    def _is_turn_table(self, key: str) -> bool:
        """A column named Dialogue may hold single turns, a few of them with a line break."""
        cells = [cell for cell in self._columns[key] if isinstance(cell, str)]
        return bool(cells) and share(lambda cell: holds_turns(cell, key, self._settings), cells) < 0.5

    def _refuse_reply_beside(self, key: str) -> None:
        row = self._columns.rows[0]
        for reply in (name for name in row if names.plain(name) in ("response", "reply") and row[name]):
            turns = self._turns.read(row.get(key) or []).turns
            if text_of(row[reply]) not in turns:
                appended = f"--context_column {key} --reply_column {reply}"
                raise self._reading.ambiguity({f"--select {key}": turns[-2:], appended: [*turns[-1:], row[reply]]})

    def _nested(self) -> Shape | None:
        ranks: dict[Path, int] = {}
        for row in self._columns.rows:
            ranks |= dict(self._turn_lists_in(row, ()))
        best = [path for path, rank in ranks.items() if rank == min(ranks.values())]
        posts = [key for key in names.CONTEXT.among(self._columns.keys) if self._columns.is_speech(key)]
        if best and posts and best[0][-1] in names.REPLY_LIST:
            row, post, replies = self._columns.rows[0], _expression((posts[0],)), _expression(best[0])
            turns = [row.get(posts[0]), *(_at(row, best[0]) or ())]
            raise self._reading.ambiguity(
                {f"--select '[{post}, {replies}[0]]'": turns[:2], f"--select '[{post}, {replies}][]'": turns}
            )
        return self._turn_lists(best) if best else None

    def _turn_lists_in(self, record: dict[str, Any], path: Path) -> Iterator[tuple[Path, int]]:
        """Each with a rank: a usual name is the best sign, and a list of bare strings the weakest."""
        for key, value in record.items():
            is_named = key in names.TURN_LIST or key in names.TEXT
            if is_turn_list(value, key, self._settings, needs_speech=not is_named):
                yield (*path, key), 0 if is_named else 1 if isinstance(value[0], dict) else 2
            elif isinstance(value, dict) and len(path) < _DEEPEST_SEARCH:
                yield from self._turn_lists_in(value, (*path, key))

    def _turn_lists(self, paths: list[Path]) -> Shape:
        """Files that were joined may use one key here and another there, but no record may have two."""

        def read(record: Any) -> Transcript:
            found = {path: turns for path in paths if (turns := _at(record, path)) is not None}
            if not found and isinstance(record, dict):
                found = {(key,): record[key] for key in turn_list_keys(record, self._settings)}
            if not found:
                raise BadRecord(f"{glimpse(record)} has no {_expression(paths[0])}")
            first, *others = [turns for turns in found.values() if turns] or [[]]
            if any(other != first for other in others):
                choices = {f"--select {_expression(path)}": turns for path, turns in list(found.items())[:2]}
                raise self._reading.ambiguity(choices)
            transcript = self._turns.read(first)
            for key in () if transcript.speakers else names.SPEAKER_LIST.among(record):
                if isinstance(record[key], list) and len(record[key]) == len(transcript.turns):
                    return transcript._replace(speakers=[label_of(speaker) or "" for speaker in record[key]])
            return transcript

        return Shape(f"turns at {' or '.join(map(_expression, paths[:3]))}", read)

    def _unnamed(self) -> Shape | None:
        keys = [key for key in self._columns.keys if self._columns.is_speech(key)]
        if whole := [key for key in self._columns.keys if self._holds_dialogues(key)]:
            return self._texts(whole)
        if len(keys) < 2:
            return self._texts(keys) if keys else None
        labels = [key for key in self._columns.keys if key not in keys and self._columns.is_label(key)]
        if not self._columns.has_header and all(map(self._columns.is_unique, labels)):
            description = f"a dialogue a row, less column {', '.join(labels)}" if labels else "a dialogue a row"
            return self._cells(description, lambda row: [cell for key, cell in row.items() if key not in labels])
        row = self._columns.rows[0]
        if (posts := names.CONTEXT.among(keys)) and len(keys) > 2:
            others = [key for key in keys if key != posts[0]]
            raise self._reading.ambiguity(
                {f"--reply_column {key}": [row.get(posts[0]), row.get(key)] for key in others}
            )
        exchange = f"--context_column {','.join(keys[:-1])} --reply_column {keys[-1]}"
        choices = {exchange: [row.get(key) for key in keys], f"--text_column {keys[0]}": self._columns[keys[0]]}
        if not self._columns.has_header and labels == ["1"]:  # rows may differ in length
            choices = {"--select 'values(@)[1:]'": list(row.values())[1:]} | choices
        raise self._reading.ambiguity(choices)

    def _holds_dialogues(self, key: str) -> bool:
        cells = [cell for cell in self._columns[key] if cell]
        if share(has_lines, cells) > 0.5 and not (self._columns.has_speaker or self._settings.dialogue_column):
            is_asked = self._settings.text_column and not names.DIALOGUE_ID.among(self._columns.keys)
            if is_asked or are_labelled(
                [line for cell in cells if has_lines(cell) for line in filled(cell.split("\n"))]
            ):
                return True
        if (
            not self._columns.has_speaker
            and share(lambda cell: is_turn_list(cell, key, self._settings, True), cells) > 0.5
        ):
            return True
        turns = (turn for cell in cells for turn in (cell if isinstance(cell, list) else [cell]))
        return share(lambda cell: isinstance(cell, list) or is_marked_dialogue(cell), cells) > 0.5 and are_speech(turns)

    def _cells(self, description: str, cells_of: Callable[[dict[str, Any]], list[Any]]) -> Shape:
        def read(row: Any) -> Transcript:
            if not isinstance(row, dict):
                raise BadRecord(f"{glimpse(row)} is not a row")
            cells = [text_of(cell) for cell in cells_of(row)]
            while cells and not cells[-1].strip():  # a shorter dialogue than the longest
                cells.pop()
            return Transcript(cells)

        return Shape(description, read)

    def _texts(self, keys: list[str]) -> Shape:
        key = self._columns.only(keys, "text_column")
        if self._holds_dialogues(key) and not (isinstance(self._columns[key][0], list) and self._columns.has_speaker):
            return self._turn_lists([(key,)])
        speaker = self._columns.speaker(text=key)
        grouping = self._groupings.of_turns(key, speaker)

        def read(row: Any) -> Transcript:
            text = text_of(field(row, key))
            return Transcript([text], [label_of(row.get(speaker)) or ""] if speaker else None)

        return Shape(f"a turn a row in {key}{f', spoken by {speaker}' if speaker else ''}", read, grouping)

    def _exchanges(self) -> Shape:
        exchanges = Exchanges.find(self._columns, self._reading)
        return Shape(str(exchanges), exchanges.read, self._groupings.of_exchanges(exchanges.contexts, exchanges.reply))


def _at(record: Any, path: Path) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _expression(path: Path) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key) for key in path)
