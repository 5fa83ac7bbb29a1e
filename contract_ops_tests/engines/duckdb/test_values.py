"""What the rules say about nulls, keys, numbers and limits."""

import math
from decimal import Decimal

import pyarrow as pa
import pytest

from contract_ops_tests.building import check, failures, field, own, query, result
from contract_ops_tests.engines.duckdb.writing import in_csv, metric


def test_only_the_rules_about_nulls_evaluate_a_null():
    rules = [metric("nullValues"), metric("missingValues"), metric("duplicateValues")]
    rules += [metric("invalidValues", arguments={"validValues": ["a"]}), own("condition", expression="x = 'a'")]
    strict = field(
        "x",
        required=True,
        unique=True,
        primaryKey=True,
        enum=["a"],
        pattern="a",
        format="uuid",
        minLength=1,
        quality=rules,
    )
    found = failures(check(strict, data={"x": pa.array([None, None], pa.string())}))
    assert found == {"x.required": 2, "x.primaryKey": 2, "x.nullValues": 2, "x.missingValues": 2}


def test_an_empty_cell_is_null_and_na_is_text():
    assert in_csv(field("x", required=True, minLength=2), "", "NA", "null", "None") == {"x.required": 1}
    assert in_csv(field("x", "integer", required=True), "", " ", "NA") == {"x.required": 2, "x.type": 1}


def test_a_null_among_the_valid_values_changes_nothing():
    rule = metric("invalidValues", arguments={"validValues": ["a", None]})
    assert failures(check(field("x", quality=[rule]), data={"x": ["a", "b", None]})) == {"x.invalidValues": 1}


@pytest.mark.parametrize("bound", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"])
def test_nan_and_infinity_break_any_bound(bound):
    declared = field("x", "number", **{bound: 1 if "inimum" in bound or bound == "multipleOf" else 3})
    assert failures(check(declared, data={"x": [2.0, math.nan, math.inf, -math.inf]})) == {f"x.{bound}": 3}
    assert in_csv(declared, "2", "NaN", "inf", "-Infinity") == {f"x.{bound}": 3}


def test_unique_counts_surplus_rows():
    assert failures(check(field("x", unique=True), data={"x": ["x", "x", "x", "y", None, None]})) == {"x.unique": 2}


def test_a_tuple_is_ignored_only_if_wholly_null():
    rule = metric("duplicateValues", arguments={"properties": ["a", "b"]})
    data = {"a": ["x", "x", None, None, "x"], "b": [None, None, None, None, "y"]}
    assert failures(check(field("a"), field("b"), quality=[rule], data=data)) == {"duplicateValues": 1}


def test_a_primary_key_is_evaluated_on_the_whole_tuple():
    keys = field("a", primaryKey=True), field("b", "integer", primaryKey=True)
    assert failures(check(*keys, data={"a": ["x", "x", "y"], "b": [1, 2, 1]})) == {}
    assert failures(check(*keys, data={"a": ["x", "x", "y", "y"], "b": [1, 1, None, None]})) == {"primaryKey": 3}


def test_one_bad_row_in_a_million_fails_a_limit_of_zero_percent():
    declared = field("x", "integer", quality=[metric("nullValues", unit="percent", mustBeLessOrEqualTo=0)])
    found = result(check(declared, data={"x": [None, *range(999_999)]}), "nullValues")
    assert (found.status, found.value, found.message) == ("fail", 0.0001, "1 of 1,000,000 rows (0.0001%) are null")


@pytest.mark.parametrize(
    ("limit", "holds"),
    [
        ({"mustBe": 3}, True),
        ({"mustBe": 2}, False),
        ({"mustNotBe": 3}, False),
        ({"mustNotBe": 2}, True),
        ({"mustBeGreaterThan": 3}, False),
        ({"mustBeGreaterThan": 2.5}, True),
        ({"mustBeGreaterOrEqualTo": 3}, True),
        ({"mustBeGreaterOrEqualTo": 4}, False),
        ({"mustBeLessThan": 3}, False),
        ({"mustBeLessThan": 4}, True),
        ({"mustBeLessOrEqualTo": 3}, True),
        ({"mustBeLessOrEqualTo": 2}, False),
        ({"mustBeBetween": [2, 4]}, True),
        ({"mustBeBetween": [3, 4]}, False),
        ({"mustBeBetween": [2, 3]}, False),
        ({"mustNotBeBetween": [2, 4]}, False),
        ({"mustNotBeBetween": [3, 4]}, True),
    ],
)
def test_every_operator(limit, holds):
    declared = field("x", quality=[metric("nullValues", **limit)])
    report = check(declared, quality=[metric("rowCount", **limit), query("SELECT 3", **limit)], data={"x": [None] * 3})
    for rule in ("nullValues", "rowCount", "sql"):
        found = result(report, rule)
        assert found.status == ("pass" if holds else "fail")
        assert ("exactly on an end" in found.message) == ("mustBeBetween" in limit and not holds)


def test_decimals_are_exact():
    tenths = field("x", "number", multipleOf=0.1, minimum=0.1, maximum=0.3)
    for good in ([0.1, 0.3], [Decimal("0.10"), Decimal("0.30")], pa.array([0.1, 0.3], pa.float32())):
        assert failures(check(tenths, data={"x": good})) == {}
    assert in_csv(tenths, "0.3", "0.25", "0.3000000000000000000001") == {"x.multipleOf": 2, "x.maximum": 1}
    assert failures(check(tenths, data={"x": [0.1 + 0.2]})) == {"x.multipleOf": 1, "x.maximum": 1}
    assert in_csv(field("x", "number", quality=[own("condition", expression="x * 3 = 0.3")]), "0.1") == {}
    assert in_csv(field("x", "integer", unique=True, maximum=2**53), 2**53, 2**53 + 1) == {"x.maximum": 1}


def test_number_formats():
    assert failures(check(field("x", "integer", format="u8"), data={"x": [0, 255, 256, -1]})) == {"x.format": 2}
    assert failures(check(field("x", "integer", format="i128"), data={"x": [2**62]})) == {}
    assert failures(check(field("x", "number", format="f32"), data={"x": [0.1, 1e39]})) == {"x.format": 1}
