"""One table as a single typed relation, however many files and schemas it is spread over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo

from contract_ops.common import sql
from contract_ops.contracts.model import Field, FieldPath, Table, WindowSpec, iter_field_paths
from contract_ops.engines.duckdb.casting.columns import PartCaster, element_fields
from contract_ops.engines.duckdb.casting.datetimes import NAIVE_KINDS
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.casting.numbers import lossless_union_types
from contract_ops.engines.pushdown import time_zone_margin
from contract_ops.model.measurements import ObservedField, ObservedSchema
from contract_ops.model.results import Window
from contract_ops.sources.model import ColumnForm, Source, SourcePart, normalize_name, unique_sql_name

# The engine's own columns begin with #, which keeps them apart from the data's.
PART, FILE, ROW, WINDOW = '"#part"', '"#file"', '"#row"', '"#window"'
ROW_POSITION = f"{PART}, {FILE}, {ROW}"
_STORED_TIME = '"#time"'  # the window's column as the files hold it, which is what their statistics describe
_CONSTANTS = ("TRUE", "FALSE", Cell.zoned)
BEFORE_FIRST_WINDOW = -1  # the window index of rows older than every window that was asked for


@dataclass(frozen=True)
class FieldLocation:
    """Where a field's cells are: one in each row, or a list of them."""

    cell: Cell
    cell_list: str | None = None  # then `cell` describes one item of this list, called `item`

    def any_cell(self, test: str) -> str:
        return test if self.cell_list is None else f"len(list_filter({self.cell_list}, lambda item: {test})) > 0"

    def map_cells(self, value: str) -> str:
        return value if self.cell_list is None else f"list_transform({self.cell_list}, lambda item: {value})"

    def first_match(self, value: str, test: str) -> str:
        return (
            value
            if self.cell_list is None
            else f"list_transform(list_filter({self.cell_list}, lambda item: {test}), lambda item: {value})[1]"
        )


class Relation:
    def __init__(self, source: Source, table: Table, with_undeclared: bool = False) -> None:
        self.source, self.table, self.connection = source, table, source.connection
        self.schema = ObservedSchema(
            origin=source.origin,
            parts=len(source.parts),
            files=sum(len(part.labels) for part in source.parts),
            fields={chain[-1]: ObservedField() for chain in iter_field_paths(table.fields)},
            malformed=source.malformed_count,
            malformed_samples=tuple(source.malformed_samples),
        )
        self.windows: Sequence[Window] = ()
        self._positions = {field: index for index, field in enumerate(table.fields)}
        self.undeclared_columns: dict[str, str] = {}  # the SQL of each column that the contract does not name
        self.well_typed_fields = set(table.fields)  # those that no part can hold a value of the wrong type for
        readers = [PartCaster(source, index, self.schema) for index in range(len(source.parts))]
        columns = [self._columns(reader, with_undeclared) for reader in readers]
        self.time_column = _plain_clock(table, readers, source.selection.time_column)
        for reader, own in zip(readers, columns, strict=True):
            own |= {_STORED_TIME: reader.columns[self.time_column].sql} if self.time_column else {}
        selects = [self._select(part, own) for part, own in zip(source.parts, columns, strict=True)]
        self._typed = unique_sql_name()
        self.connection.execute(f"CREATE TEMP VIEW {self._typed} AS {self._united(selects)}")
        self.sql = f"(SELECT *, 0 AS {WINDOW} FROM {self._typed})"
        self.pruned_sql = self.sql  # without the rows that `cut` was told are quiet, where they can be skipped

    def _columns(self, reader: PartCaster, with_undeclared: bool) -> dict[str, str]:
        columns = {PART: str(reader.index), FILE: reader.part.file_index_sql, ROW: reader.part.row_number_sql}
        for position, (field, cell) in enumerate(
            zip(self.table.fields, reader.cast_fields(self.table.fields), strict=True)
        ):
            if not reader.is_always_well_typed(field, cell):
                self.well_typed_fields.discard(field)
            columns |= {f'"#{position}{member}"': value for member, value in cell.members().items()}
        for name, raw in reader.undeclared_columns.items() if with_undeclared else ():
            alias = self.undeclared_columns.setdefault(name, f'"#extra{len(self.undeclared_columns)}"')
            columns[alias] = raw.sql if raw.form is ColumnForm.NATIVE else raw.text
        return columns

    def _select(self, part: SourcePart, columns: dict[str, str]) -> str:
        relation = part.relation
        if part.should_materialize:  # each distinct expression is computed once, and kept
            varying = dict.fromkeys(value for value in columns.values() if value not in _CONSTANTS)
            kept = {value: f"k{index}" for index, value in enumerate(varying)}
            relation = self.source.stage(f"SELECT {', '.join(f'{v} AS {k}' for v, k in kept.items())} FROM {relation}")
            columns = {name: kept.get(value, value) for name, value in columns.items()}
        return f"SELECT {', '.join(f'{value} AS {name}' for name, value in columns.items())} FROM {relation}"

    def _united(self, selects: list[str]) -> str:
        if len(selects) == 1:
            return selects[0]
        bound = [self.connection.sql(select) for select in selects]
        types = [dict(zip(part.columns, map(str, part.types), strict=True)) for part in bound]
        casts: list[list[str]] = [[] for _ in selects]
        for column in dict.fromkeys(column for part in types for column in part):
            stored = [part.get(column, "") for part in types]
            for own, old, new in zip(casts, stored, lossless_union_types(stored), strict=True):
                own += [f"CAST({sql.identifier(column)} AS {new}) AS {sql.identifier(column)}"] * (old != new)
        return " UNION ALL BY NAME ".join(
            f"SELECT * REPLACE ({', '.join(own)}) FROM ({select})" if own else select
            for select, own in zip(selects, casts, strict=True)
        )

    def assign_windows(
        self,
        windowing: WindowSpec,
        column: FieldPath,
        windows: Sequence[Window],
        quiet: tuple[datetime, datetime] | None = None,
    ) -> None:
        """Number each row by its window."""
        edges: list[object] = [*(window.start for window in windows), windows[-1].end]
        if column[-1].type == "date":  # a date names a day of the window's own calendar
            zone = ZoneInfo(windowing.timezone)
            edges = [
                edge.astimezone(zone).replace(tzinfo=ZoneInfo("UTC")) for edge in edges if isinstance(edge, datetime)
            ]
        value = self.locate(column).cell.value
        index = _search(value, edges, BEFORE_FIRST_WINDOW, len(windows))
        self.windows = windows
        self.sql = f"(SELECT *, CASE WHEN {value} IS NOT NULL THEN {index} END AS {WINDOW} FROM {self._typed})"
        self.pruned_sql = self.sql
        if quiet:
            low, high = map(sql.literal, quiet)
            outside = f"{_STORED_TIME} IS NULL OR {_STORED_TIME} < {low} OR {_STORED_TIME} >= {high}"
            self.pruned_sql = f"(FROM {self.sql} WHERE {outside})"

    def time_filter(self, first: int, last: int) -> str:
        """A test that the rows of these windows pass, and that a row group's statistics can answer."""
        if not self.time_column:
            return "TRUE"
        start, end = (
            self.windows[first].start - time_zone_margin(self.time_column),
            self.windows[last].end + time_zone_margin(self.time_column),
        )
        return f"{_STORED_TIME} >= {sql.literal(start)} AND {_STORED_TIME} < {sql.literal(end)}"

    def locate(self, chain: FieldPath) -> FieldLocation:
        position = self._positions[chain[0]]
        cell, many = Cell.from_members(lambda member: f'"#{position}{member}"'), None
        for parent, child in pairwise(chain):
            member = f"['m{parent.members.index(child)}']"
            if parent.type == "object":
                cell = Cell.from_struct(cell.value + member)
            else:
                items = f"list_transform({cell.value}, lambda inner_item: inner_item{member})"
                many = items if many is None else f"flatten(list_transform({many}, lambda item: {items}))"
                cell = Cell.from_struct("item")
        return FieldLocation(cell, many)

    @cached_property
    def _types(self) -> dict[str, str]:
        bound = self.connection.sql(f"FROM {self._typed}")
        return {sql.identifier(name): str(kind) for name, kind in zip(bound.columns, bound.types, strict=True)}

    def type_of(self, cell: Cell) -> str:
        """The DuckDB type of a column's values. Empty for a member of one."""
        return self._types.get(cell.value, "")

    def named_columns(self) -> dict[str, str]:
        """The columns as a contract's own SQL sees them: typed, under their declared and their physical names."""
        columns = {field.name: _plain(field, self.locate((field,)).cell, 0) for field in self.table.fields}
        aliases = [(field.column, columns[field.name]) for field in self.table.fields]
        taken = set(map(normalize_name, columns))
        return columns | {
            name: value
            for name, value in [*aliases, *self.undeclared_columns.items()]
            if normalize_name(name) not in taken
        }

    def describe_row(self, part_index: int, file_index: int, row: int) -> str:
        part = self.source.parts[part_index]
        return f"{part.labels[file_index]} {part.row_noun} {row}".lstrip()

    def verify_readable(self) -> None:
        """Decode every declared value, which raises if the data itself is at fault."""
        raws = [self.locate((field,)).cell.raw for field in self.table.fields]
        self.connection.execute(f"SELECT bit_xor(hash({', '.join([ROW, *raws])})) FROM {self._typed}").fetchall()


