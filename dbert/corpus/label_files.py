"""Reads DailyDialog's label files, such as dialogues_act_train.txt, which have a line of numbers for each dialogue."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from dbert.corpus.files import File
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line, lines_in
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.errors import UserError
from dbert.storage import Location

_TOPICS = "ordinary life,school life,culture and education,attitude and emotion,relationship,tourism,health,work"
_CLASSES = {
    "act": dict(enumerate(["inform", "question", "directive", "commissive"], 1)),
    "emotion": dict(enumerate(["no emotion", "anger", "disgust", "fear", "happiness", "sadness", "surprise"])),
    "topic": dict(enumerate([*_TOPICS.split(","), "politics", "finance"], 1)),
}
_DIALOGUES = re.compile(r"(.*dialogues)(?:_text|(_train|_validation|_test))\.txt(?:\.\w+)?")
_LABELS = re.compile(rf"dialogues_({'|'.join(_CLASSES)})(_[a-z]+)?\.txt(\.\w+)?$")


def is_label_file(file: File) -> bool:
    return not file.is_explicit and bool(_LABELS.search(file.name))


def label_file_of(name: str, label_column: str) -> str | None:
    """Returns the name of the file with these labels for a DailyDialog text file, or None if there is none."""
    kind, named = label_column.strip().lower().removesuffix("s"), _DIALOGUES.fullmatch(name)
    return f"{named[1]}_{kind}{named[2] or ''}.txt" if named and kind in _CLASSES else None


def with_labels(records: Iterator[Record], file: File, label_file: str, state: ReadState) -> Iterator[Record]:
    """Adds each record's labels. The published corpus has one dialogue a label short, so one mismatch is skipped."""
    [(kind, _, _)], label_state = _LABELS.findall(label_file), replace(state, name=label_file)
    classes, lines, has_skipped = _CLASSES[kind], _read_label_lines(file, label_state), False
    for record, line in zip_longest(records, lines):
        if not (record and line):
            counts = f"{label_file} has {len(lines):,} lines, and {file.name} has {'more' if record else 'fewer'}"
            raise UserError(f"{counts} dialogues; each needs its line of labels")
        words = re.findall(r'[^\s,;"]+', line[1])
        labels = [classes.get(int(word)) if word.isdecimal() and len(word) < 3 else None for word in words]
        if not labels or None in labels:
            raise label_state.error(line[0], f"its labels are not all numbers from {min(classes)} to {max(classes)}")
        if has_skipped or kind == "topic" or len(record.value) == len(labels):
            value = {"turns": record.value, state.settings.label_column: labels[0] if kind == "topic" else labels}
            yield record._replace(value=value)
        else:
            has_skipped, problem = True, f": it has {len(record.value)} turns, and {len(labels)} labels"
            state.statistics.leave_out("bad records", f"{file.name}, line ", record.line, problem)


def _read_label_lines(file: File, state: ReadState) -> list[Line]:
    assert file.location
    name, is_in_archive = state.name.rpartition("/")[2], file.name != str(file.location)
    for location in [file.location] if is_in_archive else _find_plain_or_gzipped(file.location.beside(name)):
        for other in files_in(location, False, ReadSettings(encoding=file.encoding)):
            if other.name.startswith(state.name):
                return [line for line in lines_in(other, state) if line[1].strip()]
    raise UserError(f"{file.name} has no {name} beside it, which would hold its labels")


def _find_plain_or_gzipped(location: Location) -> list[Location]:
    for candidate in (location, Location(f"{location.url}.gz")):
        with suppress(UserError):
            return locations_in(candidate)
    return []
