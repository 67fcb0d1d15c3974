"""DailyDialog's labels. Beside dialogues_train.txt lies dialogues_act_train.txt, with a line of numbers a dialogue."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from dbert.corpus.files import File, Files, locations_in
from dbert.corpus.findings import Reading
from dbert.corpus.layout import Layout
from dbert.corpus.readers.containers import Container
from dbert.corpus.readers.text import Line, Text
from dbert.corpus.records import Aside, Record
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


def with_label_file(container: Container, location: Location, reading: Reading) -> Container:
    """`location` is the file that is being read, or the archive that holds it."""
    kind = (reading.settings.label_column or "").strip().lower().removesuffix("s")
    if not (reading.needs_labels and kind in _CLASSES and (named := _DIALOGUES.fullmatch(reading.name))):
        return container
    wanted = f"{named[1]}_{kind}{named[2] or ''}.txt"
    holders = [location] if reading.name != str(location) else _files_named(location.beside(wanted.rpartition("/")[2]))
    for file in (file for holder in holders for file in Files(None).at(holder, is_chosen=False)):
        if file.name.startswith(wanted):
            lines = [line for line in Text(file.stream, reading).lines() if line[1].strip()]
            return _WithLabels(container, kind, lines, Reading(file.name, reading.settings, reading.findings), reading)
    raise UserError(f"{reading.name} has no {wanted.rpartition('/')[2]} beside it, which would hold its labels")


def _files_named(location: Location) -> list[Location]:
    for candidate in (location, Location(f"{location.url}.gz")):
        with suppress(UserError):
            return locations_in(candidate)
    return []


@dataclass
class _WithLabels:
    dialogues: Container
    kind: str
    lines: list[Line]
    of_labels: Reading
    of_dialogues: Reading
    is_long: bool = True

    def with_format(self, layout: Layout) -> Layout:
        return self.dialogues.with_format(layout)

    def sample(self, layout: Layout) -> list[Record]:
        return list(map(self._joined, self.dialogues.sample(layout), self.lines))

    def records(self, layout: Layout, aside: Aside) -> Iterator[Record]:
        """The corpus as published has one dialogue with a label too few. A second is a bad record."""
        has_forgiven = False
        for record, line in zip_longest(self.dialogues.records(layout, aside), self.lines):
            if not (record and line):
                raise UserError(
                    f"{self.of_labels.name} has {len(self.lines):,} lines, and {self.of_dialogues.name} has "
                    f"{'more' if record else 'fewer'} dialogues; each needs its line of labels"
                )
            turns, labels = (joined := self._joined(record, line)).value.values()
            if has_forgiven or self.kind == "topic" or len(turns) == len(labels):
                yield joined
            else:
                has_forgiven, problem = True, f": it has {len(turns)} turns, and {len(labels)} labels"
                self.of_labels.findings.leave_out(
                    "bad records", f"{self.of_dialogues.name}, line ", record.line, problem
                )

    def _joined(self, record: Record, line: Line) -> Record:
        classes, words = _CLASSES[self.kind], re.findall(r'[^\s,;"]+', line[1])
        labels = [classes.get(int(word)) if word.isdecimal() and len(word) < 3 else None for word in words]
        if not labels or None in labels:
            raise self.of_labels.error(line[0], f"its labels are not all numbers from {min(classes)} to {max(classes)}")
        key = self.of_labels.settings.label_column
        return record._replace(value={"turns": record.value, key: labels[0] if self.kind == "topic" else labels})
