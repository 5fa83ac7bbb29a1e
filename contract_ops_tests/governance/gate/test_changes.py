"""A before and an after for each type of change."""

import random
from dataclasses import replace
from datetime import date

import pytest

from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops.governance.gate.fields import compare_field
from contract_ops_tests.building import DAILY, contract, custom, field, latency, own, query, text

TODAY = date(2026, 3, 2)
AT = field("at", "timestamp")


def x(*arguments, **keys):
    return {"fields": [field("x", *arguments, **keys)]}


def nulls(most, **more):
    return x(quality=[{"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": most, **more}])


def with_lifecycle(**keys):
    return x(ours={"lifecycle": keys})


def with_window(**keys):
    return {"fields": [AT, field("changed", "timestamp")], "ours": {"window": DAILY | keys}}


def with_latency(*arguments, **ours):
    return {"fields": [AT], "slaProperties": latency(*arguments, customProperties=custom(**ours))}


def sla(name, value):
    return {"slaProperties": [{"property": name, "value": value}]}


def rows(**limit):
    return {"quality": [{"metric": "rowCount", **limit}]}


def with_consumer_of(*names):
    return {"fields": [field("x"), field("y")], "ours": {"consumers": [{"name": "board", "uses": list(names)}]}}


OTHER = {"name": "u", "properties": [field("k")]}
CASES = [
    ("object-added", {}, {"tables": [OTHER]}),
    ("object-removed", {"tables": [OTHER]}, {}),
    ("object-renamed", {"tables": [OTHER]}, {"tables": [OTHER | {"name": "v"}]}),
    ("field-added", {}, x()),
    ("required-field-added", {}, x(required=True)),
    ("field-removed", x(), {}),
    ("field-removed", x("object", properties=[field("a"), field("b")]), x("object", properties=[field("a")])),
    ("field-renamed", x(id="f1"), {"fields": [field("other", id="f1")]}),
    ("field-renamed", {"fields": [field("total")]}, {"fields": [field("total_cents")]}),
    ("field-renamed", x(), x(physicalName="X1")),
    ("type-widened", x("integer"), x("number")),
    ("type-widened", x("integer", physicalType="int"), x("integer", physicalType="long")),
    ("type-widened", x(physicalType="varchar(5)"), x(physicalType="text")),
    ("type-widened", x("array", items={"logicalType": "integer"}), x("array", items={"logicalType": "number"})),
    ("type-narrowed", x("number", physicalType="decimal(12,2)"), x("number", physicalType="numeric(10, 2)")),
    ("type-narrowed", x("integer"), x("integer", format="i16")),
    ("type-changed", x("integer"), x("string")),
    ("type-changed", x("number", physicalType="decimal(10,2)"), x("number", physicalType="decimal(10,4)")),
    ("field-made-required", x(), x(required=True)),
    ("field-made-optional", x(required=True), x()),
    ("key-added", x(), x(unique=True)),
    ("key-removed", x(primaryKey=True), x()),
    ("key-removed", x(relationships=[{"to": "u.k"}]) | {"tables": [OTHER]}, x() | {"tables": [OTHER]}),
    (
        "key-changed",
        {"fields": [field("x", primaryKey=True), field("y")]},
        {"fields": [field("x"), field("y", primaryKey=True)]},
    ),
    ("constraint-tightened", x("integer", maximum=9), x("integer", maximum=5)),
    ("constraint-tightened", x("integer", multipleOf=2), x("integer", multipleOf=4)),
    ("constraint-loosened", x("date", minimum="2020-01-01"), x("date", minimum="2019-01-01")),
    ("constraint-loosened", x(enum=["a"]), x()),
    ("constraint-changed", x(pattern="^a"), x(pattern="^b")),
    ("unit-changed", x(ours={"unit": "cents"}), x(ours={"unit": "euros"})),
    ("unit-changed", x(ours={"unit": "mW"}), x(ours={"unit": "MW"})),
    ("unit-changed", x(ours={"unit": "cents"}), x()),
    ("timezone-changed", x("timestamp"), x("timestamp", defaultTimezone="Europe/Berlin")),
    ("timezone-changed", x("timestamp", physicalType="timestamptz"), x("timestamp", physicalType="timestamp_ntz")),
    ("format-changed", x("date", format="dd/MM/yyyy"), x("date", format="MM/dd/yyyy")),
    ("enum-value-added", x(enum=["a"]), x(enum=["b", "a"])),
    ("enum-value-removed", x(enum=["a", "b"]), x(enum=["a"])),
    ("definition-reworded", x(description="Gross."), x(description="Net.")),
    ("slo-loosened", with_latency(6), with_latency(7)),
    ("slo-loosened", with_latency(objective={"targetPercent": 99}), with_latency(objective={"targetPercent": 90})),
    ("slo-reworded", with_latency(), with_latency(objective={"targetPercent": 5})),
    ("slo-reworded", with_latency(), with_latency(calendar={"timezone": "Asia/Tokyo"})),
    ("slo-loosened", with_latency(), with_latency(calendar={"days": ["mon"]})),
    ("slo-loosened", with_latency(), {"fields": [AT]}),
    ("slo-loosened", sla("availability", "99.9%"), sla("availability", "99%")),
    ("slo-loosened", {"fields": [AT], "ours": {"window": DAILY}}, {"fields": [AT]}),
    ("slo-loosened", {"ours": {"deadLetter": {"maxRejectedPercent": 1}}}, {"ours": {"deadLetter": {}}}),
    ("slo-loosened", with_window(updatedColumn="t.changed"), with_window()),
    ("slo-loosened", with_window(updatedColumn="t.changed"), with_window(updatedColumn="t.at")),
    ("slo-loosened", with_window(), with_window(fullCheck="P8D")),
    ("slo-tightened", with_window(), with_window(updatedColumn="t.changed")),
    ("slo-tightened", with_window(), with_window(fullCheck="P6D")),
    ("slo-tightened", with_latency(6), with_latency(5)),
    ("slo-tightened", sla("timeOfAvailability", "09:00"), sla("timeOfAvailability", "09:00+01:00")),
    ("slo-reworded", sla("support", "weekdays"), sla("support", "mornings")),
    ("rule-added", {}, {"quality": [query("SELECT 0")]}),
    ("rule-tightened", nulls(5), nulls(4)),
    ("rule-tightened", rows(mustBeGreaterThan=5), rows(mustBeBetween=[5, 90])),
    ("rule-loosened", nulls(5), nulls(5.5)),
    ("rule-loosened", rows(mustBeBetween=[5, 90]), rows(mustBeBetween=[6, 91])),
    (
        "rule-loosened",
        {"quality": [own("condition", expression="1 < 2")]},
        {"quality": [own("condition", expression="true")]},
    ),
    ("rule-downgraded", nulls(5), nulls(5, severity="warning")),
    ("rule-removed", nulls(5), x()),
    ("rule-removed", x(), x(ours={"drift": False})),
    ("owner-removed", {}, {"team": {}}),
    ("field-deprecated", x(), with_lifecycle(stage="deprecated", deprecatedOn="2026-03-01", sunsetOn="2026-04-01")),
    ("deprecation-backdated", x(), with_lifecycle(deprecatedOn="2026-01-01", sunsetOn="2026-02-01")),
    (
        "deprecation-backdated",
        with_lifecycle(deprecatedOn="2026-01-01", sunsetOn="2026-09-01"),
        with_lifecycle(deprecatedOn="2026-01-01", sunsetOn="2026-03-01"),
    ),
    ("field-made-experimental", x(), with_lifecycle(stage="experimental")),
    ("policy-weakened", {}, {"ours": {"changePolicy": {"compatibility": "backward"}}}),
    ("policy-weakened", {}, {"ours": {"changePolicy": {"noticePeriod": "P1D"}}}),
    ("policy-weakened", {}, {"ours": {"changePolicy": {"maturity": "ad-hoc"}}}),
    ("consumer-dropped", with_consumer_of("t.x"), with_consumer_of("t.x") | {"ours": {}}),
    ("consumer-dropped", with_consumer_of("t.x", "t.y"), with_consumer_of("t.x")),
    ("contract-retired", {}, {"status": "draft"}),
    ("location-changed", {}, {"path": "elsewhere.parquet"}),
    ("detail-changed", x(), x(ours={"unit": "cents"})),
    ("unit-changed", x(ours={"unit": "mWh"}), x(ours={"unit": "MWh"})),
    ("timezone-changed", x("timestamp", physicalType="timestamp"), x("timestamp", physicalType="timestamptz")),
    ("type-widened", x(physicalType="uuid"), x(physicalType="text")),
    ("type-widened", x("number", physicalType="decimal(9,2)"), x("number")),
    ("type-narrowed", x("number"), x("number", physicalType="decimal(5,0)")),
    ("type-changed", x("array", physicalType="array<int>"), x("array", physicalType="text[]")),
    ("type-changed", x("object", physicalType="struct<a:int>"), x("object", physicalType="struct<b:int>")),
    ("field-removed", x(), {"fields": [field("x") | {"semanticType": "measure", "transformLogic": "1"}]}),
    (
        "deprecation-backdated",
        with_lifecycle(deprecatedOn="2026-01-01"),
        with_lifecycle(deprecatedOn="2026-01-01", sunsetOn="2026-02-01"),
    ),
]
SAME = [
    (x(ours={"unit": "EUR"}), x(ours={"unit": "eur"})),
    (x("array", physicalType="array<int>"), x("array", physicalType="integer[]")),
    (x("integer", physicalType="bigint"), x("integer", physicalType="INT64")),
    (x("integer"), x("integer", physicalType="long")),
    (x(physicalType="text"), x(physicalType="VARCHAR")),
    (x("timestamp"), x("timestamp", defaultTimezone="Etc/UTC")),
    (x(enum=["a", "b"]), x(enum=["b", "a"])),
    (x(description="Gross,  in\ncents."), x(description="Gross, in cents.")),
    (rows(mustBeGreaterThan=0), rows(mustBeGreaterOrEqualTo=1)),
    (
        with_latency(24),
        {"fields": [AT], "slaProperties": [{"property": "freshness", "value": 1, "unit": "d", "element": "at"}]},
    ),
    (with_consumer_of("t.x", "t.y"), with_consumer_of("y", "x")),
]


