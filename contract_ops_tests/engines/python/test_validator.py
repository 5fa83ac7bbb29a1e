import copy
import enum
import json
import subprocess
import sys
from collections import OrderedDict, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contract_ops import ContractOpsError, RecordValidator
from contract_ops.rules import ecma_regex
from contract_ops_tests.building import contract, custom, field, latency, own, query, write_contract

STRICT = {"customProperties": custom(undeclaredFields="fail")}


def broken(validator, record):
    return [violation.id.removeprefix("t.") for violation in validator.validate(record)]


def test_a_violation_names_its_rule_and_no_value():
    validator = RecordValidator(write_contract(field("n", "integer", minimum=0), field("s", pattern="^a")))
    assert validator.validate({"n": 0, "s": "a"}) == []
    low, unmatched = validator.validate({"s": "secret", "n": -4711})
    assert low.to_dict() == {"id": "t.n.minimum", "field": "n", "rule": "minimum", "message": "expected at least 0"}
    assert "secret" not in repr(unmatched)


def test_an_absent_key_is_null_and_a_wrong_type_breaks_only_type():
    validator = RecordValidator(contract(field("n", "integer", required=True, minimum=5, enum=[5])))
    assert broken(validator, {}) == broken(validator, {"n": None}) == ["n.required"]
    assert broken(validator, {"n": "2"}) == broken(validator, {"n": True}) == ["n.type"]
    assert broken(validator, {"n": 2.0}) == ["n.enum", "n.minimum"]


@pytest.mark.parametrize(("policy", "expected"), [("fail", ["undeclared"]), ("warn", []), ("ignore", [])])
def test_undeclared_keys(policy, expected):
    made = contract(
        field("a", "object", properties=[field("b")]), table={"customProperties": custom(undeclaredFields=policy)}
    )
    for record in ({"secret": None}, {"a": {"secret": 1}}, {7: 1}):
        assert broken(RecordValidator(made), record) == expected
        assert "secret" not in repr(RecordValidator(made).validate(record))


def test_it_says_which_rules_it_cannot_apply():
    tolerant = {"metric": "nullValues", "mustBeLessThan": 5, "unit": "percent"}
    warning = {"metric": "missingValues", "mustBe": 0, "severity": "warning"}
    made = contract(
        field("id", primaryKey=True, unique=True, relationships=[{"to": "u.id"}]),
        field("at", "timestamp", quality=[tolerant, warning]),
        field("s", pattern="("),
        quality=[query("SELECT 1"), own("condition", expression="FALSE"), {"metric": "rowCount", "mustBe": 9}],
        tables=[{"name": "u", "properties": [field("id", unique=True)]}],
        slaProperties=latency(),
    )
    validator = RecordValidator(made, "t")
    reasons = {
        "source": "reaching",
        "undeclared": "warning",
        "id.unique": "compares rows",
        "id.primaryKey": "only a null part",
        "id.foreignKey": "refers to",
        "at.nullValues": "limit",
        "at.missingValues": "warning",
        "at.freshness": "arrives",
        "s.pattern": "not a valid",
        "sql": "SQL",
        "condition": "SQL",
        "rowCount": "counts",
    }
    assert set(validator.unapplied) == {f"t.{name}" for name in reasons}
    assert all(words in validator.unapplied[f"t.{name}"] for name, words in reasons.items())
    assert broken(validator, {"id": "a", "s": "a"}) == []
    assert broken(validator, {}) == ["id.primaryKey"]
    with pytest.raises(ContractOpsError, match="several objects"):
        RecordValidator(made)
    with pytest.raises(ContractOpsError, match="no object is named"):
        RecordValidator(made, object="v")


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (field("v", enum=["red"]), Colour.RED, []),
        (field("v", enum=["red"]), np.str_("red"), []),
        (field("v"), "\ud800", ["v.type"]),
        (field("v", "integer", maximum=1), np.int64(2), ["v.maximum"]),
        (field("v", "integer"), Decimal("1e999999999"), ["v.type"]),
        (field("v", "number", multipleOf=0.1), np.float32(0.3), []),
        (field("v", "number", minimum=0), Decimal("sNaN"), ["v.minimum"]),
        (field("v", "boolean"), np.True_, []),
        (field("v", "timestamp", required=True), pd.NaT, ["v.required"]),
        (field("v", "integer", required=True), pd.NA, ["v.required"]),
        (field("v", "timestamp", timezone=True), pd.Timestamp("2026-03-01", tz="Asia/Tokyo"), []),
        (field("v", "timestamp", timezone=True), np.datetime64("2026-03-01T00:00", "ns"), ["v.timezone"]),
        (field("v", "timestamp", maximum="2026-01-01"), datetime.max.replace(tzinfo=UTC), ["v.maximum"]),
        (field("v", "vector", dimensions=2, normalized=True), np.array([0.6, 0.8]), []),
        (field("v", "object", properties=[field("a", required=True)]), OrderedDict(), ["v.a.required"]),
        (field("v", "date"), "01/02/2026", ["v.type"]),
    ],
)
def test_pythons_own_values(declared, value, expected):
    assert broken(RecordValidator(contract(declared)), {"v": value}) == expected


