"""Read Avro container files, with the types that their schema declares."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import fastavro
import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.arrow_types import readable_type, with_wide_numbers
from contract_ops.sources.dataframes import to_json_text
from contract_ops.sources.duckdb_types import leaves_of, wide_number_type
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, SourcePart, partition_columns

_PRIMITIVE_TYPES = {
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
_LOGICAL_TYPES = {
    "date": pa.date32(),
    **dict.fromkeys(["time-millis", "time-micros"], pa.time64("us")),
    **dict.fromkeys(["timestamp-millis", "timestamp-micros"], pa.timestamp("us", "UTC")),
    **dict.fromkeys(["local-timestamp-millis", "local-timestamp-micros"], pa.timestamp("us")),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}
_MAX_DECIMAL_DIGITS = 76  # that Arrow can hold
# fastavro has no error of its own for a damaged file.
_DAMAGE_ERRORS = (ValueError, EOFError, LookupError, TypeError, OverflowError, StopIteration, MemoryError, zlib.error)


def read_avro(source: Source, files: list[SourceFile]) -> None:
    """Add each Avro file to the source as a part. Raises SourceError if one is damaged."""
    for file in files:
        with file.path.open("rb") as stream:
            try:
                source.parts.append(_read_part(source, file, fastavro.reader(stream)))
            except _DAMAGE_ERRORS:
                raise SourceError(f"{file.label} is not a whole Avro file of records; write it again") from None


def _read_part(source: Source, file: SourceFile, records: Any) -> SourcePart:
    """Stage a file's records, with each one's number in c0, and return them as a part."""
    named_types: dict[str, Any] = {}
    own_types = {field["name"]: _arrow_type(field["type"], named_types) for field in records.writer_schema["fields"]}
    arrow_types = {name: own_type and readable_type(own_type) for name, own_type in own_types.items()}

    def rows() -> Iterator[list[object]]:
        for number, record in enumerate(records, 1):
            yield [number, *(_arrow_value(record[name], arrow_type) for name, arrow_type in arrow_types.items())]

    staged_types = [arrow_type or pa.string() for arrow_type in arrow_types.values()]
    table = stage_rows(source, rows(), [pa.int64(), *staged_types])
    duckdb_types = source.connection.sql(f"FROM {table}").types
    columns = []
    for index, (name, arrow_type) in enumerate(arrow_types.items(), 1):
        if arrow_type:
            duckdb_type = with_wide_numbers(duckdb_types[index], own_types[name])
            columns.append(SourceColumn(name, f"c{index}", ColumnForm.NATIVE, duckdb_type))
        else:
            columns.append(SourceColumn(name, f"CAST(c{index} AS JSON)", ColumnForm.JSON, duckdb_types[index]))
    columns += partition_columns([file], "0", list(arrow_types))
    wide_types = {
        index: own_types[name]
        for index, name in enumerate(own_types)
        if wide_number_type() in leaves_of(columns[index].type)
    }
    return SourcePart(
        relation=table,
        columns=tuple(columns),
        labels=(file.label,),
        row_number_sql="c0",
        exact_types=True,
        read_arrow_types=lambda: wide_types,
    )


def _arrow_type(schema: Any, named_types: dict[str, Any]) -> Any:
    """Return the Arrow type for an Avro schema, and add the types that it defines to `named_types`.

    Returns None if there is no such type, as for a true union or a recursive record. That column is read as JSON.
    """
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch != "null"]
        return _arrow_type(branches[0], named_types) if len(branches) == 1 else None
    if isinstance(schema, str):
        return _PRIMITIVE_TYPES.get(schema) or named_types.get(schema)
    arrow_type = _complex_arrow_type(schema, named_types)
    named_types[schema.get("name", "")] = arrow_type
    return arrow_type


def _complex_arrow_type(schema: dict[str, Any], named_types: dict[str, Any]) -> Any:
    """Return the Arrow type for a schema that is written as an object, or None if there is none."""
    logical_type = schema.get("logicalType", "")
    if logical_type == "decimal":
        fits = schema["precision"] <= _MAX_DECIMAL_DIGITS
        return pa.decimal256(schema["precision"], schema.get("scale", 0)) if fits else None
    if schema["type"] == "record":
        return _struct_type(schema["fields"], named_types)
    if schema["type"] in ("array", "map"):
        item_type = _arrow_type(schema.get("items") or schema["values"], named_types)
        if item_type is None:
            return None
        return pa.list_(item_type) if schema["type"] == "array" else pa.map_(pa.string(), item_type)
    return _LOGICAL_TYPES.get(logical_type) or _arrow_type(schema["type"], named_types)


def _struct_type(fields: list[dict[str, Any]], named_types: dict[str, Any]) -> Any:
    """Return the Arrow struct for a record's fields, or None if it has none or one of them has no Arrow type."""
    members = [(field["name"], _arrow_type(field["type"], named_types)) for field in fields]
    if not members or any(member_type is None for _, member_type in members):
        return None
    return pa.struct(members)


def _arrow_value(value: Any, arrow_type: Any) -> Any:
    """Convert a value from fastavro to what Arrow takes for this type, or to JSON text if there is no type."""
    if arrow_type is None or value is None:
        return to_json_text(value)
    if pa.types.is_struct(arrow_type):
        return {member.name: _arrow_value(value[member.name], member.type) for member in arrow_type}
    if pa.types.is_map(arrow_type):
        return [(key, _arrow_value(item, arrow_type.item_type)) for key, item in value.items()]
    if pa.types.is_list(arrow_type):
        return [_arrow_value(item, arrow_type.value_type) for item in value]
    return str(value) if arrow_type == pa.string() else value  # as for a `uuid` or a wide decimal
