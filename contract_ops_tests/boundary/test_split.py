import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import contract_ops
from contract_ops_tests.building import contract, custom, field, own, parquet, text, write_contract

ID, X = field("id", "integer", primaryKey=True), field("x", "integer", minimum=0, maximum=9)
NESTED = field("o", "object", properties=[X])
LINK = field("x", "integer", relationships=[{"to": "p.k"}])
PARENTS = {"name": "p", "properties": [field("k", "integer")]}
OUT = ("--accepted", "good.parquet", "--rejected", "bad.jsonl", "--format", "json")


def letters(path="bad.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def reasons(rows):
    return [[violation["rule"] for violation in json.loads(row["_violations"])] for row in rows]


def test_each_bad_row_is_there_once_with_its_values_its_place_and_every_rule(cli):
    write_contract(ID, X, field("s", maxLength=2))
    text("in.csv", "id,x,s,more\n1,01,a,m\n2,-1,long,\n3,4\n2,5,b,\n1,x,c,\n,1,d,\n")
    finished = cli("split", "c.yaml", "--data", "in.csv", *OUT)
    assert (finished.code, finished.records) == (0, [{"rows": 6, "accepted": 2, "rejected": 4, "published": True}])
    assert pq.read_table("good.parquet").to_pydict() == {
        "id": [1, 2],
        "x": [1, 5],
        "s": ["a", "b"],
        "more": ["m", None],
    }
    found = {
        (row["_position"], row["x"], row["_raw"]): why for row, why in zip(letters(), reasons(letters()), strict=True)
    }
    assert found == {
        ("2", "-1", None): ["minimum", "maxLength"],
        ("4", None, "3,4"): ["wellFormed"],
        ("5", "x", None): ["type", "primaryKey"],
        ("6", "1", None): ["primaryKey"],
    }
    assert (letters()[0]["_source"], Path("bad.jsonl").stat().st_mode & 0o777) == ("in.csv", 0o600)


@given(st.lists(st.tuples(*[st.sampled_from([None, -1, 0, 1, 2, 3])] * 3), max_size=14))
def test_it_agrees_with_a_row_by_row_oracle_and_what_it_accepts_passes_check(rows):
    terms = contract(
        field("a", "integer", unique=True),
        field("b", "integer", unique=True),
        X,
        quality=[own("condition", expression="x <> a")],
    )
    kept, seen = [], set()
    for a, b, x in rows:
        keys = {key for key in (("a", a), ("b", b)) if key[1] is not None}
        if not keys & seen and (x is None or (x >= 0 and x != a)):
            kept.append({"a": a, "b": b, "x": x})
            seen |= keys
    table = pa.table({name: pa.array([row[i] for row in rows], pa.int64()) for i, name in enumerate("abx")})
    accepted, rejected = contract_ops.split(terms, table)
    assert (accepted.to_pylist(), len(accepted) + len(rejected)) == (kept, len(rows))
    assert contract_ops.check(terms, accepted).status == "pass"


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_python_gets_back_the_kind_of_table_that_it_gave(kind):
    data = kind({"id": [1, 2, 3], "x": [1, -5, None]})
    accepted, rejected = contract_ops.split(contract(ID, X), data=data)
    assert type(accepted) is type(rejected) is type(data)
    assert (pa.table(accepted)["x"].to_pylist(), pa.table(rejected)["x"].to_pylist()) == ([1, None], [-5])


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.tsv", "o.jsonl", "o.json", "o.csv.gz"])
def test_accepted_rows_are_typed_and_pass_in_every_format(cli, name):
    fields = [
        field("day", "date"),
        field("local", "timestamp", defaultTimezone="Europe/Berlin"),
        field("zoned", "timestamp"),
    ]
    fields += [field("n", "number"), field("big", "integer"), field("tags", "array", items={"logicalType": "string"})]
    write_contract(*fields)
    text(
        "in.csv",
        "day;local;zoned;n;big;tags\n"
        '31.12.2026;2026-07-01 12:00;2026-07-01T12:00+02:00;1.234,5;9007199254740993;["a"]\n',
    )
    assert cli("split", "c.yaml", "--data", "in.csv", "--accepted", name, "--rejected", "bad.csv").code == 0
    accepted, rejected = contract_ops.split("c.yaml", name)
    wanted = [
        date(2026, 12, 31),
        datetime(2026, 7, 1, 12),
        datetime(2026, 7, 1, 10, tzinfo=UTC),
        Decimal("1234.5"),
        2**53 + 1,
        ["a"],
    ]
    assert (list(pa.table(accepted).to_pylist()[0].values()), len(rejected)) == (wanted, 0)


def test_order_is_kept_across_files_and_row_groups(cli):
    write_contract(ID, X)
    Path("in").mkdir()
    for part in range(3):
        rows = f"SELECT range AS id, range % 11 AS x FROM range({part * 300_000}, {part * 300_000 + 300_000})"
        duckdb.sql(f"COPY ({rows}) TO 'in/{part}.parquet'")
    cli("split", "c.yaml", "--data", "in", *OUT)
    assert pq.read_table("good.parquet")["id"].to_pylist() == [n for n in range(900_000) if n % 11 < 10]


def test_a_tolerance_or_a_warning_evaluates_the_batch_and_rejects_no_row(cli):
    rules = [
        {"metric": "nullValues", "unit": "percent", "mustBeLessThan": 50},
        {"metric": "duplicateValues", "mustBe": 0, "severity": "warning"},
    ]
    write_contract(field("x", "integer", quality=rules))
    outcomes = [cli("split", "c.yaml", "--data", parquet(x=values), *OUT) for values in ([1, 1, None], [1, None, None])]
    assert [(outcome.code, outcome.records[0]["accepted"]) for outcome in outcomes] == [(0, 3), (1, 3)]
    assert ("repeat" in outcomes[0].err, "are null" in outcomes[1].err) == (True, True)


def test_a_row_with_no_parent_is_rejected(cli):
    write_contract(LINK, tables=[PARENTS], path="{model}.parquet")
    parquet("p.parquet", k=[1])
    cli("split", "c.yaml", "--data", parquet("in.parquet", x=[1, 2, None]), *OUT)
    assert reasons(letters()) == [["foreignKey"]]


@pytest.mark.parametrize(
    ("columns", "options", "why"),
    [
        ({"id": [1, 2], "x": [1, -1]}, {"ours": {"deadLetter": {"maxRejectedPercent": 49.9}}}, "50%"),
        ({"x": [1]}, {}, "'id' is absent"),
        ({"id": [1], "x": [-1], "y": [1]}, {"table": {"customProperties": custom(undeclaredFields="fail")}}, "'y'"),
    ],
)
def test_a_batch_that_is_too_bad_is_not_published_and_its_rejects_are(cli, columns, options, why):
    write_contract(ID, X, **options)
    finished = cli("split", "c.yaml", "--data", parquet(**columns), *OUT)
    assert (finished.code, Path("good.parquet").exists(), len(letters()), why in finished.err) == (1, False, 1, True)


@pytest.mark.parametrize(
    ("fields", "files", "why"),
    [
        ([ID, X], [{"id": [1], "x_new": [-1]}], "'x' is absent; was it renamed to 'x_new'?"),
        ([ID, X], [{"id": [1]}], "'x' is absent"),
        ([ID, X], [{"id": [1], "x": [1]}, {"id": [2], "x_new": [-1]}], "was it renamed to 'x_new'?"),
        ([ID, X], [{"id": [1], "x": [1]}, {"x": [1]}], "'id' is absent from 1 of 2 files"),
        ([ID, NESTED], [{"id": [1], "o": [{"y": -1}]}], "'x' is absent"),
        ([ID, NESTED], [{"id": [1]}], "because the column 'o' is absent\n"),
    ],
)
def test_rows_that_lack_a_declared_column_are_never_accepted(cli, fields, files, why):
    write_contract(*fields, path="in/*.parquet")
    for number, columns in enumerate(files):
        parquet(f"in/{number}.parquet", **columns)
    finished = cli("split", "c.yaml", *OUT)
    assert (finished.code, finished.records[0]["published"], Path("good.parquet").exists()) == (1, False, False)
    assert why in finished.err
    accepted, rejected = contract_ops.split("c.yaml", "in")
    assert (len(accepted), reasons(rejected.to_dict("records"))[0][0]) == (len(files) - 1, "present")


def test_an_optional_column_that_older_files_or_json_records_lack_is_null(cli):
    write_contract(ID, X)
    parquet("in/0.parquet", id=[1])
    parquet("in/1.parquet", id=[2], x=[1])
    for data, values in [("in", [None, 1]), (text("in.jsonl", '{"id": 1}\n'), [None])]:
        assert cli("split", "c.yaml", "--data", data, *OUT).code == 0
        assert pq.read_table("good.parquet")["x"].to_pylist() == values


@pytest.mark.parametrize("batch", [(), ("--data", "t.parquet")])
@pytest.mark.parametrize(
    ("make_parent", "why"),
    [
        (lambda: None, "p.parquet"),
        (lambda: text("p.parquet", "PAR1 damaged"), "p.parquet"),
        (lambda: parquet("p.parquet", renamed=[1]), "the column 'k' is absent"),
    ],
)
def test_no_row_is_accepted_while_the_parents_cannot_be_read(cli, batch, make_parent, why):
    write_contract(LINK, tables=[PARENTS], path="{model}.parquet")
    parquet(x=[1])
    make_parent()
    finished = cli("split", "c.yaml", "--object", "t", *batch, *OUT)
    assert (finished.code, Path("good.parquet").exists(), Path("bad.jsonl").exists()) == (2, False, False)
    assert "t.x.foreignKey refers to could not be read" in finished.err
    assert why in finished.err
    with pytest.raises(contract_ops.ContractOpsError, match="no row is accepted"):
        contract_ops.split("c.yaml", "t.parquet")


@pytest.mark.parametrize(
    ("link", "why"),
    [(LINK, "no server holds 'p'"), (field("x", "integer", relationships=[{"to": "https://x.test/p#p.k"}]), "URLs")],
)
def test_a_foreign_key_that_the_contract_gives_no_place_for_leaves_a_note(cli, link, why):
    write_contract(link, tables=[PARENTS], servers=[])
    finished = cli("split", "c.yaml", "--data", parquet(x=[1]), *OUT)
    assert (finished.code, finished.records[0]["accepted"], why in finished.err) == (0, 1, True)


def test_running_it_twice_changes_nothing(cli):
    write_contract(ID, X)
    parquet(id=[1, 2], x=[1, -1])
    written = []
    for _ in range(2):
        cli("split", "c.yaml", *OUT)
        written.append((Path("good.parquet").read_bytes(), letters()))
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("fields", "outputs", "remedy"),
    [
        ([X], ["good.xlsx", "bad.csv"], "end its name in"),
        ([X], ["t.parquet", "bad.csv"], "would be overwritten"),
        ([X], ["good.csv", "mine.csv"], "holds no dead letters"),
        ([field("x", "integer", quality=[own("condition", expression="nope > 0")])], ["good.csv", "bad.csv"], "nope"),
        (
            [field("x", "integer", quality=[own("condition", expression="(FROM read_text('c.yaml')) IS NULL")])],
            ["good.csv", "bad.csv"],
            "cannot be applied",
        ),
    ],
)
def test_bad_input_writes_nothing(cli, fields, outputs, remedy):
    write_contract(*fields)
    parquet(x=[1])
    text("mine.csv", "a,b\n1,2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    finished = cli("split", "c.yaml", "--accepted", outputs[0], "--rejected", outputs[1])
    assert (finished.code, remedy in finished.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