def test_the_servers_reader_settles_day_and_month():
    made = contract(field("on", "date", minimum="2026-02-01"), reader={"dayFirst": True})
    assert broken(RecordValidator(made), {"on": "01/02/2026"}) == []


@pytest.mark.parametrize("pattern", ["^(a|aa)+$", "^(?=(a|aa)+$)", "a*a*a*a*a*a*a*a*a*a*a*a*[bc]"])
def test_a_pattern_that_runs_out_of_time_is_broken(pattern, monkeypatch):
    monkeypatch.setattr(ecma_regex, "MATCH_TIMEOUT_SECONDS", 0.01)
    assert broken(RecordValidator(contract(field("s", pattern=pattern))), {"s": "a" * 200 + "!"}) == ["s.pattern"]


def test_text_of_a_contract_stays_text():
    name = "a')\n{0}\"; raise"
    validator = RecordValidator(contract(field(name, enum=[name], required=True)))
    assert validator.validate({name: name}) == []
    assert [violation.rule for violation in validator.validate({name: "a"})] == ["enum"]


def test_what_is_no_record_is_not_well_formed():
    validator, endless = RecordValidator(contract(field("a", None))), []
    endless.append(endless)
    for record in (None, 7, "{}", b"{}", [("a", 1)], object(), {"a": endless}, {1: 1, "1": 1}):
        assert broken(validator, record) == ["wellFormed"]
    assert broken(validator, MappingProxyType({"a": 1})) == []


def test_any_value_of_any_field_gets_a_verdict_of_its_own():
    kinds = {
        "string": {"format": "date", "physicalType": "varchar(3)"},
        "integer": {"multipleOf": 3, "format": "u8", "minimum": 0.5},
        "number": {"multipleOf": 0.3, "format": "f32", "physicalType": "decimal(5,2)", "maximum": 1},
        "date": {"minimum": "2026-01-01"},
        "time": {"minimum": "10:00:00", "timezone": True},
        "timestamp": {"minimum": "2026-01-01", "defaultTimezone": "Asia/Tokyo"},
        "array": {"uniqueItems": True},
        "vector": {"dimensions": 2, "normalized": True, "elementType": "int8"},
        "object": {"minProperties": 1, "properties": [field("a", primaryKey=True)]},
    }
    validator = RecordValidator(contract(*(field(kind, kind, **keys) for kind, keys in kinds.items()), table=STRICT))
    zones = st.none() | st.timezones()
    leaves = st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(), st.decimals(), st.text(), st.binary(), st.uuids()),
        *(st.dates(), st.times(timezones=zones), st.datetimes(timezones=zones), st.builds(object), st.just(10**400)),
    )

    @given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5))
    def judged(value):
        assert "wellFormed" not in broken(validator, dict.fromkeys(kinds, value))

    judged()


def test_the_record_is_left_alone():
    validator = RecordValidator(contract(field("a", required=True), field("b")))
    record = defaultdict(list, {" B": "x"})
    before = copy.deepcopy(record)
    assert broken(validator, record) == ["a.required"]
    assert record == before


def test_it_imports_nothing_heavy():
    path = write_contract(field("a", pattern="a", format="iso4217"), field("at", "timestamp"))
    code = f"""import contract_ops, json, sys
contract_ops.RecordValidator({str(path)!r}).validate({{"a": "b", "at": "2026-03-01"}})
print(json.dumps(list(sys.modules)))"""
    modules = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"duckdb", "dagster", "numpy", "pandas", "pyarrow"}.intersection(modules)
