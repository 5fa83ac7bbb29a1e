"""The validator and `check` find the same records at fault, rule by rule."""

import json
import math
import os
import random
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import contract_ops
from contract_ops.rules import formats
from contract_ops_tests.building import NOW, contract, custom, field, text

SEEDS = range(300 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 12)
NAMES = ("a", "order", "first name", "größe", "o'q\"")
KEY = "123e4567-e89b-12d3-a456-426614174000"
# Few values, so that they repeat and fall on bounds. A contract may name these.
NAMED = {
    "string": ["a", "A", "", "ab", "NA", "007", "O'Hare", "ü😀", "a\n", "10.0.0.1", "EUR", KEY],
    "integer": [0, 1, 2, -3, 128, 2**53 + 1],
    "number": [0.0, 0.1, 0.3, 1.5, -2, 100.25, 1e-07],
    "boolean": [True, False],
    "date": ["2026-03-01", "2024-02-29", "1969-12-31"],
    "timestamp": ["2026-03-01T00:00:00Z", "2026-03-01T01:00:00+01:00", "2025-10-26 02:30:00", "2025-10-26T01:00:00Z"],
    "time": ["00:00:00", "14:30:00", "23:59:59"],
    None: ["a", "1", "true", "1.5"],
}
DATED = ["2026-02-30", " 2026-03-01 ", "1 March 2026", "Mar 1st, 2026 2:30 pm", "20260301", "2026/3/1", "2026-03-01"]
DATED += ["2026-03-01T00:00+05:30", "2026-03-29 02:30", "2026-03-01T24:00:00", "2026-03-01 00:00:00.123456789 UTC"]
DATED += ["2026-03-01T24:00:00Z", "2026-02-28T23:59:60Z", "2026-03-01T00:00:00.0000009Z", "2026-03-01T00:00:00+20:00"]
OTHERS = {
    "string": ["a@example.com", "2026-02-30", "2026-03-01T10:00Z", "::1", "YQ==", "{" + KEY + "}", "DE", " NA"],
    "integer": [2.0, -0.0, 1e16, 1e22, 2**31, 2**63, 10**30, 2**127],
    "number": [-0.0, 1e22, 0.1 + 0.2, 999.99, 1000, 1e39, 1e-5, math.nan, math.inf, -math.inf],
    "date": DATED,
    "timestamp": DATED,
    "time": ["2:30 PM", "15:30+01:00", "24:00", "00:00:00.5", "14:30Z", "13:00 am"],
    None: [1, True, 1.5, 1e-7, 1e22, 1e16, [1, "ü"], {"a": None}],
}
ODD = [None, None, None, "oops", "2", 7, 1.5, False, [], {}, ""]
PHYSICAL = {
    "string": ["varchar(2)", "uuid", "text"],
    "integer": ["tinyint", "int", "uint64", "decimal(2)"],
    "number": ["decimal(5,2)", "decimal(1,1)", "double", "smallint"],
}
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
PATTERNS = ["^a$", "[A-Z]", r"^\w+$", "^(?!a)", "'", "^.{2}$", r"\d\b", r"^\p{L}+$", "^(a|b)+$", r"\s|^$"]
SIZES = [0, 1, 2]
OPTIONS = {
    "string": {"minLength": SIZES, "maxLength": SIZES, "pattern": PATTERNS},
    "integer": {"multipleOf": [2, 3], "format": ["i8", "u8", "i64"]},
    "number": {"multipleOf": [0.1, 0.25, 2, 3e-20, 0.3], "format": ["f32", "f64"]},
    "date": {"format": ["yyyy-MM-dd", "iso8601", "d MMMM yyyy"]},
    "timestamp": {
        "timezone": [True, False],
        "defaultTimezone": ["Europe/Berlin"],
        "format": ["iso8601", "yyyy-MM-dd HH:mm[:ss]"],
    },
    "time": {"timezone": [True, False], "format": ["HH:mm:ss", "h:mm a"]},
    "array": {"minItems": SIZES, "maxItems": SIZES, "uniqueItems": [True]},
    "object": {"minProperties": SIZES, "maxProperties": SIZES, "required": [["a"], ["a", "order"]]},
    "vector": {"elementType": ["int8", "float16", "binary"], "normalized": [True]},
}
OPTIONS["string"]["format"] = [*formats.PATTERNS, *formats.CODE_LISTS]
for ordered in ("integer", "number", "date", "timestamp", "time"):
    OPTIONS[ordered] |= dict.fromkeys(BOUNDS, NAMED[ordered])


