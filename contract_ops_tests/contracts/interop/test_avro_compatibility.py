"""The gate's results on Avro schemas, compared with those of Apache Avro's own checker."""

import json
import random

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.odcs import to_contract
from contract_ops.contracts.interop.readers import read_schema
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops_tests.building import text

pytestmark = pytest.mark.filterwarnings("ignore::avro.errors.IgnoredLogicalType")
LEAVES = [
    *"int long float double string bytes boolean".split(),
    {"type": "int", "logicalType": "date"},
    {"type": "int", "logicalType": "time-millis"},
    {"type": "long", "logicalType": "time-micros"},
    {"type": "long", "logicalType": "timestamp-millis"},
    {"type": "string", "logicalType": "uuid"},
    {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    ["int", "string"],
    ["boolean", "double"],
]


def record(*fields, name="R"):
    return {"type": "record", "name": name, "fields": list(fields)}


def column(name="a", kind="int", **more):
    return {"name": name, "type": kind, **more}


def any_type(pick, name, depth):
    """`pick(label, choices)` gives the same answer on both sides of a pair, except where they are to differ."""
    form = pick(name, ["leaf"] * 4 + ["enum", "fixed"] + ["array", "map", "record"] * (depth < 2))
    named = {"name": name + pick(f"{name} name", ["", "X"])}
    if form == "leaf":
        kind = pick(f"{name} leaf", LEAVES)
    elif form == "enum":
        kind = {"type": "enum", "symbols": list(pick(f"{name} symbols", ["A", "AB", "BA", "BC"])), **named}
    elif form == "fixed":
        kind = {"type": "fixed", "size": pick(f"{name} size", [4, 8]), **named}
    elif form == "record":
        kind = any_record(pick, name, depth + 1) | named
    else:
        kind = {"type": form, "items" if form == "array" else "values": any_type(pick, f"{name}i", depth + 1)}
    return ["null", *(kind if isinstance(kind, list) else [kind])] if pick(f"{name} null", [0, 1]) else kind


def any_record(pick, name="R", depth=0):
    fields = []
    for letter in (letter for letter in "ab" if letter == "a" or pick(f"{name} has", [0, 1])):
        entry = column(letter, any_type(pick, name + letter, depth))
        if isinstance(entry["type"], list) and "null" in entry["type"] and pick(f"{name}{letter} default", [0, 1]):
            entry["default"] = None
        fields.append(entry | pick(f"{name}{letter} as", [{}, {}, {"name": f"{letter}2", "aliases": [letter]}]))
    return record(*fields, name=name)


def random_schema_pair(seed):
    chance, answers = random.Random(seed), {}

    def pick(label, choices):
        return answers.setdefault(label, chance.choice(choices))

    old = any_record(pick)
    for _ in range(50):
        del answers[chance.choice(sorted(answers))]
        if (new := any_record(pick)) != old:
            break
    return old, new


def gate_breaks(old, new):
    before = to_contract(read_schema(text("old.avsc", json.dumps(old))))
    after, _ = overlay_schema(before, text("new.avsc", json.dumps(new)))
    return {direction for change in compare_contracts(before, after) for direction in change.type.breaks}


def avro_breaks(old, new):
    old, new = (avro.schema.parse(json.dumps(schema)) for schema in (old, new))
    return {
        direction
        for direction, sides in (("backward", (new, old)), ("forward", (old, new)))
        if ReaderWriterCompatibilityChecker().get_compatibility(*sides).compatibility
        is SchemaCompatibilityType.incompatible
    }


def test_never_safe_where_avro_says_incompatible():
    assert [
        (seed, missed)
        for seed in range(300)
        if (missed := avro_breaks(*random_schema_pair(seed)) - gate_breaks(*random_schema_pair(seed)))
    ] == []


@pytest.mark.parametrize(
    ("old", "new", "theirs", "stricter"),
    [
        ([column(), column("b", default=0)], [column()], set(), "forward"),
        ([column()], [column(), column("b", default=0)], set(), "backward"),
        ([column()], [column("b", aliases=["a"])], {"forward"}, "backward"),
        ([column(kind="string")], [column(kind="bytes")], set(), "backward"),
        ([column()], [column(kind={"type": "int", "logicalType": "date"})], set(), "backward"),
        ([column()], [column(kind=["int", "string"])], {"forward"}, "backward"),
        (
            [column(kind={"type": "long", "logicalType": "timestamp-millis"})],
            [column(kind={"type": "long", "logicalType": "timestamp-micros"})],
            set(),
            "forward",
        ),
        (
            [column(kind={"type": "enum", "name": "E", "symbols": ["A"], "default": "A"})],
            [column(kind={"type": "enum", "name": "E", "symbols": ["A", "B"], "default": "A"})],
            set(),
            "forward",
        ),
    ],
)
def test_where_we_are_stricter_on_purpose(old, new, theirs, stricter):
    assert avro_breaks(record(*old), record(*new)) == theirs
    assert gate_breaks(record(*old), record(*new)) >= theirs | {stricter}


def test_an_optional_field_with_a_default_is_safe():
    assert gate_breaks(record(column()), record(column(), column("b", ["null", "int"], default=None))) == set()
