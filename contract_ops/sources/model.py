"""The values that every reader works with.

A `Source` is one table's data. A reader fills it with one `SourcePart` for each group of files that share their
columns, and each part gives the SQL that reads its `SourceColumn`s. A `Selection` tells a reader what it may skip.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from duckdb import DuckDBPyConnection

from contract_ops.common import sql
from contract_ops.contracts.model import ReaderOptions
from contract_ops.model.measurements import FreshnessMetric, Transfer
from contract_ops.model.results import Sample, Window
from contract_ops.model.surveys import WindowDigest
from contract_ops.sources.context import SourceContext

if TYPE_CHECKING:
    from contract_ops.sources.databases.table import DatabaseTable

MAX_MALFORMED_SAMPLES = 5
# An older time may be a placeholder such as 0001-01-01, whose row is in no window and so is needed whole. This is the
# first year that a count of nanoseconds can hold, which is how some servers read the times in a filter.
MIN_EARLY_TIME = datetime(1678, 1, 1, tzinfo=UTC)

_name_counter = count()


class ColumnForm(Enum):
    """How a column holds its values, which decides how they are cast to the declared type."""

    NATIVE = auto()  # in a type of its own, as in Parquet
    TEXT = auto()
    JSON = auto()
    SHEET = auto()  # as a struct of `text` and `typed`; `typed` is true if the cell held a real number or date


@dataclass(frozen=True)
class SourceColumn:
    """A column as the source has it, and the SQL that reads it from its part's relation."""

    name: str
    sql: str
    form: ColumnForm
    type: Any = None  # a native column's DuckDB type
    stored_type: str | None = None  # its type at the source, where that says more than `type`
    from_folder: bool = False  # its value comes from a `key=value` folder
    repeats: str | None = None  # its name in the file, if an earlier column has that too and so it was given a number
    json_stands_in: bool = False  # it is read as JSON for want of a better type, and the source does not hold JSON


@dataclass(frozen=True)
class SourceFile:
    """A local file, or an object in a bucket."""

    path: Path  # for an object in a bucket, only its name counts until it is fetched
    label: str  # how messages name it
    partitions: tuple[tuple[str, str | None], ...] = ()  # the keys and values of its `key=value` folders
    size: int = 0
    version: str = ""  # changes whenever its content does
    key: str | None = None  # in its bucket
    fetched_columns: frozenset[str] | None = None  # of a Parquet file that was fetched in part
    schema_only: bool = False  # its columns count, but none of its rows

    @property
    def partition_keys(self) -> tuple[str, ...]:
        """The keys of the `key=value` folders that the file lies in."""
        return tuple(key for key, _ in self.partitions)


@dataclass(frozen=True)
class Bucket:
    """A bucket in S3, or in a compatible store at `endpoint`."""

    name: str
    endpoint: str | None = None


@dataclass(frozen=True)
class FileListing:
    """A table's files as they were at one moment. It holds no credentials, and can be sent to another machine."""

    origin: str  # how messages name the data
    format: str
    files: tuple[SourceFile, ...]
    bucket: Bucket | None = None


@dataclass(frozen=True)
class Selection:
    """The columns and rows that an evaluation needs of a table. A source may always give more.

    A source must list every column with its type, but one that is not needed may hold nulls.

    A row is *early* if its `time_column` surely lies before `start`, and not before `MIN_EARLY_TIME`. A time without a
    zone is read as UTC, and a date as its midnight. Of early rows, only `early_row_columns` are needed. If there are
    none, early rows may be left out and counted in `Source.skipped_rows`, except one that has the latest time among
    them, which freshness needs.

    All column names are as `normalize_name` returns them.
    """

    columns: frozenset[str] | None = None  # None for all
    time_column: str | None = None
    start: datetime | None = None
    early_row_columns: frozenset[str] = frozenset()
    expects_dates: bool = False  # the time column must hold dates, so a timestamp may fail however early it is
    # For a database: spools fewer rows than the above ask for, or returns false if it cannot tell which to leave out.
    spool_from_server: Callable[[Source, DatabaseTable], bool] | None = None
    reuses_windows: bool = True  # whether that may leave out the unchanged windows whose measurements are cached

    def needs_column(self, column: str, early: bool = False) -> bool:
        """Return whether a column's values are needed: of the early rows if `early`, else of the others."""
        name = normalize_name(column)
        if name == self.time_column:
            return True
        if early:
            return name in self.early_row_columns
        return self.columns is None or name in self.columns


