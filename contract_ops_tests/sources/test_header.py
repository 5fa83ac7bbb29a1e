"""Finding the header of a CSV file or a sheet, or being told where it is."""

import csv
import io
from pathlib import Path

import pytest
import yaml

import contract_ops
from contract_ops.sources.files.csv_dialect import detect_dialect
from contract_ops_tests.building import check, contract, failures, field, result, text, write_contract
from contract_ops_tests.sources.reading import assert_reads, error_message, malformed_lines
from contract_ops_tests.sources.test_excel import workbook

N, A = field("n", "integer"), field("a")
STATEMENT = "day,text,amount\n2026-02-13,tea,2.50\n2026-02-14,jam,3.10\n"
SPECTRUM = "nm,absorbance\n400,0.12\n402,0.15\n"
PRICES = "item,price\ntea,2.50\njam,3.10\n"
PIVOT = "country,2024,2025\nPeru,1.5,2\nChad,3,4.5\n"

PREAMBLES = {
    "keys": ("Account:,Savings 1\nBalance,10.00\n\n", STATEMENT),
    "no empty line": ("Account,Savings\nBalance,10.00\n", STATEMENT),
    "one key": ("Account,Savings\n", STATEMENT),
    "padded": ("Account,Savings,\nBalance,10.00,\n,,\n", STATEMENT + "2026-02-15,bun,\n"),
    "more keys than rows": ("".join(f"setting {n},on\n" for n in range(40)), STATEMENT),
    "keys of three cells": ("From:,01.02.2026,\nBalance:,28.02.2026,10.00 EUR\n\n", STATEMENT),
    "a summary": ('Summary,,Sum\nOpening,,"1,000.00"\nCredits,,5.00\n\n', STATEMENT.replace("\n", ",x\n", 1)),
    "a wider table": (
        "iban,holder,opened,kind,balance\n1234,Kim,2020-01-01,giro,5\n\n",
        STATEMENT + "2026-02-15,bun,1\n",
    ),
    "comments": ("# ------\n# Visits, by day\n# 20260201-20260228\n# ------\n\n", STATEMENT),
    "sections": ("[Run]\nOperator,Kim\nCycles,151\n[Reads]\nLength,76\n[Data]\n", STATEMENT),
    "words only": ("Report,Staff\nOwner,Kim\n\n", "name,team,city\nAnn,ops,Rome\nBob,dev,Oslo\n"),
    "as wide as the table": ("Instrument,UV-2\nOperator,Kim\nSlit,1.0\n\n", SPECTRUM),
    "as wide, with no empty line": ("Instrument,UV-2\nOperator,Kim\nSlit,1.0\n", SPECTRUM),
    "shaped like the rows": ("Shop:,North\nTotal:,5.60\n\n", PRICES),
    "above years": ("Source,Census\n\nUpdated,2026-01-05\n\n", PIVOT),
    "semicolons": ('"Konto:";"12 / Giro";\n\n"Stand:";"1.234,56";\n\n', "Tag;Text;Betrag\n13.02.2026;Tee;-2,50\n"),
}


def dialect_of(content, *declared):
    return detect_dialect(content.splitlines(keepends=True), declared, None)


@pytest.mark.parametrize("name", PREAMBLES)
def test_the_header_is_found_below_a_preamble_with_or_without_a_contract(name):
    preamble, table = PREAMBLES[name]
    names = tuple(table.partition("\n")[0].replace(";", ",").split(","))
    for declared in ((), names, names[:1]):
        found = dialect_of(preamble + table, *declared)
        assert (found.names, found.header_start) == (names, preamble.count("\n") + 1)
        assert (found.stray_lines, found.looks_like_data) == ((), False)


