"""The tables of one evaluation, each opened once on one private connection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, FieldPath, Table
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.foreign_keys import ForeignKeyResolver
from contract_ops.model.measurements import TopicProgress
from contract_ops.sources.model import FileListing, Selection, Source
from contract_ops.sources.registry import open_table, raise_if_changed, unreadable_source_error


class Catalog:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        contract: Contract,
        location: DataLocation,
        with_undeclared: bool,
        with_rejects: bool = False,
    ) -> None:
        self.connection, self.contract, self.location = connection, contract, location
        self.with_undeclared, self.with_rejects = with_undeclared, with_rejects
        self.foreign_keys = ForeignKeyResolver(contract, location)
        self.selections: Mapping[Table, Selection] = {}
        self.listings: Mapping[Table, FileListing] = {}  # for a task that reads only some of the files
        self.progress: dict[Table, TopicProgress] = {}
        self._opened: dict[tuple[Table, bool], Relation | SourceError] = {}

    @property
    def sources(self) -> list[Source]:
        return [each.source for each in self._opened.values() if isinstance(each, Relation)]

    @property
    def files(self) -> list[str]:
        return [str(file.path) for source in self.sources for file in source.files]

    def open(self, table: Table, other: Contract | None = None, whole: bool = False) -> Relation:
        """With `whole`, a topic is read from its start. Raises SourceError."""
        key = table, whole and table.name in self.location.offsets
        if key not in self._opened:
            try:
                self._opened[key] = self._open(table, other, key[1])
            except SourceError as error:
                self._opened[key] = error
        if isinstance(opened := self._opened[key], SourceError):
            raise opened
        return opened

    def _open(self, table: Table, other: Contract | None, whole: bool) -> Relation:
        origin = self.foreign_keys.location_of(other) if other else self.location
        batch = (origin.batches or {}).get(table.name)
        if batch is None and origin.server_error:
            raise SourceError(origin.server_error)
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
            raise_if_changed(source)
            raise unreadable_source_error(source.origin, error) from None

    def open_foreign_key_target(self, targets: Sequence[str]) -> tuple[Relation, list[FieldPath]]:
        contract, table, fields = self.foreign_keys.resolve(targets)
        return self.open(table, None if contract is self.contract else contract, whole=True), fields
