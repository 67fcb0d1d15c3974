"""The sheets of an Excel workbook, as the CSV that Excel would save."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from dbert.errors import UserError, is_full_disk, one_line

_MOST_ROWS = 2**20  # of Excel
_MOST_INFLATION = 100  # a real sheet shrinks to about a tenth
_SMALL_BYTES = 2**23
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # openpyxl leaves Excel's _x000D_ in the text


def is_workbook(name: str, archive: zipfile.ZipFile) -> bool:
    return name.lower().endswith((".xlsx", ".xlsm")) or "xl/workbook.xml" in archive.namelist()


def sheets(stream: IO[bytes], name: str) -> Iterator[tuple[str, io.BufferedReader]]:
    """Those that are not hidden. Each is open until the next one is asked for."""
    import openpyxl  # takes a moment, and few files need it

    with _reading(name):
        most_bytes = max(_SMALL_BYTES, _MOST_INFLATION * stream.seek(0, io.SEEK_END))
        with zipfile.ZipFile(stream) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > most_bytes:
                raise ValueError(f"it inflates to {size:,} bytes")
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                with TemporaryFile("w+", encoding="utf-8", newline="") as text:
                    with _reading(name):
                        csv.writer(text).writerows(_rows(sheet, most_cells=max(_SMALL_BYTES, size)))
                    text.seek(0)
                    with open(text.fileno(), "rb", closefd=False) as content:
                        yield sheet.title, content


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
            yield
    except Exception as error:  # openpyxl has no error of its own for damage
        if is_full_disk(error):
            raise
        raise UserError(f"cannot read {name} as a workbook: {one_line(error)}; save its sheets as CSV") from error


def _rows(sheet: Any, most_cells: int) -> Iterator[list[str]]:
    """None is narrower than one above it, unless it is empty."""
    sheet.reset_dimensions()  # those that a file claims are often wrong
    width = cells_seen = 0
    for number, values in enumerate(sheet.values, 1):
        cells_seen += max(len(values), width)
        if number > _MOST_ROWS or cells_seen > most_cells:
            raise ValueError(f"the cells of {sheet.title} lie too far apart")
        cells = ["" if value is None else _text_of(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        yield cells and cells + [""] * (width - len(cells))


def _text_of(value: Any) -> str:
    match value:
        case str():
            return _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), value)
        case bool():
            return str(value).upper()
        case float() if value.is_integer():
            return str(int(value))
        case datetime.datetime():
            return value.isoformat().removesuffix("T00:00:00")
    return str(value)
