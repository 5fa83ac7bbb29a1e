"""Read a bounded part of a table: all of a small one, and of a large one some rows from each recent window."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Field, Table
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.server_side.time_steps import EPOCH, MICROSECOND, TimeColumn
from contract_ops.governance.infer.cadence import Cadence, find_cadence, list_time_candidates
from contract_ops.governance.infer.columns import OdcsProperty, infer_column_types
from contract_ops.governance.infer.draft import provisional_contract
from contract_ops.rules.windows import FIRST_RUN_WINDOWS
from contract_ops.sources.context import SourceContext
from contract_ops.sources.databases.catalog import CatalogEntry
from contract_ops.sources.databases.columns import Column
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.session import AlchemySession
from contract_ops.sources.databases.table import DatabaseTable, read_database
from contract_ops.sources.model import Selection, Source
from contract_ops.sources.registry import open_table

MAX_ROWS = 100_000
_MAX_CELLS = 5_000_000
_ROWS_TO_FIND_TIMES = 1000
_MAX_TIME_CANDIDATES = 3  # each costs a scan
_SAMPLE_FILL = 0.9  # of the limit, so that chance does not cut off the rows that the server comes to last
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_HOURLY_HISTORY = (FIRST_RUN_WINDOWS + 2) * _DAY
_DAILY_HISTORY = (FIRST_RUN_WINDOWS + 2) * 31 * _DAY

Arrivals = Sequence[tuple[datetime, int]]  # the newest time and the rows of each hour or day that has any


@dataclass(frozen=True)
class Sample:
    """Some of a table's rows. `cadence` and `arrivals` are what the server found in all of them, if it could."""

    source: Source
    is_whole: bool
    description: str
    cadence: Cadence | None = None
    arrivals: Arrivals = ()
    is_newest: bool = False  # it has every row since some time, and no other


class ServerScans:
    """Asks the server about all of one table's rows, until it fails or runs out of time once."""

    def __init__(self, table: DatabaseTable) -> None:
        self.table = table
        self.failure: str | None = None

    def ask(self, query: str) -> list[tuple[int | None, ...]] | None:
        """Return the integers of a query's rows, or None if there is no answer."""
        if self.failure is None:
            try:
                return self.table.summarise(query)
            except SourceError as error:
                self.failure = describe_failure(error)
        return None

    def count(self, rows: str) -> int | None:
        """Return the number of some rows, given the SQL that follows FROM, or None if there is no answer."""
        answer = self.ask(f"SELECT COUNT(*) AS n FROM {rows}")
        return answer[0][0] if answer else None


