"""Avro container files."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import fastavro
import pytest

from contract_ops_tests.building import check, failures, field
from contract_ops_tests.sources.reading import assert_reads, error_message

MOMENT = datetime(2026, 2, 13, 14, 5, 9, tzinfo=UTC)


def avro(kind, *values, **options):
    schema = {"type": "record", "name": "Row", "namespace": "shop", "fields": [{"name": "x", "type": kind}]}
    with Path("t.avro").open("wb") as stream:
        fastavro.writer(stream, schema, [{"x": value} for value in values], **options)
    return "t.avro"


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


@pytest.mark.parametrize(
    ("kind", "stored", "value", "read"),
    [
        ("integer", "long", 2**62, 2**62),
        ("number", "float", 0.1, 0.1),
        ("boolean", "boolean", True, True),
        ("string", {"type": "enum", "name": "E", "symbols": ["a"]}, "a", "a"),
        ("string", logical("string", "uuid"), UUID(int=1), UUID(int=1)),
        ("number", logical("bytes", "decimal", precision=6, scale=2), Decimal("-12.34"), -12.34),
        ("date", logical("int", "date"), date(2026, 2, 13), "2026-02-13"),
        ("time", logical("int", "time-millis"), time(14, 5), "14:05:00"),
        ("timestamp", logical("long", "timestamp-millis"), MOMENT, "2026-02-13 14:05:09"),
        ("timestamp", logical("long", "timestamp-micros"), MOMENT, "2026-02-13 14:05:09"),
        ("timestamp", logical("long", "timestamp-nanos"), int(MOMENT.timestamp()) * 10**9, "2026-02-13 14:05:09"),
        ("timestamp", logical("long", "local-timestamp-micros"), MOMENT.replace(tzinfo=None), "2026-02-13 14:05:09"),
    ],
)
def test_logical_types_and_their_nulls(kind, stored, value, read):
    assert_reads([(read,), (None,)], field("x", kind), path=avro(["null", stored], value, None))


def test_each_value_of_a_union_is_evaluated_by_its_own_type():
    path = avro(["null", "long", "string"], 1, -1, "2", None)
    assert failures(check(field("x", "integer", minimum=0), path=path)) == {"x.type": 1, "x.minimum": 1}


@pytest.mark.parametrize("following", ["null", ["null", "Item"]])
def test_nested_and_recursive_records(following):
    members = [{"name": "n", "type": "int"}, {"name": "next", "type": following}]
    stored = {"type": "array", "items": {"type": "record", "name": "Item", "fields": members}}
    item = {"logicalType": "object", "properties": [field("n", "integer", minimum=0), field("next", None)]}
    path = avro(stored, [{"n": 1, "next": None}], [{"n": -1, "next": None}], [])
    assert failures(check(field("x", "array", items=item), path=path)) == {"x[].n.minimum": 1}


@pytest.mark.parametrize("codec", ["null", "deflate"])
@pytest.mark.parametrize("kept", [0, 3, 40, -30, -1])
def test_a_truncated_file_is_an_error(codec, kept):
    path = Path(avro("long", *range(100), codec=codec))
    path.write_bytes(path.read_bytes()[:kept])
    assert "not a whole Avro file" in error_message(field("x", "integer"), path=path.name)
