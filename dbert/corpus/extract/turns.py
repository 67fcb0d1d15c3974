"""Reads a list of turns in any of its forms: strings, records of one turn, records of an exchange, or pairs."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.expressions import is_false
from dbert.corpus.extract.labels import label_in
from dbert.corpus.extract.ordering import TurnOrder, sort_key
from dbert.corpus.formats.cells import turns_in_cell
from dbert.corpus.formats.records import rows_of_columns
from dbert.corpus.layout import FileLayout, column, split_names
from dbert.corpus.notices import NOTICE, is_placeholder
from dbert.corpus.values import as_name
from dbert.errors import excerpt
from dbert.messages.content import BadRecord, text_of
from dbert.messages.roles import is_role

HEADING = "(heading)"  # the speaker of lines before the first label
# This matches "A:" or "#Person1#:".
SPEAKER_LABEL = re.compile(r"\s*(#?[^\W\d_][\w.'-]{0,19}(?: [\w.'-]{1,20})?#?) ?(?:：|:(?![/)(]|\d\d))\s*")

_new = tuple.__new__  # builds a named tuple in half the time that its constructor takes


class TurnReader:
    def __init__(self, layout: FileLayout) -> None:
        self._layout, self._order = layout, TurnOrder(layout)
        self._texts = [split_names(text, "+") for text in split_names(layout.text_column)]
        self._speakers, self._weight = split_names(layout.speaker_column), column(layout.weight_column)
        self._types, self._label = split_names(layout.type_column), layout.label_column
        exchange_keys = [*split_names(layout.context_column), layout.reply_column]
        self._exchange: list[Any] = exchange_keys if layout.select else [None]

    def read(self, value: Any) -> Dialogue:
        if set(map(type, items := as_turn_list(value))) <= {str} and not self._order.is_reversed:
            return dialogue_of_texts(items)
        key = self._order.key
        values = [item.get(key) if isinstance(item, dict) else None for item in items]
        has_order = any(map(sort_key, values[:1]))
        return ordered_dialogue(list(map(self._read_item, items)), self._order, values if has_order else [])

    def read_turn(self, record: dict[str, Any]) -> Turn:
        """Reads a record's text, speaker, label and weight. A notice or a tool call becomes an empty turn."""
        text, label = self._read_text(record), self._label and label_in(record, self._label)
        if is_placeholder(text) or (self._types and any(record.get(key) in names.NOTICE_TYPE for key in self._types)):
            return Turn("", NOTICE, label)
        if not text and (record.get("tool_calls") or record.get("function_call")):
            return Turn("", "tool_call")
        speaker = next(filter(None, map(as_name, map(record.get, self._speakers))), None)
        return _new(Turn, (text, speaker, label, not (self._weight and is_false(record.get(self._weight)))))

    def with_speakers(self, dialogue: Dialogue, are_lines: bool = False) -> Dialogue:
        """Moves labels such as "A:" from text to speaker. With `are_lines`, an unlabelled line continues a turn."""
        if not self._layout.speaker_labels or any(turn.speaker not in (None, NOTICE) for turn in dialogue.turns):
            return dialogue
        runs: list[list[Turn]] = []
        for turn in dialogue.turns:
            if (label := SPEAKER_LABEL.match(turn.text)) and (not self._layout.labels_are_roles or is_role(label[1])):
                runs.append([turn._replace(text=turn.text[label.end() :], speaker=label[1])])
            elif runs and are_lines:
                runs[-1].append(turn)
            else:
                runs.append([turn._replace(speaker=HEADING) if are_lines else turn])
        turns = [run[0]._replace(text="\n".join(turn.text for turn in run).strip()) for run in runs]
        return dialogue if all(turn.speaker == HEADING for turn in turns) else dialogue._replace(turns=turns)

    def _read_text(self, record: dict[str, Any]) -> str:
        """Returns a turn's text, which is empty for a message such as a photo."""
        for keys in self._texts:
            if text := text_of([record.get(key) or "" for key in keys] if keys[1:] else record.get(keys[0])).strip():
                return text
        has_own_key = any(key in record for keys in self._texts for key in keys)
        if not has_own_key and any(record[key] for key in names.TEXT.among(record)):
            raise BadRecord(f"no key holds the text of the turn {excerpt(record)}; --text_column names one")
        return ""

    def _read_item(self, item: Any) -> list[Turn]:
        if isinstance(item, list) and not all(isinstance(part, dict) and "type" in part for part in item):
            if len(item) != 2 or isinstance(item[1], int | float):
                raise BadRecord(f"a turn is the list {excerpt(item)}; --select can pick its text, as in '[][0]'")
            if self._layout.speaker_labels:
                return [Turn(text_of(item[1]).strip(), as_name(item[0]))]
            return [turn for part in item for turn in self._read_item(part)]
        if not isinstance(item, dict):
            return [Turn(text_of(item).strip())]
        if self._exchange[-1] and any(key in item for key in self._exchange):
            *context, reply = (Turn(text_of(item.get(key)).strip(), key) for key in self._exchange)
            return [*context, reply._replace(label=label_in(item, self._label))]
        if len(item) == 1 and not self._texts:  # {"Ann": "Tea?"}
            return [Turn(text_of(text).strip(), speaker) for speaker, text in item.items()]
        return [self.read_turn(item)]


def dialogue_of_texts(texts: list[str]) -> Dialogue:
    return _new(Dialogue, ([_new(Turn, (text.strip(), None, None, True)) for text in texts], None, None, None, ()))


def as_turn_list(value: Any) -> list[Any]:
    items = turns_in_cell(value) if isinstance(value, str) else value
    items = rows_of_columns(items) if isinstance(items, dict) else items
    if not isinstance(items, list):
        raise BadRecord(f"{excerpt(value)} is not a list of turns")
    return items


def ordered_dialogue(items: Sequence[Sequence[Turn]], order: TurnOrder, values: list[Any]) -> Dialogue:
    """Joins items of one or two turns into a dialogue, sorted by `values`, which are their numbers or times, if any."""
    turns = list(chain.from_iterable(items))
    if not (indices := order.indices(values, len(items))):
        return Dialogue(turns)
    starts = [0, *accumulate(map(len, items))]
    positions = tuple(position for index in indices for position in range(starts[index], starts[index + 1]))
    return Dialogue([turns[position] for position in positions], positions=positions)
