"""Try what is to be declared about a table on all of its rows, and take out what they break or cannot confirm.

The rows of a small table are all here. For a large one, the server answers with counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, Field
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.server_side.keys import Key
from contract_ops.engines.server_side.time_steps import TimeColumn
from contract_ops.governance.infer.columns import OdcsProperty
from contract_ops.governance.infer.database.sampling import ServerScans
from contract_ops.governance.infer.rules import format_conditions
from contract_ops.sources.databases.columns import Column, Kind

ALWAYS = "0"  # an aggregate that needs no query, for what cannot be broken

_MAX_AGGREGATES = 200  # in one query, as servers limit a query's columns
_BEYOND_ANY_LIMIT = "1e300"  # with which a missing limit still finds NaN and infinity
_STORAGE_CLASSES = {"integer": "'integer'", "number": "'integer', 'real'", "string": "'text'"}


class AllRows:
    """Builds and answers questions about a table's rows, all of which are in a relation.

    A question is an aggregate that is 0 if a rule holds, or None if it cannot be asked.
    """

    def __init__(self, relation: Relation) -> None:
        self.relation = relation

    def value(self, field: Field) -> str | None:
        """Return the SQL for a field's value."""
        return self.relation.locate((field,)).cell.value

    def is_null(self, field: Field) -> str | None:
        """Return the condition for a field's nulls."""
        return self.relation.locate((field,)).cell.null

    def exact_value(self, field: Field) -> str | None:
        """Return SQL that is equal for two of a field's values exactly if the engine finds them equal."""
        return self.value(field)

    def wrong_types(self, field: Field) -> str | None:
        """Return the question whether any value is not of a field's type."""
        return count_where(self.relation.locate((field,)).cell.wrong_type)

    def wrong_formats(self, field: Field, name: str) -> str | None:
        """Return the question whether any value lacks a format. That of a date was found from all of these rows."""
        condition = format_conditions(field, str(self.value(field))).get(name)
        return count_where(f"NOT ({condition})") if condition else ALWAYS

    def too_many_nulls(self, field: Field, percent: int) -> str | None:
        """Return the question whether a limit on nulls is broken. Each window is known to keep it."""
        return f"CAST(100 * {count_where(self.is_null(field))} > {percent} * COUNT(*) AS INTEGER)"

    def has_repeats(self, fields: Sequence[Field]) -> bool | None:
        """Return whether two rows have the same key, unless that is wholly null. None if that is not known."""
        values = ", ".join(str(self.value(field)) for field in fields)
        is_null = " AND ".join(str(self.is_null(field)) for field in fields)
        query = f"SELECT 1 FROM {self.relation.sql} WHERE NOT ({is_null}) GROUP BY {values} HAVING count(*) > 1 LIMIT 1"
        return bool(self.relation.connection.execute(query).fetchall())

    def find_holding(self, questions: Sequence[str | None]) -> list[bool | None]:
        """Return for each question whether its rule holds, or None if that is not known."""
        answers: dict[str | None, bool] = {ALWAYS: True}
        waiting = iter(dict.fromkeys(question for question in questions if question and question != ALWAYS))
        while some := list(islice(waiting, _MAX_AGGREGATES)):
            values = self._aggregate(", ".join(f"{question} AS q{number}" for number, question in enumerate(some)))
            answers |= {question: not value for question, value in zip(some, values, strict=False)}
        return [answers.get(question) for question in questions]

    def _aggregate(self, aggregates: str) -> Sequence[Any]:
        """Return the values of some aggregates over all rows, or none if there is no answer."""
        return self.relation.connection.execute(f"SELECT {aggregates} FROM {self.relation.sql}").fetchall()[0]


