"""The two forms of a value in SQL: `RawValue`, as its source holds it, and `Cell`, in its declared type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, fields, replace
from typing import Any

from contract_ops.common import sql
from contract_ops.model.measurements import Ambiguity
from contract_ops.sources.model import ColumnForm

_SPACES = sql.literal(" \t\u00a0")


class AmbiguousValueError(Exception):
    """Raised for values that could be read in two ways."""

    def __init__(self, problem: str, remedy: str) -> None:
        self.ambiguity = Ambiguity(problem, remedy)
        super().__init__(str(self.ambiguity))


@dataclass(frozen=True)
class Cell:
    """The SQL expressions for one field's value. A value of the wrong type is not `null`, but has no `value`.

    Inside a nested value, a cell is a struct whose keys are these fields' names, and SQL refers to them by those names.
    """

    value: str  # in the declared type
    null: str  # whether the source has no value
    raw: str  # as text, for samples
    zoned: str = "CAST(NULL AS BOOLEAN)"  # whether a time states its zone
    misspelt: str = "FALSE"  # whether it is text that is not in its declared date format

    @classmethod
    def from_members(cls, sql_for_member: Callable[[str], str]) -> Cell:
        """Build a cell from a function that gives the SQL for each member's name."""
        return cls(*(sql_for_member(member.name) for member in fields(cls)))

    @classmethod
    def from_struct(cls, struct: str) -> Cell:
        """Return the cell that reads a struct which `to_struct` made."""
        return cls.from_members(lambda name: f"{struct}['{name}']")

    def members(self) -> dict[str, str]:
        """Return the cell's expressions by their names."""
        return dict(zip((member.name for member in fields(self)), astuple(self), strict=True))

    def to_struct(self) -> str:
        """Return SQL for the whole cell as one struct, so that it can be nested in a list or another struct."""
        return sql.struct(self.members())

    @property
    def wrong_type(self) -> str:
        """SQL for whether the source has a value that cannot be read as the declared type."""
        return f"(NOT {self.null} AND {self.value} IS NULL)"


@dataclass(frozen=True)
class RawValue:
    """The SQL for a column, or a member of one, as its source holds it."""

    sql: str
    form: ColumnForm
    scope: str | None  # a FROM clause in which `sql` gives every value; None where there are no values
    type: Any = field(default=None, compare=False)  # the DuckDB type of a native value
    depth: int = 0  # of enclosing lists, which keeps their lambda variables apart

    @property
    def kind(self) -> str | None:
        """The family of a native value's type, such as `integer` or `struct`. None for any other form."""
        return str(self.type.id) if self.form is ColumnForm.NATIVE else None

    @property
    def text(self) -> str:
        """SQL for the value as text."""
        return {
            ColumnForm.NATIVE: f"CAST({self.sql} AS VARCHAR)",
            ColumnForm.TEXT: self.sql,
            ColumnForm.JSON: f"({self.sql} ->> '$')",
            ColumnForm.SHEET: f"{self.sql}['text']",
        }[self.form]

    @property
    def written_text(self) -> str:
        """SQL for the value as text, but null where JSON or a spreadsheet holds something other than a string."""
        if self.form is ColumnForm.JSON:
            return f"CASE WHEN json_type({self.sql}) = 'VARCHAR' THEN {self.text} END"
        if self.form is ColumnForm.SHEET:
            return f"CASE WHEN NOT {self.sql}['typed'] THEN {self.text} END"
        return self.text

    def null_if(self, condition: str) -> RawValue:
        """Return the same value, made null where a SQL condition holds."""
        return replace(self, sql=f"(CASE WHEN {condition} THEN NULL ELSE {self.sql} END)")


NULL_VALUE = RawValue("CAST(NULL AS JSON)", ColumnForm.JSON, None)  # stands in for an absent or unusable column

RunAggregates = Callable[[RawValue, list[str]], list[Any]]  # computes SQL aggregates over a raw value's whole scope


def maybe_blank_predicate(text: str) -> str:
    """Return a cheap test that every blank text passes. Trimming is slow, and the first character rules most out."""
    return f"({text} < '!' OR {text} > '~')"


def blank_predicate(text: str) -> str:
    """Return SQL for whether a text is empty or holds only spaces."""
    return f"({maybe_blank_predicate(text)} AND {trim_spaces(text)} = '')"


def trim_spaces(text: str) -> str:
    """Return SQL for a text without its outer spaces, tabs and no-break spaces."""
    return f"trim({text}, {_SPACES})"
