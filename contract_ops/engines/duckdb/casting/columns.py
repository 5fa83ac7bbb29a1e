"""Type one part's values as its contract declares them, at every depth, and note how the part differs from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from contract_ops.common import sql
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.engines.duckdb.casting import datetimes, numbers
from contract_ops.engines.duckdb.casting.expressions import (
    NULL_VALUE,
    AmbiguousValueError,
    Cell,
    RawValue,
    blank_predicate,
    maybe_blank_predicate,
    trim_spaces,
)
from contract_ops.engines.duckdb.column_matching import guess_renamed_column, match_columns
from contract_ops.model.measurements import ObservedSchema, StoredType
from contract_ops.sources.model import ColumnForm, Source, SourcePart

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_TEXT_KINDS = ("varchar", "enum", "uuid")
_MAX_KEYS = 1000  # of a nested JSON object, beyond which it is a map in all but name

Setting = TypeVar("Setting", str, bool)

ANY = Field(name="", path="", column="")
_COMPONENT = replace(ANY, type="number")


def element_fields(field: Field) -> tuple[Field, ...]:
    """The members of an array, a map or a vector, whether or not the contract describes them."""
    return field.members or (_COMPONENT if field.type == "vector" else ANY,)


class PartCaster:
    def __init__(self, source: Source, index: int, shape: ObservedSchema) -> None:
        self.source, self.index, self.schema = source, index, shape
        self.part: SourcePart = source.parts[index]
        self.marks = cache(lambda raw: numbers.count_decimal_marks(raw, self.survey))
        self.orders = cache(lambda raw: datetimes.count_date_orders(raw, self.survey))
        self.columns: dict[Field, RawValue] = {}
        self.undeclared_columns: dict[str, RawValue] = {}
        self._stored_types = {column.sql: column.stored_type for column in self.part.columns}
        self._as_stored: dict[str, str] = {}  # the SQL of JSON values before their nulls were made null

    def cast_fields(self, fields: Sequence[Field]) -> list[Cell]:
        named = [(c.name, RawValue(c.sql, c.form, self.part.relation, c.type)) for c in self.part.columns]
        if any(field.contains_classified for field in fields) and self._lacks_header(fields):
            named = [
                (f"column {n}" if name in self.part.header else name, raw) for n, (name, raw) in enumerate(named, 1)
            ]
        self.columns, self.undeclared_columns = self._matched(fields, named, "", self.part.sparse)
        return [self._cell(field, self.columns[field]) for field in fields]

    def is_always_well_typed(self, field: Field, cell: Cell) -> bool:
        """Whether the cell has a value wherever the column has one, so that none can be of the wrong type."""
        raw = self.columns[field]
        same = (raw.text, f"({raw.sql})", f"({numbers.cast_to_bigint(raw)})")
        return raw.form in (ColumnForm.NATIVE, ColumnForm.TEXT) and cell.value in same

    def _lacks_header(self, fields: Sequence[Field]) -> bool:
        """Then what was taken for the names may be a row of values, which messages must not quote."""
        own = self.part.header
        return bool(own) and not any(match_columns(fields, own).candidates.values())

    def survey(self, raw: RawValue, aggregates: list[str]) -> list[Any]:
        query = f"SELECT {', '.join(aggregates)} FROM {raw.scope}"
        return list(self.source.connection.execute(query).fetchall()[0]) if raw.scope else [None] * len(aggregates)

    def _matched(
        self, fields: Sequence[Field], named: list[tuple[str, RawValue]], above: str, sparse: bool
    ) -> tuple[dict[Field, RawValue], dict[str, RawValue]]:
        names = [name for name, _ in named]
        matching, found = match_columns(fields, names), {}
        for field, candidates in matching.candidates.items():
            found[field] = self._prepared(field, named[candidates[0]][1]) if len(candidates) == 1 else NULL_VALUE
            if len(candidates) > 1 or not (candidates or sparse or field.derived):
                shape = self.schema.fields[field]
                shape.absent_from += self.part.labels
                shape.absent_parts.append(self.index)
                shape.conflicting_columns = shape.conflicting_columns or tuple(names[index] for index in candidates)
                fitting = [index for index in matching.undeclared if _fits(field, named[index][1])]
                shape.renamed_to = shape.renamed_to or guess_renamed_column(field, matching, names, fitting)
        extra = dict(named[index] for index in matching.undeclared)
        if fields:
            self.schema.undeclared_columns += [
                above + name for name in extra if above + name not in self.schema.undeclared_columns
            ]
        return found, extra

    def _prepared(self, field: Field, raw: RawValue) -> RawValue:
        """The same value, with every spelling of null made null and JSON seen as JSON."""
        stored_as_json = bool(field.physical and "JSON" in field.physical.kinds)
        if raw.form is ColumnForm.NATIVE:
            if raw.kind == "null":
                return NULL_VALUE
            if str(raw.type) != "JSON" or (stored_as_json and field.type == "string"):
                if field in self.schema.fields:
                    fits = _fits(field, raw)
                    self.schema.fields[field].stored_types.append(
                        StoredType(
                            self.index,
                            self.part.labels,
                            self._stored_types.get(raw.sql) or str(raw.type),
                            fits,
                            self.part.exact_types,
                        )
                    )
                return (
                    replace(raw, form=ColumnForm.TEXT)
                    if stored_as_json and raw.kind == "varchar" and field.type in NESTED_TYPES
                    else raw
                )
            raw = replace(raw, form=ColumnForm.JSON)
        stored = raw.sql
        if raw.form is ColumnForm.JSON:
            raw = raw.null_if(f"json_type({raw.sql}) = 'NULL'")
        elif (
            field.type not in ("string", None) and self.survey(raw, [f"bool_or({maybe_blank_predicate(raw.text)})"])[0]
        ):
            raw = raw.null_if(blank_predicate(raw.text))  # only then, as every use of the value repeats the test
        nulls = self.source.reader.null_values
        raw = raw.null_if(sql.in_list(trim_spaces(raw.text), nulls)) if nulls else raw
        if raw.form is ColumnForm.JSON:
            self._as_stored[raw.sql] = stored
        return raw

    def _cell(self, field: Field, raw: RawValue) -> Cell:
        usable = raw if _fits(field, raw) else NULL_VALUE
        cell = Cell("NULL", f"({raw.sql} IS NULL)", raw.text)
        try:
            if field.type in TEMPORAL_TYPES:
                return self._time(field, usable, cell)
            value = self._value(field, usable)
            return replace(cell, value=value if value == cell.raw else f"({value})")
        except AmbiguousValueError as ambiguity:
            if field in self.schema.fields:
                self.schema.fields[field].ambiguity = str(ambiguity)
            return replace(cell, value=self._cell(field, NULL_VALUE).value)

    def _value(self, field: Field, raw: RawValue) -> str:
        if field.type in NUMERIC_TYPES:
            if raw.form is ColumnForm.NATIVE:
                return numbers.cast_native_number(raw, field.type == "integer")
            return numbers.parse_number(
                raw,
                field.type == "integer",
                self.marks(raw),
                lambda: self._noted(field, "decimal", self._mark(raw)),
                self.survey,
            )
        if field.type == "boolean":
            return _boolean(raw)
        if field.type == "string":
            return raw.written_text if raw.form is ColumnForm.JSON else raw.text
        if field.type is None:
            return raw.sql if raw.form is ColumnForm.NATIVE else raw.text
        if raw.form in (ColumnForm.TEXT, ColumnForm.SHEET):
            raw = replace(raw, sql=f"try_cast({raw.text} AS JSON)", form=ColumnForm.JSON)
        return self._object(field, raw) if field.type == "object" else self._list(field, raw)

    def _noted(self, field: Field, setting: str, value: Setting | None) -> Setting | None:
        if value is not None and field in self.schema.fields:
            self.schema.fields[field].reader_settings.add((setting, value))
        return value

    def _siblings(self, kinds: Sequence[str]) -> list[RawValue]:
        plain = (
            (field, raw)
            for field, raw in self.columns.items()
            if "format" not in field.options or field.type in NUMERIC_TYPES
        )
        return [raw for field, raw in plain if field.type in kinds and raw.form is not ColumnForm.NATIVE]

    def _mark(self, raw: RawValue) -> str | None:
        """The setting, else what the column shows, else what the file's other numbers or its separator show."""
        own = self.marks(raw)
        if settled := self.source.reader.decimal or own.evident_mark:
            return settled
        shown = {self.marks(other).evident_mark for other in self._siblings(NUMERIC_TYPES)} - {None}
        if len(shown) == 1:
            return shown.pop()
        return "." if self.part.comma_separated and own.either == own.either_with_point else None

    def _day_first(self, raw: RawValue) -> bool | None:
        for settled in (self.source.reader.day_first, self.orders(raw).evident_day_first):
            if settled is not None:
                return settled
        shown = {self.orders(other).evident_day_first for other in self._siblings(("date", "timestamp"))} - {None}
        return shown.pop() if len(shown) == 1 else None

    def _time(self, field: Field, raw: RawValue, cell: Cell) -> Cell:
        if datetimes.is_native_time(raw, field):
            value, zoned = datetimes.cast_native_time(raw, field)
            return replace(cell, value=f"({value})", zoned=zoned)
        orders = self.orders(raw) if field.type != "time" else datetimes.DateOrderCounts()
        value, zoned, misspelt = datetimes.parse_time(
            raw, field, orders, lambda: self._noted(field, "day_first", self._day_first(raw))
        )
        return replace(cell, value=f"({value})", zoned=f"({zoned})", misspelt=misspelt)

    def _object(self, field: Field, raw: RawValue) -> str:
        """A struct of the members' cells, and of `keys`: the names of the members that are set."""
        if raw.kind == "struct":
            named = [
                (name, replace(raw, sql=f"struct_extract_at({raw.sql}, {index})", type=kind))
                for index, (name, kind) in enumerate(raw.type.children, 1)
            ]
            whole = f"{raw.sql} IS NOT NULL"
            set_keys = ", ".join(
                f"CASE WHEN {member.sql} IS NOT NULL THEN {sql.literal(name)} END" for name, member in named
            )
            keys = f"list_filter([{set_keys}], lambda k: k IS NOT NULL)"
        else:
            raw = (
                replace(raw, sql=f"to_json({raw.sql})", form=ColumnForm.JSON) if raw.form is ColumnForm.NATIVE else raw
            )
            # A null is no object however it is spelled, and testing for it again would double the SQL at each level.
            raw = replace(raw, sql=self._as_stored.get(raw.sql, raw.sql))
            named = [
                (key, replace(raw, sql=f"json_extract({raw.sql}, {sql.literal(sql.json_pointer(key))})"))
                for key in self._keys(field, raw)
            ]
            unrepeated = f"list_transform([json_keys({raw.sql})], lambda k: list_unique(k) = len(k))[1]"
            whole = f"json_type({raw.sql}) = 'OBJECT' AND {unrepeated}"
            set_entries = f"list_filter({_json_entries(raw)}, lambda k: k['value'] IS NOT NULL)"
            keys = f"list_transform({set_entries}, lambda k: k['key'])"
        found, _ = self._matched(field.members, named, f"{field.path}.", raw.kind != "struct")
        members = {
            f"m{index}": self._cell(member, found[member]).to_struct() for index, member in enumerate(field.members)
        }
        return f"CASE WHEN {whole} THEN {sql.struct({'keys': keys, **members})} END"

    def _keys(self, field: Field, raw: RawValue) -> list[str]:
        if not (raw.scope and field.members):
            return []
        declared = sql.in_list("key", (member.column for member in field.members))
        query = f"""SELECT DISTINCT key FROM (SELECT unnest(json_keys({raw.sql})) AS key FROM {raw.scope})
                    ORDER BY NOT {declared}, key LIMIT {_MAX_KEYS}"""
        return [key for (key,) in self.source.connection.execute(query).fetchall()]

    def _list(self, field: Field, raw: RawValue) -> str:
        """A list with a struct of cells for each item, or for each key and value."""
        item = f"e{raw.depth}"
        if raw.form is ColumnForm.NATIVE and raw.kind != "struct":
            kinds = [kind for _, kind in raw.type.children]
            items = f"map_entries({raw.sql})" if field.type == "map" else raw.sql
        else:
            raw = (
                replace(raw, sql=f"to_json({raw.sql})", form=ColumnForm.JSON) if raw.form is ColumnForm.NATIVE else raw
            )
            kinds = [None, None]
            items = _json_entries(raw) if field.type == "map" else f"try_cast({raw.sql} AS JSON[])"
        inner = RawValue(
            item,
            raw.form,
            raw.scope and f"(SELECT unnest({items}) AS {item} FROM {raw.scope})",
            kinds[0],
            raw.depth + 1,
        )
        sides = [inner]
        if field.type == "map":
            key_form = ColumnForm.TEXT if raw.form is ColumnForm.JSON else raw.form  # JSON spells every key as text
            sides = [
                replace(inner, sql=f"{item}['key']", form=key_form),
                replace(inner, sql=f"{item}['value']", type=kinds[1]),
            ]
        members = zip(element_fields(field), sides, strict=True)
        cells = {
            f"m{i}": self._cell(member, self._prepared(member, side)).to_struct()
            for i, (member, side) in enumerate(members)
        }
        typed = f"list_transform({items}, lambda {item}: {sql.struct(cells)})"
        if field.type == "vector":
            return f"CASE WHEN len(list_filter({typed}, lambda c: c['m0']['value'] IS NULL)) = 0 THEN {typed} END"
        return typed


