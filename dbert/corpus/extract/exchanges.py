"""Reads exchanges, which are records that hold a context and its reply."""

from typing import Any

from dbert.corpus import names
from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.labels import with_labels_of
from dbert.corpus.extract.turns import TurnReader
from dbert.corpus.formats.cells import is_list_or_eou, turns_in_cells, without_eou
from dbert.corpus.layout import FileLayout, column, split_names
from dbert.corpus.values import non_empty
from dbert.errors import excerpt
from dbert.messages.content import BadRecord, text_of
from dbert.messages.roles import ASSISTANT_ROLE, is_role


class ExchangeReader:
    def __init__(self, layout: FileLayout) -> None:
        self._contexts = [split_names(turn, "+") for turn in split_names(layout.context_column)]
        self._separator = (column(layout.context_separator) or "").replace("\\n", "\n").replace("\\t", "\t")
        self._layout, self._turns = layout, TurnReader(layout)

    def read(self, row: Any) -> Dialogue:
        dialogue = self._read_context(row)
        if key := self._layout.reply_column:
            turns = dialogue.turns + self._read_reply(key, value_at(row, key), dialogue.turns)
            positions = dialogue.positions and (*dialogue.positions, *range(len(dialogue.turns), len(turns)))
            dialogue = Dialogue(turns, positions=positions)
        return with_labels_of(row, self._layout, self._turns.with_speakers(dialogue))

    def _read_context(self, row: Any) -> Dialogue:
        parts, asker = [], None
        for first, *rest in self._contexts:
            is_needed = first == self._contexts[-1][0] and first not in names.HISTORY  # a first reply has no history
            if is_needed or (isinstance(row, dict) and row.get(first)):
                parts.append(text_of([value_at(row, first), *map(row.get, rest)]) if rest else value_at(row, first))
                asker = first
        if self._separator and parts and isinstance(parts[-1], str):
            parts[-1] = non_empty(parts[-1].split(self._separator))
        if len(parts) == 1 and isinstance(parts[0], str) and not is_list_or_eou(parts[0]):
            return Dialogue([Turn(parts[0].strip(), asker if self._layout.reply_column else None)])
        return self._turns.read(turns_in_cells(parts))

    def _read_reply(self, key: str, reply: Any, context: list[Turn]) -> list[Turn]:
        items = [reply] if isinstance(reply, dict) else reply
        if isinstance(items, list) and items and isinstance(items[0], dict) and names.SPEAKER.among(items[0]):
            return self._turns.read(items).turns
        if isinstance(reply, list) and len(reply) > 1 and isinstance(reply[0], str):
            raise BadRecord(f"{key} holds several replies; --select '[CONTEXT, {key}[0]]' takes the first")
        speakers = [turn.speaker for turn in context if turn.speaker]
        has_roles = "user" in speakers and ["user"] not in self._contexts
        # Beside speakers with names of their own, a column such as "response" is none of them.
        is_by_column = any(name in speakers for name in (key, *(first for first, *_ in self._contexts)))
        usual = "assistant" if has_roles else key if is_by_column or (speakers and is_role(key)) else None
        speaker = next((speaker for speaker in speakers[::-1] if speaker in ASSISTANT_ROLE), usual)
        return [Turn((without_eou(text) if "__" in (text := text_of(reply)) else text).strip(), speaker)]


def value_at(row: Any, key: str) -> Any:
    if not isinstance(row, dict) or key not in row:
        raise BadRecord(f"{excerpt(row)} has no column {key}")
    return row[key]
