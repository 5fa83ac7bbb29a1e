"""Present one table as a single typed view, however many files and schemas it is spread over.

A source gives a table as parts: groups of files with the same columns. `casting` turns each part's columns into cells
of the declared types, and `Relation` unites the parts. Every row also carries its position and its window, so that
rules can be counted by window and samples can say where they are. Rules reach a field's SQL through `Relation.locate`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise

from contract_ops.common import sql
from contract_ops.contracts.model import Field, FieldPath, Table, iter_field_paths
from contract_ops.engines.duckdb import nested_values
from contract_ops.engines.duckdb.casting.columns import PartCaster
from contract_ops.engines.duckdb.casting.datetimes import TIMESTAMP_KINDS
from contract_ops.engines.duckdb.casting.expressions import Cell, RawValue
from contract_ops.engines.duckdb.casting.numbers import lossless_union_types
from contract_ops.engines.duckdb.ranges import in_ranges_sql, outside_ranges_sql, step_function_sql
from contract_ops.engines.duckdb.staging import stage_columns
from contract_ops.engines.duckdb.stored_columns import find_stored_columns
from contract_ops.engines.pushdown import time_zone_margin
from contract_ops.engines.time_buckets import EARLIEST_TIME, LATEST_TIME
from contract_ops.engines.timeline import NOT_ASKED, Timeline
from contract_ops.model.measurements import ObservedField, ObservedSchema
from contract_ops.model.results import Window
from contract_ops.sources.duckdb_types import WIDE_NUMBER_KIND
from contract_ops.sources.model import MIN_EARLY_TIME, ColumnForm, Source, SourcePart, normalize_name, unique_sql_name

# The engine's own columns begin with #, which keeps them apart from the data's.
PART = '"#part"'  # an index into the source's parts
FILE = '"#file"'  # an index into that part's files
ROW = '"#row"'  # the row's number in its file
WINDOW = '"#window"'  # the row's scope index, as `timeline` describes it
TIME = '"#valid time"'  # by which it has that index; null if that is null, unreadable or before `EARLIEST_TIME`
ROW_POSITION = f"{PART}, {FILE}, {ROW}"
_STORED_TIME = '"#time"'  # the time column as the files hold it, which is what their statistics describe

_CONSTANT_EXPRESSIONS = ("TRUE", "FALSE", "(FALSE)", Cell.zoned)  # not worth storing when a part is materialized


@dataclass(frozen=True)
class FieldLocation:
    """The SQL that reaches a field: one cell in each row, or a list of cells if the field is inside an array or map."""

    cell: Cell
    cell_list: str | None = None  # if set, `cell` describes one item of this list, which it calls `item`

    def any_cell(self, predicate: str) -> str:
        """Return SQL for whether a predicate on `cell` holds for any of a row's cells."""
        if self.cell_list is None:
            return predicate
        return f"len(list_filter({self.cell_list}, lambda item: {predicate})) > 0"

    def map_cells(self, expression: str) -> str:
        """Return SQL for an expression on `cell`, which gives a list if the row has a list of cells."""
        if self.cell_list is None:
            return expression
        return f"list_transform({self.cell_list}, lambda item: {expression})"

    def first_match(self, expression: str, predicate: str) -> str:
        """Return SQL for an expression on a row's only cell, or on the first in its list that meets the predicate."""
        if self.cell_list is None:
            return expression
        matching = f"list_filter({self.cell_list}, lambda item: {predicate})"
        return f"list_transform({matching}, lambda item: {expression})[1]"


