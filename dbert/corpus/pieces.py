"""A file, or one of the pieces that it is cut into. Each piece finds its own ends, so no pass need find them all."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from dbert.corpus.apply.transcripts import groups_rows, transcripts_in
from dbert.corpus.dialects import RECORD_DIALECTS
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import Reading, head_of
from dbert.corpus.layout import column
from dbert.corpus.opened import Opened
from dbert.corpus.readers.arrow import parquet_records
from dbert.corpus.readers.containers import LINE_FORMATS, TextFile, line_records
from dbert.corpus.readers.quoting import lines_of_earlier_rows
from dbert.corpus.readers.text import chunks_between, lines_in
from dbert.corpus.records import Record
from dbert.corpus.schema.detection import in_dialect
from dbert.corpus.schema.locating import watching_asides
from dbert.storage import Location

BLOCK_BYTES = 2**21  # a piece reads here and there, and s3fs would fetch 50 MiB each time
_MOST_RECORDS_IN_HEAD = 50_000  # every piece reads them
_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_SEARCHED_BYTES = 2**16


@dataclass(frozen=True)
class Piece:
    """The pieces of a file that turns out not to allow cuts are empty, but for the first, which has it all."""

    source: Location
    location: Location
    is_among_others: bool
    index: int = 0
    count: int = 1

    @property
    def is_chosen(self) -> bool:
        return self.location == self.source


def allows_cuts(opened: Opened) -> bool:
    """Whether any record can be found without those before it, and means the same without them."""
    layout, settings, dialect = opened.layout, opened.reading.settings, column(opened.layout.dialect)
    has_lines = (
        isinstance(opened.container, TextFile)
        and layout.format in LINE_FORMATS
        and codecs.lookup(settings.encoding).name in ("utf-8", "utf-8-sig")
    )
    is_plain = not dialect or (dialect in RECORD_DIALECTS and RECORD_DIALECTS[dialect].is_stateless)
    are_trees = column(layout.replies_column) or column(layout.parent_column)  # named by their place in the file
    return (
        (has_lines or layout.format == "parquet")
        and is_plain
        and not (settings.reader or opened.file.wrappings or are_trees or groups_rows(layout) or opened.awaits_keys)
        and not opened.reading.findings.dropped  # from the sample, which every piece would count again
    )


class Cut:
    """A piece of a file that allows cuts, read through a stream of its own. Its lines are numbered from 1."""

    def __init__(self, piece: Piece, opened: Opened, stream: io.BufferedReader) -> None:
        self._piece, self._opened, self._stream = piece, opened, stream
        self._size = stream.seek(0, io.SEEK_END)
        self.lines = 0

    def head(self) -> list[Transcript] | None:
        """The first transcripts of the whole file. None if they lie too far apart."""
        trial = self._opened.reading.trial()
        records = self._records(0, 1, trial)
        near = islice(records, _MOST_RECORDS_IN_HEAD)
        head = head_of(transcripts_in(near, self._opened.layout, trial), Transcript.characters)
        dropped = dict.fromkeys(trial.findings.dropped, 0)
        if not next(near, None) and next(records, None):
            return None
        self._opened.reading.findings.dropped.update(dropped)  # the report lists them as a whole reading meets them
        return head

    def records(self) -> Iterator[Record]:
        self.lines = 0
        return self._records(self._piece.index, self._piece.count, self._opened.reading)

    def _records(self, index: int, count: int, reading: Reading) -> Iterator[Record]:
        layout = self._opened.layout
        if layout.format == "parquet":
            records = parquet_records(replace(self._opened.file, stream=self._stream), reading, index, count)
        else:
            start, end = (self._cut_near(self._size * each // count) for each in (index, index + 1))
            reading.lines_before = lambda: sum(chunk.count("\n") for chunk in chunks_between(self._stream, 0, start))
            lines = lines_in(self._counted(chunks_between(self._stream, start, end)), reading)
            records = line_records(lines, layout, reading, watching_asides(layout, reading))
        return in_dialect(records, layout, reading)

    def _counted(self, chunks: Iterator[str]) -> Iterator[str]:
        for chunk in chunks:
            self.lines += chunk.count("\n")
            yield chunk

    def _cut_near(self, offset: int) -> int:
        """The first end of a record from here on."""
        if offset in (0, self._size):
            return offset
        ends = self._line_ends(offset)
        cut = next(ends, self._size)
        if self._opened.layout.format == "jsonl":
            return cut
        lines = lines_in(chunks_between(self._stream, cut, self._size), self._opened.reading.trial())
        more = lines_of_earlier_rows((number, text.strip()) for number, text in lines)
        return next(islice(ends, more - 1, None), self._size) if more else cut

    def _line_ends(self, offset: int) -> Iterator[int]:
        for start in range(offset, self._size, _SEARCHED_BYTES):
            self._stream.seek(start)
            ends = _LINE_END.finditer(self._stream.read(_SEARCHED_BYTES + 1))  # and the byte that may follow a CR
            yield from (start + end.end() for end in ends if end.start() < _SEARCHED_BYTES)
