"""The tables of one evaluation, each opened once on one private connection."""

from __future__ import annotations

import os
import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Chain, Contract, Server, Table, references
from contract_ops.engine.relation import Relation
from contract_ops.errors import ContractError, ContractOpsError, SourceError
from contract_ops.measurements import Offsets, Progress, Unmeasured
from contract_ops.phrases import listed, quoted, suggestion
from contract_ops.sources.locate import format_of
from contract_ops.sources.opening import open_table, unreadable
from contract_ops.sources.parts import Listing, Selection

_SESSION = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
_MEGABYTES_A_CORE = 256
_REUSES = 200  # the Python functions of each session stay in the database's catalog


def connect(memory_limit: int | None = None) -> duckdb.DuckDBPyConnection:
    """Past `memory_limit`, in MB, DuckDB spills to disk."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(tempfile.gettempdir(), f"contract-ops-{uuid.uuid4().hex}")),
        }
    )
    (cores,) = connection.execute("SELECT current_setting('threads')").fetchall()[0]
    limit = memory_limit or _MEGABYTES_A_CORE * max(cores, 2)
    return connection.execute(f"{_SESSION}; SET memory_limit = '{limit}MB'; SET parquet_metadata_cache = true")


class _Kept(threading.local):
    """A database that a thread uses again, as starting one takes longer than checking a small frame."""

    def __init__(self) -> None:
        self.by_process: dict[int, tuple[duckdb.DuckDBPyConnection, int]] = {}  # a fork must leave its parent's alone

    def session(self) -> duckdb.DuckDBPyConnection:
        database, uses = self.by_process.get(os.getpid(), (None, 0))
        if database is None or uses >= _REUSES:
            database, uses = connect(), 0
        self.by_process[os.getpid()] = database, uses + 1
        return database.cursor().execute(_SESSION)


# Only for work that reads no file and locks nothing down, and so leaves nothing for the next session to see.
kept_database = _Kept()


@dataclass(frozen=True)
class Origin:
    """Where a contract's data is: on a server, or in batches that stand in for it."""

    server: Server | None
    fault: str | None = None  # why there is no server
    batches: Mapping[str, Any] | None = None  # by object name
    only: str | None = None
    offsets: Mapping[str, Offsets] = field(default_factory=dict)  # by object name, where topics are read from
    until: datetime | None = None  # messages written later are left for the next run

    @classmethod
    def of(cls, contract: Contract, server: str | None = None, data: Any = None, only: str | None = None) -> Origin:
        batches = None if data is None else _batches(contract, data, only and contract.table(only).name)
        try:
            return cls(contract.server(server), None, batches, only and contract.table(only).name)
        except ContractOpsError as error:
            if only:
                contract.table(only)
            return cls(None, str(error), batches if server is None else None, only)

    @property
    def in_memory(self) -> bool:
        return self.batches is not None and not any(
            isinstance(each, str | os.PathLike) for each in self.batches.values()
        )

    @property
    def is_topic(self) -> bool:
        return self.batches is None and self.server is not None and self.server.type == "kafka"

    def covers(self, table: Table) -> bool:
        return self.only in (None, table.name) and (self.batches is None or table.name in self.batches)


def _batches(contract: Contract, data: Any, only: str | None) -> dict[str, Any]:
    """One batch is for the chosen object, else for the one that its file is named after, else for the first."""
    names = [table.name for table in contract.tables]
    if isinstance(data, Mapping):
        if not data:
            raise ContractOpsError(f"data holds no batch; give one for at least one of: {listed(names)}")
        return {contract.table(name).name: batch for name, batch in data.items()}
    if not only and isinstance(data, str | os.PathLike):
        path = Path(data)
        if "{model}" in str(path) or format_of(path) == "duckdb":
            return dict.fromkeys(names, data)
        only = next((t.name for t in contract.tables if path.name.split(".")[0] in (t.name, t.physical_name)), None)
    return dict.fromkeys([only] if only else names[:1], data)