class Relation:
    """A table's data as a DuckDB view in the declared types, with `schema` saying how it differs from the contract.

    `sql` is a subquery for all its rows. `pruned_sql` leaves out the old rows that `assign_scopes` was told can be
    skipped. `time_column` is set only if that column is stored in a way that lets DuckDB skip rows by it.
    """

    def __init__(self, source: Source, table: Table, with_undeclared: bool = False) -> None:
        self.source = source
        self.table = table
        self.connection = source.connection
        self.schema = _initial_schema(source, table)
        self.timeline: Timeline | None = None
        self.undeclared_columns: dict[str, str] = {}  # the SQL of each column that the contract does not name
        self.stored_columns = find_stored_columns(source, table) if with_undeclared else {}
        self.well_typed_fields = set(table.fields)  # those that no part can hold a value of the wrong type for
        self._positions = {field: position for position, field in enumerate(table.fields)}
        self.separate_columns = nested_values.choose_separate_columns(source, table)

        is_separate = bool(self.separate_columns)
        casters = [PartCaster(source, index, self.schema, is_separate) for index in range(len(source.parts))]
        columns_by_part = [self._cast_part(caster, with_undeclared) for caster in casters]
        self.time_column = _find_native_time_column(table, casters, source.selection.time_column)
        selects = []
        for caster, columns in zip(casters, columns_by_part, strict=True):
            if self.time_column:
                columns[_STORED_TIME] = caster.columns[self.time_column].sql
            selects.append(self._select_part(caster.part, columns))

        self._view = unique_sql_name()
        self.connection.execute(f"CREATE TEMP VIEW {self._view} AS {self._union(selects)}")
        self.sql = f"(SELECT *, 0 AS {WINDOW}, CAST(NULL AS TIMESTAMP) AS {TIME} FROM {self._view})"
        self.pruned_sql = self.sql

    @property
    def windows(self) -> Sequence[Window]:
        """The closed windows that the rows are assigned to."""
        return self.timeline.windows if self.timeline else ()

    def assign_scopes(self, timeline: Timeline, prunable: Sequence[tuple[datetime, datetime]] = ()) -> None:
        """Give each row its scope index. Rows whose stored time is in a `prunable` range are not in `pruned_sql`."""
        time = self.locate(timeline.time_path).cell.value
        earliest, latest = map(sql.literal, (EARLIEST_TIME, LATEST_TIME))
        by_time = step_function_sql(time, timeline.steps(), NOT_ASKED)
        is_real = f"{time} >= {earliest} AND {time} < {latest}"
        index = f"CASE WHEN {is_real} THEN {by_time} ELSE {timeline.no_window_index} END"
        for field, values in timeline.left_out:
            is_left_out = sql.in_list(self.locate((field,)).cell.raw, values)
            index = f"CASE WHEN {is_left_out} THEN {NOT_ASKED} ELSE {index} END"
        valid_time = f"CASE WHEN {time} >= {earliest} THEN {time} END"
        self.timeline = timeline
        self.sql = f"(SELECT *, {index} AS {WINDOW}, {valid_time} AS {TIME} FROM {self._view})"
        self.pruned_sql = self.sql
        if prunable:
            is_kept = f"{_STORED_TIME} IS NULL OR {outside_ranges_sql(_STORED_TIME, prunable)}"
            self.pruned_sql = f"(FROM {self.sql} WHERE {is_kept})"

    def time_filter(self, scope_indexes: Collection[int]) -> str:
        """Return a predicate that all rows of these scopes meet, and that a row group's statistics can answer."""
        if not (self.time_column and self.timeline):
            return "TRUE"
        margin = time_zone_margin(self.time_column)
        all_windows = self.timeline.all_windows
        windows = [all_windows[index] for index in scope_indexes if index < len(all_windows)]
        in_windows = in_ranges_sql(_STORED_TIME, [(window.start - margin, window.end + margin) for window in windows])
        if self.timeline.no_window_index not in scope_indexes:
            return in_windows
        surely_dated = (MIN_EARLY_TIME, min(all_windows[-1].end, LATEST_TIME) - margin)
        return f"({_STORED_TIME} IS NULL OR {outside_ranges_sql(_STORED_TIME, [surely_dated])} OR ({in_windows}))"

    def locate(self, field_path: FieldPath) -> FieldLocation:
        """Return the SQL that reaches a field, at any depth. To compare nested values, use `locate_whole`."""
        if column := self.separate_columns.get(field_path[-1]):
            if levels := nested_values.count_lists_above(field_path):
                return FieldLocation(Cell.from_struct("item"), nested_values.flatten_lists(column, levels))
            return FieldLocation(Cell.from_struct(column))
        position = self._positions[field_path[0]]
        cell = Cell.from_members(lambda member: _cell_column(position, member))
        cell_list = None
        for parent, child in pairwise(field_path):
            subscript = f"['m{parent.members.index(child)}']"
            if parent.type == "object":
                cell = Cell.from_struct(cell.value + subscript)
                continue
            items = f"list_transform({cell.value}, lambda inner_item: inner_item{subscript})"
            cell_list = items if cell_list is None else f"flatten(list_transform({cell_list}, lambda item: {items}))"
            cell = Cell.from_struct("item")
        return FieldLocation(cell, cell_list)

    def locate_whole(self, field_path: FieldPath) -> FieldLocation:
        """Return the SQL that reaches a field, with a value that has all the members that the field declares."""
        field = field_path[-1]
        location = self.locate(field_path)
        if not (self.separate_columns and field.members):
            return location
        cell, cell_list, inside = location.cell, None, self.separate_columns
        if levels := nested_values.count_lists_above(field_path):
            fields = [field, *nested_values.fields_inside(field)]
            lists = {member: nested_values.flatten_lists(inside[member], levels) for member in fields}
            cell_list, inside = nested_values.zip_lists(lists, "item")
            cell = Cell.from_struct(inside[field])
        return FieldLocation(replace(cell, value=nested_values.assemble_value(field, cell, inside)), cell_list)

    def type_of(self, cell: Cell) -> str:
        """Return the DuckDB type of a column's values, or an empty string for a nested field."""
        return self._column_types.get(cell.value, "")

    def named_columns(self) -> dict[str, str]:
        """Return the columns as a contract's own SQL sees them: typed, under their declared and physical names."""
        columns = {
            field.name: nested_values.assemble_value(field, self.locate((field,)).cell, self.separate_columns)
            for field in self.table.fields
        }
        physical_names = [(field.column, columns[field.name]) for field in self.table.fields]
        declared_names = set(map(normalize_name, columns))
        for name, expression in [*physical_names, *self.undeclared_columns.items()]:
            if normalize_name(name) not in declared_names:
                columns[name] = expression
        return columns

    def describe_row(self, part_index: int, file_index: int, row: int) -> str:
        """Return a row's position as a sample shows it, such as `orders.csv line 7`."""
        part = self.source.parts[part_index]
        return f"{part.labels[file_index]} {part.row_noun} {row}".lstrip()

    def verify_readable(self) -> None:
        """Decode every declared value, which raises a DuckDB error if the data itself is damaged."""
        texts = [self.locate((field,)).cell.raw for field in self.table.fields]
        self.connection.execute(f"SELECT bit_xor(hash({', '.join([ROW, *texts])})) FROM {self._view}").fetchall()

    @cached_property
    def _column_types(self) -> dict[str, str]:
        """The DuckDB type of each column of the view, by its quoted name."""
        return self._describe(f"FROM {self._view}")

    def _describe(self, query: str) -> dict[str, str]:
        """Return the DuckDB type of each column of a query, by its quoted name, without running the query."""
        bound = self.connection.sql(query)
        return {sql.identifier(name): str(kind) for name, kind in zip(bound.columns, bound.types, strict=True)}

    def _cast_part(self, caster: PartCaster, with_undeclared: bool) -> dict[str, str]:
        """Return the SQL of each of the view's columns in one part, and note which fields may be badly typed there."""
        columns = {PART: str(caster.index), FILE: caster.part.file_index_sql, ROW: caster.part.row_number_sql}
        cells = caster.cast_fields(self.table.fields)
        for position, (field, cell) in enumerate(zip(self.table.fields, cells, strict=True)):
            if not caster.is_always_well_typed(field, cell):
                self.well_typed_fields.discard(field)
            columns |= {_cell_column(position, member): expression for member, expression in cell.members().items()}
        columns |= {column: caster.separate_cells[field] for field, column in self.separate_columns.items()}
        if with_undeclared:
            for name, raw in caster.undeclared_columns.items():
                alias = self.undeclared_columns.setdefault(name, f'"#extra{len(self.undeclared_columns)}"')
                columns[alias] = _undeclared_value(raw)
        for stored in self.stored_columns.values():
            if caster.index in stored.positions:
                columns[stored.sql] = caster.part.columns[stored.positions[caster.index]].sql
        return columns

    def _select_part(self, part: SourcePart, columns: dict[str, str]) -> str:
        """Return a query for one part's typed rows, storing them first if reading the part twice would cost more."""
        if not part.should_materialize:
            return _select(columns, part.relation)
        varying = (expression for expression in columns.values() if expression not in _CONSTANT_EXPRESSIONS)
        table, stored = stage_columns(self.source, part, list(dict.fromkeys(varying)))
        return _select({name: stored.get(expression, expression) for name, expression in columns.items()}, table)

    def _union(self, selects: list[str]) -> str:
        """Return one query for the rows of all parts, cast where the union would otherwise round a column."""
        if len(selects) == 1:
            return selects[0]
        casts_by_part = _casts_for_union([self._describe(select) for select in selects])
        return " UNION ALL BY NAME ".join(
            f"SELECT * REPLACE ({', '.join(casts)}) FROM ({select})" if casts else select
            for select, casts in zip(selects, casts_by_part, strict=True)
        )


