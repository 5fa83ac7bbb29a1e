"""Validate a record's values field by field, at every depth.

The validators form a tree that mirrors the contract's fields. A value passes through three forms: as given, *plain*
(one of a few built-in types, see `values`), and *typed* (cast to the field's logical type, see `casting`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field, ReaderOptions
from contract_ops.engines.python.casting import Cast, cast_map_key, cast_object, choose_cast, to_plain_map_key
from contract_ops.engines.python.codegen import BrokenRules, FastPath, FieldCode, compile_validator
from contract_ops.engines.python.column_matching import match_keys
from contract_ops.engines.python.datetimes import TimeCaster, digits_below_microseconds
from contract_ops.engines.python.values import PLAIN_TYPES, SPACES, to_plain, to_text

ValueTest = Callable[[Any, Any], bool]  # whether a value breaks a rule, given its typed and its plain form

_UNTYPED_ITEM = Field(name="", path="", column="")
_MAX_CACHED_KEY_SETS = 64
_MAX_KEYS_TO_CACHE = 1000
_AMBIGUOUS = object()  # stands for the value of a field that two of a record's keys match


@dataclass(frozen=True)
class Predicate:
    """Which values of a field break one rule. By default, none does."""

    breaks: ValueTest | None = None  # for a value of the right type
    fast_path: FastPath | None = None  # the opposite of `breaks`, where an expression is quicker than a call
    on_null: bool = False
    on_wrong_type: bool = False
    on_wrong_date_format: bool = False
    breaks_untyped: ValueTest | None = None  # for a value of the wrong type, whose typed form is None


class FieldValidator:
    """Casts one field's values, and finds the rules that they or their members break."""

    def __init__(self, field: Field, options: ReaderOptions) -> None:
        self.field = field
        self.time_caster = TimeCaster(field, options.day_first) if field.type in TEMPORAL_TYPES else None
        self.cast: Cast = self.time_caster.cast if self.time_caster else choose_cast(field)
        self.members = [FieldValidator(member, options) for member in _member_fields(field)]
        if field.type == "map" and self.members:
            self.members[0].accept_text_keys()
        self.properties = ObjectValidator(self.members) if field.type == "object" else None
        self.broken_by_ambiguous_key: BrokenRules = []
        self._null_spellings = frozenset(options.null_values)
        self._broken_by_null: BrokenRules = []
        self._broken_by_wrong_type: BrokenRules = []
        self._broken_by_wrong_date_format: BrokenRules = []
        self._tests: list[tuple[ValueTest, int]] = []
        self._untyped_tests: list[tuple[ValueTest, int]] = []
        self._fast_paths: list[FastPath] = []

    def accept_text_keys(self) -> None:
        """Let this field, which is a map's key, parse numbers and booleans from text."""
        if self.field.type in (*NUMERIC_TYPES, "boolean"):
            self.cast = partial(cast_map_key, str(self.field.type), self.cast)

    def add_rule(self, rule_index: int, predicate: Predicate) -> None:
        """Add a rule, which is reported by its index wherever the predicate says that it is broken."""
        if predicate.on_null:
            self._broken_by_null.append(rule_index)
        if predicate.on_wrong_type:
            self._broken_by_wrong_type.append(rule_index)
        if predicate.on_wrong_date_format:
            self._broken_by_wrong_date_format.append(rule_index)
        if predicate.breaks_untyped:
            self._untyped_tests.append((predicate.breaks_untyped, rule_index))
        if predicate.breaks:
            self._tests.append((predicate.breaks, rule_index))
            self._fast_paths.append(predicate.fast_path or FastPath("not {}(v, v)", (predicate.breaks,)))

    def to_code(self) -> FieldCode:
        """Describe the field for code generation. With spellings of null, no value can take the fast path."""
        logical_type = None if self._null_spellings else self.field.type
        return FieldCode(self.field.column, logical_type, self._fast_paths, self.validate)

    def to_plain(self, given: Any) -> Any:
        """Return a value's plain form, which is None for every spelling of null."""
        raw = to_plain(given)
        may_spell_null = self._null_spellings and type(raw) in (str, int, float, bool)
        return None if may_spell_null and to_text(raw).strip(SPACES) in self._null_spellings else raw

    def to_typed(self, given: Any) -> Any:
        """Return a value's typed form, which is None for a null and for a value of the wrong type."""
        raw = self.to_plain(given)
        return None if raw is None else self.cast(raw)

    def to_identity(self, raw: Any) -> Any:
        """Return what tells a plain value from others of the field's type, or None if it is not of that type."""
        value = self.cast(raw)
        if value is not None and self.time_caster and (nanoseconds := digits_below_microseconds(raw)):
            return value, nanoseconds
        return value

    def validate(self, raw: Any, broken: BrokenRules) -> None:
        """Append to `broken` each rule that the value, or a member of it, breaks."""
        if self._null_spellings or type(raw) not in PLAIN_TYPES:
            if raw is _AMBIGUOUS:
                broken += self.broken_by_ambiguous_key
                return
            raw = self.to_plain(raw)
            if raw is None:
                broken += self._broken_by_null
                return
        value = self.cast(raw)
        if value is None:
            self._validate_wrong_type(raw, broken)
            return
        for breaks, rule_index in self._tests:
            if breaks(value, raw):
                broken.append(rule_index)
        if self.members:
            self._validate_members(value, broken)

    def _validate_wrong_type(self, raw: Any, broken: BrokenRules) -> None:
        """Append the rules that a value which cannot be cast breaks."""
        if self.time_caster and self.time_caster.is_in_other_format(raw):
            broken += self._broken_by_wrong_date_format
        else:
            broken += self._broken_by_wrong_type
        broken += [rule_index for breaks, rule_index in self._untyped_tests if breaks(None, raw)]

    def _validate_members(self, value: Any, broken: BrokenRules) -> None:
        """Validate an object's properties, an array's items, or a map's keys and values."""
        if self.properties:
            self.properties.validate(value, broken)
            return
        for member in self.members:
            for raw in self.member_values(value, member):
                member.validate(raw, broken)

    def member_values(self, value: Any, member: FieldValidator) -> Iterable[Any]:
        """Return the values that one member has within a typed value of this field."""
        if self.properties:
            return [self.properties.value_of(value, member)]
        if self.field.type != "map":
            return value if type(value) is list else ()
        if member is self.members[0]:
            return [to_plain_map_key(key, member.field) for key in value]
        return list(value.values())


