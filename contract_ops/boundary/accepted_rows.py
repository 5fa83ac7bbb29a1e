"""Select a batch's accepted rows: typed, in their order, and such that `check` reads them as it read the batch."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from contract_ops.boundary import writers
from contract_ops.boundary.batch import Batch
from contract_ops.boundary.stored_types import find_arrow_types, find_extension_types, restore_types, suits_arrow
from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, TEMPORAL_TYPES, Field
from contract_ops.engines.duckdb.fine_digits import NO_FINE_DIGITS, fine_digits_sql
from contract_ops.engines.duckdb.stored_columns import StoredColumn
from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS, YEARS_IN_NANOSECONDS, leaves_of, wide_number_type

_MAX_BIGINT = 2**63 - 1
_ROW_GROUP_ROWS = 122_880  # as DuckDB writes them
_ENDS_IN_TIME_ZONE = r"[0-9]:?[0-9]{2}[0-9:.,]* ?(?:[Zz]|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)\s*$"


def write_accepted_rows(batch: Batch, partial: Path, destination: Path) -> None:
    """Write the accepted rows to `partial`, in the format that the name of `destination` gives.

    Arrow writes a Parquet file in which DuckDB would change a column's type.
    """
    if not writers.is_parquet(destination):
        delimited = writers.is_delimited(destination)
        as_text = [name for name, column in batch.relation.stored_columns.items() if column.type == wide_number_type()]
        query = _select_accepted_rows(batch, as_text if delimited else (), delimited)
        writers.write_query(batch.connection, query, partial, destination)
        return
    arrow_types = find_arrow_types(batch.relation, unconverted_columns(batch))
    query = _select_accepted_rows(batch, arrow_types)
    if arrow_types:
        rows = batch.connection.sql(query)
        no_rows = _empty_batch(rows)
        if restore_types(no_rows, arrow_types).schema != no_rows.schema and all(map(suits_arrow, rows.types)):
            arrow_types = find_extension_types(rows) | arrow_types
            schema = restore_types(no_rows, arrow_types).schema
            batches = (restore_types(found, arrow_types) for found in rows.to_arrow_reader(_ROW_GROUP_ROWS))
            writers.write_batches(schema, batches, partial, destination)
            return
    writers.write_query(batch.connection, query, partial, destination)


def read_accepted_rows(batch: Batch) -> Any:
    """Return the accepted rows as an Arrow table."""
    import pyarrow as pa

    arrow_types = find_arrow_types(batch.relation, unconverted_columns(batch))
    rows = batch.connection.sql(_select_accepted_rows(batch, arrow_types))
    batches = [_empty_batch(rows), *rows.to_arrow_reader(_ROW_GROUP_ROWS)]
    return pa.Table.from_batches([restore_types(found, arrow_types) for found in batches])


def unconverted_columns(batch: Batch) -> dict[str, StoredColumn]:
    """Return the columns that leave as they came: the stored ones, unless a field asks for another physical type."""
    return {name: column for name, column in batch.relation.stored_columns.items() if _has_declared_width(column)}


def _has_declared_width(column: StoredColumn) -> bool:
    """Return whether a column is stored as the number type that its field declares, if it declares one."""
    field = column.field
    declared = _declared_number_type(field) if field else None
    if not (field and field.physical and declared):
        return True
    return str(column.type) in (declared.replace(" ", ""), *field.physical.kinds)


def _empty_batch(rows: Any) -> Any:
    """Return an Arrow batch with a DuckDB relation's columns, and no rows."""
    import pyarrow as pa

    no_rows = rows.limit(0).to_arrow_table().rename_columns(rows.columns)  # `limit` renames the second of `x` and `X`
    return pa.RecordBatch.from_pylist([], no_rows.schema)


def _select_accepted_rows(batch: Batch, wide_as_text: Collection[str] = (), delimited: bool = False) -> str:
    """Return a query for the batch's accepted rows. `delimited` says that they will be written as CSV or TSV.

    Undeclared columns follow the declared ones, as they came. A declared number that is too wide for DuckDB is left as
    its text if its column is in `wide_as_text`, and is otherwise given as the engine holds it.
    """
    relation = batch.relation
    stored = {
        name: _stored_sql(column, delimited)
        for name, column in unconverted_columns(batch).items()
        if name in wide_as_text or not column.field or wide_number_type() not in leaves_of(column.type)
    }
    values = relation.named_columns()
    fields = [field for field in batch.table.fields if not field.derived]
    # The constant keeps the query valid when there is no field.
    select_list = ", ".join([*(values[field.name] for field in fields), "1"])
    engine_types = batch.connection.sql(f"SELECT {select_list} FROM {relation.sql}").types
    columns = {}
    for field, engine_type in zip(fields, engine_types, strict=False):
        if delimited and field.type in TEMPORAL_TYPES and "format" in field.options:
            columns[field.column] = relation.locate((field,)).cell.raw
        elif field.column in stored:
            columns[field.column] = stored[field.column]
        else:
            columns[field.column] = _output_sql(batch, field, values[field.name], str(engine_type), delimited)
    columns |= {name: stored.get(name, value) for name, value in relation.undeclared_columns.items()}
    select_list = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in columns.items())
    return f"SELECT {select_list} FROM {relation.sql} WHERE NOT {batch.row_filter.bad_row_predicate()}"


