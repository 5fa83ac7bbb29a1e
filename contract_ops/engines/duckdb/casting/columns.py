"""Cast one part's columns to their declared types, at every depth, and note how the part differs from the contract.

An object becomes a struct of its members' cells, named `m0`, `m1` and so on. An array or a vector becomes a list of
structs with each item's cell in `m0`, and a map the same with the key in `m0` and the value in `m1`. With `separate`,
an object's members are left out of its struct, and each nested field's cell is given on its own: see `nested_values`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.engines.duckdb.casting import datetimes, numbers
from contract_ops.engines.duckdb.casting.booleans import parse_boolean
from contract_ops.engines.duckdb.casting.expressions import (
    NULL_VALUE,
    AmbiguousValueError,
    Cell,
    RawValue,
    blank_predicate,
    maybe_blank_predicate,
    trim_spaces,
)
from contract_ops.engines.duckdb.casting.format_detection import FormatDetector
from contract_ops.engines.duckdb.casting.native_types import can_hold, has_physical_kind, is_json_in_text
from contract_ops.engines.duckdb.column_matching import ColumnMatches, guess_renamed_column, match_columns
from contract_ops.model.measurements import ObservedSchema, StoredType
from contract_ops.sources.duckdb_types import WIDE_NUMBER_KIND
from contract_ops.sources.model import ColumnForm, Source, SourcePart, normalize_name

_MAX_JSON_KEYS = 1000  # of a nested JSON object, beyond which it is a map in all but name
_LIKE_A_VALUE = re.compile(r"@|^\W*\d|\d{5}")  # an address, a date or a number, and so hardly a name that anyone chose

# These stand for elements that the contract does not describe, so they have no entry in the observed schema.
_UNTYPED_ELEMENT = Field(name="", path="", column="")
_VECTOR_COMPONENT = replace(_UNTYPED_ELEMENT, type="number")

_SettingValue = TypeVar("_SettingValue", str, bool)
_NamedValues = list[tuple[str, RawValue]]  # a part's columns or an object's members; a name may occur twice


def element_fields(field: Field) -> tuple[Field, ...]:
    """Return the members of an array, a map or a vector, whether or not the contract describes them."""
    return field.members or (_VECTOR_COMPONENT if field.type == "vector" else _UNTYPED_ELEMENT,)


def _fall_back(exact: RawValue, other_spellings: Sequence[RawValue]) -> RawValue:
    """Return a JSON key's value or, in a record that lacks the key, that of one that differs only in case or spaces."""
    choices = [exact, *other_spellings]
    if not other_spellings or any(raw.form is not ColumnForm.JSON for raw in choices):
        return exact
    return replace(exact, sql=f"coalesce({', '.join(raw.sql for raw in choices)})")


