"""Write the common generic tests as ODCS's own keys and metrics, where those fail on exactly the same data.

Each function gets a test that fails for any bad row, and returns whether it could write it. What it cannot write is
carried over from its compiled SQL instead.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from contract_ops.contracts.interop.dbt.dialects import unquote_name
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.table_draft import Entry, TableDraft, object_name
from contract_ops.contracts.model import NUMERIC_TYPES

_BOUNDS = ("min_value", "max_value")
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_NOT_LITERAL = re.compile(r"['\\]|\{[{%]")  # dbt renders Jinja in a value, and puts it in quotes without escaping it
_PADDED_OR_CASELESS = re.compile(r"(n?char|character|bpchar|citext)\b(?! varying)")


@dataclass(frozen=True)
class _TestCall:
    """One generic test, at one severity."""

    table: TableDraft
    test: Node
    column: str | None
    arguments: dict[str, Any]
    rule: Entry  # the id and the severity of a quality rule for it

    @property
    def is_error(self) -> bool:
        """Whether the test is an error, which is the only severity that a field's own keys have."""
        return "severity" not in self.rule

    def add_metric(self, metric: str, column: str | None, **entry: Any) -> bool:
        """Add a library metric to a field, or with None to the object."""
        self.table.rules_of(column).append({"id": self.rule["id"], "metric": metric, **entry, **self.rule})
        return True

    def add_options(self, options: Entry) -> bool:
        """Add some `logicalTypeOptions` to the field, unless another test has set any."""
        assert self.column
        field = self.table.fields[self.column]
        if not (options and self.is_error) or "logicalTypeOptions" in field:
            return False
        field["logicalTypeOptions"] = options
        return True

    def read_bounds(self) -> list[int | Decimal | None] | None:
        """Return `min_value` and `max_value`, or None if either is there and is no plain number."""
        bounds = [self.arguments.get(name) for name in _BOUNDS]
        numbers = [_to_number(bound) for bound in bounds]
        is_readable = all(bound is None or number is not None for bound, number in zip(bounds, numbers, strict=True))
        return numbers if is_readable and numbers != [None, None] else None


def _to_number(value: Any) -> int | Decimal | None:
    """Return a value as a number, if SQL would read it as a plain one."""
    number = _NUMBER.fullmatch(str(value))
    if not number:
        return None
    return Decimal(number[0]) if number[1] else int(number[0])


def _not_null(call: _TestCall) -> bool:
    """Write `required`, or for a warning the metric `nullValues`."""
    if not call.column:
        return False
    if not call.is_error:
        return call.add_metric("nullValues", call.column, mustBe=0)
    call.table.fields[call.column]["required"] = True
    return True


def _unique(call: _TestCall) -> bool:
    """Write `unique`, or for a warning the metric `duplicateValues`."""
    if not call.column:
        return False
    if not call.is_error:
        return call.add_metric("duplicateValues", call.column, mustBe=0)
    call.table.fields[call.column]["unique"] = True
    return True


def _accepted_values(call: _TestCall) -> bool:
    """Write an `enum`, or the metric `invalidValues` for a warning or a second list."""
    values = call.arguments.get("values")
    if not (call.column and values and isinstance(values, list)):
        return False
    typed = [_read_value(call, value) for value in values]
    if None in typed:
        return False
    typed = list(dict.fromkeys(typed))
    field = call.table.fields[call.column]
    if not call.is_error or "enum" in field:
        return call.add_metric("invalidValues", call.column, arguments={"validValues": typed}, mustBe=0)
    field["enum"] = [{"value": value} for value in typed]
    return True


def _read_value(call: _TestCall, value: Any) -> Any:
    """Return an accepted value in its column's type, or None if the database might compare it in another way."""
    assert call.column
    known = call.table.types[call.column]
    logical, is_quoted = call.table.logical_type(call.column), call.arguments.get("quote", True)
    number = _to_number(value)
    if logical in NUMERIC_TYPES or (not known and number is not None and is_quoted is False):
        call.table.assume_type(call.column, "number")
        is_exact = isinstance(number, int) or (known is not None and known.has_fraction and not known.is_float)
        return number if is_exact else None
    if logical == "boolean":
        return {"true": True, "false": False}.get(str(value).lower())
    is_text = logical == "string" and not _PADDED_OR_CASELESS.match(str(known))
    is_plain = isinstance(value, str | int) and is_quoted is True and not _NOT_LITERAL.search(str(value))
    return str(value) if is_plain and (is_text or (not known and not isinstance(value, bool))) else None


def _relationships(call: _TestCall) -> bool:
    """Write a foreign key."""
    target = call.table.project.manifest.resolve(str(call.arguments.get("to")), call.test)
    if not (call.column and call.is_error and target):
        return False
    return add_foreign_key(call.table, call.rule["id"], [call.column], target, [str(call.arguments.get("field"))])


def add_foreign_key(table: TableDraft, key_id: str, keys: Sequence[str], target: Node, names: Sequence[str]) -> bool:
    """Add a relationship from some columns to those of a table that has a contract. Return False if it has none."""
    project = table.project
    if target.id not in project.placements or len(keys) != len(names):
        return False
    placement = project.placements[target.id]
    existing = placement.existing.fields if placement.existing else {}
    output = project.outputs.of(target)
    documented = {column.key: unquote_name(column.name) for column in target.columns.values()}
    file = "" if target is table.node else f"{project.relative_path(placement.path, table.node)}#"
    references = []
    for name in (unquote_name(name).lower() for name in names):
        column = output.columns.get(name)
        spelling = existing[name]["name"] if name in existing else documented.get(name, column and column.name)
        if not spelling or (output.lacks(name) and not table.keeps_columns):
            return False
        references.append(f"{file}{object_name(target)}.{spelling}")
    if len(keys) == 1:
        table.fields[keys[0]].setdefault("relationships", []).append({"id": key_id, "to": references[0]})
    else:
        sources = [table.reference_to(key) for key in keys]
        table.relationships.append({"id": key_id, "from": sources, "to": references})
    return True