def _member_fields(field: Field) -> tuple[Field, ...]:
    """Return a field's members. An array or vector that declares no item still has one."""
    if field.members or field.type not in ("array", "vector"):
        return field.members
    return (replace(_UNTYPED_ITEM, type="number") if field.type == "vector" else _UNTYPED_ITEM,)


class ObjectValidator:
    """Validates the fields of a record, or of an object within one."""

    def __init__(self, fields: Sequence[FieldValidator]) -> None:
        self.fields = fields
        self.broken_by_undeclared_key: BrokenRules = []
        columns = [validator.field.column for validator in fields]
        self._columns = frozenset(columns)
        self._match_keys = partial(match_keys, columns)
        self._match_keys_cached = lru_cache(_MAX_CACHED_KEY_SETS)(self._match_keys)

    def validate(self, record: dict[Any, Any], broken: BrokenRules) -> None:
        """Append to `broken` each rule that the record breaks."""
        if not self._columns.issuperset(record):
            record = self._with_declared_names(record, broken)
        self._validate_fields(record, broken)

    @cached_property
    def _validate_fields(self) -> Callable[[dict[Any, Any], BrokenRules], None]:
        """The generated function for the fields. It is compiled at first use, once they have all their rules."""
        return compile_validator([validator.to_code() for validator in self.fields])

    def value_of(self, record: dict[Any, Any], validator: FieldValidator) -> Any:
        """Return one field's value in a record, or None if the record has no key for it."""
        if not self._columns.issuperset(record):
            record = self._with_declared_names(record, [])
        return record.get(validator.field.column)

    def _with_declared_names(self, record: dict[Any, Any], broken: BrokenRules) -> dict[str, Any]:
        """Return the record with loosely matching keys also under their declared names, and report undeclared keys."""
        match = self._match_keys_cached if len(record) <= _MAX_KEYS_TO_CACHE else self._match_keys
        matches = match(tuple(record))
        if matches is None:
            with_text_keys = cast_object(record)
            if with_text_keys is None:
                raise ValueError("a key is repeated")
            return self._with_declared_names(with_text_keys, broken)
        if matches.has_undeclared:
            broken += self.broken_by_undeclared_key
        if not matches.loose:
            return record
        return record | {
            column: record[keys[0]] if len(keys) == 1 else _AMBIGUOUS for column, keys in matches.loose.items()
        }
