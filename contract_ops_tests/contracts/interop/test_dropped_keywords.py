"""Every keyword that an import leaves out is reported, with its place."""

import json

import pytest

from contract_ops.contracts.interop.readers import read_schema
from contract_ops_tests.building import text

INTEGER = {"type": "integer"}


def read_property(subschema):
    return read_schema(text("t.json", json.dumps({"type": "object", "properties": {"a": subschema}})))


def notes_for(location, keywords):
    return {f"{location}: a contract has no place for '{keyword}' here" for keyword in keywords.split()}


@pytest.mark.parametrize(
    ("subschema", "keywords"),
    [
        ({"type": "string", "minLength": 1, "format": "uuid", "enum": ["x"], "description": "d", "$id": "#a"}, ""),
        ({"type": "array", "items": [INTEGER]}, "items"),
        ({"type": "array", "prefixItems": [INTEGER, {"type": "string"}], "items": False}, "prefixItems items"),
        ({"type": "array", "items": INTEGER, "contains": INTEGER, "minContains": 2}, "contains minContains"),
        ({"type": "string", "format": "date", "pattern": "^2", "title": "A", "x-unit": "d"}, "pattern title x-unit"),
        ({"type": "integer", "format": "int64", "default": 1, "maxLength": 3}, "format default maxLength"),
        ({"type": ["string", "integer"], "minimum": 1}, "minimum"),
        ({"maxLength": 3}, "maxLength"),
        ({"type": "object", "properties": {}, "additionalProperties": INTEGER}, "additionalProperties"),
        ({"type": "object", "additionalProperties": INTEGER, "maxProperties": 2}, "maxProperties"),
        ({"type": "array", "enum": [[1], [2]]}, "enum"),
        ({"allOf": [{"type": "string", "pattern": "a"}, {"pattern": "b"}]}, "pattern"),
        ({"anyOf": [INTEGER], "oneOf": [{"minimum": 1}, {"maximum": -1}]}, "oneOf"),
        ({"oneOf": [{"const": 1, "title": "One"}, {"const": 2}]}, "title"),
    ],
)
def test_json_schema_keywords(subschema, keywords):
    assert set(read_property(subschema).dropped.describe()) == notes_for("t.a", keywords)


@pytest.mark.parametrize(
    ("tuple_keywords", "item_types"),
    [
        ({"items": [INTEGER]}, []),
        ({"items": [INTEGER, INTEGER], "additionalItems": False}, ["integer"]),
        ({"items": [INTEGER], "additionalItems": INTEGER}, ["integer"]),
        ({"prefixItems": [INTEGER, INTEGER], "maxItems": 2}, ["integer"]),
        ({"prefixItems": [INTEGER], "items": {"type": "string"}}, []),
    ],
)
def test_a_tuple_keeps_the_type_that_all_its_items_have(tuple_keywords, item_types):
    (array,) = read_property({"type": "array"} | tuple_keywords).objects[0].members
    assert [item.type for item in array.members] == item_types


def test_a_type_that_is_only_null_is_reported():
    assert read_property({"type": "null"}).notes == ["t.a: can only be null, and is declared as text"]


def test_avro_attributes():
    state = {"type": "enum", "name": "S", "symbols": ["x"], "default": "x", "doc": "d"}
    fields = [
        {"name": "a", "type": state, "order": "ignore", "aliases": ["z"]},
        {"name": "b", "type": {"type": "string", "avro.java.string": "String"}, "logicalType": "uuid", "default": ""},
        {"name": "c", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 4}], "default": None},
    ]
    document = {"type": "record", "name": "t", "namespace": "n", "doc": "d", "fields": fields}
    assert set(read_schema(text("t.avsc", json.dumps(document))).dropped.describe()) == {
        *notes_for("t", "namespace"),
        *notes_for("t.a", "doc order aliases"),
        *notes_for("t.b", "avro.java.string logicalType"),
        *notes_for("t.a, t.b", "default"),
    }


def test_import_reports_every_loss_and_the_gate_only_constraints(cli):
    properties = {"a": {"type": "array", "items": [INTEGER], "title": "A"}, "b": False}
    source = text("t.json", json.dumps({"properties": properties, "required": ["c"], "minProperties": 1}))
    notes = cli("import", source, "-o", "c.yaml").err
    for words in ("t.a: a contract has no place for 'items'", "'title'", "'minProperties'", "t.b: is", "t.c: is"):
        assert words in notes
    notes = cli("gate", "c.yaml", source).err
    assert ("'items'" in notes, "'title'" in notes) == (True, False)