def _initial_schema(source: Source, table: Table) -> ObservedSchema:
    """Return a schema with what the source knows of itself, for the casters to fill in field by field."""
    return ObservedSchema(
        origin=source.origin,
        parts=len(source.parts),
        files=sum(len(part.labels) for part in source.parts),
        fields={field_path[-1]: ObservedField() for field_path in iter_field_paths(table.fields)},
        malformed=source.malformed_count,
        malformed_samples=tuple(source.malformed_samples),
        transfer=source.transfer,
    )


def _undeclared_value(raw: RawValue) -> str:
    """Return SQL for a column that the contract does not name: in its own type if it has one, and otherwise as text."""
    if raw.kind == WIDE_NUMBER_KIND:
        return f"CAST({raw.text} AS DOUBLE)"
    return raw.sql if raw.form is ColumnForm.NATIVE else raw.text


def _cell_column(position: int, member: str) -> str:
    """Return the name of the view's column for one member of a declared column's cell."""
    return f'"#{position}{member}"'


def _select(columns: dict[str, str], relation: str) -> str:
    """Return a SELECT of expressions, which are given by their aliases."""
    return f"SELECT {', '.join(f'{expression} AS {alias}' for alias, expression in columns.items())} FROM {relation}"


def _casts_for_union(types_by_part: Sequence[dict[str, str]]) -> list[list[str]]:
    """Return, for each part, the casts that its columns need so that uniting the parts drops no fractions."""
    casts_by_part: list[list[str]] = [[] for _ in types_by_part]
    for column in dict.fromkeys(column for types in types_by_part for column in types):
        old_types = [types.get(column, "") for types in types_by_part]
        for casts, old, new in zip(casts_by_part, old_types, lossless_union_types(old_types), strict=True):
            if old != new:
                casts.append(f"CAST({column} AS {new}) AS {column}")
    return casts_by_part


def _find_native_time_column(table: Table, casters: Sequence[PartCaster], name: str | None) -> Field | None:
    """Return the field with this column name, if every part stores it in the same, suitable date or time type."""
    field = next((field for field in table.fields if normalize_name(field.column) == name), None)
    if field is None:
        return None
    kinds = {caster.columns[field].kind for caster in casters}
    return field if len(kinds) == 1 and _holds_only_valid_times(kinds.pop(), field) else None


def _holds_only_valid_times(kind: str | None, field: Field) -> bool:
    """Return whether every finite value of a native type is a valid value of a date or timestamp field."""
    if kind == "date":
        return field.type == "date" or field.accepts_dates
    return field.type == "timestamp" and kind in TIMESTAMP_KINDS
