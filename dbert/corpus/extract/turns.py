"""Reads a list of turns in any of its forms: strings, records of one turn, records of an exchange, or pairs."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.expressions import is_false
from dbert.corpus.extract.labels import label_in
from dbert.corpus.extract.ordering import Order, place_of
from dbert.corpus.formats.cells import turns_in_cell
from dbert.corpus.formats.records import rows_of_columns
from dbert.corpus.layout import FileLayout, column, listed
from dbert.corpus.notices import NOTICE, is_placeholder
from dbert.corpus.values import label_of
from dbert.errors import excerpt
from dbert.messages.content import BadRecord, text_of
from dbert.messages.roles import is_role

HEADING = "(heading)"  # the speaker of lines before the first label
LABEL = re.compile(r"\s*(#?[^\W\d_][\w.'-]{0,19}(?: [\w.'-]{1,20})?#?) ?(?:：|:(?![/)(]|\d\d))\s*")  # A: or #Person1#:

_new = tuple.__new__  # what a named tuple's constructor comes to, in half the time


class TurnReader:
    def __init__(self, layout: FileLayout) -> None:
        self._layout, self._order = layout, Order.of(layout)
        self._texts = [listed(text, "+") for text in listed(layout.text_column)]
        self._speakers, self._weight = listed(layout.speaker_column), column(layout.weight_column)
        self._types, self._label = listed(layout.type_column), layout.label_column
        self._exchange: list[Any] = [*listed(layout.context_column), layout.reply_column] if layout.select else [None]

    def read(self, value: Any) -> Dialogue:
        if set(map(type, items := items_in(value))) <= {str} and not self._order.is_reversed:
            return of_texts(items)
        key = self._order.key
        places = [item.get(key) if isinstance(item, dict) else None for item in items]
        return in_order(list(map(self._turns_of, items)), self._order, places if any(map(place_of, places[:1])) else [])

    def turn(self, record: dict[str, Any]) -> Turn:
        text, label = self._text(record), self._label and label_in(record, self._label)
        if is_placeholder(text) or (self._types and any(record.get(key) in names.NOTICE_TYPE for key in self._types)):
            return Turn("", NOTICE, label)
        if not text and (record.get("tool_calls") or record.get("function_call")):
            return Turn("", "tool_call")
        speaker = next(filter(None, map(label_of, map(record.get, self._speakers))), None)
        return _new(Turn, (text, speaker, label, not (self._weight and is_false(record.get(self._weight)))))

    def with_speakers(self, dialogue: Dialogue, are_lines: bool = False) -> Dialogue:
        """Takes labels such as "A:" out of the text. Among mere lines, one with none goes on from the one before."""
        if not self._layout.speaker_labels or any(turn.speaker not in (None, NOTICE) for turn in dialogue.turns):
            return dialogue
        runs: list[list[Turn]] = []
        for turn in dialogue.turns:
            if (label := LABEL.match(turn.text)) and (not self._layout.labels_are_roles or is_role(label[1])):
                runs.append([turn._replace(text=turn.text[label.end() :], speaker=label[1])])
            elif runs and are_lines:
                runs[-1].append(turn)
            else:
                runs.append([turn._replace(speaker=HEADING) if are_lines else turn])
        turns = [run[0]._replace(text="\n".join(turn.text for turn in run).strip()) for run in runs]
        return dialogue if all(turn.speaker == HEADING for turn in turns) else dialogue._replace(turns=turns)

    def _text(self, record: dict[str, Any]) -> str:
        """A message may have none, as a photo has."""
        for keys in self._texts:
            if text := text_of([record.get(key) or "" for key in keys] if keys[1:] else record.get(keys[0])).strip():
                return text
        has_own_key = any(key in record for keys in self._texts for key in keys)
        if not has_own_key and any(record[key] for key in names.TEXT.among(record)):
            raise BadRecord(f"no key holds the text of the turn {excerpt(record)}; --text_column names one")
        return ""

    def _turns_of(self, item: Any) -> list[Turn]:
        if isinstance(item, list) and not all(isinstance(part, dict) and "type" in part for part in item):
            if len(item) != 2 or isinstance(item[1], int | float):
                raise BadRecord(f"a turn is the list {excerpt(item)}; --select can pick its text, as in '[][0]'")
            if self._layout.speaker_labels:
                return [Turn(text_of(item[1]).strip(), label_of(item[0]))]
            return [turn for part in item for turn in self._turns_of(part)]
        if not isinstance(item, dict):
            return [Turn(text_of(item).strip())]
        if self._exchange[-1] and any(key in item for key in self._exchange):
            *context, reply = (Turn(text_of(item.get(key)).strip(), key) for key in self._exchange)
            return [*context, reply._replace(label=label_in(item, self._label))]
        if len(item) == 1 and not self._texts:  # {"Ann": "Tea?"}
            return [Turn(text_of(text).strip(), speaker) for speaker, text in item.items()]
        return [self.turn(item)]


def of_texts(texts: list[str]) -> Dialogue:
    return _new(Dialogue, ([_new(Turn, (text.strip(), None, None, True)) for text in texts], None, None, None, ()))


def items_in(value: Any) -> list[Any]:
    items = (
        turns_in_cell(value) if isinstance(value, str) else rows_of_columns(value) if isinstance(value, dict) else value
    )
    if not isinstance(items, list):
        raise BadRecord(f"{excerpt(value)} is not a list of turns")
    return items


def in_order(items: Sequence[Sequence[Turn]], order: Order, values: list[Any]) -> Dialogue:
    """Each item has a turn or two. `values` has the number or time of each, if they have any."""
    turns = list(chain.from_iterable(items))
    if not (indices := order.indices(values, len(items))):
        return Dialogue(turns)
    starts = [0, *accumulate(map(len, items))]
    places = tuple(place for index in indices for place in range(starts[index], starts[index + 1]))
    return Dialogue([turns[place] for place in places], places=places)
