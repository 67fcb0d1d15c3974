"""Records that hold a context and its reply."""

from typing import Any

from dbert.corpus.apply.cells import is_marked_dialogue, turns_in_cells, without_eou
from dbert.corpus.apply.content import text_of
from dbert.corpus.apply.labels import with_labels_of
from dbert.corpus.apply.turns import TurnReader
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, glimpse
from dbert.corpus.layout import Layout, column, listed
from dbert.corpus.schema import names


class ExchangeReader:
    def __init__(self, layout: Layout) -> None:
        self._contexts = [listed(turn, "+") for turn in listed(layout.context_column)]
        self._separator = (column(layout.context_separator) or "").replace("\\n", "\n").replace("\\t", "\t")
        self._reply, self._label, self._turns = layout.reply_column, layout.label_column, TurnReader(layout)

    def read(self, row: Any) -> Transcript:
        return with_labels_of(row, self._label, self._transcript(row))

    def _transcript(self, row: Any) -> Transcript:
        parts, asker = [], ""
        for first, *rest in self._contexts:
            is_needed = first == self._contexts[-1][0] and first not in names.HISTORY  # a first reply has no history
            if is_needed or (isinstance(row, dict) and row.get(first)):
                parts.append(text_of([field(row, first), *map(row.get, rest)]) if rest else field(row, first))
                asker = first
        if self._separator and parts and isinstance(parts[-1], str):
            parts[-1] = [turn for turn in parts[-1].split(self._separator) if turn.strip()]
        if len(parts) == 1 and isinstance(parts[0], str) and not is_marked_dialogue(parts[0]):
            before = Transcript(parts, [asker] if self._reply else None)
        else:
            before = self._turns.read(turns_in_cells(parts))
        if not self._reply:
            return before
        after = self._read_reply(self._reply, field(row, self._reply), before, asker)
        return Transcript(
            before.turns + after.turns,
            before.speakers and before.speakers + (after.speakers or [""] * len(after.turns)),
            context_only=before.context_only + tuple(len(before.turns) + index for index in after.context_only),
            labels=before.each_label() + after.each_label() if before.labels or after.labels else (),
            places=before.places and (*before.places, *range(len(before.turns), len(before.turns + after.turns))),
        )

    def _read_reply(self, key: str, reply: Any, before: Transcript, asker: str) -> Transcript:
        turns = [reply] if isinstance(reply, dict) else reply
        if isinstance(turns, list) and turns and isinstance(turns[0], dict) and names.SPEAKER.among(turns[0]):
            return self._turns.read(turns)
        if isinstance(reply, list) and len(reply) > 1 and isinstance(reply[0], str):
            raise BadRecord(f"{key} holds several replies; --select '[CONTEXT, {key}[0]]' takes the first")
        answerers = [speaker for speaker in before.speakers or () if speaker in names.ASSISTANT_ROLE]
        has_roles = before.speakers != [asker] and "user" in (before.speakers or ())
        text = text_of(reply)
        speaker = answerers[-1] if answerers else "assistant" if has_roles else key
        return Transcript([without_eou(text) if "__" in text else text], [speaker])


def field(row: Any, key: str) -> Any:
    if not isinstance(row, dict) or key not in row:
        raise BadRecord(f"{glimpse(row)} has no column {key}")
    return row[key]
