"""Find the fields that a rule reads, so that a change to the rule reaches the consumers of each of them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from contract_ops.contracts.model import Contract, Field, FieldPath, Table
from contract_ops.governance.gate.change_types import Change, Place
from contract_ops.governance.gate.pairing import Pairing
from contract_ops.governance.gate.sql_text import SqlText, find_sql

# An object with one of its fields, or with an empty path for all of it.
Subject = tuple[Table, FieldPath]


def list_subjects(
    contract: Contract, table: Table, kind: str, field_path: FieldPath, arguments: Mapping[str, Any]
) -> list[Subject]:
    """Return what a quality rule reads: the field that it is listed under, and all that its arguments name.

    `table` is the rule's own object. A query may read the contract's other objects too.
    """
    subjects = [(table, field_path)] if field_path else []
    subjects += [(table, named) for name in arguments.get("properties", ()) if (named := table.find(name))]
    if kind == "metric" and (named := table.find(arguments.get("by", ""))):
        subjects.append((table, named))
    if kind == "custom":
        subjects += _find_mentioned(str(arguments.get("implementation")), table)
    if sql := find_sql(contract, kind, arguments, table, field_path):
        for read in list_tables_read(sql, kind, table, contract.tables):
            subjects += [(read, named) for named in sql.find_fields(read) or [()]]
    return list(dict.fromkeys(subjects))


def list_tables_read(sql: SqlText, kind: str, table: Table, tables: Sequence[Table]) -> list[Table]:
    """Return a rule's own object and, if the rule is a query, the others that it names."""
    return [table, *(other for other in tables if kind == "sql" and other is not table and sql.names_table(other))]


def _find_mentioned(implementation: str, table: Table) -> list[Subject]:
    """Return the columns whose names are words in the text of a rule for another engine."""
    words = set(re.findall(r"\w+", implementation.lower()))
    return [(table, (field,)) for field in table.fields if {field.name.lower(), field.column.lower()} & words]


def place_rule_change(
    change: Change, pairing: Pairing, table: Table, kind: str, field_path: FieldPath, arguments: Mapping[str, Any]
) -> Change:
    """Return a change to an old quality rule, placed on one field or on the object, with all else that the rule reads.

    The place decides whether a field's lifecycle exempts the change. A rule that reads a removed field has to go with
    it, and is placed there. Otherwise the lifecycle of the field that it is listed under speaks for no stable one.
    """
    subjects = list_subjects(pairing.old, table, kind, field_path, arguments)
    removed = [(read, path) for read, path in subjects if path and path[-1] not in pairing.fields]
    stable = [(read, path) for read, path in subjects if all(map(_is_stable, path))]
    candidates = [*removed, *stable, (table, field_path)] if field_path else [*removed, (table, ())]
    object_name, path = _to_place(candidates[0])
    other_places = tuple(_to_place(subject) for subject in subjects if subject != candidates[0])
    return replace(change, object=object_name, field=path, other_places=other_places)


def _is_stable(field: Field) -> bool:
    """Return whether a field is neither experimental nor on its way out."""
    return field.lifecycle.stage != "experimental" and not field.lifecycle.sunset_on


def _to_place(subject: Subject) -> Place:
    """Return the names by which a change refers to an object or a field."""
    table, field_path = subject
    return table.name, field_path[-1].path if field_path else None
