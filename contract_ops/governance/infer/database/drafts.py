"""Draft the contracts of a database's tables. A table that fails does not stop the others."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import duckdb

from contract_ops.common import progress
from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import load, load_document
from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.yaml_reader import parse_document
from contract_ops.contracts.yaml_writer import to_yaml
from contract_ops.engines.duckdb.connection import connect
from contract_ops.governance.infer import draft
from contract_ops.governance.infer.database.address import read_address
from contract_ops.governance.infer.database.foreign_keys import add_foreign_keys
from contract_ops.governance.infer.database.sampling import Sampler, ServerScans, describe_failure
from contract_ops.governance.infer.database.table_draft import TableDraft, TableDrafter
from contract_ops.sources.context import SourceContext
from contract_ops.sources.databases.catalog import list_tables, read_entry
from contract_ops.sources.databases.connecting import open_session
from contract_ops.sources.databases.session import explain_errors
from contract_ops.sources.databases.table import DatabaseTable, read_in_snapshot
from contract_ops.sources.model import Source
from contract_ops.sources.registry import unreadable_source_error

_MAX_ID_CHARACTERS = 100
_ORIGIN = "the database"


@dataclass(frozen=True)
class Outcome:
    """What came of one table: the text of its contract, or else why it has none."""

    table: str
    text: str | None = None
    warnings: Sequence[str] = ()
    error: str | None = None


class DatabaseDrafter:
    """Drafts contracts for one database, which will be saved in one folder. Creating it lists the tables."""

    def __init__(self, url: str, folder: Path) -> None:
        """Raises SourceError if the database cannot be opened, or has no tables."""
        self._settings = load_settings()
        self._folder = folder
        self._address = read_address(url, folder, self._settings)
        self._database = self._address.database
        with open_session(self._database, _ORIGIN) as session, explain_errors(self._database, _ORIGIN, False):
            self.tables = list_tables(session)
        if not self.tables:
            raise SourceError("the database has no table or view that this login can see; check the URL's schema")
        self._ids = _assign_ids(self.tables)

    @property
    def login_note(self) -> str | None:
        """What a monitor needs, besides the contracts, to reach the database."""
        return self._address.login_note

    def choose_table(self, name: str | None) -> str:
        """Return the table that has a name, or with none, the only table. Raises ContractOpsError."""
        if name is None and len(self.tables) > 1:
            problem = f"the database has several tables ({join_limited(self.tables)})"
            raise ContractOpsError(f"{problem}; choose one with --object, or write them all with -o FOLDER/")
        return self._database.choose_table(name or self.tables[0], self.tables)

    def path_of(self, table: str) -> Path:
        """Return the file of a table's contract in the folder."""
        return self._folder / f"{self._ids[table]}.yaml"

    def draft(self, tables: Sequence[str]) -> Iterator[Outcome]:
        """Yield what came of each table. A foreign key may refer to one of these, or to one that the folder has."""
        drafts: dict[str, TableDraft] = {}
        contracts: dict[str, Contract] = {}
        for name in tables:
            try:
                with progress.step(name), self._open_context(name) as context:
                    found = self._draft_table(context, name)
                contracts[name], drafts[name] = self._load(name, self._to_text(name, found)), found
            except ContractOpsError as error:
                yield Outcome(name, error=describe_failure(error))
        referenced = {key.parent.casefold() for found in drafts.values() for key in found.entry.foreign_keys}
        kept = [name for name in self.tables if name not in tables and name.casefold() in referenced]
        parents = dict(self._load_existing(kept)) | contracts
        for name, found in drafts.items():
            try:
                self._link(name, found, contracts[name], parents)
            except SourceError as error:
                found.warnings.append(f"some of its foreign keys are left out: {describe_failure(error)}")
            yield Outcome(name, self._to_text(name, found), found.warnings)

    @contextmanager
    def _open_context(self, name: str) -> Iterator[SourceContext]:
        """Yield a context for one table, so that no snapshot is held for long, and none is spoilt by another table."""
        with SourceContext(connect(self._settings.memory_limit), self._settings.source_timeout) as context:
            try:
                yield context
            except duckdb.Error as error:
                raise unreadable_source_error(name, error) from None

    def _describe(self, context: SourceContext, table: Table) -> DatabaseTable:
        """Look a table up. Raises SourceError."""
        contract = draft.provisional_contract("infer", [], {})
        source = Source(context, table.physical_name, contract.servers[0].reader, ())
        return read_in_snapshot(source, contract, table, self._database, lambda found: found)

    def _draft_table(self, context: SourceContext, name: str) -> TableDraft:
        """Read a table's catalog entry and its sample, and draft its contract. Raises ContractOpsError."""
        table = self._describe(context, Table(name=name, physical_name=name))
        with explain_errors(self._database, table.origin, is_private=False):
            entry = read_entry(table.session, name, table.relation)
        scans = ServerScans(table)
        return TableDrafter(name, entry, Sampler(context, scans, entry).read(), scans).draft()

    def _link(self, name: str, found: TableDraft, contract: Contract, parents: dict[str, Contract]) -> None:
        """Add a table's foreign keys to its draft. Raises SourceError."""
        if found.entry.foreign_keys:
            with progress.step(f"{name}: foreign keys"), self._open_context(name) as context:
                add_foreign_keys(found, contract, parents, lambda table: self._describe(context, table))

    def _load_existing(self, tables: Sequence[str]) -> Iterator[tuple[str, Contract]]:
        """Yield the contracts that the folder already has for some of this database's tables."""
        for name in tables:
            with suppress(ContractOpsError):
                contract = load(self.path_of(name))
                is_here = any(self._address.entry.items() <= server.settings.items() for server in contract.servers)
                if is_here and [table.physical_name for table in contract.tables[:1]] == [name]:
                    yield name, contract

    def _to_text(self, name: str, found: TableDraft) -> str:
        """Return a draft as YAML."""
        document = draft.document_header(self._ids[name]) | {"name": name, "status": draft.DRAFT_STATUS}
        document |= {"servers": [self._address.entry], "schema": [found.schema_object], **found.top_keys}
        heading = draft.HEADING.format(origin=f"the catalog's entry for {name}, and {found.evidence}")
        warnings = (f"{warning[0].upper()}{warning[1:]}." for warning in found.warnings)
        return to_yaml(document, "\n".join([heading, *warnings, *found.notes]))

    def _load(self, name: str, text: str) -> Contract:
        """Load a draft's text. Raises ContractError if it is no valid contract."""
        return load_document(parse_document(text), self.path_of(name))


def _assign_ids(tables: Sequence[str]) -> dict[str, str]:
    """Return an id for each table, which is also its file's name: in ASCII, and unlike the others even without case.

    A table whose name needs no change keeps it.
    """

    def simplify(name: str) -> str:
        unaccented = "".join(
            it for it in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(it)
        )
        return re.sub("[^a-z0-9_]+", "_", unaccented).strip("_")[:_MAX_ID_CHARACTERS] or "table"

    ids: dict[str, str] = {}
    taken = set()
    for name in sorted(tables, key=lambda name: (simplify(name) != name, name)):
        stem = simplify(name)
        ids[name] = next(it for it in chain([stem], (f"{stem}_{number}" for number in count(2))) if it not in taken)
        taken.add(ids[name])
    return ids