def random_field(chance, name, depth=0, kind=None):
    kind = kind or chance.choice([*NAMED, *(["object", "array", "array", "map", "vector"] if depth < 2 else [])])
    keys = {key: chance.choice(values) for key, values in OPTIONS.get(kind, {}).items() if chance.random() < 0.4}
    rules = [{"metric": "nullValues"}]
    if kind == "object":
        keys["properties"] = [random_field(chance, member, depth + 1) for member in NAMES[:2]]
    elif kind == "array":
        keys["items"] = random_field(chance, None, depth + 1, chance.choice([None, "number", "object", "string"]))
    elif kind == "map":
        key = random_field(chance, None, depth + 1, chance.choice(["string", "integer"]))
        keys["map"] = {"key": key, "value": random_field(chance, None, depth + 1, chance.choice(list(PHYSICAL)))}
    elif kind == "vector":
        keys["dimensions"] = 2
    else:
        rules.append({"metric": "missingValues", "arguments": {"missingValues": chance.sample(NAMED[kind], 2)}})
        allowed = chance.choice([{"validValues": chance.sample(NAMED[kind], 2)}, {"pattern": "^[0-9a.]+$"}])
        rules.append({"metric": "invalidValues", "arguments": allowed})
        keys["enum"] = chance.sample(NAMED[kind], 2) if chance.random() < 0.3 else None
    if kind in PHYSICAL and chance.random() < 0.4:
        keys["physicalType"] = chance.choice(PHYSICAL[kind])
    quality = [rule | {"mustBe": 0} for rule in rules if chance.random() < 0.4]
    members = keys.pop("required", None)
    made = field(name, kind, required=chance.random() < 0.4, quality=quality, **keys)
    if members:
        made.setdefault("logicalTypeOptions", {})["required"] = members
    return made


def random_value(chance, node):
    kind, size = node.get("logicalType"), range(chance.randrange(4))
    if chance.random() < 0.2:
        return chance.choice(ODD)
    if kind == "object":
        return random_record(chance, node["properties"])
    if kind == "array":
        return [random_value(chance, node["items"]) for _ in size]
    if kind == "map":
        return {chance.choice(["a", "1", " 2", "128", ""]): random_value(chance, node["map"]["value"]) for _ in size}
    if kind == "vector":
        return [chance.choice([0, 1, 0.6, 0.8, 200, 1e5, None]) for _ in size]
    return chance.choice(NAMED[kind] + OTHERS.get(kind, []))


def random_record(chance, nodes):
    record = {node["name"]: random_value(chance, node) for node in nodes if chance.random() < 0.9}
    return record | ({"extra": 1} if chance.random() < 0.01 else {})


