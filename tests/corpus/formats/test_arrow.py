import io

import numpy
import pyarrow
import pyarrow.parquet
import pytest

from dbert.corpus.formats import arrow
from dbert.corpus.formats.records import Record
from dbert.errors import UserError
from tests.corpus.formats.inputs import file_of, reading

ROWS = [{"id": number, "turns": [f"tea number {number}?", "yes"]} for number in range(150)]


def parquet(rows, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO(), **options)
    return content.getvalue()


def ipc(new, rows):
    table = pyarrow.Table.from_pylist(rows)
    with new(content := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=100)
    return content.getvalue()


FORMATS = {
    "parquet": (lambda rows: parquet(rows, row_group_size=100), arrow.parquet_records),
    "stream": (lambda rows: ipc(pyarrow.ipc.new_stream, rows), arrow.arrow_records),
    "file": (lambda rows: ipc(pyarrow.ipc.new_file, rows), arrow.arrow_records),
}


@pytest.mark.parametrize("format", FORMATS)
def test_rows_are_records_with_their_numbers(format):
    write, records = FORMATS[format]
    file = file_of(write(ROWS))
    assert (arrow.is_parquet(file), arrow.is_arrow(file)) == (format == "parquet", format != "parquet")
    assert list(records(file, reading())) == [Record(row, number) for number, row in enumerate(ROWS, 1)]


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_is_refused(format):
    write, records = FORMATS[format]
    with pytest.raises(UserError, match=r"cannot read chats as (Parquet|Arrow)"):
        list(records(file_of(write(ROWS)[:-99]), reading()))


@pytest.mark.parametrize("format", FORMATS)
def test_a_long_row_is_refused_or_skipped(format):
    write, records = FORMATS[format]
    content = write([ROWS[0], {"id": 1, "turns": ["a" * 21_000_000]}, ROWS[2]])
    with pytest.raises(UserError, match=r" 2: .*limit of"):
        list(records(file_of(content), reading()))
    assert list(records(file_of(content), reading(skip_bad_records=True))) == [Record(ROWS[0], 1), Record(ROWS[2], 3)]


@pytest.mark.parametrize("pieces", [2, 7, 200])
def test_pieces_hold_each_row_once(pieces):
    content = parquet(ROWS, row_group_size=100)
    parts = [arrow.parquet_records(file_of(content), reading(), piece, pieces) for piece in range(pieces)]
    assert [record for part in parts for record in part] == [Record(row, number) for number, row in enumerate(ROWS, 1)]


def repeated(text, times):
    return pyarrow.DictionaryArray.from_arrays(numpy.zeros(times, "int8"), [text])


def records_of(format, **columns):
    table, content = pyarrow.table(columns), io.BytesIO()
    if format == "parquet":
        pyarrow.parquet.write_table(table, content, compression="zstd", store_schema=False, write_statistics=False)
    else:
        with pyarrow.ipc.new_stream(
            content, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression="zstd")
        ) as to:
            to.write_table(table)
    return FORMATS[format][1](file_of(content.getvalue()), reading(skip_bad_records=True))


BOMBS = {
    "a huge list": lambda: pyarrow.ListArray.from_arrays([0, 10**4], repeated("a" * 10**6, 10**4)),
    "a large string in every row": lambda: repeated("a" * 10**6, 10**4),
    "long rows to skip": lambda: repeated("a" * 21_000_000, 100),
    "null rows": lambda: pyarrow.nulls(10**7),
}


@pytest.mark.parametrize("format", ["parquet", "stream"])
@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_that_stands_for_gigabytes_is_refused(format, bomb):
    with pytest.raises(UserError, match=r"^cannot read chats as \w+: .* for a file of its size; .*JSONL$"):
        sum(1 for _ in records_of(format, turns=BOMBS[bomb]()))


@pytest.mark.parametrize("format", ["parquet", "stream"])
def test_a_long_prompt_in_every_row_is_read(format):
    records = records_of(format, system=repeated("Be kind. " * 1000, 5000), user=list(map(str, range(5000))))
    assert sum(1 for _ in records) == 5000
