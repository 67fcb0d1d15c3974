import csv
import datetime
import io
import zipfile

import openpyxl
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS

from dbert.corpus.formats.workbook import is_workbook, sheets
from dbert.errors import UserError


def workbook(rows, edits=None):
    """`edits` are made in its XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet("notes").sheet_state = "hidden"
    book.create_sheet("更多").append(["more"])
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(edited := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for before, after in (edits or {}).items():
                text = text.replace(before, after)
            new.writestr(name, text)
    return edited


def read(stream):
    return {
        name: list(csv.reader(io.StringIO(content.read().decode(), newline="")))
        for name, content in sheets(stream, "chats.xlsx")
    }


def test_visible_sheets_keep_their_rows_and_their_text():
    rows = [[], ["id", "text", "note"], [], ["007", ' 你好, "1.0"\nbye_x000D_'], [None, "1e5"]]
    assert read(workbook(rows)) == {
        "Sheet": [[], ["id", "text", "note"], [], ["007", ' 你好, "1.0"\nbye\r', ""], ["", "1e5", ""]],
        "更多": [["more"]],
    }


def test_numbers_dates_and_formulas_read_as_they_show():
    row = [12, 0.5, True, datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4), datetime.time(5), "=1+2"]
    edits = {"<v>12</v>": "<v>12.0</v>", "<v></v>": "<v>3</v>", "<v/>": "<v>3</v>", "<v />": "<v>3</v>"}
    assert read(workbook([row], edits))["Sheet"] == [
        ["12", "0.5", "TRUE", "2024-01-02", "2024-01-02T03:04:00", "05:00:00", "3"]
    ]


@pytest.mark.parametrize("claim", ["A1:A1", "A1:XFD1048576"])
def test_the_dimensions_that_a_sheet_claims_do_not_matter(claim):
    assert read(workbook([["a", "b"], ["c", "d"]], {"A1:B2": claim}))["Sheet"] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"</sheetData>": ""}, ""),
        ({"<sheets>": "<"}, ""),
        ({"hello": "a" * 2 * 10**7}, "it expands past"),
        ({"</sheetData>": '<row><c r="XFD1"/></row>' * 2000 + "</sheetData>"}, "it expands past"),
    ],
    ids=["a damaged sheet", "a damaged index", "inflation", "far cells"],
)
def test_what_cannot_be_read_is_refused_in_one_line(edits, cause):
    with pytest.raises(UserError, match=rf"^cannot read chats\.xlsx as a workbook: .*{cause}.*$"):
        read(workbook([["hello", "b"], ["c", "d"]], edits))


def test_cells_that_share_a_huge_string_are_refused():
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    edits = {
        "<Override ": f'<Override PartName="/huge.xml" ContentType="{kind}"/><Override ',
        "</sheetData>": '<row><c t="s"><v>0</v></c></row>' * 1000 + "</sheetData>",
    }
    with zipfile.ZipFile(stream := workbook([["hello"]], edits), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("huge.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{"a" * 3 * 10**6}</t></si></sst>')
    with pytest.raises(UserError, match="it expands past"):
        read(stream)


def test_a_workbook_is_known_under_any_name():
    assert is_workbook("download", zipfile.ZipFile(workbook([])))
    assert not is_workbook("chats.zip", zipfile.ZipFile(io.BytesIO(), "w"))
