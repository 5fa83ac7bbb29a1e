"""The tables of one evaluation, each opened once on one private connection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Chain, Contract, Table
from contract_ops.engines.data_location import Origin
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.foreign_keys import References
from contract_ops.model.measurements import Progress
from contract_ops.sources.model import Listing, Selection, Source
from contract_ops.sources.registry import open_table, refuse_changed, unreadable


class Catalog:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        contract: Contract,
        origin: Origin,
        with_undeclared: bool,
        with_rejects: bool = False,
    ) -> None:
        self.connection, self.contract, self.origin = connection, contract, origin
        self.with_undeclared, self.with_rejects = with_undeclared, with_rejects
        self.references = References(contract, origin)
        self.selections: Mapping[Table, Selection] = {}
        self.listings: Mapping[Table, Listing] = {}  # for a task that reads only some of the files
        self.progress: dict[Table, Progress] = {}
        self._opened: dict[tuple[Table, bool], Relation | SourceError] = {}

    @property
    def sources(self) -> list[Source]:
        return [each.source for each in self._opened.values() if isinstance(each, Relation)]

    @property
    def files(self) -> list[str]:
        return [str(file.path) for source in self.sources for file in source.files]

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
            refuse_changed(source)
            raise unreadable(source.origin, error) from None

    def follow(self, targets: Sequence[str]) -> tuple[Relation, list[Chain]]:
        contract, table, fields = self.references.resolve(targets)
        return self.open(table, None if contract is self.contract else contract, whole=True), fields