@dataclass(frozen=True, kw_only=True)
class SourcePart:
    """One SQL relation of a source: files that share their columns and dialect, a database table, or a data frame."""

    relation: str  # SQL that can follow FROM
    columns: tuple[SourceColumn, ...]
    labels: tuple[str, ...]  # of its files
    file_index_sql: str = "0"  # a row's index into `labels`
    row_number_sql: str  # a row's number in its file
    row_noun: str = "row"  # what messages call that number
    header_line: int = 0  # the line or row that was taken for the names, if any was
    exact_types: bool = False  # the producer chose the types, so physical types can be compared
    sparse: bool = False  # a key that a record lacks is null, as in JSON
    lone_keys: frozenset[str] = frozenset()  # those of the JSON records that have no declared key
    comma_separated: bool = False
    record_sql: str | None = None  # a row's whole text, where the format has one
    should_materialize: bool = False  # reading it twice costs more than keeping it
    # Gives by index the Arrow types of the columns whose own types DuckDB may lack. Only `split` needs to call it.
    read_arrow_types: Callable[[], dict[int, Any]] = dict

    @property
    def is_staged_text(self) -> bool:
        """Whether the rows are text, JSON or a sheet's cells in a temporary table."""
        return self.should_materialize and all(column.form is not ColumnForm.NATIVE for column in self.columns)


class MalformedRecord(NamedTuple):
    """A record that could not be read as a row, with where it is and why."""

    label: str
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class UnsentRows:
    """What a database has said of the rows that it was not asked to send, and of the windows that are measured."""

    rows: Mapping[Window, int]  # those that it kept, which are in `Source.skipped_rows` too
    freshness: Mapping[str, FreshnessMetric]  # by rule id, of at least those rows
    digests: Mapping[Window, WindowDigest]  # of all of a measured window's rows; empty without a history or a hash
    versions: Mapping[Window, str]  # of the same windows; changes whenever their rows do


@dataclass
class Source:
    """One table's data, opened in one context. Readers add their parts and malformed records to it."""

    context: SourceContext
    origin: str  # how messages name the data
    reader: ReaderOptions
    declared_columns: tuple[str, ...]  # the contract's column names, which help to find a header
    selection: Selection = Selection()
    derived_columns: frozenset[str] = frozenset()  # declared, but not expected in the data
    format: str | None = None  # of files, as a server entry names it
    parts: list[SourcePart] = field(default_factory=list)
    skipped_rows: int = 0  # early rows that were left out, as far as they can be counted without reading them
    has_uncounted_rows: bool = False  # whether others were left out as well
    versions: dict[str, str] = field(default_factory=dict)  # by label, where known; changes whenever those rows do
    unsent: UnsentRows | None = None
    transfer: Transfer | None = None  # what the run has fetched of the table, if it is on a server
    files: list[SourceFile] = field(default_factory=list)
    malformed_count: int = 0
    malformed_samples: list[Sample] = field(default_factory=list)
    malformed_records: list[MalformedRecord] | None = None  # all of them, if the caller asked to keep them
    line_noun: str = "line"  # what messages call the position of a record of text
    private: bool = True  # it may hold private values, so a library's error text is not passed on

    @property
    def connection(self) -> DuckDBPyConnection:
        """The connection on which the parts' SQL runs."""
        return self.context.connection

    def add_malformed(self, file: SourceFile, line: int, reason: str, text: str) -> None:
        """Count a record that could not be read, and keep the first few as samples."""
        self.malformed_count += 1
        if self.malformed_records is not None:
            self.malformed_records.append(MalformedRecord(file.label, line, reason, text.rstrip("\r\n")))
        if len(self.malformed_samples) < MAX_MALFORMED_SAMPLES:
            self.malformed_samples.append(Sample(f"{file.label} {self.line_noun} {line} ({reason})"))

    def discard_rows(self) -> None:
        """Drop the parts and malformed records that were read so far, so that reading can start again."""
        self.parts = []
        self.malformed_count = 0
        self.malformed_samples = []
        if self.malformed_records is not None:
            self.malformed_records = []

    def stage(self, query: str, stream: Any = None) -> str:
        """Store a query's rows in a temporary table, and return its name.

        The query may read the Arrow `stream` under the name `incoming`.
        """
        table = unique_sql_name()
        if stream is not None:
            self.connection.register("incoming", stream)
        try:
            self.connection.execute(f"CREATE TEMP TABLE {table} AS {query}")
        finally:
            if stream is not None:
                self.connection.unregister("incoming")
        return table


def unique_sql_name() -> str:
    """Return a quoted name for a temporary table or view, which this process has not used yet."""
    return sql.identifier(f"#{next(_name_counter)}")


def normalize_name(name: str) -> str:
    """Return a column's name as it is compared: trimmed, without case, and with its accents composed.

    macOS stores an accent as a character of its own, which looks no different.
    """
    return unicodedata.normalize("NFC", name.strip().casefold())


def partition_columns(files: list[SourceFile], file_index_sql: str, own_columns: list[str]) -> list[SourceColumn]:
    """Return a column for each key of the files' `key=value` folders, unless they have their own of that name."""
    taken = set(map(normalize_name, own_columns))
    columns = []
    for key in files[0].partition_keys:
        if normalize_name(key) not in taken:
            values = sql.array(dict(file.partitions)[key] for file in files)
            value_sql = f"CAST({values} AS VARCHAR[])[{file_index_sql} + 1]"
            columns.append(SourceColumn(key, value_sql, ColumnForm.TEXT, from_folder=True))
    return columns