class PartCaster:
    """Builds the typed cells of one part of a source, and records what it finds there in the table's schema."""

    def __init__(self, source: Source, index: int, schema: ObservedSchema, separate: bool = False) -> None:
        self.source = source
        self.index = index
        self.schema = schema
        self.part: SourcePart = source.parts[index]
        self.columns: dict[Field, RawValue] = {}  # this and the next are set by `cast_fields`
        self.undeclared_columns: dict[str, RawValue] = {}
        self.separate_cells: dict[Field, str] = {}  # of the nested fields, if `separate` is set
        self._separate = separate
        self._enclosing: list[tuple[str, str]] = []  # the SQL before and after a member's cell, for each level above it
        self._detector = FormatDetector(source, self.part)
        self._stored_types = {column.sql: column.stored_type for column in self.part.columns}
        self._original_json: dict[str, str] = {}  # the SQL of JSON values before their nulls were normalized

    def cast_fields(self, fields: Sequence[Field]) -> list[Cell]:
        """Return a cell for each of the table's declared columns. An absent column gives a null cell."""
        relation = self.part.relation
        columns = [
            (column.name, RawValue(column.sql, column.form, relation, column.type)) for column in self.part.columns
        ]
        self.columns, self.undeclared_columns = self._match(fields, columns, None, self.part.sparse)
        return [self._cast(field, self.columns[field]) for field in fields]

    def is_always_well_typed(self, field: Field, cell: Cell) -> bool:
        """Return whether a column's cast cannot fail, so that none of its values can be of the wrong type."""
        raw = self.columns[field]
        infallible_casts = (raw.text, f"({raw.sql})", f"({numbers.cast_to_bigint(raw)})")
        return raw.form in (ColumnForm.NATIVE, ColumnForm.TEXT) and cell.value in infallible_casts

    def _match(
        self, fields: Sequence[Field], values: _NamedValues, parent: Field | None, sparse: bool
    ) -> tuple[dict[Field, RawValue], dict[str, RawValue]]:
        """Return each field's value, and the undeclared values by name. Absent and undeclared names are recorded.

        `parent` is None for the table's own columns. With `sparse`, as in JSON, a field that no record has is null and
        not absent.
        """
        names = [name for name, _ in values]
        matches = match_columns(fields, names)
        stand_ins = self._choose_stand_ins(names, matches, parent)
        other_spellings: dict[str, list[RawValue]] = {}
        for index in matches.undeclared if sparse else ():
            other_spellings.setdefault(normalize_name(names[index]), []).append(values[index][1])
        matched = {}
        for field, candidates in matches.candidates.items():
            if len(candidates) == 1:
                name, raw = values[candidates[0]]
                raw = _fall_back(raw, other_spellings.get(normalize_name(name), ()))
                matched[field] = self._normalize(field, raw)
                continue
            matched[field] = NULL_VALUE
            may_be_absent = sparse or field.derived
            if candidates or not may_be_absent:
                self._record_absent(field, matches, values, stand_ins)
        undeclared = dict(values[index] for index in matches.undeclared)
        if fields:
            prefix = f"{parent.path}." if parent else ""
            self._record_undeclared([prefix + name for name in undeclared])
            for index, stand_in in stand_ins.items():
                self.schema.stand_ins.setdefault(prefix + names[index], prefix + stand_in)
        return matched, undeclared

    def _choose_stand_ins(self, names: Sequence[str], matches: ColumnMatches, parent: Field | None) -> dict[int, str]:
        """Return by index what messages say in place of each undeclared name that may be a private value.

        The keys of a private object are part of its value. Columns may be named after a row of data, or be the keys of
        a map, if none is declared, or if one is named like a value while a declared one is absent. So may the keys of a
        JSON record that has no declared key.
        """
        if not self.source.private:
            return {}
        like_values = [index for index in matches.undeclared if _LIKE_A_VALUE.search(names[index])]
        if parent:
            hides_all = parent.private
        else:
            declared = (self.part.columns[index] for indexes in matches.candidates.values() for index in indexes)
            may_be_row = bool(like_values) and not all(matches.candidates.values())
            hides_all = may_be_row or all(column.from_folder for column in declared)
        lone_keys = [index for index in matches.undeclared if not parent and names[index] in self.part.lone_keys]
        hidden = matches.undeclared if hides_all else [*like_values, *lone_keys]
        return {index: f"{'member' if parent else 'column'} {index + 1}" for index in hidden}

    def _record_absent(
        self, field: Field, matches: ColumnMatches, values: _NamedValues, stand_ins: dict[int, str]
    ) -> None:
        """Record that a field matches no column of this part, or several, and what it may have been renamed to."""
        names = [name for name, _ in values]
        observed = self.schema.fields[field]
        observed.absent_from += self.part.labels
        observed.absent_parts.append(self.index)
        if not observed.conflicting_columns:
            observed.conflicting_columns = tuple(names[index] for index in matches.candidates[field])
        if not observed.renamed_to:
            compatible = [index for index in matches.undeclared if can_hold(values[index][1], field)]
            if renamed_to := guess_renamed_column(field, matches, names, compatible):
                observed.renamed_to = stand_ins.get(names.index(renamed_to), renamed_to)

    def _record_undeclared(self, paths: Sequence[str]) -> None:
        """Record the undeclared columns or members that no earlier part had."""
        self.schema.undeclared_columns += [path for path in paths if path not in self.schema.undeclared_columns]

    def _record_stored_type(self, field: Field, raw: RawValue) -> None:
        """Record the native type in which this part stores a field."""
        if field in self.schema.fields:
            type_name = self._stored_types.get(raw.sql) or str(raw.type)
            stored = StoredType(self.index, self.part.labels, type_name, can_hold(raw, field), self.part.exact_types)
            self.schema.fields[field].stored_types.append(stored)

    def _record_setting(self, field: Field, setting: str, value: _SettingValue | None) -> _SettingValue | None:
        """Record a reader setting that a field's text is read with, and return its value."""
        if value is not None and field in self.schema.fields:
            self.schema.fields[field].reader_settings.add((setting, value))
        return value

    def _normalize(self, field: Field, raw: RawValue) -> RawValue:
        """Return a value ready to be cast: in the form that it is to be read in, and with real nulls."""
        if raw.form is not ColumnForm.NATIVE:
            return self._normalize_nulls(field, raw)
        if raw.kind == "null":
            return NULL_VALUE
        wants_json_text = field.type == "string" and has_physical_kind(field, "JSON")
        if str(raw.type) == "JSON" and not wants_json_text:
            return self._normalize_nulls(field, replace(raw, form=ColumnForm.JSON))
        self._record_stored_type(field, raw)
        return replace(raw, form=ColumnForm.TEXT) if is_json_in_text(raw, field) else raw

    def _normalize_nulls(self, field: Field, raw: RawValue) -> RawValue:
        """Make null a JSON null, a blank where no string is expected, and any of the reader's null values."""
        original_sql = raw.sql
        if raw.form is ColumnForm.JSON:
            raw = raw.null_if(f"json_type({raw.sql}) = 'NULL'")
        elif field.type not in ("string", None) and self._may_have_blanks(raw):
            raw = raw.null_if(blank_predicate(raw.text))  # only where needed, as every use of the value repeats it
        if null_values := self.source.reader.null_values:
            raw = raw.null_if(sql.in_list(trim_spaces(raw.text), null_values))
        if raw.form is ColumnForm.JSON:
            self._original_json[raw.sql] = original_sql
        return raw

    def _may_have_blanks(self, raw: RawValue) -> bool:
        """Scan a text column, and return whether any of its values may be blank."""
        return self._detector.has_value(raw, maybe_blank_predicate(raw.text))

    def _cast(self, field: Field, raw: RawValue) -> Cell:
        """Return a field's cell. It has no values if the column's type cannot hold them, or if they are ambiguous."""
        usable = raw if can_hold(raw, field) else NULL_VALUE
        cell = Cell(value="NULL", null=f"({raw.sql} IS NULL)", raw=raw.text)
        try:
            if field.type in TEMPORAL_TYPES:
                return self._cast_time(field, usable, cell)
            value = self._cast_value(field, usable)
            return replace(cell, value=value if value == cell.raw else f"({value})")
        except AmbiguousValueError as error:
            if field in self.schema.fields:
                self.schema.fields[field].ambiguity = error.ambiguity
            return replace(cell, value=self._cast(field, NULL_VALUE).value)

    def _cast_value(self, field: Field, raw: RawValue) -> str:
        """Return SQL for the typed value of any field but a date or time."""
        if field.type in NUMERIC_TYPES or raw.kind == WIDE_NUMBER_KIND:
            return self._cast_number(field, raw)
        if field.type == "boolean":
            return parse_boolean(raw)
        if field.type == "string":
            return raw.written_text if raw.form is ColumnForm.JSON else raw.text
        if field.type is None:
            return raw.sql if raw.form is ColumnForm.NATIVE else raw.text
        if raw.form in (ColumnForm.TEXT, ColumnForm.SHEET):
            raw = replace(raw, sql=f"try_cast({raw.text} AS JSON)", form=ColumnForm.JSON)
        return self._cast_object(field, raw) if field.type == "object" else self._cast_collection(field, raw)

    def _cast_number(self, field: Field, raw: RawValue) -> str:
        """Return SQL for the value of an integer or number field."""
        is_integer = field.type == "integer"
        if raw.kind == WIDE_NUMBER_KIND:
            return numbers.cast_wide_number(raw, is_integer, self._detector.run_aggregates)
        if raw.form is ColumnForm.NATIVE:
            return numbers.cast_native_number(raw, is_integer)

        def detect_mark() -> str | None:
            return self._record_setting(field, "decimal", self._detector.detect_decimal_mark(raw, self.columns))

        counts = self._detector.decimal_mark_counts(raw)
        return numbers.parse_number(raw, is_integer, counts, detect_mark, self._detector.run_aggregates)

    def _cast_time(self, field: Field, raw: RawValue, cell: Cell) -> Cell:
        """Fill in the cell of a date, time or timestamp field."""
        if datetimes.is_native_time(raw, field):
            value, zoned = datetimes.cast_native_time(raw, field)
            return replace(cell, value=f"({value})", zoned=zoned)

        def detect_day_first() -> bool | None:
            if counts.is_mixed and self.source.reader.day_first is None and field in self.schema.fields:
                self.schema.fields[field].mixes_date_orders = True
            return self._record_setting(field, "day_first", self._detector.detect_day_first(raw, self.columns))

        counts = datetimes.DateOrderCounts() if field.type == "time" else self._detector.date_order_counts(raw)
        value, zoned, misspelt = datetimes.parse_time(raw, field, counts, detect_day_first)
        return replace(cell, value=f"({value})", zoned=f"({zoned})", misspelt=misspelt)

    def _cast_object(self, field: Field, raw: RawValue) -> str:
        """Return SQL for a struct of an object's cells, which also lists in `keys` the members that are not null."""
        is_struct = raw.kind == "struct"
        values, is_object, keys = _read_struct(raw) if is_struct else self._read_json_object(field, raw)
        matched, _ = self._match(field.members, values, field, sparse=not is_struct)
        cells = {}
        for index, member in enumerate(field.members):
            if self._separate:
                self._cast_separate_member(member, matched[member], is_object, raw.depth)
            else:
                cells[f"m{index}"] = self._cast(member, matched[member]).to_struct()
        return f"CASE WHEN {is_object} THEN {sql.struct({'keys': keys, **cells})} END"

    def _cast_separate_member(self, member: Field, raw: RawValue, is_object: str, depth: int) -> None:
        """Cast an object's member on its own. A lambda names its value, so that the levels above are parsed once."""
        variable = f"e{depth}"
        scope = raw.scope and f"(SELECT {raw.sql} AS {variable} FROM {raw.scope})"
        before = f"CASE WHEN {is_object} THEN list_transform([{raw.sql}], lambda {variable}: "
        self._cast_inside(member, replace(raw, sql=variable, scope=scope, depth=depth + 1), before, ")[1] END")

    def _cast_inside(self, member: Field, raw: RawValue, before: str, after: str) -> str:
        """Return a member's cell as a struct, and record it inside the SQL of all levels above if it is separate."""
        self._enclosing.append((before, after))
        struct = self._cast(member, raw).to_struct()
        if self._separate:
            openings, closings = zip(*self._enclosing, strict=True)
            self.separate_cells[member] = "".join([*openings, struct, *reversed(closings)])
        self._enclosing.pop()
        return struct

    def _read_json_object(self, field: Field, raw: RawValue) -> tuple[_NamedValues, str, str]:
        """Return a JSON object's members, SQL for whether it is valid, and SQL for its keys that are not null."""
        raw = _as_json(raw)
        # A null is no object however it is spelled, and testing for it again would double the SQL at each level.
        raw = replace(raw, sql=self._original_json.get(raw.sql, raw.sql))
        members = [
            (key, replace(raw, sql=f"json_extract({raw.sql}, {sql.literal(sql.json_pointer(key))})"))
            for key in self._find_json_keys(field, raw)
        ]
        has_unique_keys = f"list_transform([json_keys({raw.sql})], lambda k: list_unique(k) = len(k))[1]"
        is_object = f"json_type({raw.sql}) = 'OBJECT' AND {has_unique_keys}"
        set_entries = f"list_filter({_json_entries(raw)}, lambda k: k['value'] IS NOT NULL)"
        return members, is_object, f"list_transform({set_entries}, lambda k: k['key'])"

    def _find_json_keys(self, field: Field, raw: RawValue) -> list[str]:
        """Scan a column of JSON objects, and return the keys that occur in it, with the declared ones first."""
        if not (raw.scope and field.members):
            return []
        is_declared = sql.in_list("key", (member.column for member in field.members))
        query = f"""SELECT DISTINCT key FROM (SELECT unnest(json_keys({raw.sql})) AS key FROM {raw.scope})
                    ORDER BY NOT {is_declared}, key LIMIT {_MAX_JSON_KEYS}"""
        return [key for (key,) in self.source.connection.execute(query).fetchall()]

    def _cast_collection(self, field: Field, raw: RawValue) -> str:
        """Return SQL for an array, vector or map, as a list with a struct of cells for each item or entry."""
        variable = f"e{raw.depth}"
        items, elements = _read_collection(field, raw, variable)
        before = f"list_transform({items}, lambda {variable}: "
        cells = {}
        for index, (member, element) in enumerate(zip(element_fields(field), elements, strict=True)):
            cells[f"m{index}"] = self._cast_inside(member, self._normalize(member, element), before, ")")
        typed = f"{before}{sql.struct(cells)})"
        if field.type == "vector":  # one component that is no number makes the whole vector the wrong type
            return f"CASE WHEN len(list_filter({typed}, lambda c: c['m0']['value'] IS NULL)) = 0 THEN {typed} END"
        return typed


