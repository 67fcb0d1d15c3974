import io

import pyarrow
import pyarrow.parquet
import pytest

from dbert.corpus.readers import arrow
from dbert.corpus.records import Record
from dbert.errors import UserError
from tests.corpus.readers.inputs import file_of, reading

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


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0", "write_page_checksum": True}], ids=["v1", "v2"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_only_an_oversized_page_is_refused_and_before_any_row_of_its_group(monkeypatch, use_dictionary, options):
    monkeypatch.setattr(arrow, "_LARGE_PAGE_BYTES", 50_000)
    options = options | {"use_dictionary": use_dictionary, "compression": "zstd", "data_page_size": 1000}
    rows = [{"text": f"tea number {number}?"} for number in range(6000)]
    options |= {"dictionary_pagesize_limit": 1000, "row_group_size": 4000}
    assert [record.value for record in arrow.parquet_records(file_of(parquet(rows, **options)), reading())] == rows

    rows[4500 if use_dictionary else 5500] = {"text": "a" * 10**6}
    records = []
    with pytest.raises(UserError, match=r" 4001: .*a page of text inflates to 1,0"):
        records.extend(arrow.parquet_records(file_of(parquet(rows, **options)), reading()))
    assert len(records) == 4000
