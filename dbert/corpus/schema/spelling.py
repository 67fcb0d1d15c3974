"""The columns that a user's flags name, as the file spells them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from dbert.corpus.findings import NoDialogues, Reading
from dbert.corpus.layout import NONE, Layout, column, joined, listed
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
_MAY_BE_RARE = ("weight_column", "split_column", "parent_column", "context_column")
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


def stated_columns(layout: Layout, reading: Reading) -> Iterator[tuple[str, list[str]]]:
    """Each flag of the user's, with keys of which the file must have one. A nested tree has its own at any depth."""
    for flag in (*_OF_ONE, *_OF_SEVERAL) if layout.replies_column in (None, NONE) else ():
        if column(getattr(reading.settings, flag)) and (value := getattr(layout, flag)):
            names = [[value]] if flag in _OF_ONE else [[name, *listed(name, "+")] for name in listed(value)]
            are_alternatives = flag in ("text_column", "speaker_column")
            yield from [(flag, list(chain(*names)))] if are_alternatives else ((flag, keys) for keys in names)


def check_columns(layout: Layout, keys: list[str], may_come_later: bool, reading: Reading) -> None:
    for flag, names in stated_columns(layout, reading):
        if not set(names) & set(keys) and not (may_come_later and flag in _MAY_BE_RARE):
            raise lacks(flag, keys, reading)


def lacks(flag: str, keys: list[str], reading: Reading) -> NoDialogues:
    shown = ", ".join(keys[:20]) or "none"
    return NoDialogues(f"{reading.name} lacks --{flag} {getattr(reading.settings, flag)}; its columns are {shown}")
