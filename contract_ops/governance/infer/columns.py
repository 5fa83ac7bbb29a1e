"""Infer each column's logical type, from the type that its file declares or from the text of its values."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field, Table
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.tables import MAX_NESTING_DEPTH
from contract_ops.engines.duckdb.casting.expressions import blank_predicate, trim_spaces
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart

OdcsProperty = dict[str, Any]  # an entry of an object's `properties`, or some of its keys

_NULL_SPELLINGS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")
_UNTYPED_FORMS = (ColumnForm.TEXT, ColumnForm.SHEET)
_TYPES_IN_TEXT = ("integer", "number", "boolean", *TEMPORAL_TYPES)  # the narrowest first
_LOGICAL_TYPE_BY_JSON_TYPE = {
    "BIGINT": "integer",
    "UBIGINT": "integer",
    "DOUBLE": "number",
    "VARCHAR": "string",
    "BOOLEAN": "boolean",
}
# Text that the engine would read as a type, though its author did not mean one: codes such as 007 or +4930123456 are
# not numbers, 2.0 is not an integer, and bare digits are not dates.
_CODE_PATTERN = "[+-]?0[0-9].*|[+][0-9]{7,}|[0-9]{20,}"
_LOOKALIKE_PATTERN_BY_TYPE = {
    "integer": f"{_CODE_PATTERN}|.*[.,]0{{1,2}}",
    "number": _CODE_PATTERN,
    "boolean": "",
    **dict.fromkeys(TEMPORAL_TYPES, "[0-9]+"),
}
_NUMBER_OR_TIME_PATTERN = "[0-9 .,:/+APMTZ-]+"
_MAX_OBJECT_MEMBERS = 100  # an object with more keys is a map in all but name


def infer_column_types(source: Source) -> dict[str, OdcsProperty]:
    """Return each column's type by its name, with no `logicalType` where its values have no one type.

    Columns that some files lack are left out, unless the format leaves out keys that have no value, as JSON does.
    """
    occurrences_by_name: dict[str, list[tuple[SourcePart, SourceColumn]]] = {}
    for part in source.parts:
        names = [column.name for column in part.columns]
        for column in part.columns:
            if names.count(column.name) > 1:
                raise SourceError(f"{source.origin} has two columns named {quote_value(column.name)}; rename one")
            occurrences_by_name.setdefault(column.name, []).append((part, column))
    return {
        name: _infer_type(source, name, occurrences)
        for name, occurrences in occurrences_by_name.items()
        if len(occurrences) == len(source.parts) or source.parts[0].sparse
    }


def infer_null_spellings(source: Source) -> list[str]:
    """Return words such as NA, where they are all that keeps a text column from holding numbers or dates."""
    spellings: set[str] = set()
    source_with_nulls = replace(source, reader=replace(source.reader, null_values=_NULL_SPELLINGS))
    for part in source.parts:
        for column in part.columns:
            if column.form is not ColumnForm.TEXT:
                continue
            is_null_word = sql.in_list(trim_spaces(column.sql), _NULL_SPELLINGS)
            query = f"SELECT DISTINCT {trim_spaces(column.sql)} FROM {part.relation} WHERE {is_null_word}"
            new_words = {word for (word,) in source.connection.execute(query).fetchall()} - spellings
            if new_words and _infer_from_text(source_with_nulls, column.name, _TYPES_IN_TEXT) in _TYPES_IN_TEXT:
                spellings |= new_words
    return sorted(spellings)


def _infer_type(source: Source, name: str, occurrences: list[tuple[SourcePart, SourceColumn]]) -> OdcsProperty:
    """Return one column's type, given the column in each part of the source that has it."""
    stored_types = [_read_stored_type(source, part, column) for part, column in occurrences]
    if {stored_type.get("logicalType") for stored_type in stored_types} == {"integer", "number"}:
        return {"logicalType": "number"}
    if any(stored_type != stored_types[0] for stored_type in stored_types):
        return {}
    forms = {column.form for _, column in occurrences}
    column_type = stored_types[0]
    if column_type == {"logicalType": "string"}:
        column_type = _infer_text_type(source, name, forms)
    if column_type == {"logicalType": "integer"} and ColumnForm.NATIVE not in forms and _is_all_zero(source, name):
        return {"logicalType": "number"}  # zeros, such as snowfall in summer, do not show that values are whole
    return column_type


def _is_all_zero(source: Source, name: str) -> bool:
    """Return whether a column of integers has no value but zero."""
    reading = _TrialReading(source, name, "integer")
    return not reading.has_row(f"{reading.cell.value} <> 0")


def _infer_text_type(source: Source, name: str, forms: set[ColumnForm]) -> OdcsProperty:
    """Return the type of a text column. In a format that has numbers and booleans, text may only be a date or time."""
    candidates = _TYPES_IN_TEXT if forms.issubset(_UNTYPED_FORMS) else TEMPORAL_TYPES
    logical_type = _infer_from_text(source, name, candidates)
    if not logical_type:
        return {}
    if logical_type in TEMPORAL_TYPES and ColumnForm.NATIVE in forms:
        return {"logicalType": logical_type, "physicalType": "string"}
    return {"logicalType": logical_type}


def _read_stored_type(source: Source, part: SourcePart, column: SourceColumn) -> OdcsProperty:
    """Return the type that the file itself gives a column, which for JSON is that of its values."""
    if column.form is ColumnForm.NATIVE and str(column.type) != "JSON":
        return _from_duckdb_type(column.type, depth=0)
    if column.form in _UNTYPED_FORMS:
        return {"logicalType": "string"}
    query = f"SELECT json_group_structure({column.sql}) FROM {part.relation}"
    (structure,) = source.connection.execute(query).fetchall()[0]
    return _from_json_structure(json.loads(structure), depth=0) if structure else {}


