"""One table as a single typed relation, however many files and schemas it is spread over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo

from contract_ops.common import sql
from contract_ops.contracts.model import Chain, Field, Table, Windowing, chains
from contract_ops.engines.duckdb.casting.columns import PartReader, elements_of
from contract_ops.engines.duckdb.casting.datetimes import NAIVE_KINDS
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.casting.numbers import unrounded
from contract_ops.engines.pushdown import margin
from contract_ops.model.measurements import FieldShape, Shape
from contract_ops.model.results import Window
from contract_ops.sources.model import Form, Part, Source, folded, private_name

# The engine's own columns begin with #, which keeps them apart from the data's.
PART, FILE, ROW, WINDOW = '"#part"', '"#file"', '"#row"', '"#window"'
PLACE = f"{PART}, {FILE}, {ROW}"
_STORED_TIME = '"#time"'  # the window's column as the files hold it, which is what their statistics describe
_CONSTANTS = ("TRUE", "FALSE", Cell.zoned)
BEFORE = -1  # the window index of rows older than every window that was asked for


@dataclass(frozen=True)
class Located:
    """Where a field's cells are: one in each row, or a list of them."""

    cell: Cell
    many: str | None = None  # then `cell` describes one item of this list, called `item`

    def where(self, test: str) -> str:
        return test if self.many is None else f"len(list_filter({self.many}, lambda item: {test})) > 0"

    def each(self, value: str) -> str:
        return value if self.many is None else f"list_transform({self.many}, lambda item: {value})"

    def first(self, value: str, test: str) -> str:
        return (
            value
            if self.many is None
            else f"list_transform(list_filter({self.many}, lambda item: {test}), lambda item: {value})[1]"
        )


