"""On a real cluster of two executors, every result equals the single machine's."""

import json
import math
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from contract_ops import Monitor
from contract_ops.common.settings import Settings
from contract_ops.store.database import Store
from contract_ops_tests import planting
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    field,
    latency,
    own,
    parquet,
    query,
    text,
    write_contract,
)
from contract_ops_tests.conformance.arrow_columns import NANOS, WIDE, WIDE_PAIR
from contract_ops_tests.engines.measuring import comparable, measure, untidy_table

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]


def check_on_both_engines(cli):
    """The results by id, once they are known to be alike."""
    local, distributed = (
        cli("check", "c.yaml", "--as-of", NOW.isoformat(), "--format", "json", "--engine", engine)
        for engine in ("duckdb", "spark")
    )
    assert (distributed.records, distributed.code) == (local.records, local.code)
    return {result["id"].removeprefix("t."): result for result in distributed.records[0]["results"]}


def test_a_run_records_the_same_reports_and_profiles(monkeypatch):
    rng = random.Random(1)
    for number in range(4):
        columns = {
            "at": [None if i == 7 else MIDNIGHT - rng.randrange(1, 90) * HOUR for i in range(60)],
            "id": [None if i == 3 else rng.randrange(900) for i in range(60)],
            "price": [round(rng.lognormvariate(3, 1) - 3, 2) for _ in range(60)],
            "kind": rng.choices(["a", "b", "B ", None], [9, 9, 1, 1], k=60),
            "tags": [[rng.randrange(3000) for _ in range(rng.randrange(3))] for _ in range(60)],
            "buyer": [rng.randrange(12) for _ in range(60)],
        }
        parquet(f"t/{number}.parquet", **{k: v for k, v in columns.items() if (number, k) != (2, "kind")})
    Path("t/4.parquet").write_bytes(Path("t/0.parquet").read_bytes())
    for number in range(2):
        parquet(f"buyers/{number}.parquet", id=[float(i) for i in range(number, 10, 2)])
    fields = (
        field("at", "timestamp", required=True),
        field("id", "integer", primaryKey=True),
        field("price", "number", minimum=0, multipleOf=0.01),
        field("kind", enum=["a", "b"], required=True, pattern="^(?=a)"),
        field("tags", "array", items=field(None, "integer", unique=True)),
        field("buyer", "integer", relationships=[{"to": "buyers.id"}]),
        field("gone", required=True),
    )
    options = {
        "quality": [own("condition", expression="price < 90 OR buyer > 3"), {"metric": "rowCount", "mustBe": 1}],
        "tables": [{"name": "buyers", "properties": [field("id", "number", unique=True)]}],
        "table": {"customProperties": [{"property": "drift", "value": {"segmentBy": "kind"}}]},
        "path": "{model}/*.parquet",
        "slaProperties": latency(),
    }
    found = {}
    for engine in ("duckdb", "spark"):
        monitor = Monitor(contract(*fields, ours={"window": DAILY, "checkEngine": engine}, **options), f"{engine}.db")
        report = monitor.run(as_of=NOW)
        with Store(f"{engine}.db").reading() as db:
            profiles = db.query("SELECT object, key, body FROM profiles ORDER BY 1, 2")
        found[engine] = monitor.history(), profiles
    broken = {"primaryKey", "unique", "foreignKey", "condition", "minimum", "pattern", "present", "freshness"}
    assert broken <= {result.rule for result in report.problems if result.status == "fail"}
    assert len(profiles) == 5
    assert found["spark"] == found["duckdb"]


def test_failures_are_located_alike(cli):
    for number in range(3):
        rows = range(number * 100, number * 100 + 100)
        parquet(
            f"t/{number}.parquet",
            id=[0 if row % 5 == 0 else row for row in rows],
            shop=[f"s{row % 5}" for row in rows],
            total=[-1 if number == 1 and row % 3 == 0 else 1 for row in rows],
            paid=[row % 5 != 2 for row in rows],
        )
    fields = field("id", "integer", unique=True), field("shop"), field("total", "integer", minimum=0)
    paid = own("condition", expression="paid")
    write_contract(*fields, field("paid", "boolean"), quality=[paid], path="t/*.parquet")
    results = check_on_both_engines(cli)
    located = [results[name]["segment"]["value"] for name in ("id.unique", "total.minimum", "condition")]
    assert located == ["s0", "1.parquet", "s2"]