def _json_entries(raw: RawValue) -> str:
    return f"map_entries(try_cast({raw.sql} AS MAP(VARCHAR, JSON)))"


def _boolean(raw: RawValue) -> str:
    if raw.form is ColumnForm.NATIVE:
        return raw.sql
    if raw.form is ColumnForm.JSON:
        return f"CASE WHEN json_type({raw.sql}) = 'BOOLEAN' THEN {raw.text} = 'true' END"
    word = f"lower({trim_spaces(raw.text)})"
    usual = f"WHEN {raw.text} = 'false' THEN FALSE WHEN {raw.text} = 'true' THEN TRUE"
    return f"CASE {usual} WHEN {sql.in_list(word, _TRUE)} THEN TRUE WHEN {sql.in_list(word, _FALSE)} THEN FALSE END"


_NATIVE_HOLDERS: dict[str, Callable[[RawValue, Field], bool]] = {
    "string": lambda raw, field: raw.kind in _TEXT_KINDS or (raw.kind == "blob" and _is_binary(field)),
    "boolean": lambda raw, _: raw.kind == "boolean",
    **dict.fromkeys(NUMERIC_TYPES, lambda raw, _: raw.kind in numbers.NUMBER_KINDS),
    **dict.fromkeys(TEMPORAL_TYPES, lambda raw, field: raw.kind == "varchar" or datetimes.is_native_time(raw, field)),
    **dict.fromkeys(("array", "vector"), lambda raw, _: raw.kind in ("list", "array")),
    **dict.fromkeys(("object", "map"), lambda raw, _: raw.kind in ("struct", "map")),
}


def _is_binary(field: Field) -> bool:
    return field.options.get("format") == "binary" or bool(field.physical and "BLOB" in field.physical.kinds)


def _fits(field: Field, raw: RawValue) -> bool:
    """Whether the column's own type, if it has one, can hold the field's."""
    if raw.form is not ColumnForm.NATIVE or field.type is None:
        return True
    holds_json = (
        field.type in NESTED_TYPES and raw.kind == "varchar" and bool(field.physical and "JSON" in field.physical.kinds)
    )
    return holds_json or _NATIVE_HOLDERS[field.type](raw, field)
