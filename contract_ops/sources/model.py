"""What every reader returns."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from contract_ops.common import sql
from contract_ops.contracts.model import ReaderOptions
from contract_ops.model.results import Sample

MAX_MALFORMED_SAMPLES = 5

_serial = count()


class ColumnForm(Enum):
    """How a column holds its values."""

    NATIVE = auto()  # in a type of its own
    TEXT = auto()
    JSON = auto()
    SHEET = auto()  # as a struct of `text` and `typed`, which says that the text spells a real number or date


@dataclass(frozen=True)
class SourceColumn:
    name: str
    sql: str
    form: ColumnForm
    type: Any = None  # a native column's DuckDB type
    stored_type: str | None = None  # its type at the source, where that says more than `type`
    from_folder: bool = False


@dataclass(frozen=True)
class SourceFile:
    path: Path  # for an object in a bucket, only its name counts until it is fetched
    label: str  # how messages name it
    partitions: tuple[tuple[str, str | None], ...] = ()
    size: int = 0
    version: str = ""  # changes whenever its content does
    key: str | None = None  # in its bucket
    fetched_columns: frozenset[str] | None = (
        None  # of a Parquet file that was fetched in part, the columns that it holds
    )
    schema_only: bool = False  # only its schema counts, and none of its rows


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str | None = None


@dataclass(frozen=True)
class FileListing:
    """A table's files as they were at one moment. It holds no credentials, and can be sent to another machine."""

    origin: str
    format: str
    files: tuple[SourceFile, ...]
    bucket: Bucket | None = None


@dataclass(frozen=True)
class Selection:
    """What an evaluation needs of a table. A source may always give more.

    Every column must be listed with its type, but one that is not wanted may hold nulls. A row is early if `time`
    surely lies before `start`, with a time that has no zone read as UTC and a date as its midnight. Of early rows only
    the `early` columns are wanted. If there are none, early rows may be left out and counted in `Source.unread`, but
    for one that has the latest time among them.
    """

    columns: frozenset[str] | None = None  # folded, as are the other names; None for all
    time_column: str | None = None
    start: datetime | None = None
    early_row_columns: frozenset[str] = frozenset()
    expects_dates: bool = False  # `time` must hold dates, so a timestamp in it may be a fault however early it is

    def needs_column(self, column: str, early: bool = False) -> bool:
        name = normalize_name(column)
        return name == self.time_column or (
            name in self.early_row_columns if early else self.columns is None or name in self.columns
        )


@dataclass(frozen=True, kw_only=True)
class SourcePart:
    """Files that share their columns and their dialect."""

    relation: str
    columns: tuple[SourceColumn, ...]
    labels: tuple[str, ...]
    file_index_sql: str = "0"  # SQL for a row's index into `labels`
    row_number_sql: str
    row_noun: str = "row"
    header: tuple[str, ...] = ()  # the row that was taken for the names, in a format that has no other way to give them
    exact_types: bool = False  # the producer chose the types, so physical types can be compared
    sparse: bool = False  # a key that a record lacks is null, as in JSON
    comma_separated: bool = False
    record_sql: str | None = None  # SQL for a row's whole text, where the format has one
    should_materialize: bool = False  # reading it twice costs more than keeping it


class MalformedRecord(NamedTuple):
    """A record that is not well formed."""

    label: str
    line: int
    reason: str
    text: str


@dataclass
class Source:
    """One table's data, opened on one connection."""

    connection: DuckDBPyConnection
    origin: str
    reader: ReaderOptions
    declared_columns: tuple[str, ...]  # the contract's column names, which help to find a header
    selection: Selection = Selection()
    format: str | None = None  # of files, as a server entry names it
    parts: list[SourcePart] = field(default_factory=list)
    skipped_rows: int = 0  # early rows that were left out, as far as they can be counted without reading them
    versions: dict[str, str] = field(default_factory=dict)  # by label, where known: changes whenever those rows do
    files: list[SourceFile] = field(default_factory=list)
    malformed_count: int = 0
    malformed_samples: list[Sample] = field(default_factory=list)

    malformed_records: list[MalformedRecord] | None = None  # every one, where they are wanted

    def add_malformed(self, file: SourceFile, line: int, reason: str, text: str) -> None:
        self.malformed_count += 1
        if self.malformed_records is not None:
            self.malformed_records.append(MalformedRecord(file.label, line, reason, text.rstrip("\r\n")))
        if len(self.malformed_samples) < MAX_MALFORMED_SAMPLES:
            self.malformed_samples.append(Sample(f"{file.label} line {line} ({reason})"))

    def discard_rows(self) -> None:
        self.parts, self.malformed_count, self.malformed_samples = [], 0, []
        self.malformed_records = None if self.malformed_records is None else []

    def stage(self, query: str, stream: Any = None) -> str:
        """Keep a query's rows in a table, and return its name. The query may read an Arrow stream as `incoming`."""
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
    return sql.identifier(f"#{next(_serial)}")


def normalize_name(name: str) -> str:
    """macOS stores an accent as a character of its own, which looks no different."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def partition_columns(files: list[SourceFile], file: str, taken: list[str]) -> list[SourceColumn]:
    """The `key=value` folders that the files lie in, as columns. A file's own column of that name wins."""
    own = set(map(normalize_name, taken))
    return [
        SourceColumn(
            key,
            f"CAST({sql.array(dict(f.partitions)[key] for f in files)} AS VARCHAR[])[{file} + 1]",
            ColumnForm.TEXT,
            from_folder=True,
        )
        for key, _ in files[0].partitions
        if normalize_name(key) not in own
    ]


def partition_keys(file: SourceFile) -> tuple[str, ...]:
    return tuple(key for key, _ in file.partitions)
