"""Find the digits of a value that the engine's type for it may be too coarse to hold.

A timestamp or a time is held to the microsecond, and a number of more than 38 digits as a double. Rules that ask if
two values are the same compare these digits as well. They come from the value's text in the source.
"""

from __future__ import annotations

from contract_ops.common import sql
from contract_ops.contracts.datetime_patterns import BELOW_MICROSECONDS
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.model.measurements import ObservedSchema

NO_FINE_DIGITS = "CAST('' AS VARCHAR)"
MAX_EXACT_DOUBLE_DIGITS = 15  # a double gives back any decimal of this many digits


def fine_digits_sql(field: Field, cell: Cell, schema: ObservedSchema | None = None) -> str:
    """Return SQL for a text that, with the typed value, tells a field's values apart. It is empty if that alone does.

    With the table's `schema`, the text of a time is not read if its stored types show that there is no need.
    """
    if field.type == "number":
        digits = _significant_digits_sql(cell.raw)
        return f"CASE WHEN length({digits}) > {MAX_EXACT_DOUBLE_DIGITS} THEN {digits} ELSE '' END"
    if field.type not in ("timestamp", "time") or (schema and _is_stored_coarsely(field, schema)):
        return NO_FINE_DIGITS
    return f"coalesce(rtrim(regexp_extract({cell.raw}, {sql.literal(BELOW_MICROSECONDS)}, 1), '0'), '')"


def _significant_digits_sql(text: str) -> str:
    """Return SQL for the digits of a number's text, without its sign, marks, exponent and outer zeros."""
    return f"trim(regexp_replace({text}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _is_stored_coarsely(field: Field, schema: ObservedSchema) -> bool:
    """Return whether every part stores a field in a time type that holds nothing below a microsecond."""
    types = [stored.type for stored in schema.fields[field].stored_types]
    return len(types) == schema.parts and all(name.startswith("TIME") and not name.endswith("_NS") for name in types)