def _plain_clock(table: Table, readers: Sequence[PartCaster], name: str | None) -> Field | None:
    """The field of that name, if every part stores it in one type, all of whose finite values are of the field's."""
    field = next((field for field in table.fields if normalize_name(field.column) == name), None)
    kinds = {reader.columns[field].kind for reader in readers} if field else set()
    if field is None or len(kinds) != 1:
        return None
    as_dates = kinds == {"date"} and (field.type == "date" or field.accepts_dates)
    as_times = field.type == "timestamp" and kinds <= {*NAIVE_KINDS, "timestamp with time zone"}
    return field if as_dates or as_times else None


def _search(value: str, edges: list[object], low: int, high: int) -> str:
    """A binary search as SQL: the index of the last edge at or below the value."""
    if low == high:
        return str(low)
    middle = (low + high + 1) // 2
    below, above = _search(value, edges, low, middle - 1), _search(value, edges, middle, high)
    return f"CASE WHEN {value} < {sql.literal(edges[middle])} THEN {below} ELSE {above} END"


def _plain(field: Field, cell: Cell, depth: int) -> str:
    if field.type == "object":
        members = {
            m.name: _plain(m, Cell.from_struct(f"{cell.value}['m{i}']"), depth) for i, m in enumerate(field.members)
        }
        return f"CASE WHEN {cell.value} IS NOT NULL THEN {sql.struct(members) if members else cell.raw} END"
    if field.type in ("array", "vector", "map"):
        sides = [
            _plain(m, Cell.from_struct(f"u{depth}['m{i}']"), depth + 1) for i, m in enumerate(element_fields(field))
        ]
        if field.type != "map":
            return f"list_transform({cell.value}, lambda u{depth}: {sides[0]})"
        keyed = f"list_filter({cell.value}, lambda u{depth}: {sides[0]} IS NOT NULL)"
        entry = sql.struct({"key": sides[0], "value": sides[1]})
        return f"map_from_entries(list_transform({keyed}, lambda u{depth}: {entry}))"
    return cell.value
