"""Spreadsheets."""

import zipfile
from datetime import date

import openpyxl
import pytest

from contract_ops.sources.files import workbook as workbook_module
from contract_ops_tests.building import check, failures, field, result
from contract_ops_tests.sources.reading import FIELDS, NAMES, ROWS, assert_reads, error_message

N, X = field("n", "integer"), field("x", "number")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


FORMS = {
    "clean": [NAMES, *ROWS],
    "titles and empty rows": [["Orders"], [], NAMES, ROWS[0], [], *ROWS[1:]],
    "empty first column": [[None, *row] for row in (NAMES, *ROWS)],
    "all as text": [[cell if cell is None else str(cell) for cell in row] for row in (NAMES, *ROWS)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    assert_reads(ROWS, *FIELDS, path=workbook(Sheet=FORMS[form]))


def test_a_real_number_is_not_read_by_the_marks_of_typed_in_text():
    path = workbook(Sheet=[["x"], [1.234], ["2,5"], ["1.234"], [0.1 + 0.2]])
    assert_reads([(1.234,), (2.5,), (1234.0,), (0.3,)], X, path=path)


@pytest.mark.parametrize(
    ("other", "reader", "n"),
    [
        ({"t": [["n"], [2]]}, {}, 2),
        ({"notes": [["Read me"]], "empty": []}, {}, 1),
        ({"t": [["n"], [2]]}, {"sheet": "first"}, 1),
        ({"second": [["n"], [2]]}, {"sheet": 2}, 2),
    ],
)
def test_the_sheet_is_the_chosen_one_or_the_objects_or_the_only_one_that_fits(other, reader, n):
    assert_reads([(n,)], N, path=workbook(first=[["n"], [1]], **other), reader=reader)


@pytest.mark.parametrize(
    ("sheets", "reader", "cause"),
    [
        ({"a": [["n"], [1]], "b": [["n"], [2]]}, {}, "set 'sheet'"),
        ({"orders": [["n"]]}, {"sheet": "order"}, "did you mean 'orders'?"),
        ({"a": []}, {}, "is empty"),
        ({"a": [["n"], [1], ["=1+1"]]}, {}, "row 3 has a formula that was never calculated"),
    ],
)
def test_what_cannot_be_read_is_an_error(sheets, reader, cause):
    assert cause in error_message(N, path=workbook(**sheets), reader=reader)


def test_an_error_cell_is_no_null():
    path = workbook(notes=[["#REF!"]], orders=[[], [None, "n", "x"], [None, 1, "#N/A"], [None, "#REF!", "#DIV/0!"]])
    report = check(N, X, path=path)
    assert failures(report) == {"n.type": 1, "x.type": 2}
    assert [(s.place, s.values["x"]) for s in result(report, "type", "x").samples] == [
        ("t.xlsx row 3", "#N/A"),
        ("t.xlsx row 4", "#DIV/0!"),
    ]
    assert_reads([(None,)], X, path=workbook(a=[["x"], ["#N/A"]]), reader={"nullValues": ["#N/A"]})


def test_rows_that_were_sorted_above_the_header_are_reported():
    assert_reads([(2, 2.5)], N, X, path=workbook(a=[[1, 1.5], ["n", "x"], [2, 2.5]]), malformed=1)


def with_cells(rows, cells):
    book = openpyxl.load_workbook(workbook(Sheet=rows))
    for reference, value in cells.items():
        book.active[reference] = value
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_cell_in_the_far_corner_costs_only_itself_and_keeps_its_place():
    path = with_cells([NAMES, *ROWS], {"A900000": "x", "XFD1048576": "note"})
    report = check(*FIELDS, path=path)
    assert failures(report) == {"id.type": 1, "undeclared": 1}
    assert result(report, "type", "id").samples[0].place == "t.xlsx row 900000"
    assert "'column 16384'" in result(report, "undeclared").message


def test_rows_far_apart_keep_their_values():
    path = with_cells([NAMES, *ROWS], {"D70000": date(2026, 1, 2), "F70000": " <a> & b "})
    assert_reads([*ROWS, (None, None, None, date(2026, 1, 2), None, " <a> & b ")], *FIELDS, path=path)


def test_a_sheet_past_the_limit_is_refused():
    book = openpyxl.Workbook()
    for number in range(1, 4500):
        book.active.cell(number, number, 1)
    book.save("t.xlsx")
    assert "past the limit of 20,000,000 cells" in error_message(N, path="t.xlsx")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(workbook_module, "MAX_UNPACKED_BYTES", 1000)
    assert "when it is unpacked" in error_message(N, path=workbook(Sheet=[["n"], [1]]))


def open_document(empty_rows):
    def row(value, skipped=0):
        gap = f'<table:table-cell table:number-columns-repeated="{skipped}"/>' if skipped else ""
        cell = f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-row>{gap}{cell}<table:table-cell table:number-columns-repeated="900"/></table:table-row>'

    def empty(count):
        return f'<table:table-row table:number-rows-repeated="{count}"><table:table-cell/></table:table-row>'

    prefixes = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    rows = row("n", 30) + empty(empty_rows) + row(1, 30) + empty(1_000_000)
    table = f'<table:table table:name="t">{rows}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {prefixes}>{body}</office:document-content>")
    return "t.ods"


def test_an_open_document_is_measured_up_to_its_last_filled_cell():
    assert_reads([(1,)], N, path=open_document(empty_rows=2))
    assert "1,000,002 rows by 31 columns" in error_message(N, path=open_document(empty_rows=1_000_000))
