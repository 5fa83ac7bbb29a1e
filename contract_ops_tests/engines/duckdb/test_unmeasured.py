"""What cannot be measured is never green, and costs only the rules that it touches."""

from pathlib import Path

import pyarrow as pa
import pytest

import contract_ops
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.building import (
    check,
    contract,
    custom,
    failures,
    field,
    latency,
    own,
    parquet,
    query,
    result,
    text,
)


@pytest.mark.parametrize("path", ["t.parquet", "lake/*.parquet", "empty"])
def test_a_missing_source_is_an_error_and_every_other_rule_skips(path):
    Path("empty").mkdir()
    report = check(field("x", required=True), path=path)
    assert (report.status, result(report, "source").status) == ("error", "error")
    assert path in result(report, "source").message
    assert {r.status for r in report.results if r.rule != "source"} == {"skip"}


def test_a_misspelt_server_lists_the_valid_names():
    parquet(x=["a"])
    found = result(contract_ops.check(contract(field("x")), server="lkae"), "source")
    assert (found.status, "'lkae'" in found.message, found.message.endswith(": lake")) == ("error", True, True)


def test_the_server_is_the_only_one_else_production_else_an_error():
    parquet(x=["a"])
    dev, prod = (
        {"server": name, "type": "local", "path": f"{name[0]}.parquet", "format": "parquet"} for name in ("dev", "true")
    )
    assert check(field("x"), servers=[dev, prod | {"environment": "prod"}]).server == "true"
    assert "dev, true" in result(check(field("x"), servers=[dev, prod]), "source").message
    assert "cannot be read" in result(check(servers=[{"server": "k", "type": "custom"}]), "source").message


def test_a_contract_with_no_object_is_not_green():
    assert check(schema=[]).status == "error"


@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b"", lambda b: b[:4] + b"\xff" * 200 + b[204:]])
def test_a_damaged_parquet_file_is_a_source_error(damage):
    path = Path(parquet(x=[str(n) for n in range(2000)]))
    path.write_bytes(damage(path.read_bytes()))
    assert result(check(field("x", minLength=1, required=True)), "source").status == "error"


def test_what_data_cannot_show_is_skipped_with_the_reason():
    rules = [{"type": "text", "description": "be good"}, {"type": "custom", "engine": "soda", "implementation": "x"}]
    report = check(
        field("x"), quality=rules, slaProperties=[{"property": "retention", "value": 3, "unit": "y"}], data={"x": ["a"]}
    )
    assert {rule: result(report, rule).status for rule in ("text", "custom", "retention")} == dict.fromkeys(
        ["text", "custom", "retention"], "skip"
    )
    assert "'soda'" in result(report, "custom").message
    assert report.status == "pass"


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (field("x", pattern="(unclosed"), "pattern"),
        (field("x", quality=[query("SELEC 1")]), "sql"),
        (field("x", quality=[query("SELECT nothing FROM {object}")]), "sql"),
        (field("x", quality=[query("SELECT x FROM {object}")]), "sql"),
        (field("x", quality=[query("SELECT max(length(x)) FROM {object} WHERE false")]), "sql"),
        (field("x", quality=[own("condition", expression="CAST(x AS INTEGER) > 0")]), "condition"),
        (field("x", quality=[own("condition", expression="length(x)")]), "condition"),
        (field("x", relationships=[{"to": "other.id"}]), "foreignKey"),
    ],
)
def test_one_broken_rule_is_an_error_and_the_others_are_measured(broken, rule):
    sound = field(
        "y", "integer", minimum=2, quality=[own("condition", expression="y > 1"), query("SELECT min(y) FROM t")]
    )
    report = check(broken, sound, data={"x": ["a", "b"], "y": [1, 2]})
    assert {r.id: r.status for r in report.problems} == {f"t.x.{rule}": "error"} | {
        f"t.y.{name}": "fail" for name in ("minimum", "condition", "sql")
    }


def test_an_absent_column_fails_once_and_suggests_its_new_name():
    declared = field(
        "total", "integer", required=True, unique=True, minimum=0, quality=[query("SELECT sum({property}) FROM t")]
    )
    report = check(
        field("id"), declared, quality=[own("condition", expression="total > 0")], data=parquet(id=["a"], amount=[1])
    )
    assert failures(report) == {"total.present": 1, "undeclared": 1}
    assert "was it renamed to 'amount'?" in result(report, "present", "total").message
    assert {
        r.status for r in report.results if r.rule == "condition" or (r.field == "total" and r.rule != "present")
    } == {"skip"}
    assert (
        "renamed"
        not in result(check(field("id"), declared, data=parquet(id=["a"], note=["b"])), "present", "total").message
    )


@pytest.mark.parametrize(("policy", "status"), [("warn", "warn"), ("fail", "fail"), ("ignore", "pass")])
def test_undeclared_columns(policy, status):
    assert (
        check(
            field("x"), table={"customProperties": custom(undeclaredFields=policy)}, data={"x": ["a"], "y": [1]}
        ).status
        == status
    )


