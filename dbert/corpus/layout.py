"""Defines a layout: one plain value that says everything needed to read a file's dialogues."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

Format = Literal["blocks", "eou", "tabs", "json", "jsonl", "yaml", "csv", "tsv", "parquet", "arrow"]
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
        speaker_labels: Whether turns start with their speaker, as in 'A: hello' or ["A", "hello"].
        type_column: The column that tells messages from notices, such as joins and calls; or none.
        context_column: The column, or columns with commas between, with what a reply answers. a+b makes one turn.
        context_separator: What parts the turns within a context's text, such as [SEP], or \\n for a line break.
        reply_column: The column with the reply.
        dialogue_column: The column, or columns with commas between, that the rows of a dialogue share; or none.
        fill_down: Whether only a dialogue's first row has its id.
        number_column: The column that counts a dialogue's turns. Without ids, a dialogue ends where it starts again.
        order_by: The column of numbers or times that orders a dialogue's turns; or none, for the file's order.
        order_check: The column of numbers or times that the file's order must agree with.
        newest_first: Whether a dialogue's turns stand in reverse.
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
    type_column: str | None = None
    context_column: str | None = None
    context_separator: str | None = None
    reply_column: str | None = None
    dialogue_column: str | None = None
    fill_down: bool | None = None
    number_column: str | None = None
    order_by: str | None = None
    order_check: str | None = None
    newest_first: bool | None = None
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

    def with_defaults(self, **found: Any) -> Self:
        """Returns a copy in which the given values fill the fields that are still None."""
        return replace(self, **{name: value for name, value in found.items() if getattr(self, name) is None})

    @property
    def says_where_turns_are(self) -> bool:
        return bool(self.select or self.text_column or self.context_column or self.reply_column)

    @property
    def is_plain_text(self) -> bool:
        return self.format in ("blocks", "eou", "tabs")

    @property
    def has_varied_keys(self) -> bool:
        """Tells whether each record names its own keys, where a table names them once."""
        return self.format in ("json", "jsonl", "yaml")

    @property
    def is_delimited(self) -> bool:
        return self.format in ("csv", "tsv")

    @property
    def has_turn_per_row(self) -> bool:
        return not (self.select or self.context_column or self.reply_column or column(self.replies_column))

    @property
    def has_linked_rows(self) -> bool:
        """Tells whether each row is a post that names its parent."""
        return self.has_turn_per_row and bool(column(self.parent_column))

    @property
    def groups_rows(self) -> bool:
        """Tells whether a dialogue is made of several records, which do not name their parents."""
        joins_exchanges = self.reply_column and split_names(self.dialogue_column) and not (self.select or self.windows)
        return bool(self.has_turn_per_row or joins_exchanges) and not self.has_linked_rows

    @property
    def unit(self) -> str:
        """Names what the numbers in error messages count."""
        return "dialogue" if self.reader else "row" if self.format in ("parquet", "arrow") else "line"


@dataclass(frozen=True)
class TableShape:
    delimiter: str
    width: int  # the number of cells in most rows
    first_line: int  # the header's line, or else the first row's
    header: tuple[str, ...] = ()
    is_ragged: bool = False  # rows may have more cells than `width`


@dataclass(frozen=True)
class FileLayout(Layout):
    """Holds one file's layout as detection has completed it, with the details that no flag states."""

    table: TableShape | None = None
    keeps_empty_cells: bool = False  # in a table of one column, so that outputs line up with its rows
    has_rules: bool = False  # horizontal rules such as ---- separate the blocks
    is_quoted: bool = False  # the blocks are the one column of a spreadsheet
    variant: tuple[str, ...] = ()  # extra arguments for the dialect's reader
    labels_are_roles: bool = False  # only roles are speaker labels, so "Note:" is speech beside "Human:"
    system_speaks: bool = False  # "system" is a speaker, and not a prompt
    has_monologues: bool = False  # its speakers never change within a dialogue, so they name something else
    label_file: str | None = None
    has_label_vectors: bool = False  # a list such as [0, 1, 0] beside the turns is one label
    known_keys: frozenset[str] | None = None  # the sample's keys, if later records may have others
    skipped_keys: frozenset[str] = frozenset()  # the sample's keys outside `records`, which hold no dialogues
    unseen_keys: frozenset[str] = frozenset()  # the keys that flags name and the sample lacks


def as_flags(values: Mapping[str, Any]) -> str:
    words = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    return " ".join(f"--{name} {shlex.quote(word)}" for name, word in words.items() if word is not None)


def column(flag: str | None) -> str | None:
    """Returns a flag's value, or None if the flag is unset or is "none"."""
    return None if flag == NONE else flag


def split_names(flag: str | None, separator: str = ",") -> list[str]:
    """Splits a flag's value into names. A backslash escapes a separator that is part of a name."""
    names = re.split(rf"(?<!\\)\{separator}", flag) if flag and flag != NONE else []
    return [name.replace(f"\\{separator}", separator) for name in names]


def keys_in(*flags: str | None) -> list[str]:
    """Lists every key that the flags name: "history,instruction+input" names three."""
    return [key for flag in flags for turn in split_names(flag) for key in split_names(turn, "+")]


def join_names(names: Iterable[str], separator: str = ",") -> str:
    return separator.join(name.replace(separator, f"\\{separator}") for name in names)
