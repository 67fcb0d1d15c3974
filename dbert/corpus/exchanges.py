"""Records that hold a context and its reply."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from dbert.corpus.cells import is_marked_dialogue, turns_in_cells, without_eou
from dbert.corpus.columns import Columns, field
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, Reading
from dbert.corpus.schema import names
from dbert.corpus.schema.values import filled
from dbert.corpus.turns import TurnReader, text_of
from dbert.errors import UserError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exchanges:
    contexts: list[str]
    reply: str
    takes_history: bool
    turns: TurnReader

    @classmethod
    def find(cls, columns: Columns, reading: Reading) -> Self:
        asked_contexts, asked_replies = columns.asked("context_column"), columns.asked("reply_column")
        others = tuple(key for key in columns.spoken if key not in asked_contexts + asked_replies)
        usual_contexts, usual_replies = names.exchange_in(others)
        contexts = asked_contexts or usual_contexts or names.CONTEXT.among(others)
        replies = asked_replies or usual_replies or names.REPLY.among(others)
        if not replies or not (contexts or names.HISTORY.among(others)):
            raise UserError(f"{reading.name} needs both --context_column and --reply_column")
        reply = columns.only(replies, "reply_column")
        if len(contexts) > 1 and not asked_contexts:
            row, choices = columns.rows[0], [contexts[:1], contexts, contexts[::-1]]
            raise reading.ambiguity(
                {f"--context_column {','.join(keys)}": [row.get(key) for key in (*keys, reply)] for keys in choices}
            )
        if any(names.plain(key) == "label" and set(filled(columns[key])) == {"0", "1"} for key in columns.keys):
            logger.warning(
                "%s has labels of 0 and 1, and every row is trained; take out any wrong replies", reading.name
            )
        return cls(contexts, reply, not asked_contexts, TurnReader(reading))

    def __str__(self) -> str:
        return f"a row has a context in {', '.join(self.contexts) or 'its history'} and a reply in {self.reply}"

    def read(self, row: Any) -> Transcript:
        reply, parts = field(row, self.reply), [field(row, key) for key in self.contexts]
        if self.contexts == ["instruction"] and row.get("input"):  # Alpaca's goes on from the instruction
            parts = [text_of([parts[0], row["input"]])]
        if self.takes_history:
            parts = [row[key] for key in names.HISTORY.among(row)[:1] if row[key]] + parts
        if len(parts) == 1 and isinstance(parts[0], str) and not is_marked_dialogue(parts[0]):
            before = Transcript(parts, [self.contexts[0] if self.contexts else ""])
        else:
            before = self.turns.read(turns_in_cells(parts))
        after = self._reply(reply, before)
        return Transcript(before.turns + after.turns, before.speakers and before.speakers + (after.speakers or [""]))

    def _reply(self, reply: Any, before: Transcript) -> Transcript:
        if isinstance(reply, list) and reply and isinstance(reply[0], dict) and names.SPEAKER.among(reply[0]):
            return self.turns.read(reply)
        if isinstance(reply, list) and len(reply) > 1 and isinstance(reply[0], str):
            raise BadRecord(
                f"{self.reply} holds several replies; --select '[CONTEXT, {self.reply}[0]]' takes the first"
            )
        answerers = [speaker for speaker in before.speakers or () if speaker in names.ASSISTANT_ROLE]
        has_roles = before.speakers != self.contexts and "user" in (before.speakers or ())
        text = text_of(reply)
        speaker = answerers[-1] if answerers else "assistant" if has_roles else self.reply
        return Transcript([without_eou(text) if "__" in text else text], [speaker])
