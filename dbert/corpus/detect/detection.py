"""Completes the layout that a user has stated, from a sample of the file. If evidence is lacking, it suggests flags."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.fields import with_turn_source
from dbert.corpus.detect.filter_columns import with_negatives, with_splits, with_types, with_weights
from dbert.corpus.detect.flag_columns import check_columns, with_actual_keys, with_known_keys
from dbert.corpus.detect.formats import with_format
from dbert.corpus.detect.labels import hide_labels, with_label_file, with_label_vectors
from dbert.corpus.detect.links import refuse_linked_exchanges, with_links, with_nesting
from dbert.corpus.detect.record_path import with_record_path
from dbert.corpus.detect.rows import with_exchange_grouping, with_separator, with_turn_grouping
from dbert.corpus.detect.sample import FileSample, Purpose, UnclearLayout
from dbert.corpus.detect.speakers import with_monologues, with_speaker_labels, with_system_role
from dbert.corpus.detect.speech_check import check_speech
from dbert.corpus.detect.turn_keys import turn_objects, with_turn_keys
from dbert.corpus.detect.unread_speech import refuse_unread_speech
from dbert.corpus.dialects import RECORD_DIALECTS, TEXT_DIALECTS
from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.extract.expressions import compile_where
from dbert.corpus.extract.trees import paths_in
from dbert.corpus.extract.turn_filter import TurnFilter
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import NONE, FileLayout, as_flags, column
from dbert.corpus.reading import NoDialogues, OutOfOrder, ReadState
from dbert.corpus.values import non_empty
from dbert.errors import UserError, excerpt
from dbert.messages.content import BadRecord

_MAX_CHOICES_IN_A_ROW = 3


@dataclass(frozen=True)
class Detection:
    layout: FileLayout
    dialogues: list[list[Turn]]  # the sample's dialogues, with only their speech
    is_mostly_valid: bool  # few of the sample's records are bad


def detect(sample: FileSample, asked: FileLayout) -> Detection:
    """Returns the complete layout and the sample's dialogues, or raises `UnclearLayout` or `NoDialogues`."""
    layout, first, is_whole = _detect_records(sample, asked)
    layout, records = hide_labels(sample, first, layout)
    meets = compile_where(layout.where or "`true`")
    records = [record for record in records if meets(record.value)] or records
    layout = with_label_vectors(first, _with_columns(sample, records, is_whole, layout))
    layout = with_known_keys(sample, first, is_whole, layout)
    dialogues = _sample_dialogues(records, layout, state := sample.new_state(layout))
    layout = with_system_role(dialogues, layout)
    turn_filter = TurnFilter(layout, replace(state, settings=replace(sample.settings, join_turns=False)))
    spoken = [list(turn_filter.spoken_turns(each).values()) for each in dialogues]
    if not sample.settings.skip_speech_check:
        check_speech(spoken, layout)
    bad_records = state.statistics.dropped["bad records"]
    are_lone = all(len(each.turns) <= (sample.purpose == Purpose.TRAINING) for each in dialogues)
    if are_lone and is_whole and not (bad_records or layout.has_linked_rows or layout.where or layout.weight_column):
        raise NoDialogues(f"{sample.file.name}, read with {layout}, has no dialogue of two turns or more")
    return Detection(with_monologues(spoken, layout), spoken, bad_records <= len(records) / 10)


def suggest_flags(unclear: UnclearLayout, sample: FileSample, asked: FileLayout) -> list[str]:
    """Describes each set of flags that reads the sample, with its first dialogue. Sets that read alike count once."""
    suggestions: dict[str, str] = {}
    for flags, dialogues in _try_options(unclear, sample, asked, ()):
        shown = f"with {as_flags(flags)}, as {excerpt(dialogues[0])}"
        suggestions.setdefault(str((dialogues, flags.get("weight_column"))), shown)
    return list(suggestions.values())


def _try_options(
    unclear: UnclearLayout, sample: FileSample, asked: FileLayout, chosen: tuple[dict[str, Any], ...]
) -> Iterator[tuple[dict[str, Any], list[list[str]]]]:
    """Yields the options that work, with their dialogues. An option that is unclear too is combined with others."""
    for option in filter(None, unclear.options):
        flags = {name: value for each in (*chosen, option) for name, value in each.items()}
        try:
            found = detect(replace(sample, settings=replace(sample.settings, **flags)), replace(asked, **flags))
        except UnclearLayout as further:
            if len(chosen) + 1 < _MAX_CHOICES_IN_A_ROW and further.has_dialogues is not False:
                yield from _try_options(further, sample, asked, (*chosen, option))
        except UserError:
            continue
        else:
            least = 1 + (sample.purpose == Purpose.TRAINING)
            dialogues = [[turn.text for turn in turns] for turns in found.dialogues if len(turns) >= least]
            if dialogues and found.is_mostly_valid:
                yield flags, dialogues