class Relation:
    def __init__(self, source: Source, table: Table, with_undeclared: bool = False) -> None:
        self.source, self.table, self.connection = source, table, source.connection
        self.shape = Shape(
            origin=source.origin,
            parts=len(source.parts),
            files=sum(len(part.labels) for part in source.parts),
            fields={chain[-1]: FieldShape() for chain in chains(table.fields)},
            malformed=source.malformed,
            malformed_samples=tuple(source.malformed_samples),
        )
        self.windows: Sequence[Window] = ()
        self._positions = {field: index for index, field in enumerate(table.fields)}
        self.undeclared: dict[str, str] = {}  # the SQL of each column that the contract does not name
        self.well_typed = set(table.fields)  # those that no part can hold a value of the wrong type for
        readers = [PartReader(source, index, self.shape) for index in range(len(source.parts))]
        columns = [self._columns(reader, with_undeclared) for reader in readers]
        self.clock = _plain_clock(table, readers, source.selection.time)
        for reader, own in zip(readers, columns, strict=True):
            own |= {_STORED_TIME: reader.columns[self.clock].sql} if self.clock else {}
        selects = [self._select(part, own) for part, own in zip(source.parts, columns, strict=True)]
        self._typed = private_name()
        self.connection.execute(f"CREATE TEMP VIEW {self._typed} AS {self._united(selects)}")
        self.sql = f"(SELECT *, 0 AS {WINDOW} FROM {self._typed})"
        self.recent = self.sql  # without the rows that `cut` was told are quiet, where they can be skipped

    def _columns(self, reader: PartReader, with_undeclared: bool) -> dict[str, str]:
        columns = {PART: str(reader.index), FILE: reader.part.file, ROW: reader.part.row}
        for position, (field, cell) in enumerate(zip(self.table.fields, reader.cells(self.table.fields), strict=True)):
            if not reader.is_total(field, cell):
                self.well_typed.discard(field)
            columns |= {f'"#{position}{member}"': value for member, value in cell.members().items()}
        for name, raw in reader.extra.items() if with_undeclared else ():
            alias = self.undeclared.setdefault(name, f'"#extra{len(self.undeclared)}"')
            columns[alias] = raw.sql if raw.form is Form.NATIVE else raw.text
        return columns

    def _select(self, part: Part, columns: dict[str, str]) -> str:
        relation = part.relation
        if part.slow:  # each distinct expression is computed once, and kept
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
            for own, old, new in zip(casts, stored, unrounded(stored), strict=True):
                own += [f"CAST({sql.name(column)} AS {new}) AS {sql.name(column)}"] * (old != new)
        return " UNION ALL BY NAME ".join(
            f"SELECT * REPLACE ({', '.join(own)}) FROM ({select})" if own else select
            for select, own in zip(selects, casts, strict=True)
        )

    def cut(
        self,
        windowing: Windowing,
        column: Chain,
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
        index = _search(value, edges, BEFORE, len(windows))
        self.windows = windows
        self.sql = f"(SELECT *, CASE WHEN {value} IS NOT NULL THEN {index} END AS {WINDOW} FROM {self._typed})"
        self.recent = self.sql
        if quiet:
            low, high = map(sql.literal, quiet)
            outside = f"{_STORED_TIME} IS NULL OR {_STORED_TIME} < {low} OR {_STORED_TIME} >= {high}"
            self.recent = f"(FROM {self.sql} WHERE {outside})"

    def around(self, first: int, last: int) -> str:
        """A test that the rows of these windows pass, and that a row group's statistics can answer."""
        if not self.clock:
            return "TRUE"
        start, end = self.windows[first].start - margin(self.clock), self.windows[last].end + margin(self.clock)
        return f"{_STORED_TIME} >= {sql.literal(start)} AND {_STORED_TIME} < {sql.literal(end)}"

    def locate(self, chain: Chain) -> Located:
        position = self._positions[chain[0]]
        cell, many = Cell.each(lambda member: f'"#{position}{member}"'), None
        for parent, child in pairwise(chain):
            member = f"['m{parent.members.index(child)}']"
            if parent.type == "object":
                cell = Cell.inside(cell.value + member)
            else:
                items = f"list_transform({cell.value}, lambda inner_item: inner_item{member})"
                many = items if many is None else f"flatten(list_transform({many}, lambda item: {items}))"
                cell = Cell.inside("item")
        return Located(cell, many)

    @cached_property
    def _types(self) -> dict[str, str]:
        bound = self.connection.sql(f"FROM {self._typed}")
        return {sql.name(name): str(kind) for name, kind in zip(bound.columns, bound.types, strict=True)}

    def type_of(self, cell: Cell) -> str:
        """The DuckDB type of a column's values. Empty for a member of one."""
        return self._types.get(cell.value, "")

    def named_columns(self) -> dict[str, str]:
        """The columns as a contract's own SQL sees them: typed, under their declared and their physical names."""
        columns = {field.name: _plain(field, self.locate((field,)).cell, 0) for field in self.table.fields}
        aliases = [(field.column, columns[field.name]) for field in self.table.fields]
        taken = set(map(folded, columns))
        return columns | {
            name: value for name, value in [*aliases, *self.undeclared.items()] if folded(name) not in taken
        }

    def place(self, part_index: int, file_index: int, row: int) -> str:
        part = self.source.parts[part_index]
        return f"{part.labels[file_index]} {part.row_word} {row}".lstrip()

    def read_through(self) -> None:
        """Decode every declared value, which raises if the data itself is at fault."""
        raws = [self.locate((field,)).cell.raw for field in self.table.fields]
        self.connection.execute(f"SELECT bit_xor(hash({', '.join([ROW, *raws])})) FROM {self._typed}").fetchall()


def _plain_clock(table: Table, readers: Sequence[PartReader], name: str | None) -> Field | None:
    """The field of that name, if every part stores it in one type, all of whose finite values are of the field's."""
    field = next((field for field in table.fields if folded(field.column) == name), None)
    kinds = {reader.columns[field].kind for reader in readers} if field else set()
    if field is None or len(kinds) != 1:
        return None
    as_dates = kinds == {"date"} and (field.type == "date" or field.takes_dates)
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
        members = {m.name: _plain(m, Cell.inside(f"{cell.value}['m{i}']"), depth) for i, m in enumerate(field.members)}
        return f"CASE WHEN {cell.value} IS NOT NULL THEN {sql.struct(members) if members else cell.raw} END"
    if field.type in ("array", "vector", "map"):
        sides = [_plain(m, Cell.inside(f"u{depth}['m{i}']"), depth + 1) for i, m in enumerate(elements_of(field))]
        if field.type != "map":
            return f"list_transform({cell.value}, lambda u{depth}: {sides[0]})"
        keyed = f"list_filter({cell.value}, lambda u{depth}: {sides[0]} IS NOT NULL)"
        entry = sql.struct({"key": sides[0], "value": sides[1]})
        return f"map_from_entries(list_transform({keyed}, lambda u{depth}: {entry}))"
    return cell.value
