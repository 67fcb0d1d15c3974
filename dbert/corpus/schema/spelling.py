"""The columns that a user's flags name, as the file spells them."""

from dataclasses import replace

from dbert.corpus.findings import NoDialogues, Reading
from dbert.corpus.layout import NONE, Layout, joined, listed
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.names import key_named

_OF_ONE = (
    "reply_column",
    "number_column",
    "order_by",
    "order_check",
    "id_column",
    "parent_column",
    "weight_column",
    "split_column",
)
_OF_SEVERAL = ("text_column", "speaker_column", "context_column", "dialogue_column", "replies_column")


def with_keys_as_spelt(layout: Layout, columns: Columns) -> Layout:
    """A flag may have another letter case, or a column's number."""

    def spelt(name: str) -> str:
        return key_named(name.strip(), columns.keys) or name if name not in columns.keys else name

    changes = {}
    for flag in (*_OF_ONE, *_OF_SEVERAL):
        if (value := getattr(layout, flag)) not in (None, NONE):
            names = [value] if value in columns.keys or flag in _OF_ONE else listed(value)
            changes[flag] = spelt(value) if flag in _OF_ONE else joined(map(spelt, names))
    return replace(layout, **changes)  # type: ignore[arg-type]


def check_columns(layout: Layout, records: Columns, turns: Columns, reading: Reading) -> None:
    """Refuses a flag that names no column. A nested tree has its own at any depth."""
    keys = records.keys + turns.keys
    for flag in (*_OF_ONE, *_OF_SEVERAL) if layout.replies_column in (None, NONE) else ():
        if (asked := getattr(reading.settings, flag)) in (None, NONE) or not (value := getattr(layout, flag)):
            continue
        names = [value] if flag in _OF_ONE else listed(value)
        are_there = [name in keys or set(listed(name, "+")) <= set(keys) for name in names]
        if not (any if flag in ("text_column", "speaker_column") else all)(are_there):
            raise NoDialogues(
                f"{reading.name} lacks --{flag} {asked}; its columns are {', '.join(keys[:20]) or 'none'}"
            )
