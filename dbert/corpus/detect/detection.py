"""Completes the layout that a user has stated, from a sample. Where evidence is lacking, it offers flags."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.check import check_speech
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.fields import with_speech
from dbert.corpus.detect.formats import with_format
from dbert.corpus.detect.labels import apart_from_labels, with_label_file, with_label_vectors
from dbert.corpus.detect.leftovers import refuse_unread_speech
from dbert.corpus.detect.links import refuse_linked_exchanges, with_links, with_nesting
from dbert.corpus.detect.locating import with_records
from dbert.corpus.detect.marks import with_negatives, with_splits, with_types, with_weights
from dbert.corpus.detect.rows import with_dialogues_of_exchanges, with_dialogues_of_turns, with_separator
from dbert.corpus.detect.sample import Doubt, Purpose, Sample
from dbert.corpus.detect.speakers import with_labels_in_text, with_system
from dbert.corpus.detect.spelling import check_columns, with_keys_as_spelt, with_known_keys
from dbert.corpus.detect.turn_keys import turn_records, with_turn_keys
from dbert.corpus.dialects import RECORD_DIALECTS, TEXT_DIALECTS
from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.extract.expressions import condition
from dbert.corpus.extract.speech import Speech
from dbert.corpus.extract.trees import paths_in
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import NONE, FileLayout, as_flags, column
from dbert.corpus.reading import NoDialogues, OutOfOrder, Reading
from dbert.corpus.values import filled
from dbert.errors import UserError, excerpt
from dbert.messages.content import BadRecord

_MOST_CHOICES_IN_A_ROW = 3


@dataclass(frozen=True)
class Detected:
    layout: FileLayout
    dialogues: list[list[Turn]]  # of the sample, with all that is no speech left out
    is_sound: bool  # few of the sample's records are bad


def detect(sample: Sample, asked: FileLayout) -> Detected:
    """Raises `Doubt`."""
    layout, first, is_whole = _with_records(sample, asked)
    layout, records = apart_from_labels(sample, first, layout)
    meets = condition(layout.where or "`true`")
    records = [record for record in records if meets(record.value)] or records
    layout = with_label_vectors(first, _with_turns(sample, records, is_whole, layout))
    layout = with_known_keys(sample, first, is_whole, layout)
    dialogues = _read(records, layout, reading := sample.reading(layout))
    layout = with_system(dialogues, layout)
    speech = Speech(layout, replace(reading, settings=replace(sample.settings, join_turns=False)))
    spoken = [list(speech.turns(each).values()) for each in dialogues]
    if not sample.settings.skip_speech_check:
        check_speech(spoken, layout)
    bad_records = reading.statistics.dropped["bad records"]
    are_lone = all(len(each.turns) <= (sample.purpose == Purpose.TRAINING) for each in dialogues)
    if are_lone and is_whole and not (bad_records or layout.has_linked_rows or layout.where or layout.weight_column):
        raise NoDialogues(f"{sample.file.name}, read with {layout}, has no dialogue of two turns or more")
    return Detected(layout, spoken, bad_records <= len(records) / 10)


def offers(doubt: Doubt, sample: Sample, asked: FileLayout) -> list[str]:
    """Describes the flags that read the sample, each with its first dialogue. Those that read alike count as one."""
    readings: dict[str, str] = {}
    for flags, dialogues in _tried(doubt, sample, asked, ()):
        shown = f"with {as_flags(flags)}, as {excerpt(dialogues[0])}"
        readings.setdefault(str((dialogues, flags.get("weight_column"))), shown)
    return list(readings.values())


def _tried(
    doubt: Doubt, sample: Sample, asked: FileLayout, chosen: tuple[dict[str, Any], ...]
) -> Iterator[tuple[dict[str, Any], list[list[str]]]]:
    for option in filter(None, doubt.options):
        flags = {name: value for each in (*chosen, option) for name, value in each.items()}
        try:
            found = detect(replace(sample, settings=replace(sample.settings, **flags)), replace(asked, **flags))
        except Doubt as further:
            if len(chosen) + 1 < _MOST_CHOICES_IN_A_ROW and further.has_dialogues is not False:
                yield from _tried(further, sample, asked, (*chosen, option))
        except UserError:
            continue
        else:
            least = 1 + (sample.purpose == Purpose.TRAINING)
            dialogues = [[turn.text for turn in turns] for turns in found.dialogues if len(turns) >= least]
            if dialogues and found.is_sound:
                yield flags, dialogues


def _with_records(sample: Sample, asked: FileLayout) -> tuple[FileLayout, list[Record], bool]:
    """Finds all that it takes to get records. Also gives the first of them, and whether they are all."""
    if column(asked.dialect) not in (None, *TEXT_DIALECTS, *RECORD_DIALECTS):
        raise UserError(f"--dialect {asked.dialect} is not one of {', '.join([*TEXT_DIALECTS, *RECORD_DIALECTS])}")
    layout = with_label_file(sample, with_format(sample, asked))
    if layout.is_plain_text and (asked.text_column or asked.context_column or asked.reply_column):
        raise NoDialogues(f"{sample.file.name} is plain text, which has no columns")
    bare = replace(layout, dialect=None) if layout.dialect in RECORD_DIALECTS else layout
    if layout.has_varied_keys and not layout.records:
        bare = with_records(sample, bare)
    records, is_whole = sample.records(bare)
    layout, rows = replace(bare, dialect=layout.dialect), Columns([record.value for record in records]).rows
    if rows and not (layout.dialect or layout.select or layout.context_column or layout.reply_column or layout.reader):
        known = (name for name, dialect in RECORD_DIALECTS.items() if dialect.recognises(rows))
        layout = layout.filled(dialect=next(known, None))
    if dialect := RECORD_DIALECTS.get(layout.dialect or ""):
        layout = replace(layout, variant=dialect.variant(rows)).filled(**dialect.layout)
        records, is_whole = sample.records(layout)
    if not records:
        raise NoDialogues(f"{sample.file.name} has no records")
    return layout, records, is_whole


def _with_turns(sample: Sample, records: list[Record], is_whole: bool, layout: FileLayout) -> FileLayout:
    """Finds where the records have their turns, and what stands beside those."""
    values, is_training = [record.value for record in records], sample.purpose == Purpose.TRAINING
    rows = Columns(values)
    layout = stated = with_keys_as_spelt(layout, rows)
    layout = with_speech(values, with_nesting(values, layout), is_training)
    turns = Columns([]) if column(layout.replies_column) else turn_records(values, layout)
    layout = with_keys_as_spelt(layout, turns)
    check_columns(sample, rows.keys + turns.keys, layout, may_have_more=not is_whole)
    if sample.purpose != Purpose.ANSWERING:
        layout = with_splits(rows, layout)
    if is_training:
        layout = with_weights(rows, turns, layout)
    if layout.has_a_turn_a_row:
        layout = with_dialogues_of_turns(rows, records, layout, is_training)
    elif not column(layout.replies_column):
        layout = with_turn_keys(values, turns, with_links(turns, layout) if layout.select else layout)
    layout = with_types(turns if turns.rows or not layout.text_column else rows, layout)
    if is_training:
        layout = with_negatives(sample, rows, layout)
    if layout.reply_column and not layout.select:
        refuse_linked_exchanges(rows, layout)
        layout = with_dialogues_of_exchanges(rows, with_separator(rows, layout))
    layout, dialogues = _with_direction(sample, records, turns if turns.rows else rows, layout)
    refuse_unread_speech(rows, turns, [text for each in dialogues for text in each.texts], layout, stated)
    return with_labels_in_text(dialogues, layout)


def _with_direction(
    sample: Sample, records: list[Record], turns: Columns, layout: FileLayout
) -> tuple[FileLayout, list[Dialogue]]:
    """A chat whose times all run backwards is stored newest first. Also gives all the dialogues, with no filter."""
    times = filled(turns[key := layout.order_check or ""])
    may_pass_midnight = len(times) < 3 and all(":" in time[:3] for time in times)
    are_telling = key in names.TIME and len(list(groupby(times))) > len(times) / 2 and not may_pass_midnight
    for each in [layout, *[layout.filled(newest_first=True)] * are_telling]:
        try:
            bare = replace(each, weight_column=None, where=None, label_column=None)
            return each, _read(records, bare, sample.reading(layout))
        except UserError as error:
            if not isinstance(error.__cause__, OutOfOrder):
                raise
    options: list[dict[str, Any]] = [{"order_by": key}, {"newest_first": True}, {"order_by": NONE}]
    raise Doubt(f"its turns go against their {key}", *options[: 0 if layout.newest_first else None])


def _read(records: list[Record], layout: FileLayout, reading: Reading) -> list[Dialogue]:
    if not layout.has_linked_rows:
        return list(dialogues_in(records, layout, reading))
    posts, paths = list(posts_in(records, layout, reading)), []
    with suppress(BadRecord):  # it is named by its line when the file is read
        paths = [path for path in paths_in(posts, "") if len(path.turns) > 1]
    return paths + [Dialogue([post.turn]) for post in posts]
