"""A list of turns in any of its forms, to text and speakers."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

from dbert.corpus.apply.cells import is_marked_dialogue, turns_in_cell
from dbert.corpus.apply.content import text_of
from dbert.corpus.apply.expressions import is_false
from dbert.corpus.apply.labels import label_in
from dbert.corpus.apply.ordering import Order, place_of
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, glimpse
from dbert.corpus.layout import Layout, column, listed
from dbert.corpus.schema import names
from dbert.corpus.schema.values import is_label, label_of

Turn = tuple[str | None, str, bool, str | None]  # its speaker, its text, whether it may be trained, and its label


class TurnReader:
    """Turns are strings, records of one turn, records of a context and its reply, or pairs."""

    def __init__(self, layout: Layout) -> None:
        self._texts = [(key, more) for key, *more in (listed(text, "+") for text in listed(layout.text_column))]
        self._order = Order.of(layout)
        self._speakers, self._weight = listed(layout.speaker_column), column(layout.weight_column)
        self._exchange: list[Any] = [*listed(layout.context_column), layout.reply_column] if layout.select else [None]
        self._label = layout.label_column

    def read(self, value: Any) -> Transcript:
        items = items_in(value)
        if set(map(type, items)) <= {str}:
            return Transcript(items, is_lines=isinstance(value, str) and not is_marked_dialogue(value))
        if are_labelled_pairs(items):
            return transcript_of([(label_of(speaker), text_of(text), True, None) for speaker, text in items])
        indices = None
        if self._order and isinstance(items[0], dict) and place_of(items[0].get(self._order.key)):
            places = [item.get(self._order.key) if isinstance(item, dict) else None for item in items]
            indices = self._order.indices(places)
        return in_order(list(map(self._turns_of, items)), indices)

    def turn(self, record: dict[str, Any]) -> Turn:
        is_trained = not (self._weight and is_false(record.get(self._weight)))
        for key, more in self._texts:
            if key in record and not more and (text := text_of(record[key])):
                break
            if more and (text := text_of([record.get(part) or "" for part in (key, *more)])):
                break
        else:
            text = ""
            if record.get("tool_calls") or record.get("function_call"):
                return "tool_call", text, False, None
            if not any(part in record for key, more in self._texts for part in (key, *more)):
                raise BadRecord(f"no key holds the text of the turn {glimpse(record)}; --text_column names one")
        label = self._label and label_in(record, self._label)
        for key in self._speakers:
            if key in record:
                return label_of(record[key]), text, is_trained, label
        return None, text, is_trained, label

    def _turns_of(self, item: Any) -> list[Turn]:
        if isinstance(item, list) and not all(isinstance(part, dict) and "type" in part for part in item):
            if len(item) != 2 or isinstance(item[1], int | float):
                raise BadRecord(f"a turn is the list {glimpse(item)}; --select can pick its text, as in '[][0]'")
            return [turn for part in item for turn in self._turns_of(part)]
        if not isinstance(item, dict):
            return [(None, text_of(item), True, None)]
        if self._exchange[-1] and any(key in item for key in self._exchange):
            label, last = label_in(item, self._label), self._exchange[-1]
            return [(key, text_of(item.get(key)), True, label if key == last else None) for key in self._exchange]
        if len(item) == 1 and not self._texts:  # {"Ann": "Tea?"}
            return [(speaker, text_of(text), True, None) for speaker, text in item.items()]
        return [self.turn(item)]


def items_in(value: Any) -> list[Any]:
    items = (
        turns_in_cell(value) if isinstance(value, str) else rows_of_columns(value) if isinstance(value, dict) else value
    )
    if not isinstance(items, list):
        raise BadRecord(f"{glimpse(value)} is not a list of turns")
    return items


def in_order(items: Sequence[Sequence[Turn]], indices: list[int] | None) -> Transcript:
    """Of items that each have a turn or two, and go in the order of `indices` if there are any."""
    turns = list(chain.from_iterable(items))
    if not indices:
        return transcript_of(turns)
    starts = [0, *accumulate(map(len, items))]
    places = tuple(place for index in indices for place in range(starts[index], starts[index + 1]))
    return transcript_of([turns[place] for place in places])._replace(places=places)


def transcript_of(turns: Sequence[Turn]) -> Transcript:
    speakers, texts, are_trained, labels = zip(*turns, strict=True) if turns else [()] * 4
    return Transcript(
        list(texts),
        [speaker or "" for speaker in speakers] if speakers.count(None) < len(speakers) else None,
        context_only=tuple(index for index, is_trained in enumerate(are_trained) if not is_trained),
        labels=labels if any(labels) else (),
    )


def are_labelled_pairs(items: list[Any]) -> bool:
    """[["A", "hello"], ["B", "hi"]], and not two dialogues, or a question and its answer twice."""
    if len(items) < 2 or not all(isinstance(item, list) and len(item) == 2 and type(item[1]) is str for item in items):
        return False
    labels = [str(label) for label, _ in items]
    are_names = len(set(labels)) < len(labels) or all(map(str.istitle, labels)) or all(map(names.is_role, labels))
    take_turns = len(set(labels)) <= len(labels) / 2 and all(map(is_label, " ".join(labels).split()))
    return all(type(label) is int for label, _ in items) or (all(map(is_label, labels)) and are_names) or take_turns


def rows_of_columns(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """{"speaker": [0, 1], "utterance": ["hello", "hi"]}, as datasets and pandas store a list of records."""
    lists = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in columns.items()
        if isinstance(column, list) or (isinstance(column, dict) and all(map(str.isdigit, column)))
    }
    if not (texts := names.TEXT.among(lists) or names.exchange_in(tuple(lists))[1]):
        return None
    keys = [key for key, column in lists.items() if len(column) == len(lists[texts[0]])]
    return [dict(zip(keys, row, strict=True)) for row in zip(*(lists[key] for key in keys), strict=True)]
