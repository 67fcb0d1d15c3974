"""The start of a file, as text or as records under any layout."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.files import File
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import FLAW, Line, text_in, wrong_encoding
from dbert.corpus.layout import FileLayout
from dbert.corpus.read import records_in
from dbert.corpus.reading import Reading
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.corpus.values import share

SAMPLE_RECORDS = 200
_HEAD_LINES = 500


class Purpose(Enum):
    TRAINING = auto()
    ANSWERING = auto()  # a dialogue needs no reply, and none is left out
    LABELLING = auto()  # the same, with the labels and the splits


class Doubt(Exception):
    """Says why a file's layout is not clear, with flags that might settle it. They are tried before they are offered.

    `has_dialogues` is None if only such a trial can tell.
    """

    def __init__(self, problem: str, *options: dict[str, Any], has_dialogues: bool | None = True) -> None:
        super().__init__(problem)
        self.options, self.has_dialogues = options, has_dialogues


@dataclass
class Sample:
    file: File
    settings: ReadSettings
    purpose: Purpose

    def reading(self, layout: FileLayout | None = None) -> Reading:
        """It passes over a few bad records, and tells the user nothing."""
        unit = layout.unit if layout else "line"
        return Reading(self.file.name, self.settings, Statistics(is_quiet=True), unit, patience=SAMPLE_RECORDS)

    @cached_property
    def head(self) -> list[Line]:
        text, reading = "", self.reading()
        for chunk in text_in(self.file, reading):
            if len(text := text + chunk) > MAX_RECORD_CHARACTERS or text.count("\n") > _HEAD_LINES:
                text = text.rpartition("\n")[0] or text
                break
        head = list(enumerate(text.split("\n")[:_HEAD_LINES], 1))
        if share(lambda line: FLAW in line[1], [line for line in head if line[1].strip()]) > 0.5:
            raise reading.error(next(number for number, text in head if FLAW in text), wrong_encoding(reading))
        return head

    @property
    def texts(self) -> list[str]:
        return [text.strip() for _, text in self.head if text.strip()]

    def records(self, layout: FileLayout, most: int = SAMPLE_RECORDS) -> tuple[list[Record], bool]:
        """Gives the first records, and whether they are all."""
        first, characters = [], 0
        for record in islice(records_in(self.file, layout, reading := self.reading(layout)), most):
            first.append(record)
            if (characters := characters + len(str(record.value))) > MAX_RECORD_CHARACTERS:
                return first, False
        if not first and reading.statistics.dropped["bad records"]:
            next(records_in(self.file, layout, replace(reading, patience=0)), None)  # which raises, with the cause
        return first, len(first) < most
