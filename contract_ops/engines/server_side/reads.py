"""Read the tables of one request from their databases, leaving there what the request does not need."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.foreign_keys import ForeignKeyResolver, UnusableTargetError
from contract_ops.engines.interface import MeasureRequest
from contract_ops.rules.rule import Rule
from contract_ops.sources.context import SourceContext
from contract_ops.sources.databases.registry import OTHER_SERVER_TYPES, find_kind
from contract_ops.sources.model import Selection, Source, normalize_name

# The modules that do the work import Arrow, which is slow, and are imported only once a database is read.
if TYPE_CHECKING:
    from contract_ops.engines.server_side.keys import Key
    from contract_ops.sources.databases.table import DatabaseTable


class _Fetched(NamedTuple):
    """A table that was read, and the SQL after FROM that gave its rows."""

    table: DatabaseTable
    rows_sql: str


class ServerReads:
    """Gives selections that let a database leave rows out. Any other source reads them as it would without."""

    def __init__(self, request: MeasureRequest, context: SourceContext, foreign_keys: ForeignKeyResolver) -> None:
        self._request = request
        self._context = context
        self._foreign_keys = foreign_keys
        self._fetched: dict[Table, _Fetched] = {}
        self._read_in_part: set[Table] = set()

    def narrow(self, table: Table, selection: Selection) -> Selection:
        """Return the selection with which to open one of the contract's tables."""
        if selection.time_column:
            self._read_in_part.add(table)
        return replace(selection, spool_from_server=self._spool_table)

    def select_parent(self, rule: Rule) -> Selection | None:
        """Return the selection with which to open a foreign key's parent for that rule alone, if it is in a database.

        It is None where the parent's own relation will do, as that holds all its rows anyway.
        """
        contract, table, field_paths = self._foreign_keys.resolve(rule.argument)
        is_read_whole = table in self._request.tables and table not in self._read_in_part
        if is_read_whole or not self._is_in_database(contract, table):
            return None
        columns = frozenset(normalize_name(path[0].column) for path in field_paths)
        return Selection(columns, spool_from_server=partial(self._spool_parent, rule))

    def _is_in_database(self, contract: Contract, table: Table) -> bool:
        """Return whether a table is read from a database. Raises SourceError if it has no server."""
        location = (
            self._request.location if contract is self._request.contract else self._foreign_keys.location_of(contract)
        )
        server = location.server
        if location.batch_for(table) is not None or server is None or server.type in OTHER_SERVER_TYPES:
            return False
        return find_kind(contract, server, self._context.pool.settings) is not None

    def _spool_table(self, source: Source, table: DatabaseTable) -> bool:
        """Spool a part of a windowed table, and return whether that could be done."""
        from contract_ops.engines.server_side.partial_read import PartialRead
        from contract_ops.engines.server_side.time_steps import TimeColumn, TimeSteps

        self._fetched[table.declared] = _Fetched(table, table.relation)
        timeline = self._request.timeline_of(table.declared)
        time = TimeColumn.find(table, timeline.time_path) if timeline and source.selection.time_column else None
        if timeline is None or time is None:
            return False
        cache = self._request.window_cache if source.selection.reuses_windows else None
        cached = (cache or {}).get(table.declared.name, {})
        steps = TimeSteps(source, table, time, timeline.spec)
        read = PartialRead(source, steps, self._request, timeline, cached, partial(self._find_parent_key, table))
        is_spooled = read.spool()
        self._fetched[table.declared] = _Fetched(table, read.rows_sql)
        return is_spooled

    def _spool_parent(self, rule: Rule, source: Source, parent: DatabaseTable) -> bool:
        """Spool the parent's keys that the child's fetched rows refer to, or else all of them."""
        from contract_ops.engines.server_side.keys import Key, select_referenced_rows

        rows = parent.relation
        if child := self._fetched.get(rule.table) if rule.table else None:
            key = Key.find(child.table, rule.key_paths)
            parent_key = Key.find(parent, self._foreign_keys.resolve(rule.argument)[2])
            if key and parent_key and key.can_be_joined_with(parent_key):
                rows = select_referenced_rows(parent_key, key, child.rows_sql)
            has_source_result = parent.declared in (*self._request.tables, *self._request.reused_tables)
            if not has_source_result:  # in which to state its rows
                parent = replace(parent, transfer=child.table.transfer)
        parent.spool(source, parent.scan(parent.needed_columns(source.selection), rows))
        return True

    def _find_parent_key(self, child: DatabaseTable, rule: Rule) -> Key | None:
        """Return the key that a foreign key refers to, if the child's session can read it."""
        from contract_ops.engines.server_side.keys import Key
        from contract_ops.sources.databases.connecting import database_of_server
        from contract_ops.sources.databases.table import describe_table

        with suppress(SourceError, UnusableTargetError):
            contract, table, field_paths = self._foreign_keys.resolve(rule.argument)
            server = self._foreign_keys.location_of(contract).server
            database = database_of_server(contract, server, child.pool.settings) if server else None
            if database and database.address() == child.database.address():
                parent = describe_table(child.pool, child.session, contract, table, database)
                if key := Key.find(parent, field_paths):
                    parent.require_access(key.columns)
                return key
        return None
