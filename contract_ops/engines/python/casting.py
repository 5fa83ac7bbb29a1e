"""Type a record's values as its contract declares them, at every depth."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field, ReaderOptions
from contract_ops.engines.python.codegen import Inlined, compiled
from contract_ops.engines.python.column_matching import match
from contract_ops.engines.python.datetimes import TimeReader
from contract_ops.engines.python.numbers import read_integer, read_number
from contract_ops.engines.python.values import PLAIN, SPACES, plain, text

Test = Callable[[Any, Any], bool]  # given a typed value and the plain one that it was read from: is the rule broken?
Broken = list[int]  # rules, by their place in the plan

_ANY = Field(name="", path="", column="")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_WRITTEN = {
    "integer": re.compile(r"[+-]?[0-9]+(?:\.0*)?").fullmatch,
    "number": re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?").fullmatch,
}
_SURROGATE = re.compile("[\ud800-\udfff]").search
_TEXT = frozenset({str})
_LAYOUTS, _MAX_REMEMBERED_KEYS = 64, 1000
_RIVALS = object()  # stands for a value that two keys could each be


class Cell:
    """One field: how its values are read, and the rules that each kind of value breaks."""

    def __init__(self, field: Field, reader: ReaderOptions) -> None:
        self.field = field
        self.times = TimeReader(field, reader.day_first) if field.type in TEMPORAL_TYPES else None
        self.read: Callable[[Any], Any] = self.times.read if self.times else _reader(field)
        self.if_null: Broken = []
        self.if_wrong: Broken = []
        self.if_misspelt: Broken = []
        self.if_rivals: Broken = []
        self.tests: list[tuple[Test, int]] = []
        self.inlined: list[Inlined] = []  # the same tests
        self.text_tests: list[tuple[Test, int]] = []  # also judge a value of the wrong type
        members = field.members
        if not members and field.type in ("array", "vector"):
            members = (replace(_ANY, type="number") if field.type == "vector" else _ANY,)
        self.members = [Cell(member, reader) for member in members]
        if field.type == "map" and members and (kind := members[0].type) in (*NUMERIC_TYPES, "boolean"):
            self.members[0].read = partial(_read_key, str(kind), self.members[0].read)
        self.properties = Properties(self.members) if field.type == "object" else None
        self.nulls = frozenset(reader.null_values)

    def add(self, test: Test | Inlined, rule: int) -> None:
        inlined = test if isinstance(test, Inlined) else Inlined(test, "not {}(v, v)", (test,))
        self.inlined.append(inlined)
        self.tests.append((inlined.breaks, rule))

    def prepared(self, raw: Any) -> Any:
        """The plain value, with every spelling of null made None."""
        raw = plain(raw)
        spelled = self.nulls and type(raw) in (str, int, float, bool)
        return None if spelled and text(raw).strip(SPACES) in self.nulls else raw

    def typed(self, raw: Any) -> Any:
        return None if (raw := self.prepared(raw)) is None else self.read(raw)

    def judge(self, raw: Any, broken: Broken) -> None:
        if self.nulls or type(raw) not in PLAIN:
            if raw is _RIVALS:
                broken += self.if_rivals
                return
            raw = self.prepared(raw)
            if raw is None:
                broken += self.if_null
                return
        value = self.read(raw)
        if value is None:
            broken += self.if_misspelt if self.times and self.times.misspelt(raw) else self.if_wrong
            broken += [rule for breaks, rule in self.text_tests if breaks(None, raw)]
            return
        for breaks, rule in self.tests:
            if breaks(value, raw):
                broken.append(rule)
        if self.members:
            self._judge_members(value, broken)

    def _judge_members(self, value: Any, broken: Broken) -> None:
        if self.properties:
            self.properties.judge(value, broken)
            return
        for member in self.members:
            for raw in self.inside(value, member):
                member.judge(raw, broken)

    def inside(self, value: Any, member: Cell) -> Iterable[Any]:
        """What one member has in a typed value of this field."""
        if self.properties:
            return [self.properties.value_of(value, member)]
        if self.field.type != "map":
            return value if type(value) is list else ()
        return [_map_key(key, member.field) for key in value] if member is self.members[0] else list(value.values())


class Properties:
    """The fields of a record, or of an object in one."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells = cells
        self.if_undeclared: Broken = []
        columns = [cell.field.column for cell in cells]
        self._columns = frozenset(columns)
        self._match = partial(match, columns)
        self._remembered = lru_cache(_LAYOUTS)(self._match)

    def judge(self, record: dict[Any, Any], broken: Broken) -> None:
        if not self._columns.issuperset(record):
            record = self._renamed(record, broken)
        self._judge_fields(record, broken)

    @cached_property
    def _judge_fields(self) -> Callable[[dict[Any, Any], Broken], None]:
        """Made at first use, when the cells have all their rules."""
        return compiled(self.cells)

    def value_of(self, record: dict[Any, Any], cell: Cell) -> Any:
        return (record if self._columns.issuperset(record) else self._renamed(record, [])).get(cell.field.column)

    def _renamed(self, record: dict[Any, Any], broken: Broken) -> dict[str, Any]:
        matching = (self._remembered if len(record) <= _MAX_REMEMBERED_KEYS else self._match)(tuple(record))
        if matching is None:
            if (as_text := _read_object(record)) is None:
                raise ValueError("a key is repeated")
            return self._renamed(as_text, broken)
        if matching.undeclared:
            broken += self.if_undeclared
        if not matching.loose:
            return record
        return record | {
            column: record[keys[0]] if len(keys) == 1 else _RIVALS for column, keys in matching.loose.items()
        }


def _reader(field: Field) -> Callable[[Any], Any]:
    """From a plain value to a typed one, or to None if it is of the wrong type."""
    binary = field.options.get("format") == "binary" or bool(field.physical and "BLOB" in field.physical.kinds)
    readers: dict[str | None, Callable[[Any], Any]] = {
        None: text,
        "string": (lambda raw: text(raw) if type(raw) is bytes else _read_string(raw)) if binary else _read_string,
        "integer": read_integer,
        "number": read_number,
        "boolean": lambda raw: raw if type(raw) is bool else None,
        "object": _read_object,
        "map": lambda raw: raw if type(raw) is dict else None,
        "array": lambda raw: raw if type(raw) is list else None,
        "vector": _read_vector,
    }
    return readers[field.type]


def _read_string(raw: Any) -> str | None:
    """Half of a surrogate pair is no character, and no file or message could carry it."""
    return raw if type(raw) is str and (raw.isascii() or not _SURROGATE(raw)) else None


def _read_object(raw: Any) -> dict[str, Any] | None:
    """With its keys as text, as JSON writes them."""
    if type(raw) is not dict:
        return None
    if _TEXT.issuperset(map(type, raw)):
        return raw
    named = {text(plain(key)): value for key, value in raw.items()}
    return named if len(named) == len(raw) else None


def _read_vector(raw: Any) -> list[Any] | None:
    if type(raw) is not list:
        return None
    components = [read_number(plain(item)) for item in raw]
    return None if None in components else components


def _map_key(key: Any, field: Field) -> Any:
    key = plain(key)
    if field.type in ("string", None):
        return text(key)
    return None if type(key) is str and not key.strip(SPACES) else key


def _read_key(kind: str, read: Callable[[Any], Any], raw: Any) -> Any:
    """JSON spells every key of a map as text, so text is read as the key's type."""
    if type(raw) is not str:
        return read(raw)
    word = raw.strip(SPACES)
    if kind == "boolean":
        return _BOOLEANS.get(word.lower())
    return read(Decimal(word)) if _WRITTEN[kind](word) else None