@pytest.mark.parametrize(
    "content",
    [
        PIVOT,
        "2024,2025\n1,2\n3,4\n",
        "shop,2026-01-01,2026-02-01\nNorth,1,2\nSouth,3,4\n",
        "id,name,2024\n1,Ann,7\n2,Bob,9\n",
        "time,heat\ns,degC\n0,1.5\n1,1.7\n",
        "code,name\nA,x\nB,y\n1,z\n2,w\n",
        "name,qty\nann,1\n\nbob,n/a\ncy,3\ndee,4\n",
        "name,qty,note\nann,n/a,\nbob,1,\ncy,2,\n",
        "name,city\nAnn,Rome\nBob,Paris,France\nCy,Oslo,Norway\n",
        "name,city\n\nAnn,Rome\n\nBob,Paris,France\n\nCy,Oslo,Norway\n\n",
        "name,city\nAnn,Rome\nname,city\nBob,Oslo\nname,city\nCy,Bern\n",
        STATEMENT + "\nkind,count,share,note\nfood,2,1,x\n",
        ",a,b\n0,x,1\n1,y,2\n",
        "a;b\n1,5;2,5\n3,5;4,5\n",
        "a,b|c\n1,2\n",
        "a,b\n",
    ],
)
def test_a_header_on_the_first_line_stays_the_header(content):
    found = dialect_of(content)
    assert (found.header_start, found.looks_like_data, found.separator in content.split()[0]) == (1, False, True)


@pytest.mark.parametrize(
    "content",
    [
        "13.02.2026;tea;-2,50\n14.02.2026;jam;-3,10\n",
        "tea;-2,50;x\njam;-3,10;y\n",
        "1,2,3\n4,5,6\n",
        "1,NA,3.5\n2,7,4.5\n",
        "Ann,2019\nBob,2021\n",
        "2019,2020\n2011,2014\n",
        "ann@example.com,Ann\nbob@example.com,Bob\n",
        "ORD-0001,open\nORD-0002,paid\n",
        "Ann,DE\nBob,DE\nCy,FR\nDee,DE\n",
        '"13 Feb 2026","$4.00",""\n"14 Feb 2026","$5.00","x"\n',
        "Statement\n\n2026-02-13 09:30:00,tea,x\n2026-02-14 10:00:00,jam,y\n",
        "7\n8\n",
        "2026-02-13,tea\n",
    ],
)
def test_a_first_row_like_the_others_is_no_header(content):
    assert dialect_of(content).looks_like_data
    assert dialect_of(content, "n", "a").looks_like_data


def as_csv(content):
    return text("t.csv", content)


def as_sheet(content):
    return workbook(Sheet=[[cell or None for cell in row] for row in csv.reader(io.StringIO(content))])


@pytest.fixture(params=[as_csv, as_sheet])
def saved(request):
    return request.param


def test_names_that_look_like_data_are_a_header_if_the_contract_declares_them(saved):
    assert_reads([(3, 4)], field("400", "integer"), field("402", "integer"), path=saved("400,402\n3,4\n"))


def test_data_in_place_of_a_header_is_refused_until_the_setting_settles_it(saved):
    path = saved("1,secret\n2,y\n")
    message = error_message(N, A, path=path)
    assert ("1 looks like data" in message, "set 'header' to false" in message, "secret" in message) == (
        True,
        True,
        False,
    )
    assert_reads([(1, "secret"), (2, "y")], N, A, path=path, reader={"header": False})


def test_the_header_may_be_given_by_its_line(saved):
    path = saved("n,a\n" + "0,above\n" * 150 + "a,n\nx,1\n")
    assert_reads([(1, "x")], N, A, path=path, reader={"header": 152})
    assert "has no header at" in error_message(N, A, path=path, reader={"header": 200})


def test_without_a_header_a_first_line_of_the_declared_names_is_still_no_row(saved):
    assert_reads([(1, "x")], N, A, path=saved("n,a\n1,x\n"), reader={"header": False})


def test_without_a_header_a_row_of_another_width_is_reported():
    report = assert_reads([(1, "x")], N, A, path=as_csv("1,x\n2\n3,y,z\n"), reader={"header": False}, malformed=2)
    assert malformed_lines(report) == [2, 3]


