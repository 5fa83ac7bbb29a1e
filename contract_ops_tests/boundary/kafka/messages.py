"""One contract, and its messages as JSON and as Avro."""

import io
import json
from decimal import Decimal

import fastavro

from contract_ops_tests.building import NOW, field, write_contract

GROUP = "contract-ops.c.t"
FIELDS = (field("id", "integer", required=True, unique=True, minimum=0), field("at", "timestamp"), field("state"))
FIELDS += (field("price", "number", maximum=10),)
ENUM = {"type": "enum", "name": "State", "symbols": ["A", "B"]}
RECORD = {
    "type": "record",
    "name": "t",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}]},
        {"name": "state", "type": "State"},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    ],
}
_NAMED = {}
_PARSED = [fastavro.parse_schema(schema, _NAMED) for schema in (ENUM, RECORD)][-1]


def on_kafka(host, fields=FIELDS, server=None, **options):
    return write_contract(
        *fields, servers=[{"server": "k", "type": "kafka", "host": host, **(server or {})}], **options
    )


def as_json(number, at=NOW, **more):
    return json.dumps({"id": number, "at": at.isoformat(), **more}).encode()


def as_avro(number, price="9.99", schema=1):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _PARSED, {"id": number, "at": NOW, "state": "A", "price": Decimal(price)})
    return b"\0" + schema.to_bytes(4) + body.getvalue()