def as_lines(records):
    return text("t.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def assert_agreement(made, records, batch):
    """Both count the same records for each rule, and the rows that `check` gives as samples are among ours."""
    validator = contract_ops.RecordValidator(made)
    found = [{violation.id for violation in validator.validate(record)} for record in records]
    counts = Counter(name for names in found for name in names)
    results = contract_ops.check(made, batch, as_of=NOW).results
    assert {*counts, *validator.unapplied} <= {result.id for result in results}
    for result in results:
        if result.id in validator.unapplied or (result.status == "skip" and not counts[result.id]):
            continue
        assert result.status in ("pass", "fail"), (result.id, result.message)
        if result.rule == "undeclared":  # which counts columns
            assert bool(result.value) == bool(counts[result.id])
            continue
        if result.rule == "required" and result.severity == "warning":  # of NaN, for which no record is rejected
            assert not counts[result.id]
            continue
        ours = [number for number, names in enumerate(found, 1) if result.id in names]
        theirs = [int(sample.place.split()[-1]) for sample in result.samples]
        assert (result.value, set(theirs) - set(ours)) == (len(ours), set()), (result.id, result.message, ours, theirs)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_contracts_over_random_records(seed):
    chance = random.Random(seed)
    nodes = [random_field(chance, name) for name in NAMES]
    reader = {"nullValues": ["NA"]} if chance.random() < 0.2 else {}
    made = contract(*nodes, path="t.jsonl", reader=reader, table={"customProperties": custom(undeclaredFields="fail")})
    records = [random_record(chance, nodes) for _ in range(60)] + [[1], "text"]
    assert_agreement(made, records, as_lines(records))


BERLIN = ZoneInfo("Europe/Berlin")
NATIVE = {
    "naive": [datetime(2026, 3, 1), datetime(2025, 10, 26, 2, 30), datetime(2026, 3, 29, 2, 30), None],
    "zoned": [datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 1, tzinfo=BERLIN), None, NOW],
    "days": [date(2026, 3, 1), date(1969, 12, 31), date(2024, 2, 29), None],
    "clock": [time(0), time(14, 30), time(23, 59, 59, 1), None],
    "decimals": [Decimal("0.30"), Decimal("2.00"), Decimal("128"), Decimal("0.1000000000000000000001")],
    "uuids": [UUID(KEY), UUID(int=0), None, None],
    "tuples": [(1, 1), (), (2, None), None],
    "bytes": [b"a", b"", None, b"\xff"],
}


@pytest.mark.parametrize("kind", [*(kind for kind in NAMED if kind), "array"])
def test_native_values_are_judged_as_in_a_frame(kind):
    chance = random.Random(kind)
    nodes = [random_field(chance, name, depth=1, kind=kind) for name in NATIVE]
    for node in nodes:  # a value of the wrong type has another text in a frame than in JSON
        node["quality"] = []
    frame = pa.table(NATIVE | {"uuids": pa.array([key and key.bytes for key in NATIVE["uuids"]], pa.uuid())})
    records = [dict(zip(NATIVE, row, strict=True)) for row in zip(*NATIVE.values(), strict=True)]
    assert_agreement(contract(*nodes), records, frame)


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "box": {"n": 1}, "items": [{"sku": "a"}, {"sku": "b"}, {}, {}]},
        {"id": 1, "box": {"n": 1}, "items": [{"sku": "a"}, {"sku": "a"}]},
        {"id": "wrong", "box": {"n": 1}, "items": [{"sku": 1}, {"sku": 1}]},
        {"id": 1, "box": None},
        {"id": 1, "box": 7},
        {"box": {"n": 1}},
        {" ID": 1, "Box": {"N": 1}, "on": "13/01/2026"},
        {"id": 1, "ID": "other", "box": {"n": 1}, "on": "01/13/2026"},
        {"id": 1, "box": {"n": 1}, "ON": 1, "On": 2},
    ],
)
def test_a_batch_of_one_record_breaks_the_same_keys_and_names(record):
    made = contract(
        field("id", "integer", primaryKey=True),
        field("box", "object", properties=[field("n", "integer", primaryKey=True)]),
        field("items", "array", items=field(None, "object", properties=[field("sku", unique=True)])),
        field("on", "date", minimum="2026-01-13", maximum="2026-01-13"),
        table={"customProperties": custom(undeclaredFields="fail")},
    )
    failed = [r.id for r in contract_ops.check(made, as_lines([record])).results if r.status == "fail"]
    assert sorted(v.id for v in contract_ops.RecordValidator(made).validate(record)) == sorted(failed)
