"""A layout: all that must be known of a file to read its dialogues, as one plain value."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

Format = Literal["blocks", "eou", "tabs", "json", "jsonl", "csv", "tsv", "parquet", "arrow"]
NONE = "none"
BY_COLUMN = "columns"


@dataclass(frozen=True)
class Layout:
    """The files' layout, where a column goes by its header, its JSON key, or its number from 1.

    Args:
        format: blocks has a turn a line, and an empty line between dialogues. eou and tabs have a dialogue a line,
            with __eou__ after each turn or a tab between them.
        reader: FILE.py:FUNCTION, your own function from a file's binary stream to its dialogues.
        dialect: A known corpus convention, such as parlai, reddit or whatsapp; or none.
        records: Where a JSON document has its records, such as 'data.*' or '{split}.*'; @ if it is one, and columns
            if it is a table stored by column.
        where: A JMESPath condition that a record must meet, such as 'score > `2`'.
        select: A JMESPath expression that gives one record's turns, such as 'log[].text'.
        text_column: The column with a turn's text. Of several, with commas between, the first that a turn has.
            a+b joins two.
        speaker_column: The column with a turn's speaker. With none, a label such as 'A:' stays in the text.
        speaker_labels: Whether turns start with their speaker, as in 'A: hello'.
        context_column: The column, or columns with commas between, with what a reply answers. a+b makes one turn.
        context_separator: What parts the turns within a context's text, such as [SEP], or \\n for a line break.
        reply_column: The column with the reply.
        dialogue_column: The column, or columns with commas between, that the rows of a dialogue share; or none.
        fill_down: Whether only a dialogue's first row has its id.
        number_column: The column that counts a dialogue's turns. Without ids, a dialogue ends where it starts again.
        order_by: The column of numbers or times that orders a dialogue's turns; or none, for the file's order.
        order_check: The column of numbers or times that the file's order must agree with.
        id_column: In a tree of replies, the column with a row's own id.
        parent_column: The column with the id of the row that it answers; or none.
        root_parent: What that column holds for a root, if it is not empty.
        replies_column: In a nested tree, the key of a turn's replies.
        windows: Whether records are overlapping windows of longer dialogues.
        weight_column: The column that is 0 or false for a record or a turn that must not be trained; or none.
        split_column: The column that says train, validation or test; or none.
        label_column: The column with the labels.
    """

    format: Format | None = None
    reader: str | None = None
    dialect: str | None = None
    records: str | None = None
    where: str | None = None
    select: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    speaker_labels: bool | None = None
    context_column: str | None = None
    context_separator: str | None = None
    reply_column: str | None = None
    dialogue_column: str | None = None
    fill_down: bool | None = None
    number_column: str | None = None
    order_by: str | None = None
    order_check: str | None = None
    id_column: str | None = None
    parent_column: str | None = None
    root_parent: str | None = None
    replies_column: str | None = None
    windows: bool | None = None
    weight_column: str | None = None
    split_column: str | None = None
    label_column: str | None = None

    def __str__(self) -> str:
        return as_flags({field.name: getattr(self, field.name) for field in fields(Layout)})

    def filled(self, **found: Any) -> "Layout":
        """What is stated already stays."""
        stated = {field.name: getattr(self, field.name) for field in fields(Layout)}
        return Layout(**found | {name: value for name, value in stated.items() if value is not None})

    @property
    def says_where_turns_are(self) -> bool:
        return bool(self.select or self.text_column or self.context_column or self.reply_column)

    @property
    def is_delimited(self) -> bool:
        return self.format in ("csv", "tsv")

    @property
    def has_a_turn_a_row(self) -> bool:
        return not (self.select or self.context_column or self.reply_column or column(self.replies_column))

    @property
    def has_linked_rows(self) -> bool:
        return self.has_a_turn_a_row and bool(column(self.parent_column))


def as_flags(values: Mapping[str, Any]) -> str:
    words = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    return " ".join(f"--{name} {shlex.quote(word)}" for name, word in words.items() if word is not None)


def column(flag: str | None) -> str | None:
    return None if flag == NONE else flag


def listed(flag: str | None, separator: str = ",") -> list[str]:
    """A backslash keeps a separator that is part of a name."""
    names = re.split(rf"(?<!\\)\{separator}", flag) if flag and flag != NONE else []
    return [name.replace(f"\\{separator}", separator) for name in names]


def keys_in(*flags: str | None) -> list[str]:
    """Of all the turns that flags list: history,instruction+input has three."""
    return [key for flag in flags for turn in listed(flag) for key in listed(turn, "+")]


def joined(names: Iterable[str], separator: str = ",") -> str:
    return separator.join(name.replace(separator, f"\\{separator}") for name in names)