class Sampler:
    """Chooses and fetches the rows of one table."""

    def __init__(self, context: SourceContext, scans: ServerScans, entry: CatalogEntry) -> None:
        self._context = context
        self._scans = scans
        self._table = table = scans.table
        self._database = table.database
        self._limit = min(MAX_ROWS, _MAX_CELLS // len(table.columns), table.pool.settings.max_fetched_rows // 3 + 1)
        key_names = {name.casefold() for name in entry.primary_key}
        self._key = [column for column in table.columns if column.name.casefold() in key_names]

    def read(self) -> Sample:
        """Return the table's sample. Raises SourceError if no rows can be read at all."""
        ((rows,),) = self._table.summarise(f"SELECT COUNT(*) AS n FROM {self._limited('1 AS one', self._limit + 1)}")
        if (rows or 0) <= self._limit:
            return Sample(self._fetch(limit=2 * self._limit), True, "all of its rows")  # some may have come since
        times = self._find_time_candidates()
        for field in times:
            time = TimeColumn.find(replace(self._table, declared=_table_of(field)), (field,))
            if time and (sample := self._sample_windows(time)):
                return sample
        total = self._scans.count(self._table.relation) if self._database.row_hash_sql(self._table.columns) else None
        if total and (source := self._fetch_spread("1 = 1", total)):
            return Sample(source, False, f"a sample that is spread over its {total:,} rows")
        return self._sample_last_rows([self._column_of(field) for field in times[:1]])

    def _sample_last_rows(self, time: Sequence[Column]) -> Sample:
        """Return the last rows by a time column or by the key, which an index can give where a scan takes too long."""
        for columns in filter(None, (time, self._key)):
            with suppress(SourceError):
                order = ", ".join(f"{column.sql} DESC" for column in columns)
                source = self._fetch(f"{columns[0].sql} IS NOT NULL", order)
                description = f"its last {self._limit:,} rows by {columns[0].name}"
                return Sample(source, False, description, is_newest=columns is time)
        return Sample(self._fetch(), False, f"the first {self._limit:,} rows that the server gave")

    def _find_time_candidates(self) -> list[Field]:
        """Return the fields that may date the rows, the likeliest first, from the types of a few rows."""
        types = infer_types(self._fetch(limit=min(self._limit, _ROWS_TO_FIND_TIMES)))
        fields = [
            Field(name=column.name, path=column.name, column=column.name, type=found.get("logicalType"))
            for column, found in zip(self._table.columns, types, strict=True)
        ]
        return list_time_candidates(fields)[:_MAX_TIME_CANDIDATES]

    def _column_of(self, field: Field) -> Column:
        """Return the column that a time candidate was made from."""
        return next(column for column in self._table.columns if column.name == field.name)

    def _sample_windows(self, time: TimeColumn) -> Sample | None:
        """Return a sample of the recent windows of a time column, or None if it gives the rows no cadence."""
        arrivals = self._count_arrivals(time)
        cadence = self._find_cadence(time.field, arrivals) if arrivals else None
        if cadence is None:
            return None
        start = cadence.windows[0].start
        recent_rows = sum(rows for newest, rows in arrivals if newest >= start)
        source = self._fetch_spread(self._database.compare_time_sql(time.column, time.field, ">=", start), recent_rows)
        description = f"a sample that is spread over the {recent_rows:,} rows of its last windows"
        return Sample(source, False, description, cadence, arrivals) if source else None

    def _count_arrivals(self, time: TimeColumn) -> Arrivals:
        """Return the rows of each recent hour and of each day before those, or nothing if some row has no time."""
        timed = f"(SELECT {time.microseconds_sql} AS t FROM {self._table.relation}) timed"
        extent = self._scans.ask(f"SELECT MAX(t) AS newest, COUNT(*) - COUNT(t) AS untimed FROM {timed}")
        newest, untimed = extent[0] if extent else (None, None)
        latest = (datetime.now(UTC) + _DAY - EPOCH) // MICROSECOND
        if newest is None or untimed or not 0 < newest <= latest:
            return ()
        hour, day = _HOUR // MICROSECOND, _DAY // MICROSECOND
        first = (newest - _DAILY_HISTORY // MICROSECOND) // day * day
        hourly_from = (newest - _HOURLY_HISTORY // MICROSECOND) // day * day
        hours, days = (self._database.divide_sql(f"(t - ({first}))", length) for length in (hour, day))
        step = f"CASE WHEN t >= {hourly_from} THEN {hours} WHEN t >= {first} THEN {days} ELSE -1 END"
        numbered = f"(SELECT {step} AS s, t FROM {timed}) numbered"
        groups = self._scans.ask(f"SELECT MAX(t) AS newest, COUNT(*) AS n FROM {numbered} GROUP BY s") or ()
        return [(EPOCH + (microseconds or 0) * MICROSECOND, rows or 0) for microseconds, rows in groups]

    def _find_cadence(self, field: Field, arrivals: Arrivals) -> Cadence | None:
        """Return the cadence of a table that has one row for each step, with the real numbers of rows."""
        times = pa.array([newest for newest, _ in arrivals], pa.timestamp("us", "UTC"))
        contract = provisional_contract("steps", [{"name": field.name, "logicalType": field.type}], {})
        steps = pa.table({field.name: times.cast(pa.date32()) if field.type == "date" else times})
        (table,) = contract.tables
        cadence = find_cadence(Relation(open_table(self._context, contract, table, None, steps), table))
        if cadence is None:
            return None
        rows = Counter[datetime]()
        for newest, count in arrivals:
            rows.update({window.start: count for window in cadence.windows if window.start <= newest < window.end})
        return replace(cadence, row_counts=[rows[window.start] for window in cadence.windows])

    def _fetch_spread(self, condition: str, row_count: int) -> Source | None:
        """Fetch an even share of the rows that meet a condition, chosen by their hashes. None if the server cannot."""
        if row_count > self._limit:
            row_hash = self._database.row_hash_sql(self._key or self._table.columns)
            if row_hash is None:
                return None
            every = math.ceil(row_count / (_SAMPLE_FILL * self._limit))
            has_function = self._database.sqlglot_dialect != "sqlite"
            condition += f" AND MOD({row_hash}, {every}) = 0" if has_function else f" AND {row_hash} % {every} = 0"
        with suppress(SourceError):
            return self._fetch(condition)
        return None

    def _fetch(self, condition: str | None = None, order: str | None = None, limit: int | None = None) -> Source:
        """Fetch the first rows that meet a condition. Raises SourceError."""
        names = ", ".join(column.sql for column in self._table.columns)  # as * leaves out MySQL's invisible columns
        rows = self._limited(names, limit or self._limit, condition, order)

        def spool(source: Source, table: DatabaseTable) -> bool:
            table.spool(source, table.scan(table.columns, rows))
            return True

        return open_database_table(
            self._context, self._table.declared, self._database, Selection(spool_from_server=spool)
        )

    def _limited(self, values: str, limit: int, condition: str | None = None, order: str | None = None) -> str:
        """Return a subquery for so many of the table's rows."""
        rows = self._table.relation + (f" WHERE {condition}" if condition else "")
        session = self._table.session
        if type(self._database) is not Database or not isinstance(session, AlchemySession):
            return f"(SELECT {values} FROM {rows}{f' ORDER BY {order}' if order else ''} LIMIT {limit}) sampled"
        from sqlalchemy import select, text  # which knows the dialects that have no LIMIT

        query = select(text("{values}")).select_from(text("{rows}")).order_by(*([text("{order}")] if order else []))
        template = str(query.limit(limit).compile(session.connection, compile_kwargs={"literal_binds": True}))
        return f"({template.format(values=values, rows=rows, order=order)}) sampled"


def infer_types(source: Source) -> list[OdcsProperty]:
    """Return the type of each column's values. Dates that can be read in two ways stay text."""
    (part,) = source.parts
    types = []
    for column in part.columns:
        try:
            types.append(infer_column_types(replace(source, parts=[replace(part, columns=(column,))]))[column.name])
        except SourceError:
            types.append({"logicalType": "string"})
    return types


def describe_failure(error: Exception) -> str:
    """Return an error's text, which for a query that ran out of time names the setting that limits `infer`."""
    return str(error).replace("the setting query_timeout", "the setting sql_timeout")


def open_database_table(context: SourceContext, table: Table, database: Database, selection: Selection) -> Source:
    """Read a table of a database that no contract names yet. Raises SourceError."""
    contract = provisional_contract("infer", [], {})
    source = Source(context, table.physical_name, contract.servers[0].reader, (), selection, private=False)
    read_database(source, contract, table, database)
    return source


def _table_of(field: Field) -> Table:
    """Return an object that declares one field."""
    return Table(name="trial", physical_name="trial", fields=(field,))
