"""Exports that join several tables, spell a name in several ways, or are web pages."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import contract_ops
from contract_ops.engines.python.numbers import cast_number
from contract_ops_tests.building import check, contract, failures, field, parquet, result, text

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


@pytest.mark.parametrize("again", ["city,street", "\ufeffCity, STREET", "CITY ,Street", "\tcity,\u00a0street"])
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


@pytest.mark.parametrize("second", ["city,street,fee", "town,street,zip", "City,Street,"])
def test_a_second_header_with_other_names_stops_the_reading(export, second):
    data = export("city,street,zip", "Ely,High,1", second, "Rye,Low,9")
    assert "is a second header, with other columns" in result(check(*FIELDS, data=data), "source").message


def test_names_beside_a_number_are_a_row(export):
    assert failures(check(*FIELDS, field("zip"), data=export("city,street,zip", "Ely,High,1", "city,street,2"))) == {}


@pytest.mark.parametrize(
    ("day_first", "reader", "is_held"), [(1, {}, True), (1, {"dayFirst": True}, False), (30, {}, False)]
)
def test_dates_in_both_orders_hold_a_batch_back(day_first, reader, is_held, cli):
    text("t.csv", "day\n" + "13/02/2026\n" * day_first + "02/14/2026\n01/02/2026\n")
    assert failures(check(field("day", "date"), path="t.csv", reader=reader)) == {"day.type": 1}
    finished = cli("split", "c.yaml", "--accepted", "a.csv", "--rejected", "r.jsonl")
    assert Path("a.csv").exists() != is_held
    assert ("both day-first and month-first" in finished.out + finished.err) == is_held


@pytest.mark.parametrize("huge", ["1e999", "-1E+400", "9" * 400], ids=["exponent", "negative", "digits"])
def test_a_number_too_large_for_a_double_is_not_infinity(huge):
    for data in (text("t.csv", f"x\n{huge}\n1\n"), text("t.jsonl", f'{{"x": {huge}}}\n{{"x": 1}}')):
        assert failures(check(field("x", "number"), data=data)) == {"x.type": 1}
    assert cast_number(Decimal(huge)) is cast_number(int(Decimal(huge))) is None


@pytest.mark.parametrize("wrapper", ['{"data": [{"city": "Ely"}], "n": 1}', '{"row": {"CITY" : "Ely"}}'])
def test_records_inside_a_wrapper_are_malformed(wrapper):
    assert failures(check(*FIELDS, data=text("t.json", wrapper)))["wellFormed"] == 1


def test_a_record_may_lack_every_optional_key():
    records = '{}\n{"note": "\\"city\\": 1"}\n{"city": "Ely", "old": {"city": "Rye"}}'
    assert failures(check(*FIELDS, data=text("t.jsonl", records))) == {"undeclared": 2}


@pytest.mark.parametrize("required", [True, False])
def test_parquet_text_that_is_not_utf8_is_unreadable(required, cli):
    parquet(city=pa.array([b"a", b"m\xff", b"z"]).view(pa.string()))
    assert result(check(field("city", required=required)), "source").status == "error"
    finished = cli("split", "c.yaml", "--accepted", "a.csv", "--rejected", "r.jsonl")
    assert (finished.code, "cannot be read" in finished.err) == (2, True)
