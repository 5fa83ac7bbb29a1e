"""Turn the constraints of a dbt model into keys and rules, which hold even where the database does not enforce them."""

from __future__ import annotations

import re
from collections import Counter

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dbt.library_rules import add_foreign_key
from contract_ops.contracts.interop.dbt.nodes import Constraint
from contract_ops.contracts.interop.dbt.sql_rules import OWN_TABLE, TableQuery
from contract_ops.contracts.interop.dbt.table_draft import NotCarriedError, TableDraft

_REFERENCE = re.compile(r"\s*(.+?)\s*\(([^()]+)\)\s*")  # the older form of a foreign key: `table (a, b)`


def add_constraints(table: TableDraft) -> None:
    """Add the constraints of a table's columns, and then its own."""
    node = table.node
    constraints = [(each, [column.name]) for column in node.columns.values() for each in column.constraints]
    constraints += [(each, each.columns) for each in node.constraints]
    uses = Counter[str]()
    for constraint, names in constraints:
        rule_id = re.sub(r"\W", "_", "_".join([*names, constraint.type, "constraint"]).lower())
        uses[rule_id] += 1
        rule_id += f"_{uses[rule_id]}" if uses[rule_id] > 1 else ""
        try:
            _add_constraint(table, constraint, names, rule_id)
        except NotCarriedError as error:
            table.notes.add_not_carried(f"{node.label}.{rule_id}", error)


def _add_constraint(table: TableDraft, constraint: Constraint, names: list[str], rule_id: str) -> None:
    """Add one constraint on the named columns. Raises NotCarriedError."""
    if constraint.type == "check":
        query = TableQuery(table, f"select * from {OWN_TABLE} where not ({constraint.expression}\n)", [])
        table.quality.append({"id": rule_id, **(query.to_condition() or query.to_query() | {"mustBe": 0})})
        return
    keys = [key for name in names if (key := table.find_column(name))]
    if constraint.type not in ("not_null", "primary_key", "unique", "foreign_key"):
        raise NotCarriedError(f"a contract has no constraint of the type {quote_value(constraint.type)}")
    if not keys or len(keys) < len(names):
        raise NotCarriedError("the table has no such column")
    if constraint.type == "foreign_key":
        _add_reference(table, constraint, keys, rule_id)
    elif constraint.type == "unique" and len(keys) > 1:  # in SQL, a key with any null in it repeats no other
        complete = " and ".join(f"{name} is not null" for name in names)
        text = f"select 1 as one from {OWN_TABLE} where {complete} group by {', '.join(names)} having count(*) > 1"
        table.quality.append({"id": rule_id, **TableQuery(table, text, []).to_query(), "mustBe": 0})
    elif constraint.type == "primary_key":
        for position, key in enumerate(keys, 1):
            table.fields[key] |= {"primaryKey": True, "primaryKeyPosition": position}
    else:
        for key in keys:
            table.fields[key]["required" if constraint.type == "not_null" else "unique"] = True


def _add_reference(table: TableDraft, constraint: Constraint, keys: list[str], rule_id: str) -> None:
    """Add a foreign key, which names its target in `to` and `to_columns`, or in an expression."""
    reference, names = constraint.to, constraint.to_columns
    if not reference and (older := _REFERENCE.fullmatch(constraint.expression)):
        reference, names = older[1], older[2].split(",")
    target = table.project.manifest.resolve(reference, table.node)
    if not (target and add_foreign_key(table, rule_id, keys, target, names)):
        raise NotCarriedError("no contract has the columns that it refers to")
