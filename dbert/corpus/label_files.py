"""DailyDialog's labels. Beside dialogues_train.txt lies dialogues_act_train.txt, with a line of numbers a dialogue."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from dbert.corpus.files import File
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line, lines_in
from dbert.corpus.reading import Reading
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
    return not file.is_chosen and bool(_LABELS.search(file.name))


def label_file_of(name: str, label_column: str) -> str | None:
    kind, named = label_column.strip().lower().removesuffix("s"), _DIALOGUES.fullmatch(name)
    return f"{named[1]}_{kind}{named[2] or ''}.txt" if named and kind in _CLASSES else None


def with_labels(records: Iterator[Record], file: File, label_file: str, reading: Reading) -> Iterator[Record]:
    """The corpus as published has one dialogue with a label too few. A second is a bad record."""
    [(kind, _, _)], of_labels = _LABELS.findall(label_file), replace(reading, name=label_file)
    classes, lines, has_forgiven = _CLASSES[kind], _lines_beside(file, of_labels), False
    for record, line in zip_longest(records, lines):
        if not (record and line):
            raise UserError(
                f"{label_file} has {len(lines):,} lines, and {file.name} has "
                f"{'more' if record else 'fewer'} dialogues; each needs its line of labels"
            )
        words = re.findall(r'[^\s,;"]+', line[1])
        labels = [classes.get(int(word)) if word.isdecimal() and len(word) < 3 else None for word in words]
        if not labels or None in labels:
            raise of_labels.error(line[0], f"its labels are not all numbers from {min(classes)} to {max(classes)}")
        if has_forgiven or kind == "topic" or len(record.value) == len(labels):
            value = {"turns": record.value, reading.settings.label_column: labels[0] if kind == "topic" else labels}
            yield record._replace(value=value)
        else:
            has_forgiven, problem = True, f": it has {len(record.value)} turns, and {len(labels)} labels"
            reading.statistics.leave_out("bad records", f"{file.name}, line ", record.line, problem)


def _lines_beside(file: File, reading: Reading) -> list[Line]:
    assert file.location
    name, is_in_archive = reading.name.rpartition("/")[2], file.name != str(file.location)
    for location in [file.location] if is_in_archive else _files_named(file.location.beside(name)):
        for other in files_in(location, False, ReadSettings(encoding=file.encoding)):
            if other.name.startswith(reading.name):
                return [line for line in lines_in(other, reading) if line[1].strip()]
    raise UserError(f"{file.name} has no {name} beside it, which would hold its labels")


def _files_named(location: Location) -> list[Location]:
    for candidate in (location, Location(f"{location.url}.gz")):
        with suppress(UserError):
            return locations_in(candidate)
    return []
