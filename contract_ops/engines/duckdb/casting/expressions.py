"""A value as its source holds it, and the typed cell that is made of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, fields, replace
from typing import Any

from contract_ops.common import sql
from contract_ops.sources.model import ColumnForm


class AmbiguousValueError(Exception):
    """Values that could be read in two ways. The message names the setting that settles it."""


@dataclass(frozen=True)
class Cell:
    """SQL for one field's value. A value of the wrong type is neither `null` nor has a `value`."""

    value: str
    null: str
    raw: str  # as text, for samples
    zoned: str = "CAST(NULL AS BOOLEAN)"  # whether a time states its zone
    misspelt: str = "FALSE"  # text that is not in its declared date format

    @classmethod
    def from_members(cls, member: Callable[[str], str]) -> Cell:
        return cls(*(member(f.name) for f in fields(cls)))

    @classmethod
    def from_struct(cls, struct: str) -> Cell:
        return cls.from_members(lambda name: f"{struct}['{name}']")

    def members(self) -> dict[str, str]:
        return dict(zip((f.name for f in fields(self)), astuple(self), strict=True))

    def to_struct(self) -> str:
        return sql.struct(self.members())

    @property
    def wrong_type(self) -> str:
        return f"(NOT {self.null} AND {self.value} IS NULL)"


@dataclass(frozen=True)
class RawValue:
    sql: str
    form: ColumnForm
    scope: str | None  # a FROM clause in which `sql` gives every value; None where there are no values
    type: Any = field(default=None, compare=False)
    depth: int = 0  # of enclosing lists, which names their lambda variables apart

    @property
    def kind(self) -> str | None:
        """A native type's family, such as `integer` or `struct`."""
        return str(self.type.id) if self.form is ColumnForm.NATIVE else None

    @property
    def text(self) -> str:
        return {
            ColumnForm.NATIVE: f"CAST({self.sql} AS VARCHAR)",
            ColumnForm.TEXT: self.sql,
            ColumnForm.JSON: f"({self.sql} ->> '$')",
            ColumnForm.SHEET: f"{self.sql}['text']",
        }[self.form]

    @property
    def written_text(self) -> str:
        """The value where it is text that someone spelled, and null elsewhere."""
        if self.form is ColumnForm.JSON:
            return f"CASE WHEN json_type({self.sql}) = 'VARCHAR' THEN {self.text} END"
        return f"CASE WHEN NOT {self.sql}['typed'] THEN {self.text} END" if self.form is ColumnForm.SHEET else self.text

    def null_if(self, condition: str) -> RawValue:
        return replace(self, sql=f"(CASE WHEN {condition} THEN NULL ELSE {self.sql} END)")


NULL_VALUE = RawValue("CAST(NULL AS JSON)", ColumnForm.JSON, None)

_SPACES = sql.literal(" \t\u00a0")

RunAggregates = Callable[[RawValue, list[str]], list[Any]]  # runs aggregates over all of a raw value's scope


def maybe_blank_predicate(text: str) -> str:
    """Trimming is slow, and the first character nearly always shows that there is no need."""
    return f"({text} < '!' OR {text} > '~')"


def blank_predicate(text: str) -> str:
    return f"({maybe_blank_predicate(text)} AND {trim_spaces(text)} = '')"


def trim_spaces(text: str) -> str:
    return f"trim({text}, {_SPACES})"
