"""Splits a large file into pieces that tasks read in parallel. Each finds its own boundaries, so no scan is needed."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from pyzstd import SeekableZstdFile

from dbert.corpus.dialects import RECORD_DIALECTS
from dbert.corpus.dialogue import MAX_RECORD_BYTES, TOO_LONG
from dbert.corpus.files import CHUNK_BYTES, File
from dbert.corpus.formats.quoting import count_continuation_lines
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import text_in
from dbert.corpus.layout import FileLayout, column
from dbert.corpus.read import records_in
from dbert.corpus.reading import ReadState

BLOCK_BYTES = 2**21  # a piece reads here and there, and s3fs would fetch 50 MiB each time
_FAST_LEVEL = -5


def is_splittable(file: File, layout: FileLayout) -> bool:
    """Tells whether the file can be read in pieces: each record can be found and understood without earlier ones."""
    has_plain_lines = "a\n".encode(file.encoding).endswith(b"a\n") and not (layout.has_rules or layout.is_quoted)
    dialect = RECORD_DIALECTS.get(layout.dialect or "")
    is_by_lines = has_plain_lines and (layout.format == "jsonl" or layout.is_plain_text)
    is_stateless = dialect.is_stateless if dialect else not column(layout.dialect)
    return (is_by_lines or layout.format == "parquet") and is_stateless and not layout.groups_rows


def write_seekable_copy(file: File, layout: FileLayout, state: ReadState, path: Path) -> int:
    """Copies a stream to seekable zstd, since Reddit's dumps would fill a disk uncompressed. Returns the raw size."""
    size = lines = line_bytes = 0
    with SeekableZstdFile(path, "w", level_or_option=_FAST_LEVEL, max_frame_content_size=CHUNK_BYTES) as copy:
        for chunk in file.chunks():
            size, lines = size + copy.write(chunk), lines + (ends := chunk.count(b"\n") or chunk.count(b"\r"))
            line_bytes = 0 if ends or layout.format == "parquet" else line_bytes + len(chunk)
            if line_bytes > MAX_RECORD_BYTES and not state.settings.skip_bad_records:
                state.reject(lines + 1, TOO_LONG)
    return size


def piece_records(
    stream: IO[bytes], encoding: str, layout: FileLayout, index: int, count: int, state: ReadState
) -> Iterator[Record]:
    """Yields the records of piece `index` of `count`. Lines are numbered from the piece's start, except in errors."""
    size = stream.seek(0, io.SEEK_END)
    if layout.format == "parquet":
        whole = File(state.name, iter([]))
        whole.stream = stream
        return records_in(whole, layout, state, (index, count))

    def byte_range(start: int, end: int) -> File:
        def chunk(offset: int) -> bytes:
            stream.seek(offset)
            return stream.read(min(CHUNK_BYTES, end - offset))

        file = File(state.name, map(chunk, range(start, end, CHUNK_BYTES)), encoding)
        file.is_buffering = False
        return file

    start, end = (_next_boundary(size * each // count, stream, encoding, layout) for each in (index, index + 1))
    state.lines_before = lambda: sum(chunk.count("\n") for chunk in text_in(byte_range(0, start), state))
    return records_in(byte_range(start, end), layout, state)


def _next_boundary(offset: int, stream: IO[bytes], encoding: str, layout: FileLayout) -> int:
    """Returns the offset of the first boundary between records from `offset` on."""
    if not offset:
        return 0
    lines = _lines_from(offset, stream, encoding)
    cut, _ = next(lines, (offset, ""))  # the offset may lie within a line, so skip to that line's end
    if layout.format == "blocks":
        return next((end for end, text in lines if not text), None) or stream.seek(0, io.SEEK_END)
    more = 0 if layout.format == "jsonl" else count_continuation_lines(lines)
    return next(islice(_lines_from(cut, stream, encoding), more - 1, None))[0] if more else cut


def _lines_from(offset: int, stream: IO[bytes], encoding: str) -> Iterator[tuple[int, str]]:
    """Yields the end offset and the text of each line. Of a line that is far too long, only the end is kept."""
    stream.seek(offset)
    text = io.TextIOWrapper(stream, "latin-1", newline="")  # a character for each byte, which can be counted
    try:
        for line in iter(partial(text.readline, MAX_RECORD_BYTES), ""):
            offset += len(line)
            if len(line) < MAX_RECORD_BYTES or line.endswith("\n"):
                yield offset, line.encode("latin-1").decode(encoding, "replace").strip()
    finally:
        text.detach()