def _read_struct(raw: RawValue) -> tuple[_NamedValues, str, str]:
    """Return a native struct's members, SQL for whether it is valid, and SQL for its keys that are not null."""
    members = [
        (name, replace(raw, sql=f"struct_extract_at({raw.sql}, {position})", type=member_type))
        for position, (name, member_type) in enumerate(raw.type.children, 1)
    ]
    keys = ", ".join(f"CASE WHEN {member.sql} IS NOT NULL THEN {sql.literal(name)} END" for name, member in members)
    return members, f"{raw.sql} IS NOT NULL", f"list_filter([{keys}], lambda k: k IS NOT NULL)"


def _read_collection(field: Field, raw: RawValue, variable: str) -> tuple[str, list[RawValue]]:
    """Return SQL for a collection as a list, and the elements of the item called `variable`.

    An item of an array or a vector is one element, and an entry of a map is two: its key and its value.
    """
    is_map = field.type == "map"
    if raw.form is ColumnForm.NATIVE and raw.kind != "struct":
        element_types = [element_type for _, element_type in raw.type.children]
        items = f"map_entries({raw.sql})" if is_map else raw.sql
    else:
        raw = _as_json(raw)
        element_types = [None, None]
        items = _json_entries(raw) if is_map else f"try_cast({raw.sql} AS JSON[])"
    scope = raw.scope and f"(SELECT unnest({items}) AS {variable} FROM {raw.scope})"
    item = RawValue(variable, raw.form, scope, element_types[0], raw.depth + 1)
    if not is_map:
        return items, [item]
    key_form = ColumnForm.TEXT if raw.form is ColumnForm.JSON else raw.form  # JSON spells every key as text
    key = replace(item, sql=f"{variable}['key']", form=key_form)
    value = replace(item, sql=f"{variable}['value']", type=element_types[1])
    return items, [key, value]


def _as_json(raw: RawValue) -> RawValue:
    """Return a native value converted to JSON, and any other as it is."""
    return replace(raw, sql=f"to_json({raw.sql})", form=ColumnForm.JSON) if raw.form is ColumnForm.NATIVE else raw


def _json_entries(raw: RawValue) -> str:
    """Return SQL for a JSON object as a list of structs, each with a `key` and a `value`."""
    return f"map_entries(try_cast({raw.sql} AS MAP(VARCHAR, JSON)))"
