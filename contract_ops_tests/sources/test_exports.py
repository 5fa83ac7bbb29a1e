"""Exports that join several tables, spell a name in several ways, or are web pages."""

import json

import pytest

import contract_ops
from contract_ops_tests.building import check, contract, failures, field, result, text

FIELDS = field("city"), field("street")


def page(*rows):
    return "<table>" + "".join("<tr><td>" + row.replace(",", "<td>") for row in rows) + "</table>"


@pytest.fixture(params=["tidy", "titled", "sheet"])
def export(request):
    def write(*rows):
        if request.param == "sheet":
            return text("t.xls", page(*rows))
        return text("t.csv", "Report\n" * (request.param == "titled") + "\n".join(rows))

    return write


@pytest.mark.parametrize("again", ["city,street", "\ufeffCity, STREET"])
def test_a_repeated_header_is_no_row(export, again):
    report = check(*FIELDS, data=export("city,street", "Ely,High", again, "Rye,street"))
    assert failures(report) == {"wellFormed": 1}


def test_a_second_header_in_another_order_stops_the_reading(export):
    source = result(check(*FIELDS, data=export("city,street", "Ely,High", "street,city", "Low,Rye")), "source")
    assert source.status == "error"
    assert "is a second header, with the columns in another order; save each table" in source.message


def test_numbers_are_a_row_even_if_they_are_the_names_too(export):
    assert failures(check(field("0"), field("1"), data=export("0,1", "1,0", "0,1"))) == {}


@pytest.mark.parametrize(
    ("charset", "encoding", "city"),
    [("windows-1251", "cp1251", "Тверь"), ("windows-1251", "utf-8", "Тверь"), ("iso-8859-1", "cp1252", "Œuilly")],
)
def test_a_page_is_read_in_its_own_character_set(charset, encoding, city):
    data = text("t.xls", f'<meta charset="{charset}">' + page("city,street", f"{city},High"), encoding)
    assert failures(check(field("city", enum=[city]), field("street"), data=data)) == {}


def test_paragraphs_in_a_cell_do_not_run_together():
    data = text("t.xls", page("city,n", "Ely,<p>1</p>", "Rye,<div>1</div><div>2</div>"))
    assert failures(check(field("city"), field("n", "integer"), data=data)) == {"n.type": 1}


def test_hidden_text_is_no_part_of_a_cell():
    cells = "<span style='display: none'><span>9</span>9</span>5", "<input hidden>5<b hidden>9", "5"
    data = text("t.xls", page("city,n", *(f"Ely,{cell}" for cell in cells)))
    assert failures(check(field("city"), field("n", "integer", enum=[5], required=True), data=data)) == {}


def test_a_key_in_another_case_is_checked_whatever_other_records_have():
    records = [{"n": 1}, {"N": -1}, {"n": None, "N": -1}, {"o": {"n": 1}}, {"o": {"N": -1}}]
    number = field("n", "integer", minimum=0)
    fields = number, field("o", "object", properties=[number])
    found = failures(check(*fields, data=text("t.jsonl", "\n".join(map(json.dumps, records)))))
    assert (found["n.minimum"], found["o.n.minimum"]) == (1, 1)
    validator = contract_ops.RecordValidator(contract(*fields))
    assert [bool(validator.validate(record)) for record in records] == [False, True, False, False, True]
