"""Open the tables of one evaluation, each once, on one private connection."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, FieldPath, Table
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.foreign_keys import ForeignKeyResolver
from contract_ops.model.measurements import TopicProgress
from contract_ops.rules.rule import Rule
from contract_ops.sources.context import SourceContext
from contract_ops.sources.model import FileListing, Selection, Source
from contract_ops.sources.registry import open_table, raise_if_changed, unreadable_source_error


class Catalog:
    """Opens a contract's tables, and those that its foreign keys refer to, as typed relations.

    A table that could not be opened is not tried again: the same error is raised each time that it is asked for.
    """

    def __init__(
        self,
        context: SourceContext,
        contract: Contract,
        location: DataLocation,
        with_undeclared: bool,
        keep_malformed: bool = False,
    ) -> None:
        """Start with no table open.

        With `with_undeclared`, relations keep the columns that the contract does not name. With `keep_malformed`,
        sources keep every malformed record, and not only a count and a few samples.
        """
        self.context = context
        self.connection = context.connection
        self.contract = contract
        self.location = location
        self.foreign_keys = ForeignKeyResolver(contract, location)
        self.selections: dict[Table, Selection] = {}  # what is needed of each table; one with no entry is read whole
        self.select_parent: Callable[[Rule], Selection | None] = lambda _: None  # see `open_parent`
        self.listings: Mapping[Table, FileListing] = {}  # for a task that reads only some of the files
        self.topic_progress: dict[Table, TopicProgress] = {}
        self._with_undeclared = with_undeclared
        self._keep_malformed = keep_malformed
        self._opened: dict[tuple[Table, bool | Rule], Relation | SourceError] = {}

    @property
    def sources(self) -> list[Source]:
        """The source of every table that is open."""
        return [opened.source for opened in self._opened.values() if isinstance(opened, Relation)]

    @property
    def has_private_values(self) -> bool:
        """Whether any table that is open, of this contract or of another, has values that must not be shown."""
        return any(source.private for source in self.sources)

    @property
    def files(self) -> list[str]:
        """The path of every file behind the open tables."""
        return [str(file.path) for source in self.sources for file in source.files]

    def open(self, table: Table, other_contract: Contract | None = None, from_start: bool = False) -> Relation:
        """Return a table's relation, opening it on first use. Raises SourceError.

        `other_contract` is the table's contract, if that is not this catalog's. With `from_start`, a topic is read from
        its first message and not from the stored offsets.
        """
        ignore_offsets = from_start and table.name in self.location.offsets
        key = (table, ignore_offsets)
        if key not in self._opened:
            try:
                self._opened[key] = self._open_relation(
                    table, other_contract, ignore_offsets, self.selections.get(table)
                )
            except SourceError as error:
                self._opened[key] = error
        opened = self._opened[key]
        if isinstance(opened, SourceError):
            raise opened
        return opened

    def open_foreign_key_target(self, targets: Sequence[str]) -> tuple[Relation, list[FieldPath]]:
        """Return the relation and the fields that a foreign key refers to. Raises ValueError or SourceError."""
        contract, table, field_paths = self.foreign_keys.resolve(targets)
        other_contract = None if contract is self.contract else contract
        return self.open(table, other_contract, from_start=True), field_paths

    def open_parent(self, rule: Rule) -> tuple[Relation, list[FieldPath]]:
        """Return what `open_foreign_key_target` does, but with only the keys that `select_parent` finds it to need."""
        selection = self.select_parent(rule)
        if selection is None:
            return self.open_foreign_key_target(rule.argument)
        contract, table, field_paths = self.foreign_keys.resolve(rule.argument)
        relation = self._open_relation(table, None if contract is self.contract else contract, False, selection)
        self._opened[table, rule] = relation
        return relation, field_paths

    def select_again(self, table: Table, selection: Selection) -> None:
        """Have a table opened anew, with another selection, when it is next asked for."""
        self.selections[table] = selection
        del self._opened[table, False]

    def _open_relation(
        self, table: Table, other_contract: Contract | None, ignore_offsets: bool, selection: Selection | None
    ) -> Relation:
        """Open a table's source, and cast its columns to their declared types."""
        source = self._open_source(table, other_contract, ignore_offsets, selection)
        try:
            return Relation(source, table, self._with_undeclared and not other_contract)
        except duckdb.Error as error:
            raise_if_changed(source)
            raise unreadable_source_error(source.origin, error, source) from None

    def _open_source(
        self, table: Table, other_contract: Contract | None, ignore_offsets: bool, selection: Selection | None
    ) -> Source:
        """Open a table's batch, or else its topic, files or database table on the server."""
        location = self.foreign_keys.location_of(other_contract) if other_contract else self.location
        batch = location.batch_for(table)
        if batch is None and location.server and location.server.type == "kafka":
            from contract_ops.sources.kafka.topic import read_topic

            offsets = {} if ignore_offsets else location.offsets.get(table.name, {})
            source, progress = read_topic(self.context, table, location.server, offsets, location.until)
            if not ignore_offsets:
                self.topic_progress[table] = progress
            return source
        return open_table(
            self.context,
            other_contract or self.contract,
            table,
            location.server,
            batch,
            self._keep_malformed,
            selection,
            self.listings.get(table),
        )
