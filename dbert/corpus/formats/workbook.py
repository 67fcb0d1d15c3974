"""Converts the sheets of an Excel workbook to the CSV that Excel would save."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO, Any

from dbert.corpus.formats.bounded import ROW_BYTES, Spend, bounded

_CELL_BYTES, _XML_WEIGHT = 16, 20  # openpyxl is slow, so a cell and a byte of XML count for this much output
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # openpyxl leaves Excel's _x000D_ in the text


def is_workbook(name: str, archive: zipfile.ZipFile) -> bool:
    return name.lower().endswith((".xlsx", ".xlsm")) or "xl/workbook.xml" in archive.namelist()


def sheets(stream: IO[bytes], name: str) -> Iterator[tuple[str, io.BufferedReader]]:
    """Yields the title and CSV stream of each visible sheet. Each is open until the next is requested."""
    rows = bounded(_decode, stream, f"{name} as a workbook", "save its sheets as CSV")
    for title, sheet in groupby(rows, key=lambda row: row[0]):
        with TemporaryFile("w+", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows(cells for _, cells in sheet)
            text.seek(0)
            with open(text.fileno(), "rb", closefd=False) as content:
                yield title, content


def _decode(stream: IO[bytes], spend: Spend) -> Iterator[tuple[str, list[str]]]:
    """Yields each row with its sheet's title. No row is narrower than one above it, unless it is empty."""
    import openpyxl  # takes a moment, and only the child needs it

    spend(_XML_WEIGHT * sum(member.file_size for member in zipfile.ZipFile(stream).infolist()))
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets:
        sheet.reset_dimensions()  # the dimensions that a file claims are often wrong
        width = 0
        for values in sheet.values if sheet.sheet_state == "visible" else ():
            cells = ["" if value is None else _format_cell(value) for value in values]
            while cells and not cells[-1]:
                cells.pop()
            width = max(width, len(cells))
            cells = cells and cells + [""] * (width - len(cells))
            spend(ROW_BYTES + _CELL_BYTES * max(len(values), len(cells)))
            yield sheet.title, cells


def _format_cell(value: Any) -> str:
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
