"""Turn a table's declared foreign keys into relationships to the other contracts, where the rows keep them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.server_side.keys import Key, propose_orphans
from contract_ops.governance.infer.database.sampling import ServerScans
from contract_ops.governance.infer.database.table_draft import TableDraft, find_named
from contract_ops.governance.infer.database.verification import describe_doubt
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.catalog import CatalogForeignKey
from contract_ops.sources.databases.columns import Kind
from contract_ops.sources.databases.table import DatabaseTable

_ANY_FOREIGN_KEY = Rule(name="foreignKey", kind=MeasureKind.FOREIGN_KEY, table=None)
_PLAIN_NAME = re.compile("[A-Za-z0-9_-]+")  # which ODCS allows in a reference to another file


def add_foreign_keys(
    draft: TableDraft, child: Contract, parents: dict[str, Contract], describe: Callable[[Table], DatabaseTable]
) -> None:
    """Add each foreign key that holds to a draft, which loads as `child`. `parents` are by their table's name."""
    scans = ServerScans(describe(child.tables[0]))
    for key in draft.entry.foreign_keys:
        parent_name = f"{key.other_schema}.{key.parent}" if key.other_schema else key.parent
        name = f"its foreign key on {', '.join(key.columns)} to {parent_name}"
        parent = None if key.other_schema else find_named(key.parent, parents)
        if parent is None:
            draft.notes.append(f"There is no rule for {name}, as that table has no contract here.")
            continue
        fields, targets = (
            _fields_named(child.tables[0], key.columns),
            _fields_named(parent.tables[0], key.parent_columns),
        )
        is_comparable = len(fields) == len(targets) == len(key.columns) and not any("#" in it.name for it in targets)
        holds = _verify(key, scans, fields, describe(parent.tables[0]), targets) if is_comparable else None
        if holds:
            _add_relationship(draft.schema_object, fields, [_refer_to(target, parent, child) for target in targets])
        else:
            draft.warnings.append(f"{name} is left out, as {describe_doubt(holds)}")


def _fields_named(table: Table, names: Sequence[str]) -> list[Field]:
    """Return the fields of those of some columns that an object declares."""
    by_column = {field.column: field for field in table.fields}
    return [found for name in names if (found := find_named(name, by_column))]


def _verify(
    declared: CatalogForeignKey, scans: ServerScans, fields: list[Field], parent: DatabaseTable, targets: list[Field]
) -> bool | None:
    """Return whether every complete key has a parent, as the engine compares them, or None if that is not known."""
    child, types = scans.table, [field.type for field in fields]
    if None in types or types != [target.type for target in targets]:
        return None
    key = Key.find(child, [(field,) for field in fields])
    parent_key = Key.find(parent, [(target,) for target in targets])
    if key and parent_key and key.can_be_joined_with(parent_key):
        proposal = propose_orphans(_ANY_FOREIGN_KEY, key, parent_key, 0)
        orphans = scans.count(f"{child.relation} {proposal.join} WHERE {proposal.condition}")
        if orphans is not None:
            return orphans == 0
    columns = [child.column_of(field) for field in fields]
    has_collation = any(column is None or column.kind is Kind.TEXT for column in columns)  # under which 'a' may be 'A'
    return True if declared.is_enforced and not has_collation else None


def _refer_to(target: Field, parent: Contract, child: Contract) -> str:
    """Return the reference to a parent's field, in the standard's form if its names allow that."""
    table = parent.tables[0]
    if parent.path == child.path:
        return f"{table.name}.{target.name}"
    if _PLAIN_NAME.fullmatch(table.name + target.name):
        return f"{parent.path.name}#/schema/{table.name}/properties/{target.name}"
    return f"{parent.path.name}#{table.name}.{target.name}"


def _add_relationship(schema_object: dict[str, Any], fields: Sequence[Field], references: list[str]) -> None:
    """Add a relationship to its one field, or to the object if it has several."""
    kind = {"type": CommentedValue("foreignKey", "declared in the database")}
    if len(fields) == 1:
        declared = next(found for found in schema_object["properties"] if found["name"] == fields[0].name)
        declared.setdefault("relationships", []).append(kind | {"to": references[0]})
        return
    sources = [f"{schema_object['name']}.{field.name}" for field in fields]
    schema_object.setdefault("relationships", []).append(kind | {"from": sources, "to": references})
