"""Select a batch's accepted rows: typed, in their order, and such that `check` reads them as it read the batch."""

from __future__ import annotations

from contract_ops.boundary.batch import Batch
from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, TEMPORAL_TYPES, Field

_MAX_BIGINT = 2**63 - 1
_MAX_DECIMAL_DIGITS = 38  # DuckDB's limit
_ENDS_IN_TIME_ZONE = r"[0-9]:?[0-9]{2}[0-9:.,]* ?(?:[Zz]|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)\s*$"


def select_accepted_rows(batch: Batch, delimited: bool = False) -> str:
    """Return a query for the batch's accepted rows. `delimited` says that they will be written as CSV or TSV.

    Undeclared columns follow the declared ones, as they came.
    """
    relation = batch.relation
    values = relation.named_columns()
    fields = [field for field in batch.table.fields if not field.derived]
    # The constant keeps the query valid when there is no field.
    select_list = ", ".join([*(values[field.name] for field in fields), "1"])
    engine_types = batch.connection.sql(f"SELECT {select_list} FROM {relation.sql}").types
    declared_columns = {
        field.column: _output_sql(batch, field, values[field.name], str(engine_type), delimited)
        for field, engine_type in zip(fields, engine_types, strict=False)
    }
    columns = declared_columns | relation.undeclared_columns
    select_list = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in columns.items())
    return f"SELECT {select_list} FROM {relation.sql} WHERE NOT {batch.row_filter.bad_row_predicate()}"


def _output_sql(batch: Batch, field: Field, value_sql: str, engine_type: str, delimited: bool) -> str:
    """Return SQL that converts a field's value from the engine's type to the type in which it is written."""
    if delimited and field.type in TEMPORAL_TYPES and "format" in field.options:
        return batch.relation.locate((field,)).cell.raw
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
        return instant
    if field.timezone == "UTC":
        return value_sql
    return f"timezone({sql.literal(field.timezone)}, {instant})"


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
        return f"DECIMAL({_MAX_DECIMAL_DIGITS}, 0)" if exceeds_bigint else "BIGINT"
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
    if physical.size and physical.size <= _MAX_DECIMAL_DIGITS:
        return f"DECIMAL({physical.size}, {physical.scale})"
    return None


def _any_row(batch: Batch, predicate: str) -> bool:
    """Return whether the SQL predicate is true for any row of the batch, accepted or not."""
    return bool(batch.connection.execute(f"SELECT 1 FROM {batch.relation.sql} WHERE {predicate} LIMIT 1").fetchall())
