"""Cuts a large file into pieces that tasks can read. Each piece finds its own ends, so no pass need find them all."""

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
from dbert.corpus.formats.quoting import lines_of_earlier_rows
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import text_in
from dbert.corpus.layout import FileLayout, column
from dbert.corpus.read import records_in
from dbert.corpus.reading import Reading

BLOCK_BYTES = 2**21  # a piece reads here and there, and s3fs would fetch 50 MiB each time
_FAST = -5


def allows_cuts(file: File, layout: FileLayout) -> bool:
    """Tells whether any record can be found without those before it, and means the same without them."""
    has_plain_lines = "a\n".encode(file.encoding).endswith(b"a\n") and not (layout.has_rules or layout.is_quoted)
    dialect = RECORD_DIALECTS.get(layout.dialect or "")
    return (
        (layout.format == "parquet" or ((layout.format == "jsonl" or layout.is_plain_text) and has_plain_lines))
        and (dialect.is_stateless if dialect else not column(layout.dialect))
        and not layout.groups_rows
    )


def write_seekable(file: File, layout: FileLayout, reading: Reading, path: Path) -> int:
    """Copies a file that can be read only once, and returns its size. Reddit's dumps would fill a disk if plain."""
    size = lines = unended = 0
    with SeekableZstdFile(path, "w", level_or_option=_FAST, max_frame_content_size=CHUNK_BYTES) as copy:
        for chunk in file.chunks():
            size, lines = size + copy.write(chunk), lines + (ends := chunk.count(b"\n") or chunk.count(b"\r"))
            unended = 0 if ends or layout.format == "parquet" else unended + len(chunk)
            if unended > MAX_RECORD_BYTES and not reading.settings.skip_bad_records:
                reading.reject(lines + 1, TOO_LONG)
    return size


def piece_records(
    stream: IO[bytes], encoding: str, layout: FileLayout, index: int, count: int, reading: Reading
) -> Iterator[Record]:
    """Lines are numbered from the piece's start, except in errors."""
    size = stream.seek(0, io.SEEK_END)
    if layout.format == "parquet":
        whole = File(reading.name, iter([]))
        whole.stream = stream
        return records_in(whole, layout, reading, (index, count))

    def between(start: int, end: int) -> File:
        def chunk(offset: int) -> bytes:
            stream.seek(offset)
            return stream.read(min(CHUNK_BYTES, end - offset))

        file = File(reading.name, map(chunk, range(start, end, CHUNK_BYTES)), encoding)
        file.is_sampled = False
        return file

    start, end = (_cut_after(size * each // count, stream, encoding, layout) for each in (index, index + 1))
    reading.lines_before = lambda: sum(chunk.count("\n") for chunk in text_in(between(0, start), reading))
    return records_in(between(start, end), layout, reading)


def _cut_after(offset: int, stream: IO[bytes], encoding: str, layout: FileLayout) -> int:
    """Finds the first end of a record from here on."""
    if not offset:
        return 0
    lines = _lines_from(offset, stream, encoding)
    cut, _ = next(lines, (offset, ""))  # which may be the rest of a line
    if layout.format == "blocks":
        return next((end for end, text in lines if not text), None) or stream.seek(0, io.SEEK_END)
    more = 0 if layout.format == "jsonl" else lines_of_earlier_rows(lines)
    return next(islice(_lines_from(cut, stream, encoding), more - 1, None))[0] if more else cut


def _lines_from(offset: int, stream: IO[bytes], encoding: str) -> Iterator[tuple[int, str]]:
    """Yields where each line ends, and its text. Only the end of a line that is far too long is kept."""
    stream.seek(offset)
    text = io.TextIOWrapper(stream, "latin-1", newline="")  # a character for each byte, which can be counted
    try:
        for line in iter(partial(text.readline, MAX_RECORD_BYTES), ""):
            offset += len(line)
            if len(line) < MAX_RECORD_BYTES or line.endswith("\n"):
                yield offset, line.encode("latin-1").decode(encoding, "replace").strip()
    finally:
        text.detach()