def _from_duckdb_type(duckdb_type: Any, depth: int) -> OdcsProperty:
    """Convert a DuckDB type. One that nests deeper than a contract allows is left with no type."""
    if duckdb_type.id in ("struct", "list", "array", "map"):
        return _from_nested_duckdb_type(duckdb_type, depth) if depth < MAX_NESTING_DEPTH else {}
    logical_type = parse_physical_type(str(duckdb_type).replace("TIMESTAMPTZ_NS", "TIMESTAMPTZ")).logical
    declared = {"logicalType": logical_type} if logical_type else {}
    if duckdb_type.id == "blob":
        declared["physicalType"] = "binary"
    return declared


def _from_nested_duckdb_type(duckdb_type: Any, depth: int) -> OdcsProperty:
    """Convert a DuckDB struct, map, list or array."""
    if duckdb_type.id == "struct":
        properties = [{"name": name, **_from_duckdb_type(child, depth + 1)} for name, child in duckdb_type.children]
        return {"logicalType": "object", "properties": properties}
    if duckdb_type.id == "map":
        key_and_value = {name: _from_duckdb_type(child, depth + 1) for name, child in duckdb_type.children}
        return {"logicalType": "map", "map": key_and_value} if all(key_and_value.values()) else {}
    _, item_type = duckdb_type.children[0]  # an array's second child is its size
    return _array_of(_from_duckdb_type(item_type, depth + 1))


def _from_json_structure(structure: Any, depth: int) -> OdcsProperty:
    """Convert what DuckDB's `json_group_structure` returns: a type's name, a list of one item, or an object."""
    if isinstance(structure, str):
        logical_type = _LOGICAL_TYPE_BY_JSON_TYPE.get(structure)
        return {"logicalType": logical_type} if logical_type else {}
    if depth >= MAX_NESTING_DEPTH:
        return {}
    if isinstance(structure, list):
        return _array_of(_from_json_structure(structure[0], depth + 1))
    if not 0 < len(structure) <= _MAX_OBJECT_MEMBERS:
        return {"logicalType": "object"}
    properties = [{"name": name, **_from_json_structure(member, depth + 1)} for name, member in structure.items()]
    return {"logicalType": "object", "properties": properties}


def _array_of(items: OdcsProperty) -> OdcsProperty:
    """Return an array type, which declares its items if they have a type."""
    return {"logicalType": "array", "items": items} if items else {"logicalType": "array"}


def _infer_from_text(source: Source, name: str, candidates: tuple[str, ...]) -> str | None:
    """Return the first candidate type that the engine reads all of a column's values as, or else "string".

    Return None for a column with no values. Raise if its numbers or dates can be read in two ways.
    """
    text = _TrialReading(source, name, None)
    is_blank_null = candidates == _TYPES_IN_TEXT  # formats with types of their own tell the two apart
    has_value = f"NOT {blank_predicate(text.cell.raw) if is_blank_null else text.cell.null}"
    if not text.has_row(has_value):
        return None
    may_be_times = not text.has_row(f"{has_value} AND NOT regexp_matches({text.cell.raw}, '[0-9]')")  # slow to try
    possible = (candidate for candidate in candidates if may_be_times or candidate not in TEMPORAL_TYPES)
    return next((candidate for candidate in possible if _TrialReading(source, name, candidate).fits()), "string")


def read_columns(source: Source, fields: Sequence[Field]) -> Relation:
    """Return some columns of a source, without copying them."""
    lazy_source = replace(source, parts=[replace(part, should_materialize=False) for part in source.parts])
    return Relation(lazy_source, Table(name="trial", physical_name="trial", fields=tuple(fields)))


def has_row(relation: Relation, condition: str) -> bool:
    """Return whether any row meets a SQL condition."""
    return bool(relation.connection.execute(f"FROM {relation.sql} WHERE {condition} LIMIT 1").fetchall())


class _TrialReading:
    """One column of a source, read as a field of some type."""

    def __init__(self, source: Source, name: str, logical_type: str | None) -> None:
        self._field = Field(name="trial", path="trial", column=name, type=logical_type)
        self._relation = read_columns(source, [self._field])
        self.cell = self._relation.locate((self._field,)).cell

    def has_row(self, condition: str) -> bool:
        """Return whether any row meets a SQL condition."""
        return has_row(self._relation, condition)

    def fits(self) -> bool:
        """Return whether every value is meant as one of the type. Raise if the values can be read in two ways."""
        field, cell = self._field, self.cell
        ambiguity = self._relation.schema.fields[field].ambiguity
        if ambiguity and not self.has_row(f"NOT {sql.full_match(cell.raw, _NUMBER_OR_TIME_PATTERN)}"):
            cause = ambiguity.problem  # its remedy is for a contract, and here there is none yet
            setting = "decimal=." if field.type in NUMERIC_TYPES else "dayFirst=true"
            column = f"{quote_value(field.column)} in {self._relation.source.origin}"
            raise SourceError(f"{column}: {cause}; say which, as in --reader {setting}")
        is_lookalike = sql.full_match(trim_spaces(cell.raw), _LOOKALIKE_PATTERN_BY_TYPE[str(field.type)])
        return not self.has_row(f"{cell.wrong_type} OR {is_lookalike}")