def _range(call: _TestCall, is_strict: Any) -> bool:
    """Write a number's bounds, which exclude their ends if `is_strict`."""
    bounds = call.read_bounds()
    if not (call.column and bounds and isinstance(is_strict, bool)):
        return False
    call.table.assume_type(call.column, "number")
    known = call.table.types[call.column]
    if not known or known.logical not in NUMERIC_TYPES or (known.is_float and bounds[1] is None):
        return False  # NaN breaks any bound of a contract, and in SQL it is above every number
    names = ("exclusiveMinimum", "exclusiveMaximum") if is_strict else ("minimum", "maximum")
    return call.add_options({name: bound for name, bound in zip(names, bounds, strict=True) if bound is not None})


def _accepted_range(call: _TestCall) -> bool:
    """Write the bounds of dbt_utils' `accepted_range`."""
    inclusive = call.arguments.get("inclusive", True)
    return isinstance(inclusive, bool) and _range(call, not inclusive)


def _values_between(call: _TestCall) -> bool:
    """Write the bounds of dbt_expectations' `expect_column_values_to_be_between`."""
    return _range(call, call.arguments.get("strictly", False))


def _lengths_between(call: _TestCall) -> bool:
    """Write `minLength` and `maxLength`. MySQL is left to its SQL, as its LENGTH counts bytes."""
    bounds = call.read_bounds()
    if not (call.column and bounds) or call.table.logical_type(call.column) != "string":
        return False
    options = {name: bound for name, bound in zip(("minLength", "maxLength"), bounds, strict=True) if bound is not None}
    are_lengths = all(isinstance(bound, int) and bound >= 0 for bound in options.values())
    return are_lengths and call.table.project.dialect != "mysql" and call.add_options(options)


def _row_count_between(call: _TestCall) -> bool:
    """Write the metric `rowCount`."""
    bounds = call.read_bounds()
    if not bounds or not all(bound is None or isinstance(bound, int) for bound in bounds):
        return False
    low, high = bounds
    if low is None or high is None:
        limit = {"mustBeLessOrEqualTo": high} if low is None else {"mustBeGreaterOrEqualTo": low}
        return call.add_metric("rowCount", None, **limit)
    return low <= high and call.add_metric("rowCount", None, mustBeBetween=[low - 1, high + 1])  # without its ends


def _unique_combination(call: _TestCall) -> bool:
    """Write the metric `duplicateValues`, if one of the columns is required. Only dbt counts rows of all nulls."""
    names = call.arguments.get("combination_of_columns")
    if not isinstance(names, list):
        return False
    keys = [call.table.find_column(str(name)) for name in names]
    fields = [call.table.fields[key] for key in keys if key]
    if len(fields) < len(keys) or not any(field.get("required") for field in fields):
        return False
    arguments = {"properties": [field["name"] for field in fields]}
    return call.add_metric("duplicateValues", None, arguments=arguments, mustBe=0)


# For each test, what writes it and the arguments that this understands. A test with any other is left to its SQL.
_TRANSLATIONS: dict[str, tuple[Callable[[_TestCall], bool], tuple[str, ...]]] = {
    "not_null": (_not_null, ()),
    "unique": (_unique, ()),
    "accepted_values": (_accepted_values, ("values", "quote")),
    "relationships": (_relationships, ("to", "field")),
    "dbt_utils.accepted_range": (_accepted_range, (*_BOUNDS, "inclusive")),
    "dbt_utils.unique_combination_of_columns": (_unique_combination, ("combination_of_columns", "quote_columns")),
    "dbt_expectations.expect_column_values_to_not_be_null": (_not_null, ()),
    "dbt_expectations.expect_column_values_to_be_unique": (_unique, ()),
    "dbt_expectations.expect_column_values_to_be_between": (_values_between, (*_BOUNDS, "strictly")),
    "dbt_expectations.expect_column_value_lengths_to_be_between": (_lengths_between, _BOUNDS),
    "dbt_expectations.expect_table_row_count_to_be_between": (_row_count_between, _BOUNDS),
}


def find_known_test(table: TableDraft, test: Node) -> str | None:
    """Return the full name of a generic test that has a translation, unless the project has its own version of it."""
    if not test.generic or test.generic.name in table.project.manifest.overridden_tests:
        return None
    namespace = "" if test.generic.namespace == "dbt" else test.generic.namespace
    name = f"{namespace}.{test.generic.name}".lstrip(".")
    return name if name in _TRANSLATIONS else None


def add_library_rule(table: TableDraft, test: Node, column: str | None, rule: Entry) -> bool:
    """Write a test without SQL if that is possible, and return whether it was."""
    name = find_known_test(table, test)
    if not (name and test.generic) or test.config.where:
        return False
    given = test.generic.kwargs
    nested = given.get("arguments")  # where a dbt that is not set to expect that key has left it
    arguments = {**given, **nested} if isinstance(nested, dict) else given
    write, understood = _TRANSLATIONS[name]
    if arguments.keys() - {"model", "column_name", "arguments", *understood}:
        return False
    return write(_TestCall(table, test, column, arguments, rule))
