"""The gate judges Protobuf and JSON Schema by their wire forms, both against a schema and against its import."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from contract_ops.contracts.interop.export import export_schema
from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.model import JSON_SCHEMA
from contract_ops.contracts.interop.odcs import to_contract, to_odcs
from contract_ops.contracts.interop.readers import read_schema
from contract_ops.contracts.yaml_writer import to_yaml
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops_tests.building import text

SAFE, BACKWARD, FORWARD, BOTH = set(), {"backward"}, {"forward"}, {"backward", "forward"}
PROTECTION = {"protection"}

PROTO2 = 'syntax = "proto2"; message t { %s }'
PROTO3 = 'syntax = "proto3"; import "other.proto"; message t { %s }'
EDITION = 'edition = "2023"; message t { %s }'
REQUIRED = "[features.field_presence = LEGACY_REQUIRED]"
PROTOBUF_CHANGES = [
    (PROTO3, "int32 a = 1;", "google.protobuf.Int32Value a = 1;", BOTH),
    (PROTO3, "google.protobuf.StringValue a = 1;", "string a = 1;", BOTH),
    (PROTO3, "google.protobuf.Int32Value a = 1;", ".google.protobuf.Int64Value a = 1;", FORWARD),
    (PROTO3, "int32 a = 1;", "sint32 a = 1;", BOTH),
    (PROTO3, "uint32 a = 1;", "fixed32 a = 1;", BOTH),
    (PROTO3, "fixed32 a = 1;", "fixed64 a = 1;", BOTH),
    (PROTO3, "float a = 1;", "double a = 1;", BOTH),
    (PROTO3, "int32 a = 1;", "double a = 1;", BOTH),
    (PROTO3, "int32 a = 1;", "int64 a = 1;", FORWARD),
    (PROTO3, "sint64 a = 1;", "sint32 a = 1;", BACKWARD),
    (PROTO3, "int32 a = 1;", "optional int32 a = 1;", SAFE),
    (PROTO3, "int32 a = 1;", "repeated int32 a = 1;", BOTH),
    (PROTO3, "repeated int32 a = 1;", "repeated int32 a = 1 [packed = false];", SAFE),
    (PROTO3, "repeated int32 a = 1;", "repeated sfixed32 a = 1;", BOTH),
    (PROTO3, "map<int32, bool> a = 1;", "map<sint32, bool> a = 1;", BOTH),
    (PROTO3, "map<bool, int64> a = 1;", "map<bool, sfixed64> a = 1;", BOTH),
    (PROTO3, "repeated M a = 1; message M { int32 b = 1; }", "repeated M a = 1; message M { sint32 b = 1; }", BOTH),
    (PROTO3, "M a = 1; message M { int32 b = 1; }", "N a = 1; message N { int32 b = 1; }", SAFE),
    (PROTO3, "other.Money a = 1;", "other.Address a = 1;", BOTH),
    (PROTO3, "other.Money a = 1;", "Money a = 1;", SAFE),
    (PROTO3, "int32 a = 1;", "other.Money a = 1;", BOTH),
    (PROTO3, "int32 a = 1;", "int32 a = 2;", BOTH),
    (PROTO3, "int32 a = 1; reserved 2 to 4;", "int32 a = 1; int32 b = 3; reserved 2, 4;", BOTH | PROTECTION),
    (PROTO3, "int32 a = 1; reserved 2, 9 to max;", "int32 a = 1; reserved 2;", PROTECTION),
    (PROTO3, "int32 a = 1; reserved 2 to 4;", "int32 a = 1; int32 b = 6; reserved 4 to 5, 2, 3;", SAFE),
    (PROTO3, "int32 a = 1; bool b = 2;", "oneof o { int32 a = 1; bool b = 2; }", BOTH),
    (PROTO3, "oneof o { int32 a = 1; } bool b = 2;", "oneof o { int32 a = 1; bool b = 2; }", BOTH),
    (PROTO3, "oneof o { int32 a = 1; bool b = 2; }", "oneof o { int32 a = 1; } bool b = 2;", BOTH),
    (PROTO3, "int32 a = 1; bool b = 2;", "oneof o { int32 a = 1; bool c = 3; } bool b = 2;", SAFE),
    (PROTO3, "oneof o { int32 a = 1; bool b = 2; }", "oneof p { int32 a = 1; bool b = 2; bool c = 3; }", SAFE),
    (PROTO3, "E a = 1; enum E { X = 0; Y = 1; NO = 2; }", "E a = 1; enum E { X = 0; Y = 2; NO = 1; }", BOTH),
    (PROTO3, "E a = 1; enum E { X = 0; Y = 1; NO = 2; }", "E a = 1; enum E { X = 0; NO = 2; Y = 1; }", SAFE),
    (PROTO3, "E a = 1; enum E { X = 0; }", "E a = 1; enum E { X = 0; Y = 1; }", FORWARD),
    (PROTO3, "E a = 1; enum E { X = 0; reserved 1; }", "E a = 1; enum E { X = 0; Y = 1; }", BOTH | PROTECTION),
    (PROTO3, "E a = 1; enum E { X = 0; }", "string a = 1;", BOTH),
    (PROTO2, "optional int32 a = 1;", "required int32 a = 1;", BACKWARD),
    (PROTO2, "required int32 a = 1;", "optional int32 a = 1;", FORWARD),
    (PROTO2, "optional M a = 1; message M {}", "optional M a = 1; message M { required bool b = 1; }", BACKWARD),
    (PROTO2, "optional int32 a = 1 [default = 3];", "optional int32 a = 1 [default = 4];", BOTH),
    (PROTO2, "optional int32 a = 1;", "optional int32 a = 1 [default = 0];", SAFE),
    (PROTO2, "optional E a = 1; enum E { X = 1; Y = 2; }", "optional E a = 1; enum E { Y = 2; X = 1; }", BOTH),
    (PROTO2, "optional group A = 1 {}", "optional M a = 1; message M {}", BOTH),
    (EDITION, "int32 a = 1; reserved x, y;", f"int32 a = 1; int32 b = 2 {REQUIRED};", BACKWARD),
    (EDITION, "int32 a = 1;", "int32 a = 1 [features = {field_presence: LEGACY_REQUIRED}];", BACKWARD),
    (EDITION, f"int32 a = 1 {REQUIRED};", "int32 a = 1;", FORWARD),
    (EDITION, "int32 a = 1;", "int32 a = 1 [features.field_presence = IMPLICIT];", SAFE),
    (EDITION, "M a = 1; message M {}", "M a = 1 [features.message_encoding = DELIMITED]; message M {}", BOTH),
]

INTEGER = {"type": "integer"}
NULLABLE = {"type": ["integer", "null"]}
CLOSED = {"additionalProperties": False}


def record(required="", **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


JSON_CHANGES = [
    (record(a=INTEGER), record(a=INTEGER) | CLOSED, BACKWARD),
    (record(a=INTEGER), record(a=INTEGER) | {"unevaluatedProperties": False}, BACKWARD),
    (record(a=INTEGER), {"allOf": [{"additionalProperties": True}, record(a=INTEGER) | CLOSED]}, BACKWARD),
    (record(a=INTEGER), record(a=INTEGER) | {"additionalProperties": INTEGER}, BACKWARD),
    (record(a=INTEGER), record(a=INTEGER) | {"additionalProperties": {}}, SAFE),
    (record(a=INTEGER) | CLOSED, record(a=INTEGER), FORWARD),
    (record(a=INTEGER) | CLOSED, record(a=INTEGER, b=INTEGER) | CLOSED, FORWARD),
    (record(a=INTEGER, b=INTEGER) | CLOSED, record(a=INTEGER) | CLOSED, BOTH),
    (record(a=INTEGER, b=INTEGER), record(a=INTEGER), FORWARD),
    (record(a=INTEGER), record(a=INTEGER, b=INTEGER), SAFE),
    (record(a=INTEGER), record("b", a=INTEGER, b=NULLABLE), BACKWARD),
    (record(a=NULLABLE), record("a", a=NULLABLE), BACKWARD),
    (record("a", a=NULLABLE), record(a=NULLABLE), FORWARD),
    (record(a=INTEGER), record(a=NULLABLE), FORWARD),
    (record(a=NULLABLE), record(a=INTEGER), BACKWARD),
    (record(a=NULLABLE), record(a={"anyOf": [INTEGER, {"type": "null"}]}), SAFE),
    (record("a", a=INTEGER), record("a", a=NULLABLE), FORWARD),
    (record(a=INTEGER), record("a", a=INTEGER), BACKWARD),
    (record("a", a=NULLABLE), record(a=INTEGER), BOTH),
    (record(a={"type": "object"} | CLOSED), record(a=record(b=INTEGER) | CLOSED), FORWARD),
]


def nested(schema):
    return record("x", x={"type": "array", "items": record(y=schema)})


CHANGES = [
    *(("t.proto", file % before, file % after, breaks) for file, before, after, breaks in PROTOBUF_CHANGES),
    *(("t.json", json.dumps(before), json.dumps(after), breaks) for before, after, breaks in JSON_CHANGES),
    *(("t.json", json.dumps(nested(old)), json.dumps(nested(new)), breaks) for old, new, breaks in JSON_CHANGES),
]


def imported(name, content):
    schema = read_schema(text(name, content))
    return to_contract(schema, to_yaml(to_odcs(schema)))


def broken(old, new):
    changes = compare_contracts(old, new)
    directions = {direction for change in changes for direction in change.type.breaks}
    return directions | (PROTECTION if any(change.type.removes_protection for change in changes) else set())


def without_records(node):
    if hasattr(node, "tables"):
        return replace(node, tables=tuple(map(without_records, node.tables)))
    if hasattr(node, "fields"):
        return replace(node, wire=None, fields=tuple(map(without_records, node.fields)))
    return replace(node, wire=None, members=tuple(map(without_records, node.members)))


@pytest.mark.parametrize(("name", "before", "after", "breaks"), CHANGES, ids=range(len(CHANGES)))
def test_a_change_breaks_these_directions(name, before, after, breaks):
    old = imported(name, before)
    for contract in (old, without_records(old)):
        assert compare_contracts(contract, overlay_schema(contract, name)[0]) == []
    assert broken(old, imported(name, after)) == breaks
    assert broken(old, overlay_schema(old, name)[0]) == breaks


def test_a_contract_without_records_is_not_blocked_and_is_told_so():
    old = without_records(imported("t.proto", EDITION % "sint32 a = 1;"))
    new, notes = overlay_schema(old, text("t.proto", EDITION % f"sint32 a = 1 {REQUIRED};"))
    assert compare_contracts(old, new) == []
    assert "t: has no protobufWire property, so its wire form was not compared; import writes one" in notes


def test_records_may_be_added_freely_but_not_removed():
    recorded = imported("t.proto", PROTO3 % "sint32 a = 1;")
    assert broken(without_records(recorded), recorded) == SAFE
    assert broken(recorded, without_records(recorded)) == PROTECTION


def test_an_enum_value_stays_a_name_for_readers_of_yaml_1_1():
    schema = read_schema(text("t.proto", PROTO3 % "E a = 1; enum E { NO = 0; ON = 1; }"))
    (field,) = yaml.safe_load(to_yaml(to_odcs(schema)))["schema"][0]["properties"]
    assert field["customProperties"][0]["value"]["numbers"] == {"NO": 0, "ON": 1}


def test_an_export_keeps_the_records():
    schema = nested(record("a c", a=NULLABLE, b=INTEGER, c=INTEGER) | CLOSED) | CLOSED
    old = imported("t.json", json.dumps(schema))
    Path("t.json").write_text(export_schema(old, JSON_SCHEMA)[0])
    assert compare_contracts(old, overlay_schema(old, "t.json")[0]) == []


def test_the_gate_follows_the_compatibility_mode(cli):
    cli("import", text("t.json", json.dumps(record(a=INTEGER))), "-o", "c.yaml")
    closed = text("t.json", json.dumps(record(a=INTEGER) | CLOSED))
    codes = [cli("gate", "c.yaml", closed, "--compatibility", mode).code for mode in ("backward", "forward")]
    assert codes == [1, 0]