def test_without_a_header_an_empty_column_of_a_sheet_keeps_its_place():
    path = workbook(Sheet=[[None, 1, None, "x"], *[[]] * 500, [None, 2, None, "y"]])
    fields = (field("first"), N, field("gap"), A, field("last"))
    assert_reads([(None, 1, None, "x", None), (None, 2, None, "y", None)], *fields, path=path, reader={"header": False})


def test_without_a_header_a_folder_may_give_a_field():
    text("t/a=x/0.csv", "1\n2\n")
    assert_reads([("x", 1), ("x", 2)], A, N, path="t/*/*.csv", reader={"header": False})


@pytest.mark.parametrize("header", [True, 0, -1, "first"])
def test_any_other_setting_is_an_error_in_the_contract(header):
    with pytest.raises(contract_ops.ContractError, match="'header' must be"):
        contract(N, reader={"header": header})


def test_a_repeated_name_is_ambiguous_until_the_contract_declares_its_repetition(saved):
    path = saved("n,a,a\n1,x,y\n")
    assert "declare the second as 'a_2'" in result(check(N, A, path=path), "present", "a").message
    assert result(check(N, path=path), "undeclared").message.endswith("'a', 'a_2'")
    assert_reads([(1, "x", "y")], N, A, field("a_2"), path=path)


def test_a_repetition_never_takes_the_name_of_another_column():
    path = as_csv("a,a,a_2\nx,y,z\n")
    assert failures(check(A, field("a_2"), path=path)) == {"a.present": 1}
    assert_reads([("x", "z", "y")], A, field("a_2"), field("a_3"), path=path)


@pytest.mark.parametrize(
    ("content", "settings", "names", "rows", "evidence"),
    [
        ("Account:,Savings\nBalance,1\n\n" + STATEMENT, [], ["day", "text", "amount"], 2, "found on line 4"),
        ("1,x\n2,y\n", ["--reader", "header=false"], ["column_1", "column_2"], 2, "header: false"),
        ("400,402\n3,4\n", ["--reader", "header=1"], ["400", "402"], 1, "header: 1"),
        ("n,a,a\n1,x,y\n", [], ["n", "a", "a_2"], 1, "a further column named 'a'"),
    ],
)
def test_a_draft_reads_its_data_as_infer_did(cli, saved, content, settings, names, rows, evidence):
    assert cli("infer", saved(content), "-o", "new.yaml", *settings).code == 0
    draft = Path("new.yaml").read_text()
    assert [entry["name"] for entry in yaml.safe_load(draft)["schema"][0]["properties"]] == names
    assert evidence in draft
    report = contract_ops.check(contract_ops.load("new.yaml"))
    assert (failures(report), result(report, "source").value) == ({}, rows)


def test_infer_names_its_own_option(cli, saved):
    refusal = cli("infer", saved("1,x\n2,y\n"))
    assert (refusal.code, "--reader header=false" in refusal.err, "--reader header=1" in refusal.err) == (2, True, True)


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("1,x,p\n-2,y,q\n", False),
        ("Shop:,North\n\nn,a,a\n1,x,p\n-2,y,q\n", 3),
        ("Shop:,North\n\nn,a,a\n1,x,p\n-2,y,q\n", None),
    ],
)
def test_split_and_replay_read_what_check_reads(cli, saved, content, header):
    def declare(minimum):
        reader = {} if header is None else {"header": header}
        write_contract(field("n", "integer", minimum=minimum), A, field("a_2"), path=path, reader=reader)

    path = saved(content)
    declare(0)
    cli("split", "c.yaml", "--accepted", "good.csv", "--rejected", "bad.csv")
    declare(-5)
    assert cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "later.csv").code == 0
    assert [Path(name).read_text() for name in ("good.csv", "later.csv")] == ["n,a,a_2\n1,x,p\n", "n,a,a_2\n-2,y,q\n"]
