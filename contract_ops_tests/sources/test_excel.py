"""Spreadsheets."""

import openpyxl
import pytest

from contract_ops_tests.building import check, failures, field, result, text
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


def test_another_format_under_its_extension_is_an_error():
    assert "cannot be read as a spreadsheet" in error_message(N, path=text("t.xlsx", "n\n1\n"))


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
