"""Infer the type of a SQL expression, but only where every database would agree. Anything else is unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sqlglot import exp

from contract_ops.contracts.interop.dbt.column_types import ColumnType, read_type
from contract_ops.contracts.model import NUMERIC_TYPES

_TEXT, _BOOLEAN, _INTEGER = ColumnType("string"), ColumnType("boolean"), ColumnType("integer")
_ANY_NUMBER, _FRACTION = ColumnType("number"), ColumnType("number", has_fraction=True)

_WRAPPERS = (exp.Alias, exp.Paren, exp.Window, exp.Filter, exp.IgnoreNulls)
_PICKS_A_VALUE = (exp.Min, exp.Max, exp.AnyValue, exp.FirstValue, exp.LastValue, exp.Nullif)
_RETURNS_TEXT = (exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Left, exp.Right, exp.Replace)  # if it is given text
_FORMATS_AS_TEXT = (exp.TimeToStr, exp.ToChar, exp.ConcatWs)
_COUNTS = (exp.Count, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Length)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div)
_WITHOUT_BOOLEANS = ("mysql", "tsql", "clickhouse", "oracle")
_WITH_UNIONS_AS_TEXT = ("duckdb", "mysql")
_WITH_TRUE_DIVISION = ("duckdb", "bigquery", "snowflake", "databricks", "spark")


def unify(types: Sequence[ColumnType | None]) -> ColumnType | None:
    """Return the type of a value that is one of several, as in a CASE or a UNION."""
    known = [each for each in types if each]
    if not known or len(known) < len(types):
        return None
    if len(set(known)) == 1:
        return known[0]
    logical = {each.logical for each in known}
    if logical <= set(NUMERIC_TYPES) and logical != {"integer"}:
        return _FRACTION if any(each.has_fraction for each in known) else _ANY_NUMBER
    return ColumnType(known[0].logical) if len(logical) == 1 and known[0].logical else None


def unify_branches(left: ColumnType | None, right: ColumnType | None, dialect: str) -> ColumnType | None:
    """Return the type of a column of a UNION. Where other databases refuse to mix types, some make them all text."""
    is_mixed = left and right and left.logical != right.logical and (_is_text(left) or _is_text(right))
    return _TEXT if is_mixed and dialect in _WITH_UNIONS_AS_TEXT else unify([left, right])


class TypeInference:
    """Infers the types in one SELECT, where `find_column_type` knows those of the columns."""

    def __init__(self, dialect: str, find_column_type: Callable[[exp.Column], ColumnType | None]) -> None:
        self._dialect = dialect
        self._find_column_type = find_column_type

    def infer(self, node: Any) -> ColumnType | None:
        """Return an expression's type, or None if it is not certain."""
        if isinstance(node, _WRAPPERS):
            return self.infer(node.this)
        if isinstance(node, exp.Column):
            return self._find_column_type(node)
        if isinstance(node, exp.Cast):
            return self._read_cast(node)
        if isinstance(node, exp.Literal):
            return _TEXT if node.is_string else _INTEGER if node.is_int else _FRACTION
        if isinstance(node, exp.Predicate | exp.Connector | exp.Not | exp.Boolean):
            return None if self._dialect in _WITHOUT_BOOLEANS else _BOOLEAN
        if isinstance(node, exp.Struct | exp.Array | exp.ArrayAgg):
            return self._infer_nested(node)
        if isinstance(node, _ARITHMETIC):
            return self._infer_arithmetic(node)
        if branches := _list_branches(node):
            return _without_width(unify([self.infer(each) for each in branches if not isinstance(each, exp.Null)]))
        return self._infer_function(node)

    def _read_cast(self, cast: exp.Cast) -> ColumnType | None:
        """Return the type that a cast names. A user's own type may stand for any, and MySQL's casts only come near."""
        named = read_type(cast.to.sql(self._dialect), self._dialect)
        if not (named.logical or named.physical):
            return None
        return _without_width(named) if self._dialect == "mysql" else named

    def _infer_nested(self, node: Any) -> ColumnType | None:
        """Return the type of a list, or of a struct whose members all have names."""
        if self._dialect == "snowflake":  # where either holds any JSON
            return None
        if not isinstance(node, exp.Struct):
            return ColumnType("array")
        names = tuple(member.name for member in node.expressions if isinstance(member, exp.PropertyEQ))
        return ColumnType("object", "struct", members=names) if names and len(names) == len(node.expressions) else None

    def _infer_arithmetic(self, node: Any) -> ColumnType | None:
        """Return the type of a sum, difference, product or quotient of numbers."""
        operands = unify([self.infer(node.left), self.infer(node.right)])
        if not operands or operands.logical not in NUMERIC_TYPES:
            return None
        if isinstance(node, exp.Div) and not operands.has_fraction:
            return _FRACTION if self._dialect in _WITH_TRUE_DIVISION else _ANY_NUMBER
        return _without_width(operands)

    def _infer_function(self, node: Any) -> ColumnType | None:
        """Return the type of one of the common functions."""
        if isinstance(node, _COUNTS):
            return _INTEGER
        if isinstance(node, _FORMATS_AS_TEXT):
            return _TEXT
        if isinstance(node, exp.Concat | exp.DPipe):
            parts = [self.infer(part) for part in node.iter_expressions()]
            is_text = all(part and part.logical not in (None, "array") for part in parts) and any(map(_is_text, parts))
            return _TEXT if is_text else None
        if not isinstance(node, (*_PICKS_A_VALUE, *_RETURNS_TEXT, exp.Sum, exp.Avg, exp.Round)):
            return None
        argument = self.infer(node.this)
        if isinstance(node, _PICKS_A_VALUE):
            return None if node.args.get("count") else _without_width(argument)  # max(x, 3) is a list
        if isinstance(node, _RETURNS_TEXT):
            return _TEXT if _is_text(argument) else None
        return _ANY_NUMBER if argument and argument.logical in NUMERIC_TYPES else None


def _list_branches(node: Any) -> list[Any]:
    """Return the expressions of which a CASE, an IF or a COALESCE gives one, and nothing for any other node."""
    if isinstance(node, exp.Case):
        branches = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.If):
        branches = [node.args["true"], node.args.get("false")]
    else:
        branches = [node.this, *node.expressions] if isinstance(node, exp.Coalesce) else []
    return [branch for branch in branches if branch]


def _is_text(known: ColumnType | None) -> bool:
    """Return whether a type is text, and not bytes."""
    return known is not None and known.agrees_with(ColumnType("string", "varchar"))


def _without_width(known: ColumnType | None) -> ColumnType | None:
    """Return only the logical part of a type, as a function may widen it. Bytes and nested values stay unknown."""
    if not known or known.logical in (None, "array", "object") or (known.logical == "string" and not _is_text(known)):
        return None
    return ColumnType(known.logical, has_fraction=known.has_fraction)
