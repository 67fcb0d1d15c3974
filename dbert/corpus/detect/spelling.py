"""The columns that a user's flags name, as the file spells them."""

from dataclasses import replace

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import Sample
from dbert.corpus.extract.expressions import fields_in
from dbert.corpus.formats.records import Record, keys_within
from dbert.corpus.layout import NONE, FileLayout, column, joined, keys_in, listed
from dbert.corpus.read import rows_within
from dbert.corpus.reading import NoDialogues
from dbert.errors import UserError, excerpt

_MAY_BE_RARE = ("weight_column", "split_column", "parent_column", "type_column", "context_column")
_OF_ONE = ("reply_column", "number_column", "order_by", "order_check", "id_column", *_MAY_BE_RARE[:3])
_OF_SEVERAL = ("text_column", "speaker_column", "type_column", "context_column", "dialogue_column", "replies_column")


def with_keys_as_spelt(layout: FileLayout, columns: Columns) -> FileLayout:
    """A flag may have another letter case, or a column's number."""

    def spelt(name: str) -> str:
        return names.key_named(name.strip(), columns.keys) or name if name not in columns.keys else name

    changes = {}
    for flag in (*_OF_ONE, *_OF_SEVERAL):
        if (value := getattr(layout, flag)) not in (None, NONE):
            keys = [value] if value in columns.keys else listed(value)
            changes[flag] = spelt(value) if flag in _OF_ONE else joined(map(spelt, keys))
    return replace(layout, **changes)  # type: ignore[arg-type]


def check_columns(sample: Sample, keys: list[str], layout: FileLayout, may_have_more: bool) -> None:
    """Refuses a flag that names a column which the file lacks. A nested tree may have its own at any depth."""
    may_come_later = may_have_more and layout.has_varied_keys
    for flag in () if column(layout.replies_column) else (*_OF_ONE, *_OF_SEVERAL):
        if column(getattr(sample.settings, flag)) and (value := getattr(layout, flag)):
            named = [[value]] if flag in _OF_ONE else [[name, *listed(name, "+")] for name in listed(value)]
            are_missing = [set(keys).isdisjoint(spellings) for spellings in named]
            is_missing = all(are_missing) if flag in ("text_column", "speaker_column") else any(are_missing)
            if is_missing and not (may_come_later and flag in _MAY_BE_RARE):
                raise NoDialogues(lacks(sample, flag, keys))


def with_known_keys(sample: Sample, records: list[Record], is_whole: bool, layout: FileLayout) -> FileLayout:
    """Notes the sample's keys if later records may have others, and those that flags name and the sample lacks."""
    values, may_come_later = [record.value for record in records], not is_whole and layout.has_varied_keys
    typed = keys_in(*(getattr(layout, flag) for flag in _MAY_BE_RARE if getattr(sample.settings, flag)))
    awaited = {*fields_in(layout.where), *typed * may_come_later}
    awaited -= keys_within(values) if awaited else set()
    for name in sorted(awaited & fields_in(layout.where)):
        problem = f"{sample.file.name} has no {name} for --where, in records like {excerpt(values[0])}"
        if f'"{name}"' in str(layout.where) or (sample.file.is_chosen and not may_come_later):
            raise UserError(f"{problem}; text is written in single quotes, as '{name}'")
    rows = [row for value in values for row in rows_within(value)] if may_come_later else []
    known = {key for row in rows for key in row if row[key] is not None or key not in names.PARENT}
    known_keys = frozenset(known) if may_come_later else None
    return replace(layout, known_keys=known_keys, awaited_keys=frozenset(awaited))


def lacks(sample: Sample, flag: str, keys: list[str]) -> str:
    shown = ", ".join(keys[:20]) or "none"
    return f"{sample.file.name} lacks --{flag} {getattr(sample.settings, flag)}; its columns are {shown}"
