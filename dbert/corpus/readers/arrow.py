"""Parquet and Arrow to records, a row each. pyarrow takes a moment to import, and few files need it."""

import io
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import IO, Any

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.files import File
from dbert.corpus.findings import Reading
from dbert.corpus.records import Record
from dbert.errors import UserError, one_line

_PARQUET = rb"PAR1\x15"
_ARROW_FILE = rb"ARROW1\0\0"
_ARROW_STREAM = rb"(?s)\xff{4}...\0"  # a marker, and the length of the schema
_ROWS_AT_ONCE = 64
_MOST_PIECES_OF_GROUP = 16  # each decodes the rows before its own too
_MOST_RECORD_BYTES = 4 * MAX_RECORD_CHARACTERS
# A page of Parquet is inflated whole. Writers aim at 1 to 100 MB, and speech does not shrink to a tenth.
_LARGE_PAGE_BYTES = 2**27
_MOST_INFLATION = 10
_INFLATED_SIZE, _STORED_SIZE = 2, 3  # fields of PageHeader in parquet.thrift
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12  # the types in it


def is_parquet(file: File) -> bool:
    return file.starts_with(_PARQUET)


def is_arrow(file: File) -> bool:
    return file.starts_with(_ARROW_FILE) or file.starts_with(_ARROW_STREAM)


def parquet_records(file: File, reading: Reading, piece: int = 0, pieces: int = 1) -> Iterator[Record]:
    import pyarrow.parquet

    with _reading_as("Parquet", file), file.seekable() as stream:
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
        edges = [0, *accumulate(group.num_rows for group in groups)]
        start, end = _cut_before(piece, pieces, edges), _cut_before(piece + 1, pieces, edges)
        for index, (first, last) in enumerate(pairwise(edges)):
            if own := range(max(start, first), min(end, last)):
                _refuse_oversized_pages(groups[index], stream, first + 1, reading)
                batches = table.iter_batches(_ROWS_AT_ONCE, [index], use_threads=False)
                yield from _rows(_between(batches, own.start - first, own.stop - first), own.start + 1, reading)


def arrow_records(file: File, reading: Reading) -> Iterator[Record]:
    import pyarrow.ipc

    with _reading_as("Arrow", file):
        if file.starts_with(_ARROW_FILE):
            with file.seekable() as stream:
                table = pyarrow.ipc.open_file(stream)
                yield from _rows(map(table.get_batch, range(table.num_record_batches)), 1, reading)
        else:
            yield from _rows(pyarrow.ipc.open_stream(file.stream), 1, reading)


@contextmanager
def _reading_as(format: str, file: File) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"cannot read {file.name} as {format}: {one_line(error)}") from error


def _cut_before(piece: int, pieces: int, edges: list[int]) -> int:
    """A row that starts a group, unless the group is as large as several pieces."""
    if (row := edges[-1] * piece // pieces) == edges[-1]:
        return row
    group = bisect_right(edges, row) - 1
    rows = edges[group + 1] - edges[group]
    shares = max(1, min(rows * pieces // edges[-1], _MOST_PIECES_OF_GROUP))
    step = math.ceil(rows / shares)
    return row - (row - edges[group]) % step


def _between(batches: Iterable[Any], start: int, end: int) -> Iterator[Any]:
    for batch in batches:
        if start < len(batch):
            yield batch[max(0, start) : end]
        start, end = start - len(batch), end - len(batch)
        if end <= 0:
            return


def _rows(batches: Iterable[Any], number: int, reading: Reading) -> Iterator[Record]:
    for batch in batches:
        batch.validate(full=True)  # pyarrow trusts the offsets in a file, and damaged ones would crash it
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            rows = batch.slice(start, _ROWS_AT_ONCE)
            is_large = rows.nbytes > _MOST_RECORD_BYTES
            for part in [rows.slice(row, 1) for row in range(len(rows))] if is_large else [rows]:
                if is_large and _own_bytes(part) > _MOST_RECORD_BYTES:
                    reading.reject(number, TOO_LONG)
                else:
                    yield from map(Record, part.to_pylist(), range(number, number + len(part)))
                number += len(part)


def _own_bytes(rows: Any) -> int:
    """Without the rest of a dictionary that they share with other rows."""
    return sum((cells.dictionary_decode() if hasattr(cells, "dictionary") else cells).nbytes for cells in rows.columns)


def _refuse_oversized_pages(group: Any, stream: IO[bytes], first_row: int, reading: Reading) -> None:
    for column in map(group.column, range(group.num_columns)):
        if size := _oversized_page(column, stream):
            raise reading.error(
                first_row,
                f"in the group of rows that starts here, a page of {column.path_in_schema} inflates to "
                f"{size:,} bytes; drop any row past the limit of {MAX_RECORD_CHARACTERS:,} characters, "
                "or save the file with smaller row groups",
            )


def _oversized_page(column: Any, stream: IO[bytes]) -> int | None:
    """Its inflated size, from the headers of the pages, which pyarrow does not show."""
    if column.total_uncompressed_size > _LARGE_PAGE_BYTES:
        end = stream.seek(column.dictionary_page_offset or column.data_page_offset) + column.total_compressed_size
        while stream.tell() < end:
            header = _thrift_struct(stream)
            inflated, stored = header.get(_INFLATED_SIZE, 0), header.get(_STORED_SIZE, 0)
            if inflated > max(_LARGE_PAGE_BYTES, _MOST_INFLATION * stored):
                return inflated
            stream.seek(stored, io.SEEK_CUR)
    return None


def _thrift_struct(stream: IO[bytes]) -> dict[int, int]:
    """Passes over one in the compact protocol, and gives its sizes by their fields' numbers."""
    sizes, field = {}, 0
    while head := int.from_bytes(stream.read(1)):
        step, kind = divmod(head, 16)
        field = field + step if step else _varint(stream) // 2
        if kind in (_I32, _I64):
            sizes[field] = _varint(stream) // 2
        elif kind == _BINARY:
            stream.seek(_varint(stream), io.SEEK_CUR)
        elif kind == _STRUCT:
            _thrift_struct(stream)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("the header of a page is damaged")
    if not stream.read(1):  # a footer follows every page
        raise ValueError("it ends in the header of a page")
    stream.seek(-1, io.SEEK_CUR)
    return sizes


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(stream.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
