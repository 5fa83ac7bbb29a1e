"""NaN is seen from every source, whatever its statistics say."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import contract_ops
from contract_ops_tests.building import (
    DAILY,
    HOUR,
    MIDNIGHT,
    NOW,
    check,
    contract,
    failures,
    field,
    own,
    parquet,
    query,
    result,
    text,
)
from contract_ops_tests.sources.remote import servers

ROWS = pa.table({"f": [1.0, math.nan, 2.0], "g": pa.array([1.0, 1.0, math.nan], pa.float32())})
MISSING = {"metric": "missingValues", "mustBe": 0}


def store(source, request):
    """Write the rows, and return the options of a contract that reads them."""
    if source == "postgres":
        server = request.getfixturevalue("postgres")
        request.getfixturevalue("monkeypatch").setenv("PGUSER", "postgres")
        name = server.new_database()
        server.execute("CREATE TABLE t (f float8, g real); INSERT INTO t VALUES (1, 1), ('NaN', 1), (2, 'NaN')", name)
        return {"servers": servers(type="postgres", host="127.0.0.1", port=server.port, database=name, schema="public")}
    if source == "delta":
        write_deltalake("t", ROWS)
        return {"servers": servers(type="local", path="t", format="delta")}
    if source == "iceberg":
        catalog = SqlCatalog("c", uri="sqlite:///c.db", warehouse=str(request.getfixturevalue("tmp_path")))
        catalog.create_namespace("n")
        table = catalog.create_table("n.t", ROWS.schema)
        table.append(ROWS)
        catalog.close()
        return {"servers": servers(type="local", path=table.metadata_location, format="iceberg")}
    if source == "csv":
        return {"path": text("t.csv", "f,g\n1,1\nNaN,1\n2,NaN\n")}
    pq.write_table(ROWS, "t.parquet")
    return {}


@pytest.mark.parametrize(
    "source",
    ["parquet", "csv", "delta", "iceberg", pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))],
)
def test_nan_breaks_bounds_conditions_and_queries(source, request, cli):
    options = store(source, request)
    rules = [own("condition", expression="f <= 5"), query("SELECT count(*) FROM t WHERE f > 5")]
    report = check(field("f", "number", quality=rules), field("g", "number", maximum=5, quality=[MISSING]), **options)
    assert failures(report) == {"f.condition": 1, "f.sql": 1, "g.maximum": 1, "g.missingValues": 1}
    contract(field("f", "number", quality=rules[:1]), field("g", "number"), **options)
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert pq.read_table("good.parquet")["f"].to_pylist() == [1, 2]


def test_nan_warns_in_a_required_field_and_a_null_is_still_an_error(cli):
    fields = [field(name, "number", required=True) for name in "xy"]
    fields.append(field("z", "array", items=field(None, "number", required=True)))
    parquet(x=[1, math.nan, math.nan], y=[math.nan, None, 1], z=[[1], [1, math.nan], []])
    found = [(r.field, r.severity, r.value, r.message, len(r.samples)) for r in check(*fields).problems]
    assert sorted(found) == [
        ("x", "warning", 2, "2 of 3 rows are NaN", 2),
        ("y", "error", 1, "1 of 3 rows are null, and 1 more are NaN", 1),
        ("z[]", "warning", 1, "1 of 3 rows are NaN", 1),
    ]
    finished = cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    assert "2 accepted, 1 rejected" in finished.out and "2 of 3 rows are NaN" in finished.out + finished.err


def test_a_null_that_follows_a_known_nan_is_alerted(slack):
    terms = contract(field("at", "timestamp"), field("x", "number", required=True), ours={"window": DAILY})
    monitor = contract_ops.Monitor(terms, "h.duckdb")
    parquet(at=[MIDNIGHT - HOUR], x=[math.nan])
    assert [result(monitor.run(as_of=NOW + n * HOUR), "required").health for n in range(2)] == ["warn", "warn"]
    sent = len(slack.messages)
    parquet(at=[MIDNIGHT - HOUR] * 2, x=[math.nan, None])
    assert result(monitor.run(as_of=NOW + 2 * HOUR), "required").health == "fail"
    assert len(slack.messages) == sent + 1


def test_a_record_with_nan_is_missing_a_value():
    validator = contract_ops.RecordValidator(contract(field("x", "number", required=True, quality=[MISSING])))
    assert [violation.rule for violation in validator.validate({"x": math.nan})] == ["missingValues"]


@pytest.mark.parametrize(
    ("expression", "violations"),
    [
        ("x > 0", 1),
        ("0 <= x * 2", 1),
        ("x IS NULL OR x >= 1", 1),
        ("n BETWEEN 0 AND x", 1),
        ("NOT x > 5", 1),
        ("o.x > 0", 1),
        ("isnan(x) OR x > 0", 0),
        ("n > 0 OR x > 0", 0),
        ("s > 'a' AND (x > 0 OR x = 'NaN')", 0),
    ],
)
def test_nan_meets_no_comparison_of_order_in_a_condition(expression, violations):
    fields = [
        field("x", "number"),
        field("n", "integer"),
        field("s"),
        field("o", "object", properties=[field("x", "number")]),
    ]
    numbers = [1, math.nan, None]
    data = {"x": numbers, "n": [1] * 3, "s": ["nan"] * 3, "o": [{"x": number} for number in numbers]}
    report = check(*fields, quality=[own("condition", expression=expression)], data=data)
    assert result(report, "condition").value == violations
