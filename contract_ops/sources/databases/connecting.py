"""Find the `Database` for a contract's server or for a URL, and open a session on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Server
from contract_ops.sources.databases.database import Database, Target
from contract_ops.sources.databases.registry import find_kind, find_url, kind_of_url
from contract_ops.sources.databases.session import Session, explain_errors
from contract_ops.sources.locations import raise_if_unusable
from contract_ops.sources.retry import with_retry


def database_of_server(
    contract: Contract, server: Server, settings: Settings, time_limit: float | None = None
) -> Database | None:
    """Return the database that a server is, or None if it is not read as one. Raises SourceError.

    `time_limit` is in seconds for each statement, and by default the setting `query_timeout`.
    """
    kind = find_kind(contract, server, settings)
    if kind is None:
        return None
    raise_if_unusable(server)
    target = Target(
        settings,
        contract.id,
        time_limit or settings.query_timeout,
        server,
        find_url(contract, server, settings),
        contract.path.parent,
        tuple(table.physical_name for table in contract.tables),
    )
    return kind.load()(target)


def database_of_url(url: str, tag: str, settings: Settings, time_limit: float | None = None) -> Database:
    """Return the database at a SQLAlchemy URL. `tag` stands in for a contract's id. Raises SourceError."""
    return kind_of_url(url).load()(Target(settings, tag, time_limit or settings.query_timeout, url=url))


def connect(database: Database, origin: str) -> Session:
    """Make one attempt to open a session. Raises SourceError, in which `origin` names what was to be read."""
    with explain_errors(database, origin, is_private=False, is_connecting=True):
        return database.connect()


@contextmanager
def open_session(database: Database, origin: str) -> Iterator[Session]:
    """Yield a session of its own, waiting for a server that is down. Wrap its queries in `explain_errors`."""
    with closing(with_retry(lambda: connect(database, origin), database.target.settings.source_timeout)) as session:
        yield session
