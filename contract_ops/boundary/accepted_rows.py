"""The good rows of a batch: typed, in their order, and such that `check` reads them as it read the batch."""

from __future__ import annotations

from contract_ops.boundary.batch import Batch
from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, TEMPORAL_TYPES, Field

_BIGINT = 2**63 - 1
_ZONE = r"[0-9]:?[0-9]{2}[0-9:.,]* ?(?:[Zz]|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)\s*$"


def accepted_rows(batch: Batch, delimited: bool = False) -> str:
    """Undeclared columns follow the declared ones, as they came."""
    relation = batch.relation
    named = relation.named_columns()
    fields = [field for field in batch.table.fields if not field.derived]
    types = batch.connection.sql(
        f"SELECT {', '.join([*(named[f.name] for f in fields), '1'])} FROM {relation.sql}"
    ).types
    columns = {
        field.column: _value(batch, field, named[field.name], str(kind), delimited)
        for field, kind in zip(fields, types, strict=False)
    }
    listing = ", ".join(
        f"{value} AS {sql.identifier(name)}" for name, value in (columns | relation.undeclared_columns).items()
    )
    return f"SELECT {listing} FROM {relation.sql} WHERE NOT {batch.division.bad_row_predicate()}"


def _value(batch: Batch, field: Field, value: str, kind: str, delimited: bool) -> str:
    cell = batch.relation.locate((field,)).cell

    def any_row(test: str) -> bool:
        return bool(batch.connection.execute(f"SELECT 1 FROM {batch.relation.sql} WHERE {test} LIMIT 1").fetchall())

    if field.type in TEMPORAL_TYPES and "format" in field.options and delimited:
        return cell.raw
    if field.type == "timestamp":  # inside the engine it is in UTC; it leaves with a zone if it came with one
        zoned = field.options.get("timezone")
        instant = f"timezone('UTC', {value})"
        stored = batch.shape.fields[field].stored_types
        written = not stored or any(not group.type.startswith("TIMESTAMP") for group in stored)
        states_zone = f"({cell.zoned} OR regexp_matches({cell.raw}, {sql.literal(_ZONE)}))" if written else cell.zoned
        if any_row(f"{states_zone} AND {value} IS NOT NULL") if zoned is None else zoned:
            return instant
        return value if field.timezone == "UTC" else f"timezone({sql.literal(field.timezone)}, {instant})"
    if field.type == "string" and {group.type for group in batch.shape.fields[field].stored_types} == {"BLOB"}:
        return f"CAST({value} AS BLOB)"  # inside the engine it is text, with escapes
    if kind == "HUGEINT":  # which Parquet would hold as a float
        return f"CAST({value} AS {'DECIMAL(38, 0)' if any_row(f'abs({value}) > {_BIGINT}') else 'BIGINT'})"
    if field.type in ("integer", "number") and (exact := _physical(field)):
        return f"CAST({value} AS {exact})"
    return f"to_json({value})" if delimited and field.type in NESTED_TYPES else value


def _physical(field: Field) -> str | None:
    physical = field.physical
    if not physical or physical.logical not in ("integer", "number") or physical.kinds[0] in ("HUGEINT", "UHUGEINT"):
        return None
    if physical.kinds[0] == "DECIMAL":
        return f"DECIMAL({physical.size}, {physical.scale})" if physical.size and physical.size <= 38 else None
    return physical.kinds[0]