class RowsOnServer(AllRows):
    """The same for a table of which the relation holds only a sample."""

    def __init__(self, relation: Relation, scans: ServerScans) -> None:
        super().__init__(relation)
        self._scans = scans
        self._table = replace(scans.table, declared=relation.table)

    def value(self, field: Field) -> str | None:
        """Return the SQL for a field's value."""
        column = self._table.column_of(field)
        if column and column.stored_type == "money":  # which PostgreSQL does not compare with numbers
            return f"CAST({column.sql} AS numeric)"
        return column.sql if column else None

    def is_null(self, field: Field) -> str | None:
        """Return the condition for a field's nulls. JSON has a null of its own, which a server does not find so."""
        value = self.value(field)
        column = self._table.column_of(field)
        may_be_json = column and column.kind is Kind.OTHER and self._table.database.has_exact_types
        return None if not value or (may_be_json and field.type in (None, *NESTED_TYPES)) else f"{value} IS NULL"

    def exact_value(self, field: Field) -> str | None:
        """Return SQL that is equal for two of a field's values exactly if the engine finds them equal."""
        column = self._table.column_of(field)
        return self._table.database.key_sql(column, field) if column else None

    def wrong_types(self, field: Field) -> str | None:
        """Return the question whether any value is not of a field's type."""
        column, database = self._table.column_of(field), self._table.database
        if column is None:
            return None
        if time := TimeColumn.find(self._table, (field,)):  # MySQL has zero dates, and PostgreSQL has infinities
            return count_where(f"{column.sql} IS NOT NULL AND {time.microseconds_sql} IS NULL")
        if field.type == "boolean" and (column.kind is Kind.INTEGER or not database.has_exact_types):
            return count_where(f"{column.sql} NOT IN (0, 1)")
        if not database.has_exact_types:
            classes = (
                "'blob'" if field.physical and "BLOB" in field.physical.kinds else _STORAGE_CLASSES.get(str(field.type))
            )
            return classes and count_where(f"typeof({column.sql}) NOT IN ('null', {classes})")
        if field.type == "time" and database.sqlglot_dialect == "mysql":  # where it is also a duration
            return count_where(f"{column.sql} < TIME '00:00:00' OR {column.sql} >= TIME '24:00:00'")
        return ALWAYS if self._is_typed_by_catalog(field, column) else None

    def wrong_formats(self, field: Field, name: str) -> str | None:
        """Return None, as a server's patterns are not the engine's."""
        return None

    def too_many_nulls(self, field: Field, percent: int) -> str | None:
        """Return the question whether a limit on nulls may be broken. In windows, any null may break it."""
        nulls = count_where(self.is_null(field))
        if nulls is None or self.relation.windows:
            return nulls
        return f"CASE WHEN 100.0 * {nulls} > {percent}.0 * COUNT(*) THEN 1 ELSE 0 END"

    def has_repeats(self, fields: Sequence[Field]) -> bool | None:
        """Return whether two rows have the same key, unless that is wholly null. None if that is not known."""
        key = Key.find(self._table, [(field,) for field in fields])
        if key is None:
            return None
        rows = f"{self._table.relation} WHERE {' OR '.join(f'{value} IS NOT NULL' for value in key.values)}"
        repeats = self._scans.count(key.grouped_sql("repeated", rows, " HAVING COUNT(*) > 1"))
        return None if repeats is None else repeats > 0

    def _is_typed_by_catalog(self, field: Field, column: Column) -> bool:
        """Return whether a field has its column's own type, and not one that its text or JSON was found to have."""
        stored = next(found for found in self.relation.source.parts[0].columns if found.name == column.name)
        is_text = str(stored.type) == "VARCHAR"
        return "JSON" not in str(stored.type) and (field.type == "string" or not is_text)

    def _aggregate(self, aggregates: str) -> Sequence[Any]:
        """Return the values of some aggregates over all rows, or none if there is no answer."""
        answer = self._scans.ask(f"SELECT {aggregates} FROM {self._table.relation}")
        return answer[0] if answer else ()


@dataclass(frozen=True)
class _Claim:
    """One guess, and the place in a field's property from which it is taken out unless it holds."""

    field: Field
    name: str
    question: str | None
    container: Any
    key: Any  # of a mapping, or the item of a list

    def withdraw(self) -> None:
        """Take the guess out of its property."""
        if isinstance(self.container, list):
            self.container.remove(self.key)
        else:
            del self.container[self.key]


def count_where(condition: str | None) -> str | None:
    """Return the question whether any row meets a condition."""
    return condition and f"COUNT(CASE WHEN {condition} THEN 1 END)"


def remove_unconfirmed_rules(
    rows: AllRows, properties: Mapping[Field, OdcsProperty], not_null: Collection[Field]
) -> dict[str, list[str]]:
    """Take out each rule that is not known to hold in all rows, and return their names by why they were taken out.

    The server itself keeps nulls out of the fields in `not_null`.
    """
    claims = [claim for field, declared in properties.items() for claim in _list_claims(rows, field, declared)]
    claims = [claim for claim in claims if claim.name != "required" or claim.field not in not_null]
    removed: dict[str, list[str]] = {}
    for claim, holds in zip(claims, rows.find_holding([claim.question for claim in claims]), strict=True):
        if not holds:
            claim.withdraw()
            removed.setdefault(describe_doubt(holds), []).append(f"{claim.field.name} {claim.name}")
    for declared in properties.values():
        for key in ("logicalTypeOptions", "quality"):
            if not declared.get(key, True):
                del declared[key]
    return removed


def describe_doubt(holds: bool | None) -> str:
    """Return why a rule that does not surely hold is left out."""
    return "it could not be verified on all rows" if holds is None else "some rows break it"


def _list_claims(rows: AllRows, field: Field, declared: OdcsProperty) -> Iterator[_Claim]:
    """Yield the rules in a field's property, other than its type and its keys."""
    value, options = rows.value(field), declared.get("logicalTypeOptions", {})
    if "required" in declared:
        yield _Claim(field, "required", count_where(rows.is_null(field)), declared, "required")
    for option, argument in options.items():
        if option == "format":
            question = rows.wrong_formats(field, argument.value)
        else:
            low, high = (
                (argument.value, _BEYOND_ANY_LIMIT)
                if option == "minimum"
                else (f"-{_BEYOND_ANY_LIMIT}", argument.value)
            )
            question = value and count_where(f"NOT ({value} BETWEEN {low} AND {high})")
        yield _Claim(field, option, question, options, option)
    for rule in declared.get("quality", ()):
        yield _Claim(field, rule.get("metric", "range"), _question_of(rows, field, rule), declared["quality"], rule)


def _question_of(rows: AllRows, field: Field, rule: Mapping[str, Any]) -> str | None:
    """Return the question for one of the `quality` rules that are inferred."""
    if rule.get("metric") == "nullValues":
        return rows.too_many_nulls(field, rule["mustBeLessOrEqualTo"].value)
    if rule.get("metric") == "invalidValues":  # each listed value occurs, so any more are others
        exact = rows.exact_value(field)
        return exact and f"(COUNT(DISTINCT {exact}) - {len(rule['arguments']['validValues'].value)})"
    expression: CommentedValue = rule["implementation"]["expression"]
    value = rows.value(field)
    namesakes = [other for other in rows.relation.table.fields if other.name.lower() == field.name.lower()]
    if value is None or "{" in field.name or namesakes[1:]:  # a condition takes { for a placeholder, and ignores case
        return None
    return count_where(f"NOT ({value}{expression.value.removeprefix(sql.identifier(field.name))})")