def build_contract(side):
    return contract(*side.get("fields", ()), **{key: value for key, value in side.items() if key != "fields"})


@pytest.mark.parametrize(("change_type", "before", "after"), CASES, ids=[case[0] for case in CASES])
def test_each_change_is_reported_once_with_its_type(change_type, before, after):
    assert [change.type.name for change in compare_contracts(build_contract(before), build_contract(after), TODAY)] == [
        change_type
    ]
    assert compare_contracts(build_contract(after), build_contract(after), TODAY) == []


@pytest.mark.parametrize(("column", "expected"), [("changed", []), ("other", ["slo-loosened"])])
def test_a_schema_keeps_the_updated_column_only_if_it_has_it(column, expected):
    old = build_contract(with_window(updatedColumn="t.changed"))
    new, _ = overlay_schema(old, text("t.sql", f'CREATE TABLE t ("at" timestamp, {column} timestamp)'))
    names = [change.type.name for change in compare_contracts(old, new, TODAY)]
    assert [name for name in names if name.startswith("slo-")] == expected


def test_every_change_type_has_a_case_and_is_documented(request):
    of_several_files = {"contract-added", "contract-removed", "reference-broken", "not-compared"}
    assert set(change_types.CHANGE_TYPES) - {case[0] for case in CASES} == of_several_files
    manual = (request.config.rootpath / "docs/guides/gate.md").read_text()
    assert [name for name in change_types.CHANGE_TYPES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(("before", "after"), SAME)
def test_spelling_is_no_change(before, after):
    assert compare_contracts(build_contract(before), build_contract(after), TODAY) == []


def test_order_is_no_change():
    fields = [field(f"f{n}", "integer", minimum=n, primaryKey=n < 2) for n in range(6)]
    rules = [query(f"SELECT {n}") for n in range(4)]
    shuffled = random.Random(1).sample
    assert (
        compare_contracts(
            contract(*fields, quality=rules), contract(*shuffled(fields, 6), quality=shuffled(rules, 4)), TODAY
        )
        == []
    )


@pytest.mark.parametrize(
    ("before", "after", "change_type"),
    [
        ({}, {"maxWords": 3}, "constraint-tightened"),
        ({"maxWords": 3}, {}, "constraint-loosened"),
        ({"maxWords": 3}, {"maxWords": 4}, "constraint-changed"),
    ],
)
def test_an_option_that_the_gate_does_not_know_is_still_reported(before, after, change_type):
    (plain,) = contract(field("x")).tables[0].fields
    differences = compare_field(replace(plain, options=before), replace(plain, options=after))
    assert [found_type.name for found_type, _ in differences] == [change_type]
