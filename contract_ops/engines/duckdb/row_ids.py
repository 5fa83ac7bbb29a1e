"""Give bad rows ids, by which a later run can tell the rows that it already knows from new ones.

An id is the start of the MD5 hash of some of a row's values, as DuckDB's own hash may change with its version. It does
not depend on where the row is stored, and no classified value goes into it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, Field, FieldPath
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.model.measurements import MAX_ROW_IDS

ID_HEX_DIGITS = 13  # 52 bits, which a JSON number holds exactly


def row_texts(relation: Relation, identifying_paths: Sequence[FieldPath], shown: Mapping[str, str]) -> list[str]:
    """Return the SQL of the texts that a row's id is made of: its identifying fields, and what its sample shows."""
    identifying = [cell_text_sql(path[-1], relation.locate(path).cell) for path in identifying_paths]
    return [*identifying, *(shown[path] for path in sorted(shown))]


def cell_text_sql(field: Field, cell: Cell) -> str:
    """Return SQL for a cell's value as `value_text_sql` writes it, or else for its text in the source."""
    if field.type in (None, *NESTED_TYPES):
        return cell.raw
    return f"coalesce({value_text_sql(field, cell.value)}, {cell.raw})"


def value_text_sql(field: Field, value: str) -> str:
    """Return SQL for a value as text that is equal exactly where the values are, whichever types the files use."""
    return _canonical_number_sql(value) if field.type in NUMERIC_TYPES else f"CAST({value} AS VARCHAR)"


def joined_texts_sql(texts: Sequence[str]) -> str:
    """Return SQL for one text that stands for several, any of which may be null."""
    return f"CAST(to_json([{', '.join(texts)}]) AS VARCHAR)"


def lowest_ids_sql(texts: Sequence[str], predicate: str = "TRUE") -> str:
    """Return an aggregate for the lowest distinct ids of the rows that meet a predicate. Without texts it is null."""
    if not texts:
        return "min(NULL)"
    row_id = f"CAST('0x' || left(md5({joined_texts_sql(texts)}), {ID_HEX_DIGITS}) AS BIGINT)"
    return f"min(DISTINCT CASE WHEN {predicate} THEN {row_id} END, {MAX_ROW_IDS})"


def merge_ids(groups: Iterable[Iterable[int] | None]) -> tuple[int, ...]:
    """Return the lowest distinct ids of several groups of rows, in order."""
    return tuple(sorted({row_id for group in groups for row_id in group or ()})[:MAX_ROW_IDS])


def _canonical_number_sql(value: str) -> str:
    """Return SQL for a number as text with no trailing zeros or signed zero, and no exponent if a decimal holds it."""
    text = f"CAST({value} AS VARCHAR)"
    as_decimal = f"CAST(coalesce(try_cast({text} AS DECIMAL(38, 18)), 0) AS VARCHAR)"
    can_drop_exponent = f"contains({text}, 'e') AND CAST({as_decimal} AS DOUBLE) = {value}"
    digits = f"CASE WHEN {value} = 0 THEN '0' WHEN {can_drop_exponent} THEN {as_decimal} ELSE {text} END"
    return rf"regexp_replace({digits}, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