def _stored_sql(column: StoredColumn, delimited: bool) -> str:
    """Return SQL for a column as it came. In a CSV or TSV file, a declared nested value is written as JSON."""
    if column.type.id == "time with time zone":  # Arrow would drop its offset
        return f"timezone('UTC', {column.sql})"
    is_nested = column.field and column.field.type in NESTED_TYPES
    return f"to_json({column.sql})" if delimited and is_nested else column.sql


def _output_sql(batch: Batch, field: Field, value_sql: str, engine_type: str, delimited: bool) -> str:
    """Return SQL that converts a field's value from the engine's type to the type in which it is written."""
    if field.type == "timestamp":
        return _timestamp_sql(batch, field, value_sql)
    if _is_stored_as_blob(batch, field):
        return f"CAST({value_sql} AS BLOB)"  # inside the engine it is text, with escapes
    if number_type := _number_type(batch, field, value_sql, engine_type):
        return f"CAST({value_sql} AS {number_type})"
    if delimited and field.type in NESTED_TYPES:
        return f"to_json({value_sql})"
    return value_sql


def _timestamp_sql(batch: Batch, field: Field, value_sql: str) -> str:
    """Return SQL for a timestamp, which the engine holds in UTC. It leaves with a time zone if it came with one."""
    instant = f"timezone('UTC', {value_sql})"
    has_zone = field.options.get("timezone")
    if has_zone is None:
        has_zone = _any_value_has_zone(batch, field, value_sql)
    if has_zone:
        return _with_nanoseconds(batch, field, instant, "TIMESTAMPTZ_NS")
    local = value_sql if field.timezone == "UTC" else f"timezone({sql.literal(field.timezone)}, {instant})"
    return _with_nanoseconds(batch, field, local, "TIMESTAMP_NS")


def _with_nanoseconds(batch: Batch, field: Field, timestamp_sql: str, type_name: str) -> str:
    """Return SQL for a timestamp in a type of nanoseconds, if some value needs that type and it holds them all."""
    cell = batch.relation.locate((field,)).cell
    digits = fine_digits_sql(field, cell, batch.schema)
    if digits == NO_FINE_DIGITS or not _any_row(batch, f"{digits} <> ''"):
        return timestamp_sql
    if _any_row(batch, f"year({cell.value}) NOT BETWEEN {YEARS_IN_NANOSECONDS}"):
        return timestamp_sql
    nanoseconds = f"epoch_us({timestamp_sql}) * 1000 + CAST(rpad({digits}, 3, '0') AS INTEGER)"
    return f"CAST(make_timestamp_ns({nanoseconds}) AS {type_name})"


def _any_value_has_zone(batch: Batch, field: Field, value_sql: str) -> bool:
    """Return whether any readable timestamp of the field states a time zone, by its type or in its text."""
    cell = batch.relation.locate((field,)).cell
    stored_types = batch.schema.fields[field].stored_types
    may_be_text = not stored_types or any(not stored.type.startswith("TIMESTAMP") for stored in stored_types)
    has_zone = cell.zoned
    if may_be_text:
        has_zone = f"({has_zone} OR regexp_matches({cell.raw}, {sql.literal(_ENDS_IN_TIME_ZONE)}))"
    return _any_row(batch, f"{has_zone} AND {value_sql} IS NOT NULL")


def _is_stored_as_blob(batch: Batch, field: Field) -> bool:
    """Return whether the field is a string that every file of the batch holds as bytes."""
    return field.type == "string" and {stored.type for stored in batch.schema.fields[field].stored_types} == {"BLOB"}


def _number_type(batch: Batch, field: Field, value_sql: str, engine_type: str) -> str | None:
    """Return the DuckDB type in which to write a number, or None if the value needs no cast."""
    if engine_type == "HUGEINT":  # which Parquet would hold as a float
        exceeds_bigint = _any_row(batch, f"abs({value_sql}) > {_MAX_BIGINT}")
        return f"DECIMAL({MAX_DECIMAL_DIGITS}, 0)" if exceeds_bigint else "BIGINT"
    if field.type in ("integer", "number"):
        return _declared_number_type(field)
    return None


def _declared_number_type(field: Field) -> str | None:
    """Return the DuckDB type for the field's physical type, or None unless that is a number that can be written."""
    physical = field.physical
    if not physical or physical.logical not in ("integer", "number"):
        return None
    type_name = physical.kinds[0]
    if type_name in ("HUGEINT", "UHUGEINT"):
        return None
    if type_name != "DECIMAL":
        return type_name
    if physical.size and physical.size <= MAX_DECIMAL_DIGITS:
        return f"DECIMAL({physical.size}, {physical.scale})"
    return None


def _any_row(batch: Batch, predicate: str) -> bool:
    """Return whether the SQL predicate is true for any row of the batch, accepted or not."""
    return bool(batch.connection.execute(f"SELECT 1 FROM {batch.relation.sql} WHERE {predicate} LIMIT 1").fetchall())
