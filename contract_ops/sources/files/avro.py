"""Read Avro container files, with the types that their schema declares."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import fastavro
import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.dataframes import to_json_text
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, SourcePart, partition_columns

_PRIMITIVES = {
    "null": pa.string(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL = {
    "date": pa.date32(),
    **dict.fromkeys(["time-millis", "time-micros"], pa.time64("us")),
    **dict.fromkeys(["timestamp-millis", "timestamp-micros"], pa.timestamp("us", "UTC")),
    **dict.fromkeys(["local-timestamp-millis", "local-timestamp-micros"], pa.timestamp("us")),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}
# fastavro has no error of its own for a damaged file.
_DAMAGE = (ValueError, EOFError, LookupError, TypeError, OverflowError, StopIteration, MemoryError, zlib.error)


def read_avro(source: Source, files: list[SourceFile]) -> None:
    for file in files:
        with file.path.open("rb") as stream:
            try:
                source.parts.append(_part(source, file, fastavro.reader(stream)))
            except _DAMAGE:
                raise SourceError(f"{file.label} is not a whole Avro file of records; write it again") from None


def _part(source: Source, file: SourceFile, records: Any) -> SourcePart:
    named: dict[str, Any] = {}
    fields = {field["name"]: _arrow(field["type"], named) for field in records.writer_schema["fields"]}

    def rows() -> Iterator[list[object]]:
        for number, record in enumerate(records, 1):
            yield [number, *(_value(record[name], kind) for name, kind in fields.items())]

    table = stage_rows(source, rows(), [pa.int64(), *(kind or pa.string() for kind in fields.values())])
    types = source.connection.sql(f"FROM {table}").types
    columns = [SourceColumn(name, f"c{i}", ColumnForm.NATIVE, types[i]) for i, name in enumerate(fields, 1)]
    columns = [c if fields[c.name] else replace(c, sql=f"CAST({c.sql} AS JSON)", form=ColumnForm.JSON) for c in columns]
    partitions = partition_columns([file], "0", [*fields])
    return SourcePart(
        relation=table, columns=(*columns, *partitions), labels=(file.label,), row_number_sql="c0", exact_types=True
    )


def _arrow(schema: Any, named: dict[str, Any]) -> Any:
    """None for a true union or a recursive record, which Arrow has no type for; such a column is read as JSON."""
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        return _arrow(branches[0], named) if len(branches) == 1 else None
    if isinstance(schema, str):
        return _PRIMITIVES.get(schema) or named.get(schema)
    if schema.get("logicalType") == "decimal":
        kind = pa.decimal128(schema["precision"], schema.get("scale", 0)) if schema["precision"] <= 38 else None
    elif schema["type"] == "record":
        members = [(field["name"], _arrow(field["type"], named)) for field in schema["fields"]]
        kind = pa.struct(members) if members and all(member is not None for _, member in members) else None
    elif schema["type"] in ("array", "map"):
        inner = _arrow(schema.get("items") or schema["values"], named)
        kind = None if inner is None else pa.list_(inner) if schema["type"] == "array" else pa.map_(pa.string(), inner)
    else:
        kind = _LOGICAL.get(schema.get("logicalType")) or _arrow(schema["type"], named)
    named[schema.get("name", "")] = kind
    return kind


def _value(value: Any, kind: Any) -> Any:
    if kind is None or value is None:
        return to_json_text(value)
    if pa.types.is_struct(kind):
        return {member.name: _value(value[member.name], member.type) for member in kind}
    if pa.types.is_map(kind):
        return [(key, _value(item, kind.item_type)) for key, item in value.items()]
    if pa.types.is_list(kind):
        return [_value(item, kind.value_type) for item in value]
    return str(value) if kind == pa.string() else value  # a `uuid` arrives as an object