class Catalog:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        contract: Contract,
        origin: Origin,
        with_undeclared: bool,
        with_rejects: bool = False,
    ) -> None:
        self.with_rejects = with_rejects
        self.connection, self.contract, self.origin, self.with_undeclared = (
            connection,
            contract,
            origin,
            with_undeclared,
        )
        self.references = References(contract, origin)
        self.selections: Mapping[Table, Selection] = {}
        self.listings: Mapping[Table, Listing] = {}  # for a task that reads only some of the files
        self.progress: dict[Table, Progress] = {}
        self._opened: dict[tuple[Table, bool], Relation | SourceError] = {}

    @property
    def files(self) -> list[str]:
        opened = (each for each in self._opened.values() if isinstance(each, Relation))
        return [str(file.path) for relation in opened for file in relation.source.files]

    def open(self, table: Table, other: Contract | None = None, whole: bool = False) -> Relation:
        """With `whole`, a topic is read from its start. Raises SourceError."""
        key = table, whole and table.name in self.origin.offsets
        if key not in self._opened:
            try:
                self._opened[key] = self._open(table, other, key[1])
            except SourceError as error:
                self._opened[key] = error
        if isinstance(opened := self._opened[key], SourceError):
            raise opened
        return opened

    def _open(self, table: Table, other: Contract | None, whole: bool) -> Relation:
        origin = self.references.origin_of(other) if other else self.origin
        batch = (origin.batches or {}).get(table.name)
        if batch is None and origin.fault:
            raise SourceError(origin.fault)
        if batch is None and origin.server and origin.server.type == "kafka":
            from contract_ops.sources.kafka.topic import read_topic

            stored = {} if whole else origin.offsets.get(table.name, {})
            source, progress = read_topic(self.connection, table, origin.server, stored, origin.until)
            if not whole:
                self.progress[table] = progress
        else:
            source = open_table(
                self.connection,
                other or self.contract,
                table,
                origin.server,
                batch,
                self.with_rejects,
                self.selections.get(table),
                self.listings.get(table),
            )
        try:
            return Relation(source, table, self.with_undeclared and not other)
        except duckdb.Error as error:
            raise unreadable(source.origin, error) from None

    def follow(self, targets: Sequence[str]) -> tuple[Relation, list[Chain]]:
        contract, table, fields = self.references.resolve(targets)
        return self.open(table, None if contract is self.contract else contract, whole=True), fields


class References:
    """Where a contract's foreign keys point: into itself, or into another contract's file."""

    def __init__(self, contract: Contract, origin: Origin) -> None:
        self.contract, self.origin = contract, origin
        self._others: dict[str, Contract] = {}

    def resolve(self, targets: Sequence[str]) -> tuple[Contract, Table, list[Chain]]:
        """Raises ValueError."""
        found = []
        for target in targets:
            file, _, reference = target.rpartition("#")
            contract = self._other(file) if file else self.contract
            if not (resolved := contract.resolve(reference)):
                raise ValueError(
                    f"{file} has no field {quoted(reference)}; {suggestion(reference, references(contract.tables))}"
                )
            found.append((contract, resolved))
        contract, first = found[0]
        if any(resolved.table is not first.table for _, resolved in found):
            raise ValueError("the fields of 'to' must all be in one object")
        return contract, first.table, [each.chain for _, each in found]

    def origin_of(self, other: Contract) -> Origin:
        ours = self.origin.server.name if self.origin.server else None
        return Origin.of(other, ours if any(server.name == ours for server in other.servers) else None)

    def unfollowed(self, error: SourceError | ValueError) -> Unmeasured:
        if isinstance(error, ValueError):
            return Unmeasured(str(error))
        # A producer who checks a batch may have no way to reach the tables that it refers to.
        reason = f"the object that it refers to could not be read: {error}"
        return Unmeasured(reason, "error" if self.origin.batches is None else "skip")

    def _other(self, file: str) -> Contract:
        if file not in self._others:
            try:
                self._others[file] = load(self.contract.path.parent / file.removeprefix("file://"))
            except ContractError as error:  # its problems would quote a file that may be no contract at all
                raise ValueError(f"{error.file} cannot be loaded; check the path, and lint that contract") from None
        return self._others[file]
