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
from contract_ops.contracts.model import Reader
from contract_ops.model.results import Sample

SHOWN_MALFORMED = 5

_serial = count()


class Form(Enum):
    """How a column holds its values."""

    NATIVE = auto()  # in a type of its own
    TEXT = auto()
    JSON = auto()
    SHEET = auto()  # as a struct of `text` and `typed`, which says that the text spells a real number or date


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    form: Form
    type: Any = None  # a native column's DuckDB type
    stored: str | None = None  # its type at the source, where that says more than `type`
    from_folder: bool = False


@dataclass(frozen=True)
class File:
    path: Path  # for an object in a bucket, only its name counts until it is fetched
    label: str  # how messages name it
    partitions: tuple[tuple[str, str | None], ...] = ()
    size: int = 0
    stamp: str = ""  # changes whenever its content does
    key: str | None = None  # in its bucket
    fetched: frozenset[str] | None = None  # of a Parquet file that was fetched in part, the columns that it holds
    hollow: bool = False  # only its schema counts, and none of its rows


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str | None = None


@dataclass(frozen=True)
class Listing:
    """A table's files as they were at one moment. It holds no credentials, and can be sent to another machine."""

    origin: str
    format: str
    files: tuple[File, ...]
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
    time: str | None = None
    start: datetime | None = None
    early: frozenset[str] = frozenset()
    dates: bool = False  # `time` must hold dates, so a timestamp in it may be a fault however early it is

    def wants(self, column: str, early: bool = False) -> bool:
        name = folded(column)
        return name == self.time or (name in self.early if early else self.columns is None or name in self.columns)


@dataclass(frozen=True, kw_only=True)
class Part:
    """Files that share their columns and their dialect."""

    relation: str
    columns: tuple[Column, ...]
    labels: tuple[str, ...]
    file: str = "0"  # SQL for a row's index into `labels`
    row: str
    row_word: str = "row"
    header: tuple[str, ...] = ()  # the row that was taken for the names, in a format that has no other way to give them
    exact_types: bool = False  # the producer chose the types, so physical types can be compared
    sparse: bool = False  # a key that a record lacks is null, as in JSON
    comma_separated: bool = False
    record: str | None = None  # SQL for a row's whole text, where the format has one
    slow: bool = False  # reading it twice costs more than keeping it


class Reject(NamedTuple):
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
    reader: Reader
    declared: tuple[str, ...]  # the contract's column names, which help to find a header
    selection: Selection = Selection()
    format: str | None = None  # of files, as a server entry names it
    parts: list[Part] = field(default_factory=list)
    unread: int = 0  # early rows that were left out, as far as they can be counted without reading them
    stamps: dict[str, str] = field(default_factory=dict)  # by label, where known: changes whenever those rows do
    files: list[File] = field(default_factory=list)
    malformed: int = 0
    malformed_samples: list[Sample] = field(default_factory=list)

    rejects: list[Reject] | None = None  # every one, where they are wanted

    def reject(self, file: File, line: int, reason: str, text: str) -> None:
        self.malformed += 1
        if self.rejects is not None:
            self.rejects.append(Reject(file.label, line, reason, text.rstrip("\r\n")))
        if len(self.malformed_samples) < SHOWN_MALFORMED:
            self.malformed_samples.append(Sample(f"{file.label} line {line} ({reason})"))

    def forget_rows(self) -> None:
        self.parts, self.malformed, self.malformed_samples = [], 0, []
        self.rejects = None if self.rejects is None else []

    def stage(self, query: str, stream: Any = None) -> str:
        """Keep a query's rows in a table, and return its name. The query may read an Arrow stream as `incoming`."""
        table = private_name()
        if stream is not None:
            self.connection.register("incoming", stream)
        try:
            self.connection.execute(f"CREATE TEMP TABLE {table} AS {query}")
        finally:
            if stream is not None:
                self.connection.unregister("incoming")
        return table


def private_name() -> str:
    return sql.name(f"#{next(_serial)}")


def folded(name: str) -> str:
    """macOS stores an accent as a character of its own, which looks no different."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def partition_columns(files: list[File], file: str, taken: list[str]) -> list[Column]:
    """The `key=value` folders that the files lie in, as columns. A file's own column of that name wins."""
    own = set(map(folded, taken))
    return [
        Column(
            key,
            f"CAST({sql.array(dict(f.partitions)[key] for f in files)} AS VARCHAR[])[{file} + 1]",
            Form.TEXT,
            from_folder=True,
        )
        for key, _ in files[0].partitions
        if folded(key) not in own
    ]


def partition_keys(file: File) -> tuple[str, ...]:
    return tuple(key for key, _ in file.partitions)
