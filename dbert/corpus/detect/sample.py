"""Provides the start of a file to detection, as lines or as records under any layout."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.files import File
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line, encoding_advice, text_in
from dbert.corpus.layout import FileLayout
from dbert.corpus.read import records_in
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.corpus.values import fraction

SAMPLE_RECORDS = 200
_HEAD_LINES = 500


class Purpose(Enum):
    TRAINING = auto()
    INFERENCE = auto()  # a dialogue needs no reply, and none is left out
    LABELLING = auto()  # like INFERENCE, but labels and splits are read too


class UnclearLayout(Exception):
    """Says why a file's layout is unclear. Its options are sets of flags, which are tried before they are suggested.

    `has_dialogues` says whether the file holds dialogues at all, and is None if only trying the options can tell.
    """

    def __init__(self, problem: str, *options: dict[str, Any], has_dialogues: bool | None = True) -> None:
        super().__init__(problem)
        self.options, self.has_dialogues = options, has_dialogues


@dataclass
class FileSample:
    file: File
    settings: ReadSettings
    purpose: Purpose

    def new_state(self, layout: FileLayout | None = None) -> ReadState:
        """Returns a state for a trial read, which skips a few bad records and logs nothing."""
        unit, statistics = layout.unit if layout else "line", Statistics(is_quiet=True)
        return ReadState(self.file.name, self.settings, statistics, unit, tolerated_errors=SAMPLE_RECORDS)

    @cached_property
    def head(self) -> list[Line]:
        """Holds the file's first lines, with their numbers."""
        text, state = "", self.new_state()
        for chunk in text_in(self.file, state):
            if len(text := text + chunk) > MAX_RECORD_CHARACTERS or text.count("\n") > _HEAD_LINES:
                text = text.rpartition("\n")[0] or text
                break
        head = list(enumerate(text.split("\n")[:_HEAD_LINES], 1))
        if fraction(lambda line: BAD_BYTE in line[1], [line for line in head if line[1].strip()]) > 0.5:
            raise state.error(next(number for number, text in head if BAD_BYTE in text), encoding_advice(state))
        return head

    @cached_property
    def texts(self) -> list[str]:
        return [text.strip() for _, text in self.head if text.strip()]

    def records(self, layout: FileLayout, most: int = SAMPLE_RECORDS) -> tuple[list[Record], bool]:
        """Returns the first records under a layout, and whether they are all that the file has."""
        first, characters = [], 0
        for record in islice(records_in(self.file, layout, state := self.new_state(layout)), most):
            first.append(record)
            if (characters := characters + len(str(record.value))) > MAX_RECORD_CHARACTERS:
                return first, False
        if not first and state.statistics.dropped["bad records"]:
            next(records_in(self.file, layout, replace(state, tolerated_errors=0)), None)  # raises the first error
        return first, len(first) < most
