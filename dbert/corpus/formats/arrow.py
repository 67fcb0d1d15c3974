"""Reads Parquet and Arrow files, with one record for each row."""

import math
import pickle
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, count, pairwise
from typing import IO, TYPE_CHECKING, Any

from dbert.corpus.dialogue import MAX_RECORD_BYTES, TOO_LONG
from dbert.corpus.formats.bounded import ROW_BYTES, Spend, bounded, pickle_unshared
from dbert.corpus.formats.records import Record

if TYPE_CHECKING:  # the child process starts sooner without them
    from dbert.corpus.files import File
    from dbert.corpus.reading import ReadState

Rows = tuple[int, bytes | None]  # the number of the first row, and the rows pickled, or None for one that is too long

_PARQUET = rb"PAR1\x15"
_ARROW_FILE = rb"ARROW1\0\0"
_ARROW_STREAM = rb"(?s)\xff{4}...\0"  # a marker, and the length of the schema
_ROWS_AT_ONCE = 64
_MAX_PIECES_OF_GROUP = 16  # each decodes the rows before its own too
_FIX = "check that it is whole, drop any huge rows or columns, or save it as JSONL"


def is_parquet(file: "File") -> bool:
    return file.starts_with(_PARQUET)


def is_arrow(file: "File") -> bool:
    return file.starts_with(_ARROW_FILE) or file.starts_with(_ARROW_STREAM)


def parquet_records(file: "File", state: "ReadState", piece: int = 0, pieces: int = 1) -> Iterator[Record]:
    return _decode_in_child(partial(_decode_parquet, piece, pieces), "Parquet", file, state)


def arrow_records(file: "File", state: "ReadState") -> Iterator[Record]:
    return _decode_in_child(_decode_arrow, "Arrow", file, state)


def _decode_in_child(decode: Any, format: str, file: "File", state: "ReadState") -> Iterator[Record]:
    with file.seekable() as stream:
        for first, rows in bounded(decode, stream, f"{file.name} as {format}", _FIX):
            if rows is None:
                state.reject(first, TOO_LONG)
            else:
                yield from map(Record, pickle.loads(rows), count(first))


def _decode_parquet(piece: int, pieces: int, stream: IO[bytes], spend: Spend) -> Iterator[Rows]:
    import pyarrow.parquet  # takes a moment, and only the child needs it

    table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    edges = [0, *accumulate(table.metadata.row_group(index).num_rows for index in range(table.num_row_groups))]
    spend(ROW_BYTES * edges[-1])
    start, end = _first_row_of_piece(piece, pieces, edges), _first_row_of_piece(piece + 1, pieces, edges)
    for index, (row, last) in enumerate(pairwise(edges)):
        if max(start, row) < min(end, last):
            for batch in table.iter_batches(_ROWS_AT_ONCE, [index], use_threads=False):
                batch.validate(full=True)
                yield from _pickle_rows(batch[max(0, start - row) : end - row], max(start, row) + 1, spend)
                if (row := row + len(batch)) >= end:
                    return


def _decode_arrow(stream: IO[bytes], spend: Spend) -> Iterator[Rows]:
    import pyarrow.ipc

    is_file = re.match(_ARROW_FILE, stream.read(8))
    stream.seek(0)
    table = pyarrow.ipc.open_file(stream) if is_file else pyarrow.ipc.open_stream(stream)
    first = 1
    for batch in map(table.get_batch, range(table.num_record_batches)) if is_file else table:
        spend(ROW_BYTES * len(batch))
        batch.validate(full=True)  # pyarrow trusts the offsets in a file, and damaged ones would give stray memory
        yield from _pickle_rows(batch, first, spend)
        first += len(batch)


def _pickle_rows(batch: Any, first: int, spend: Spend, step: int = _ROWS_AT_ONCE) -> Iterator[Rows]:
    """Pickles the rows a few at a time, or one by one where they are large."""
    for start in range(0, len(batch), step):
        rows = batch.slice(start, step)
        content = pickle_unshared(rows.to_pylist()) if step == 1 or rows.nbytes <= MAX_RECORD_BYTES else b""
        if 0 < len(content) <= MAX_RECORD_BYTES:
            yield first + start, content
        elif step > 1:
            yield from _pickle_rows(rows, first + start, spend, step=1)
        else:
            spend(len(content))
            yield first + start, None


def _first_row_of_piece(piece: int, pieces: int, edges: list[int]) -> int:
    """Returns where a piece starts: at the start of a row group, unless the group is as large as several pieces."""
    if (row := edges[-1] * piece // pieces) == edges[-1]:
        return row
    group = bisect_right(edges, row) - 1
    rows = edges[group + 1] - edges[group]
    shares = max(1, min(rows * pieces // edges[-1], _MAX_PIECES_OF_GROUP))
    step = math.ceil(rows / shares)
    return row - (row - edges[group]) % step