def test_a_key_that_a_json_record_lacks_is_null():
    path = text("t.jsonl", '{"a": 1}\n{"a": null}\n{}\n')
    assert failures(check(field("a", "integer", required=True), field("b", required=True), field("c"), data=path)) == {
        "a.required": 2,
        "b.required": 3,
    }


def test_files_of_one_glob_are_each_evaluated_by_their_own_types_and_named():
    parquet("lake/a.parquet", x=[1], y=["a"], z=["a"])
    parquet("lake/b.parquet", x=["2"])
    parquet("lake/c.parquet", z=["c"], y=["c"], x=[2.5])
    report = check(field("x", "integer"), field("y"), field("z", required=True), path="lake/*.parquet")
    assert result(report, "type", "x").value == 2
    assert "VARCHAR in b.parquet" in result(report, "type", "x").message
    optional, required = result(report, "present", "y"), result(report, "present", "z")
    assert (optional.health, required.health, "b.parquet" in optional.message) == ("warn", "fail", True)


def test_no_rows():
    rules = [
        {"metric": "nullValues", "mustBe": 0, "id": "n"},
        {"metric": "nullValues", "unit": "percent", "mustBe": 0, "id": "p"},
    ]
    parquet(at=pa.array([], pa.timestamp("us")))
    report = check(
        field("at", "timestamp", required=True, unique=True, quality=rules),
        quality=[{"metric": "rowCount", "mustBeGreaterThan": 0}],
        slaProperties=latency(),
    )
    by_id = {r.id: (r.status, r.value) for r in report.results}
    assert by_id["t.at.required"] == by_id["t.at.unique"] == by_id["t.at.nullValues.n"] == ("pass", 0)
    assert (by_id["t.at.nullValues.p"], by_id["t.rowCount"], by_id["t.at.freshness"]) == (
        ("skip", None),
        ("fail", 0),
        ("fail", None),
    )


def test_a_column_that_differs_in_case_or_outer_spaces_is_that_column_unless_two_match():
    declared = field("email", required=True)
    assert failures(check(declared, data=parquet(**{" EMAIL ": [None, "a"]}))) == {"email.required": 1}
    assert failures(check(declared, data=parquet(Email=[None], email=["a"]))) == {"undeclared": 1}
    assert (
        "'Email', 'EMAIL' all match"
        in result(check(declared, data=parquet(Email=["a"], EMAIL=["b"])), "present").message
    )
    assert result(check(declared, data=text("t.csv", "email,email\na,b\n")), "present").status == "fail"


def test_physical_names_are_the_names_in_the_data():
    parquet("lake/t_v1.parquet", amt=[-1])
    declared = field("amount", "integer", physicalName="amt", minimum=0)
    rules = [query("SELECT count(*) FROM t_v1 WHERE amt < 0 AND amount < 0")]
    report = check(declared, quality=rules, table={"physicalName": "t_v1"}, path="lake/{model}.parquet")
    assert failures(report) == {"amount.minimum": 1, "sql": 1}


def test_a_batch_is_for_one_object_and_the_others_skip():
    loaded = contract(
        field("x", relationships=[{"to": "u.x"}]),
        tables=[{"name": "u", "properties": [field("x", required=True)]}],
        path="{model}.parquet",
    )
    batch = pa.table({"x": ["a", None]})
    first, second = contract_ops.check(loaded, batch), contract_ops.check(loaded, batch, object="u")
    assert [r.id for r in first.results] == [rule.id for rule in plan_rules(loaded)]
    assert (first.status, result(first, "foreignKey").status, result(first, "source", "u").status) == (
        "pass",
        "skip",
        "skip",
    )
    assert failures(second) == {"u.x.required": 1}
    assert failures(contract_ops.check(loaded, {"t": batch, "u": pa.table({"x": ["b"]})})) == {"x.foreignKey": 1}


def test_no_batch_at_all_is_not_green():
    with pytest.raises(contract_ops.ContractOpsError, match="holds no batch"):
        contract_ops.check(contract(field("x")), {})


def test_sql_about_one_of_two_fields_that_differ_only_in_case_is_an_error():
    rules = [query("SELECT count(*) FROM t WHERE {property} <> 'x'"), own("condition", expression="{property} = 'x'")]
    report = check(field("a"), field("A", quality=rules), data={"a": ["x"], "A": ["y"]})
    assert [(r.status, "fields 'A', 'a'" in r.message) for r in report.problems] == [("error", True)] * 2


def test_sql_about_a_name_that_two_objects_have_is_an_error():
    parquet("u.parquet", x=["a"])
    other = {"name": "u", "physicalName": "v", "properties": [field("x")]}
    options = {"table": {"physicalName": "u"}, "tables": [other], "path": "{model}.parquet"}
    found = result(check(field("x"), quality=[query("SELECT count(*) FROM u")], **options), "sql")
    assert (found.status, "objects 't', 'u'" in found.message) == ("error", True)
