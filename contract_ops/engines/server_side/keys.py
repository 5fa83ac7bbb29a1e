"""Build the server's SQL that proposes the rows which may break a key or a foreign key.

`Database.key_sql` gives an expression only where the server's equality is exactly the engine's. So a row that is not
proposed breaks no such rule, and the engine counts the violations among the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from contract_ops.contracts.model import FieldPath
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.columns import Column, Kind
from contract_ops.sources.databases.table import DatabaseTable

_NUMBER_KINDS = {Kind.INTEGER, Kind.DECIMAL}
_TIMESTAMP_KINDS = {Kind.LOCAL_TIME, Kind.INSTANT}  # whose keys may differ from one column to another by precision


@dataclass(frozen=True)
class Candidates:
    """How to find one rule's candidates in its table."""

    rule: Rule
    join: str  # to follow the table's name; it matches each row at most once
    condition: str


@dataclass(frozen=True)
class Key:
    """The columns of a key in one table, and the server's SQL by which they are compared."""

    table: DatabaseTable
    types: Sequence[str | None]  # the logical ones
    columns: Sequence[Column]
    values: Sequence[str]

    @classmethod
    def find(cls, table: DatabaseTable, field_paths: Sequence[FieldPath]) -> Key | None:
        """Return the key of some fields, or None unless the server compares all of them as the engine does."""
        columns, values = [], []
        for *_, field in field_paths:
            column = table.column_of(field)
            value = table.database.key_sql(column, field) if column else None
            if column is None or value is None:
                return None
            columns.append(column)
            values.append(value)
        return cls(table, [path[-1].type for path in field_paths], columns, values)

    def can_be_joined_with(self, other: Key) -> bool:
        """Return whether the server finds a value of each key equal exactly if the engine does."""
        kinds = [{ours.kind, theirs.kind} for ours, theirs in zip(self.columns, other.columns, strict=True)]
        are_alike = all((len(pair) == 1 or pair == _NUMBER_KINDS) and not pair & _TIMESTAMP_KINDS for pair in kinds)
        return are_alike and self.types == other.types and self.table.session is other.table.session

    def grouped_sql(self, name: str, rows: str | None = None, having: str = "") -> str:
        """Return a subquery called `name` with each of the key's values once. `rows` replaces the whole table."""
        aliases = _aliases(name, len(self.values))
        values = ", ".join(f"{value} AS {alias}" for value, alias in zip(self.values, aliases, strict=True))
        listed = ", ".join(aliases)
        keys = f"SELECT {values} FROM {rows or self.table.relation}"
        return f"(SELECT {listed} FROM ({keys}) k GROUP BY {listed}{having}) {name}"

    def equals_sql(self, name: str) -> str:
        """Return the condition that joins a row of the table to a `grouped_sql` of that name."""
        pairs = zip(self.values, _aliases(name, len(self.values)), strict=True)
        return " AND ".join(f"{value} = {alias}" for value, alias in pairs)


def propose_duplicates(rule: Rule, key: Key, number: int) -> Candidates:
    """Return the rows whose key another row has too, and those with a null that the engine has to judge.

    `number` tells the joins of one query apart.
    """
    name = f"contract_ops_key{number}"
    join = f"LEFT JOIN {key.grouped_sql(name, having=' HAVING COUNT(*) > 1')} ON {key.equals_sql(name)}"
    has_null = " OR ".join(f"{value} IS NULL" for value in key.values)
    if rule.name != "primaryKey":  # a key that is partly null can be repeated, but no join finds it
        has_null = f"({has_null}) AND ({' OR '.join(f'{value} IS NOT NULL' for value in key.values)})"
    return Candidates(rule, join, f"({_aliases(name, 1)[0]} IS NOT NULL OR ({has_null}))")


def propose_orphans(rule: Rule, key: Key, parent: Key, number: int) -> Candidates:
    """Return the rows whose foreign key is complete, and matches no row of the parent."""
    name = f"contract_ops_key{number}"
    is_complete = " AND ".join(f"{value} IS NOT NULL" for value in key.values)
    join = f"LEFT JOIN {parent.grouped_sql(name)} ON {key.equals_sql(name)}"
    return Candidates(rule, join, f"({_aliases(name, 1)[0]} IS NULL AND {is_complete})")


def select_referenced_rows(parent: Key, child: Key, child_rows: str) -> str:
    """Return the SQL after FROM for the parent's rows that some of the child's rows refer to."""
    name = "contract_ops_referenced"
    return f"{parent.table.relation} JOIN {child.grouped_sql(name, child_rows)} ON {parent.equals_sql(name)}"


def _aliases(name: str, count: int) -> list[str]:
    """Return the names of a subquery's columns, which no table is likely to have."""
    return [f"{name}_{index}" for index in range(count)]
