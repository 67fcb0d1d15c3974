"""Completes the layout that a user has stated, from a sample. Where it cannot, it offers flags that it has tried."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dbert.corpus.apply.expressions import condition, fields_in
from dbert.corpus.apply.marks import wanted
from dbert.corpus.apply.posts import PostReader
from dbert.corpus.apply.transcripts import record_reader, transcripts_in
from dbert.corpus.dialects import RECORD_DIALECTS, TEXT_DIALECTS
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import SAMPLE_RECORDS, BadRecord, Doubt, NoDialogues, Reading, glimpse
from dbert.corpus.layout import NONE, Layout, as_flags, column, joined, listed
from dbert.corpus.readers.containers import Container
from dbert.corpus.records import Aside, Record
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.dialogues import with_dialogues_of_exchanges, with_dialogues_of_turns, with_separator
from dbert.corpus.schema.labels import apart_from_labels
from dbert.corpus.schema.leftovers import refuse_unread_speech
from dbert.corpus.schema.links import refuse_linked_exchanges, with_links, with_nesting
from dbert.corpus.schema.locating import with_records
from dbert.corpus.schema.negatives import with_label, with_splits, with_weights
from dbert.corpus.schema.speech import with_speech
from dbert.corpus.schema.spelling import check_columns, with_keys_as_spelt
from dbert.corpus.schema.turn_keys import turn_records, with_turn_keys
from dbert.corpus.schema.values import filled, is_id, share
from dbert.corpus.speakers import are_labelled, unnamed_turns
from dbert.corpus.trees import paths_in
from dbert.errors import UserError

_MOST_CHOICES_IN_A_ROW = 3


@dataclass(frozen=True)
class Detected:
    layout: Layout
    sample: list[Record]
    transcripts: list[Transcript]  # of the sample
    bad_records: int


def detect(container: Container, asked: Layout, reading: Reading) -> Detected:
    """Raises `Doubt`."""
    layout, sample = apart_from_labels(*_sampled(container, asked, reading), reading)
    values = [record.value for record in sample]
    records = Columns(values)
    layout = with_keys_as_spelt(layout, records)
    stated = layout
    layout = with_speech(values, with_nesting(values, layout), reading.as_contexts)
    turns = Columns([]) if column(layout.replies_column) else turn_records(values, layout)
    layout = with_keys_as_spelt(layout, turns)
    check_columns(layout, records.keys + turns.keys, keys_may_come_later(layout, sample), reading)
    if reading.needs_labels or not reading.as_contexts:
        layout = with_splits(records, layout)
    if not reading.as_contexts:  # each context gets its line
        layout = with_weights(records, turns, layout)
    if layout.has_a_turn_a_row:
        layout = _of_turns_in_rows(records, sample, layout, reading.as_contexts)
    elif not column(layout.replies_column):
        layout = with_turn_keys(records, turns, with_links(turns, layout) if layout.select else layout)
    if not reading.as_contexts:
        layout = with_label(sample, layout)
    if layout.reply_column and not layout.select:
        layout = with_separator(records, layout)
        refuse_linked_exchanges(records, layout)
        layout = with_dialogues_of_exchanges(records, [_read_one(row, layout) for row in records.rows], layout)
    transcripts = _read(sample, layout, trial := reading.trial())
    unfiltered = replace(layout, weight_column=None, where=None)
    everything = transcripts if unfiltered == layout else _read(sample, unfiltered, reading.trial())
    refuse_unread_speech(records, turns, [turn for each in everything for turn in each.turns], layout, stated)
    if layout.speaker_column != NONE and are_labelled(unnamed_turns(transcripts)):
        layout = layout.filled(speaker_labels=True)
    return Detected(layout, sample, transcripts, trial.findings.dropped["bad records"])


def keys_may_come_later(layout: Layout, sample: list[Record]) -> bool:
    is_uniform = layout.dialect or layout.format not in ("json", "jsonl", None)
    return len(sample) >= SAMPLE_RECORDS - 1 and not is_uniform


def records_of(container: Container, layout: Layout, reading: Reading, aside: Aside) -> Iterator[Record]:
    return in_dialect(container.records(layout, aside), layout, reading)


def refusal(doubt: Doubt, container: Container, asked: Layout, reading: Reading) -> UserError:
    readings: dict[str, str] = {}  # flags that give the same dialogues are one reading
    for flags, dialogues in tried(doubt, container, asked, reading):
        shown = f"with {as_flags(flags)}, as {glimpse(dialogues[0])}"
        readings.setdefault(str((dialogues, flags.get("weight_column"))), shown)
    choices = "; or ".join(readings.values())
    if len(readings) > 1:
        message = f"{reading.name} can be read in more than one way, since {doubt}. Choose: {choices}"
    elif readings:
        message = f"{reading.name} was not read, since {doubt}. It can be read {choices}"
    else:
        message = f"{reading.name} was not read, since {doubt}. If it holds dialogues, your own --reader can read it"
    return UserError(message) if doubt.has_dialogues else NoDialogues(message)


def tried(
    doubt: Doubt, container: Container, asked: Layout, reading: Reading, chosen: tuple[dict[str, Any], ...] = ()
) -> Iterator[tuple[dict[str, Any], list[list[str]]]]:
    """The options that read the sample as dialogues, with what each gives."""
    for option in filter(None, doubt.options):
        flags = {name: value for each in (*chosen, option) for name, value in each.items()}
        try:
            found = detect(container, replace(asked, **flags), reading)
        except Doubt as further:
            if len(chosen) + 1 < _MOST_CHOICES_IN_A_ROW and further.has_dialogues:
                yield from tried(further, container, asked, reading, (*chosen, option))
        except UserError:
            continue
        else:
            dialogues = [filled(each.turns) for each in found.transcripts]
            dialogues = [turns for turns in dialogues if len(turns) > (not reading.as_contexts)]
            is_sound = found.bad_records <= len(found.sample) / 10
            if dialogues and is_sound and share(is_id, [turn for turns in dialogues for turn in turns]) < 0.2:
                yield flags, dialogues


def _sampled(container: Container, asked: Layout, reading: Reading) -> tuple[Layout, list[Record]]:
    """With all that it takes to get records, and the first of those that meet `--where`."""
    if column(asked.dialect) not in (None, *TEXT_DIALECTS, *RECORD_DIALECTS):
        raise UserError(f"--dialect {asked.dialect} is not one of {', '.join([*TEXT_DIALECTS, *RECORD_DIALECTS])}")
    layout = container.with_format(asked)
    if layout.format in ("json", "jsonl") and not layout.records:
        layout = with_records([record.value for record in container.sample(layout)], layout, container.is_long)
    sample = container.sample(layout)
    rows = Columns([record.value for record in sample]).rows
    if rows and not (layout.dialect or layout.select or layout.context_column or layout.reply_column or layout.reader):
        names = (name for name, dialect in RECORD_DIALECTS.items() if dialect.recognises(rows))
        layout = layout.filled(dialect=next(names, None))
    if dialect := (TEXT_DIALECTS | RECORD_DIALECTS).get(layout.dialect or ""):
        layout, sample = layout.filled(**dialect.layout), list(in_dialect(iter(sample), layout, reading.trial()))
    if not sample:
        raise NoDialogues(f"{reading.name} has no records")
    if layout.format in ("blocks", "eou", "tabs") and asked.says_where_turns_are and asked.select != "@":
        raise NoDialogues(f"{reading.name} is plain text, which has no records for --select and no columns")
    if not layout.where:
        return layout, sample
    for name in sorted(fields_in(layout.where)):
        if not any(f"{name!r}:" in repr(record.value) for record in sample):
            problem = f"{reading.name} has no {name} for --where, in records like {glimpse(sample[0].value)}"
            if reading.is_chosen and not keys_may_come_later(layout, sample):
                raise UserError(problem)
            reading.findings.warn("no field for --where", problem)
    meets = condition(layout.where)
    return layout, [record for record in sample if meets(record.value)] or sample


def in_dialect(records: Iterator[Record], layout: Layout, reading: Reading) -> Iterator[Record]:
    dialect = RECORD_DIALECTS.get(layout.dialect or "")
    return dialect.records(records, reading) if dialect else records


def _of_turns_in_rows(rows: Columns, sample: list[Record], layout: Layout, as_contexts: bool) -> Layout:
    taken = [*listed(layout.text_column), layout.weight_column or "", layout.split_column or ""]
    speakers = rows.speakers(beside=taken) or [key for key in rows.keys if key not in taken and rows.alternates(key)]
    layout = with_links(rows, layout.filled(speaker_column=joined(speakers[:1]) or None))
    has_empty_rows = layout.is_delimited and len({record.path for record in sample}) > 1
    return layout if layout.has_linked_rows else with_dialogues_of_turns(rows, layout, has_empty_rows, as_contexts)


def _read_one(row: Any, layout: Layout) -> Transcript:
    with suppress(BadRecord):
        return record_reader(layout)(row, "")[0]
    return Transcript([])


def _read(sample: list[Record], layout: Layout, reading: Reading) -> list[Transcript]:
    if not layout.has_linked_rows:
        return list(transcripts_in(sample, layout, reading))
    posts = list(PostReader(layout).of_rows(wanted(sample, layout, reading), reading))
    with suppress(BadRecord):  # it is named by its line when the file is read
        if paths := [path for path in paths_in(posts, "") if len(path.turns) > 1]:
            return paths + [Transcript([post.text]) for post in posts]
    return [Transcript([post.text], [post.speaker] if post.speaker else None) for post in posts]
