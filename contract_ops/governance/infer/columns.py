"""Find each column's logical type."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import TEMPORAL_TYPES, Field, Table
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.tables import MAX_NESTING_DEPTH
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart

Property = dict[str, Any]  # in ODCS

NULL_SPELLINGS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")

_SPELLED = ("integer", "number", "boolean", *TEMPORAL_TYPES)  # the narrowest first
_JSON_TYPES = {"BIGINT": "integer", "UBIGINT": "integer", "DOUBLE": "number", "VARCHAR": "string", "BOOLEAN": "boolean"}
# What the engine would read as a type, though its author did not mean one: codes such as 007 or +4930123456, and 2.0.
_CODE = "[+-]?0[0-9].*|[+][0-9]{7,}|[0-9]{20,}"
_NOT_MEANT_AS = {
    "integer": f"{_CODE}|.*[.,]0{{1,2}}",
    "number": _CODE,
    "boolean": "",
    **dict.fromkeys(TEMPORAL_TYPES, "[0-9]+"),
}
_MAX_MEMBERS = 100  # an object with more keys is a map in all but name


def column_types(source: Source) -> dict[str, Property]:
    """By name, with no `logicalType` where the values have no one type. Columns that some files lack are left out."""
    places: dict[str, list[tuple[SourcePart, SourceColumn]]] = {}
    for part in source.parts:
        names = [column.name for column in part.columns]
        for column in part.columns:
            if names.count(column.name) > 1:
                raise SourceError(f"{source.origin} has two columns named {quote_value(column.name)}; rename one")
            places.setdefault(column.name, []).append((part, column))
    return {
        name: _typed(source, name, found)
        for name, found in places.items()
        if len(found) == len(source.parts) or source.parts[0].sparse
    }


def _typed(source: Source, name: str, found: list[tuple[SourcePart, SourceColumn]]) -> Property:
    shown = [_shown(source, part, column) for part, column in found]
    kinds = {each.get("logicalType") for each in shown}
    agreed = shown[0] if all(each == shown[0] for each in shown) else {}
    if kinds == {"integer", "number"}:
        return {"logicalType": "number"}
    if agreed != {"logicalType": "string"}:
        return agreed
    spelled = all(column.form in (ColumnForm.TEXT, ColumnForm.SHEET) for _, column in found)
    kind = _spelled_type(source, name, _SPELLED if spelled else TEMPORAL_TYPES)
    stored_as_text = kind in TEMPORAL_TYPES and any(column.form is ColumnForm.NATIVE for _, column in found)
    return ({"logicalType": kind} if kind else {}) | ({"physicalType": "string"} if stored_as_text else {})


def _shown(source: Source, part: SourcePart, column: SourceColumn) -> Property:
    """The type that the file itself gives."""
    if column.form is ColumnForm.NATIVE and str(column.type) != "JSON":
        return _native(column.type, 0)
    if column.form in (ColumnForm.TEXT, ColumnForm.SHEET):
        return {"logicalType": "string"}
    query = f"SELECT json_group_structure({column.sql}) FROM {part.relation}"
    return _structured(json.loads(source.connection.execute(query).fetchall()[0][0] or '"NULL"'), 0)


def _native(kind: Any, depth: int) -> Property:
    if kind.id in ("struct", "list", "array", "map"):
        if depth >= MAX_NESTING_DEPTH:
            return {}
        members = [
            (name, _native(child, depth + 1)) for name, child in kind.children if name != "size" or kind.id == "struct"
        ]
        if kind.id == "struct":
            return {"logicalType": "object", "properties": [{"name": name, **member} for name, member in members]}
        if kind.id == "map":
            return {"logicalType": "map", "map": dict(members)} if all(member for _, member in members) else {}
        return {"logicalType": "array"} | ({"items": members[0][1]} if members[0][1] else {})
    logical = parse_physical_type(str(kind).replace("TIMESTAMPTZ_NS", "TIMESTAMPTZ")).logical
    return ({"logicalType": logical} if logical else {}) | ({"physicalType": "binary"} if kind.id == "blob" else {})


def _structured(structure: Any, depth: int) -> Property:
    if isinstance(structure, str) or depth >= MAX_NESTING_DEPTH:
        return {"logicalType": _JSON_TYPES[structure]} if str(structure) in _JSON_TYPES else {}
    if isinstance(structure, list):
        items = _structured(structure[0], depth + 1)
        return {"logicalType": "array"} | ({"items": items} if items else {})
    members = [{"name": name, **_structured(member, depth + 1)} for name, member in structure.items()]
    return {"logicalType": "object"} | ({"properties": members} if 0 < len(members) <= _MAX_MEMBERS else {})


def _trial(source: Source, name: str, kinds: tuple[str, ...]) -> tuple[Relation, list[Field]]:
    fields = [Field(name=kind, path=kind, column=name, type=kind) for kind in kinds]
    lazily = replace(source, parts=[replace(part, should_materialize=False) for part in source.parts])
    return Relation(lazily, Table(name="trial", physical_name="trial", fields=tuple(fields))), fields


def _spelled_type(source: Source, name: str, kinds: tuple[str, ...]) -> str | None:
    """The first type that the engine reads every value as; None for a column with no values."""
    relation, fields = _trial(source, name, kinds)

    def any_row(test: str) -> bool:
        return bool(source.connection.execute(f"FROM {relation.sql} WHERE {test} LIMIT 1").fetchall())

    first = relation.locate((fields[0],)).cell
    if not any_row(f"NOT {first.null}"):
        return None
    for field in fields:
        cell, ambiguity = relation.locate((field,)).cell, relation.schema.fields[field].ambiguity
        if ambiguity and not any_row(f"NOT {sql.full_match(cell.raw, '[0-9 .,:/+APMTZ-]+')}"):
            cause, _, remedy = ambiguity.partition(";")
            setting = "dayFirst=true" if "dayFirst" in remedy else "decimal=."
            raise SourceError(f"{quote_value(name)} in {source.origin}: {cause}; say which, as in --reader {setting}")
        if not any_row(f"{cell.wrong_type} OR {sql.full_match(cell.raw, _NOT_MEANT_AS[str(field.type)])}"):
            return field.type
    return "string"


def null_spellings(source: Source) -> list[str]:
    """Words such as NA, where they are all that keeps a column from holding numbers or dates."""
    found: set[str] = set()
    with_nulls = replace(source, reader=replace(source.reader, null_values=NULL_SPELLINGS))
    for part in source.parts:
        for column in (column for column in part.columns if column.form is ColumnForm.TEXT):
            query = f"SELECT DISTINCT {column.sql} FROM {part.relation} WHERE {sql.in_list(column.sql, NULL_SPELLINGS)}"
            words = {word for (word,) in source.connection.execute(query).fetchall()}
            if words - found and _spelled_type(with_nulls, column.name, _SPELLED) not in ("string", None):
                found |= words
    return sorted(found)
