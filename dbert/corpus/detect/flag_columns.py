"""Matches the columns that a user's flags name to the keys that the file has."""

from dataclasses import replace

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import FileSample
from dbert.corpus.extract.expressions import fields_in
from dbert.corpus.formats.records import Record, keys_within
from dbert.corpus.layout import NONE, FileLayout, column, join_names, keys_in, split_names
from dbert.corpus.read import record_and_turns
from dbert.corpus.reading import NoDialogues
from dbert.errors import UserError, excerpt

_MAY_BE_RARE = ("weight_column", "split_column", "parent_column", "type_column", "context_column")
_KEY_FLAGS = ("reply_column", "number_column", "order_by", "order_check", "id_column", *_MAY_BE_RARE[:3])
_LIST_FLAGS = ("text_column", "speaker_column", "type_column", "context_column", "dialogue_column", "replies_column")


def with_actual_keys(layout: FileLayout, columns: Columns) -> FileLayout:
    """Replaces each column in the flags by the file's own key, since a flag may use another case or a number."""

    def actual_key(name: str) -> str:
        return names.key_named(name.strip(), columns.keys) or name if name not in columns.keys else name

    changes = {}
    for flag in (*_KEY_FLAGS, *_LIST_FLAGS):
        if (value := getattr(layout, flag)) not in (None, NONE):
            keys = [value] if value in columns.keys else split_names(value)
            changes[flag] = actual_key(value) if flag in _KEY_FLAGS else join_names(map(actual_key, keys))
    return replace(layout, **changes)  # type: ignore[arg-type]


def check_columns(sample: FileSample, keys: list[str], layout: FileLayout, may_have_more: bool) -> None:
    """Refuses a flag that names a column which the file lacks. Nested trees are exempt: keys may be at any depth."""
    may_come_later = may_have_more and layout.has_varied_keys
    for flag in () if column(layout.replies_column) else (*_KEY_FLAGS, *_LIST_FLAGS):
        if column(getattr(sample.settings, flag)) and (value := getattr(layout, flag)):
            spellings = [[name, *split_names(name, "+")] for name in split_names(value)]
            named = [[value]] if flag in _KEY_FLAGS else spellings
            are_missing = [set(keys).isdisjoint(each) for each in named]
            is_missing = all(are_missing) if flag in ("text_column", "speaker_column") else any(are_missing)
            if is_missing and not (may_come_later and flag in _MAY_BE_RARE):
                raise NoDialogues(missing_column_message(sample, flag, keys))


def with_known_keys(sample: FileSample, records: list[Record], is_whole: bool, layout: FileLayout) -> FileLayout:
    """Records the sample's keys if later records may have others, and the keys that flags name but the sample lacks."""
    values, may_come_later = [record.value for record in records], not is_whole and layout.has_varied_keys
    typed = keys_in(*(getattr(layout, flag) for flag in _MAY_BE_RARE if getattr(sample.settings, flag)))
    unseen = {*fields_in(layout.where), *typed * may_come_later}
    unseen -= keys_within(values) if unseen else set()
    for name in sorted(unseen & fields_in(layout.where)):
        problem = f"{sample.file.name} has no {name} for --where, in records like {excerpt(values[0])}"
        if f'"{name}"' in str(layout.where) or (sample.file.is_explicit and not may_come_later):
            raise UserError(f"{problem}; text is written in single quotes, as '{name}'")
    rows = [row for value in values for row in record_and_turns(value)] if may_come_later else []
    known = {key for row in rows for key in row if row[key] is not None or key not in names.PARENT}
    known_keys = frozenset(known) if may_come_later else None
    return replace(layout, known_keys=known_keys, unseen_keys=frozenset(unseen))


def missing_column_message(sample: FileSample, flag: str, keys: list[str]) -> str:
    shown = ", ".join(keys[:20]) or "none"
    return f"{sample.file.name} lacks --{flag} {getattr(sample.settings, flag)}; its columns are {shown}"