def _detect_records(sample: FileSample, asked: FileLayout) -> tuple[FileLayout, list[Record], bool]:
    """Detects the format, dialect and record path. Returns the layout, the first records, and whether that is all."""
    if column(asked.dialect) not in (None, *TEXT_DIALECTS, *RECORD_DIALECTS):
        raise UserError(f"--dialect {asked.dialect} is not one of {', '.join([*TEXT_DIALECTS, *RECORD_DIALECTS])}")
    layout = with_label_file(sample, with_format(sample, asked))
    if layout.is_plain_text and (asked.text_column or asked.context_column or asked.reply_column):
        raise NoDialogues(f"{sample.file.name} is plain text, which has no columns")
    bare = replace(layout, dialect=None) if layout.dialect in RECORD_DIALECTS else layout
    if layout.has_varied_keys and not layout.records:
        bare = with_record_path(sample, bare)
    records, is_whole = sample.records(bare)
    layout, rows = replace(bare, dialect=layout.dialect), Columns([record.value for record in records]).rows
    if rows and not (layout.dialect or layout.select or layout.context_column or layout.reply_column or layout.reader):
        known = (name for name, dialect in RECORD_DIALECTS.items() if dialect.recognises(rows))
        layout = layout.with_defaults(dialect=next(known, None))
    if dialect := RECORD_DIALECTS.get(layout.dialect or ""):
        layout = replace(layout, variant=dialect.variant(rows)).with_defaults(**dialect.layout)
        records, is_whole = sample.records(layout)
    if not records:
        raise NoDialogues(f"{sample.file.name} has no records")
    return layout, records, is_whole


def _with_columns(sample: FileSample, records: list[Record], is_whole: bool, layout: FileLayout) -> FileLayout:
    """Detects where the records hold their turns, and the columns of speakers, order, splits and weights."""
    values, is_training = [record.value for record in records], sample.purpose == Purpose.TRAINING
    rows = Columns(values)
    layout = stated = with_actual_keys(layout, rows)
    layout = with_turn_source(values, with_nesting(values, layout), is_training)
    turns = Columns([]) if column(layout.replies_column) else turn_objects(values, layout)
    layout = with_actual_keys(layout, turns)
    check_columns(sample, rows.keys + turns.keys, layout, may_have_more=not is_whole)
    if sample.purpose != Purpose.INFERENCE:
        layout = with_splits(rows, layout)
    if is_training:
        layout = with_weights(rows, turns, layout)
    if layout.has_turn_per_row:
        layout = with_turn_grouping(rows, records, layout, is_training)
    elif not column(layout.replies_column):
        layout = with_turn_keys(values, turns, with_links(turns, layout) if layout.select else layout)
    layout = with_types(turns if turns.rows or not layout.text_column else rows, layout)
    if is_training:
        layout = with_negatives(sample, rows, layout)
    if layout.reply_column and not layout.select:
        refuse_linked_exchanges(rows, layout)
        layout = with_exchange_grouping(rows, with_separator(rows, layout))
    layout, dialogues = _detect_direction(sample, records, turns if turns.rows else rows, layout)
    refuse_unread_speech(rows, turns, [text for each in dialogues for text in each.texts], layout, stated)
    return with_speaker_labels(dialogues, layout)


def _detect_direction(
    sample: FileSample, records: list[Record], turns: Columns, layout: FileLayout
) -> tuple[FileLayout, list[Dialogue]]:
    """Sets `newest_first` if all times run backwards. Also returns the sample's dialogues, read without filters."""
    times = non_empty(turns[key := layout.order_check or ""])
    may_pass_midnight = len(times) < 3 and all(":" in time[:3] for time in times)
    times_show_order = key in names.TIME and len(list(groupby(times))) > len(times) / 2 and not may_pass_midnight
    for each in [layout, *[layout.with_defaults(newest_first=True)] * times_show_order]:
        try:
            bare = replace(each, weight_column=None, where=None, label_column=None)
            return each, _sample_dialogues(records, bare, sample.new_state(layout))
        except UserError as error:
            if not isinstance(error.__cause__, OutOfOrder):
                raise
    options: list[dict[str, Any]] = [{"order_by": key}, {"newest_first": True}, {"order_by": NONE}]
    raise UnclearLayout(f"its turns go against their {key}", *options[: 0 if layout.newest_first else None])


def _sample_dialogues(records: list[Record], layout: FileLayout, state: ReadState) -> list[Dialogue]:
    if not layout.has_linked_rows:
        return list(dialogues_in(records, layout, state))
    posts, paths = list(posts_in(records, layout, state)), []
    with suppress(BadRecord):  # the full read reports it, with its line
        paths = [path for path in paths_in(posts, "") if len(path.turns) > 1]
    return paths + [Dialogue([post.turn]) for post in posts]