def test_keys_are_compared_by_value_whichever_type_holds_them(cli):
    parquet(
        "t/0.parquet", x=[1.5, 100.0, 1e-7, -0.0, 10.0], a=["a,", "b", None, None, "c"], b=["b", None, "b", None, ""]
    )
    decimals = pa.array(map(Decimal, ["1.5", "100", "0.0000001", "0", "1"]), pa.decimal128(15, 9))
    parquet("t/1.parquet", x=decimals, a=["a", "b", "null", None, "c"], b=[",b", None, "b", None, None])
    pairs = {"metric": "duplicateValues", "mustBe": 0, "arguments": {"properties": ["a", "b"]}}
    write_contract(field("x", "number", unique=True), field("a"), field("b"), quality=[pairs], path="t/*.parquet")
    results = check_on_both_engines(cli)
    assert (results["x.unique"]["value"], results["duplicateValues"]["value"]) == (4, 1)


def test_keys_differ_by_their_last_digit_and_nan_meets_no_condition(cli):
    for number, last in enumerate([0, 1, 0]):
        at, n = pa.array([last], NANOS), pa.array([WIDE_PAIR[last]], WIDE)
        parquet(f"t/{number}.parquet", at=at, n=n, f=[math.nan if last else 1.0])
    fields = field("at", "timestamp", unique=True), field("n", "number", unique=True), field("f", "number")
    write_contract(*fields, quality=[own("condition", expression="f > 0")], path="t/*.parquet")
    results = check_on_both_engines(cli)
    assert [results[name]["value"] for name in ("at.unique", "n.unique", "condition")] == [1, 1, 1]


def test_one_file_settles_how_another_writes_dates_and_bad_lines_are_counted(cli):
    text("t/0.csv", "day;n\n01/02/2026;1\n03/02/2026;2;3\n")
    text("t/1.csv", "")
    text("t/2.csv", "day;n\n13/02/2026;x\n01/02/2026;5\n")
    write_contract(field("day", "date", unique=True, minimum="2026-02-01"), field("n", "integer"), path="t/*.csv")
    results = check_on_both_engines(cli)
    assert [results[name]["value"] for name in ("day.unique", "day.minimum", "n.type", "wellFormed")] == [1, 0, 1, 1]


def test_early_partitions_are_pruned_alike(cli):
    for days_ago in range(9):
        text(f"t/at={(MIDNIGHT - days_ago * DAY).date()}/0.json", json.dumps({"n": -days_ago}))
    fields = field("at", "date"), field("n", "integer", minimum=0)
    write_contract(*fields, path="t/*/*.json", ours={"window": DAILY}, slaProperties=latency(30))
    assert "not read" in check_on_both_engines(cli)["source"]["message"]


def test_what_cannot_be_distributed_or_read_alike_says_so(cli):
    text("t/0.csv", "n;m\n1,5;1\n")
    text("t/1.csv", "n;m\n1.5;1\n")
    rules = [query("SELECT 0"), own("metric", expression="count(*)", mustBe=2)]
    write_contract(field("n", "number"), quality=rules, path="t/*.csv", ours={"checkEngine": "spark"})
    finished = cli("check", "c.yaml")
    assert finished.code == 2
    assert "a SQL rule cannot be distributed" in finished.out
    assert "an aggregate in SQL cannot be distributed" in finished.out
    assert "set 'decimal'" in finished.out
    assert "cannot be distributed" in cli("lint", "c.yaml").out


def test_a_damaged_file_is_an_error_and_not_a_failure(cli):
    parquet("t/0.parquet", n=[1])
    Path("t/1.parquet").write_bytes(Path("t/0.parquet").read_bytes()[:-9])
    write_contract(field("n", "integer"), path="t/*.parquet")
    results = check_on_both_engines(cli)
    assert (results["source"]["status"], results["n.type"]["status"]) == ("error", "skip")


def test_gaps_open_windows_old_violations_and_row_ids_are_the_same():
    terms = untidy_table("Asia/Kolkata")
    local, distributed = (
        measure(terms, [MIDNIGHT - 4 * DAY], now=NOW + DAY, cache={}, settings=Settings(engine=engine))
        for engine in ("duckdb", "spark")
    )
    assert all(local.violations_elsewhere.values())
    assert comparable(distributed) == comparable(local)


@pytest.mark.parametrize("fault", [planting.keys_of_an_object, planting.orphan_of_a_classified_key])
def test_private_values_are_withheld_alike(cli, fault):
    fields, options = fault("data", {"classification": "restricted"})
    write_contract(*fields, **options)
    results = check_on_both_engines(cli)
    assert "fail" in {result["status"] for result in results.values()}
    assert planting.TRACES[0] not in repr(results)
