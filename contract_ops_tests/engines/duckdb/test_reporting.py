"""How a result is named, and what it shows."""

import pandas as pd
import pytest

from contract_ops_tests.building import check, failures, field, own, query, result, text
from contract_ops_tests.engines.duckdb.writing import metric


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize(
    "name", ["order", "first name", "a.b", "größe", 'say "hi"', "it's", "a/b~", "rowid", "filename"]
)
def test_awkward_names_and_values_work_in_every_rule(name, form):
    frame = pd.DataFrame({name: ["O'Hare", "O'Hare", "x", None], "k": [1, 2, 3, 4]})
    {
        "parquet": frame.to_parquet,
        "csv": lambda p: frame.to_csv(p, index=False),
        "jsonl": lambda p: frame.to_json(p, orient="records", lines=True),
    }[form](f"t.{form}")
    rules = [
        query("SELECT count(*) FROM {object} WHERE {property} = 'x'"),
        own("condition", expression="{property} <> 'x'"),
    ]
    declared = field(
        name,
        required=True,
        unique=True,
        enum=["O'Hare"],
        pattern="'",
        quality=rules,
        relationships=[{"to": f"t.{name}"}],
    )
    pair = metric("duplicateValues", arguments={"properties": [name]}, id="pair")
    found = failures(check(declared, field("k", "integer"), quality=[pair], path=f"t.{form}"))
    assert found == {
        f"{name}.{rule}": 1
        for rule in ("required", "unique", "enum", "pattern", "sql", "condition", "duplicateValues.pair")
    }


def test_a_failure_shows_where_its_first_rows_are():
    path = text("t.csv", "id,x\n" + "".join(f"k{n},{5 - n}\n" for n in range(10)))
    found = result(check(field("id", primaryKey=True), field("x", "integer", minimum=0), data=path), "minimum")
    assert (found.expected, found.message) == ("at least 0", "4 of 10 rows are below 0")
    assert [(s.place, s.values, s.key) for s in found.samples] == [
        (f"t.csv row {n + 1}", {"x": str(5 - n)}, {"id": f"k{n}"}) for n in (6, 7, 8)
    ]


def test_ids_are_unique_and_survive_reordering():
    rules = [
        metric("nullValues", mustBeLessThan=5),
        metric("nullValues", mustBeLessThan=9),
        metric("nullValues", id="own"),
    ]

    def ids(order):
        return {
            r.id: r.expected
            for r in check(field("x", quality=order), data={"x": ["a"]}).results
            if r.rule == "nullValues"
        }

    assert ids(rules) == ids(rules[::-1])
    assert len(ids(rules)) == 3
    assert "t.x.nullValues.own" in ids(rules)


def test_the_nearest_runbook_wins():
    def runbook(name):
        return {"authoritativeDefinitions": [{"type": "runbook", "url": name}]}

    declared = field("x", required=True, quality=[metric("nullValues") | runbook("rule")], **runbook("field"))
    report = check(declared, field("y", required=True), table=runbook("object"), data={"x": ["a"], "y": ["b"]})
    assert [result(report, *which).runbook for which in [("nullValues",), ("required", "x"), ("required", "y")]] == [
        "rule",
        "field",
        "object",
    ]
