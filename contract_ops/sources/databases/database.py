"""The interface that the module for one kind of database implements.

`Database` itself reads any database that SQLAlchemy has a dialect for, and leaves all the work to the engine. A
subclass overrides what its server does differently, and supplies the SQL that spares a run from fetching rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.common.privacy import describe_withheld
from contract_ops.contracts.model import Field, Server
from contract_ops.sources.databases.columns import Column, Kind, column_of_type
from contract_ops.sources.databases.faults import Fault, driver_error, fault_error
from contract_ops.sources.databases.rows import to_batch
from contract_ops.sources.locations import redact_error, server_setting
from contract_ops.sources.retry import request_timeout

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

    from contract_ops.common.settings import Settings
    from contract_ops.sources.databases.session import Session

_BATCH_CELLS = 200_000
_MAX_TAG_CHARACTERS = 200
_SECRET_IN_URL = re.compile(r"://[^:/@]*:(.*)@|(?:passw\w*|pwd|secret|token|key)(?:=|%3D)([^&;]+)", re.IGNORECASE)
_REFUSED_LOGIN_TEXT = re.compile("authenticat|password|login|access denied|credential", re.IGNORECASE)
_UNREACHABLE_TEXT = re.compile("refused|unreachable|resolve|not known|time(d )?out|(not|n't) connect", re.IGNORECASE)
# The logical types for which the engine finds two values of a kind equal exactly if the server does.
_COMPARABLE_TYPES: dict[Kind, tuple[str | None, ...]] = {
    Kind.INTEGER: ("integer", "number", None),
    Kind.DECIMAL: ("integer", "number"),
    Kind.TEXT: ("string", None),
    Kind.DATE: ("date",),
    Kind.LOCAL_TIME: ("timestamp",),
    Kind.INSTANT: ("timestamp",),
}


@dataclass(frozen=True)
class Target:
    """What to connect to, and on whose behalf. It has a `server`, a `url`, or both, and then the URL is the address."""

    settings: Settings
    contract_id: str
    time_limit: float  # seconds, for each statement
    server: Server | None = None
    url: str | None = None
    folder: Path = Path()  # of the contract, where a relative path is looked for first
    table_names: tuple[str, ...] = ()  # of those that will be read, for a server that has to lock them beforehand

    def __repr__(self) -> str:
        return f"Target({self.contract_id!r})"  # as the URL may hold a password

    @property
    def tag(self) -> str:
        """The contract's id in ASCII letters, digits and `_.:-` alone, so that it is safe in any quotes or comment."""
        return re.sub(r"[^\w.:-]", "_", self.contract_id, flags=re.ASCII)[:_MAX_TAG_CHARACTERS]

    @property
    def connect_timeout(self) -> float:
        """The seconds to wait for a connection or a lock."""
        return request_timeout(self.settings.source_timeout)

    def setting(self, key: str) -> str | None:
        """Return a value of the server's entry with its variables filled in, or None. Raises SourceError."""
        return server_setting(self.server, key)

    def port(self) -> int | None:
        """Return the port of the server's entry, if it has one. Raises SourceError."""
        port = self.setting("port")
        if port and not port.isdecimal():
            raise SourceError("the server's 'port' is not a number; correct it")
        return int(port) if port else None


class Database:
    """One database. Creating it connects to nothing."""

    sqlglot_dialect: ClassVar[str | None] = None
    has_exact_types: ClassVar[bool] = True  # whether a column can hold only values of its type
    remedies: ClassVar[dict[Fault, str]] = {}  # where the usual one can be bettered, as for `Fault.LOGIN`
    quotes = ('"', '"')  # around a name

    def __init__(self, target: Target) -> None:
        self.target = target
        self.scanned_bytes: int | None = None  # `fetch` adds to this, if the server says how much a query read

    # Connecting

    def url(self) -> URL:
        """Return SQLAlchemy's URL. Raises SourceError."""
        from sqlalchemy import make_url

        if self.target.url is None:
            return self.url_of_entry()
        with suppress(Exception):  # whose text would quote the URL
            url = make_url(self.target.url)
            if "@" not in (url.host or ""):  # that would be the end of a password, which errors would show as the host
                return url
        remedy = "write it as dialect://user@host/database, with an @ in a password as %40"
        raise SourceError(f"the database's URL cannot be read; {remedy}")

    def url_of_entry(self) -> URL:
        """Return the URL for the server's entry. Credentials come from the environment, and never from the entry.

        Each type of server overrides this. A database of any other type is reached only by a URL of its own.
        """
        raise NotImplementedError

    def address(self) -> str:
        """Return a text that is equal for two targets if one connection can read the tables of both."""
        return self.url().render_as_string(hide_password=False)

    def connect_arguments(self) -> dict[str, Any]:
        """Return the arguments for the driver's `connect`."""
        return {}

    def create_engine(self) -> Engine:
        """Return an engine that keeps no connection open."""
        from sqlalchemy import NullPool, create_engine

        engine = create_engine(self.url(), connect_args=self.connect_arguments(), poolclass=NullPool)
        if type(self) is Database:
            preparer = engine.dialect.identifier_preparer
            self.quotes = (preparer.initial_quote, preparer.final_quote)
        return engine

    def begin(self, connection: Connection) -> None:
        """Make a new connection read-only and limited in time, set its zone to UTC, and take a snapshot if it can."""
        with suppress(NotImplementedError):
            if "REPEATABLE READ" in connection.dialect.get_isolation_level_values(connection.connection):
                connection.execution_options(isolation_level="REPEATABLE READ")

    def connect(self) -> Session:
        """Open a session. Raises the driver's errors, for `explain`."""
        from contract_ops.sources.databases.session import AlchemySession

        return AlchemySession(self)

    # Tables and types

    @property
    def schema(self) -> str | None:
        """The schema in which tables are looked for, as SQLAlchemy's inspector takes it. None is the default one."""
        return self.target.setting("schema")

    def describe_origin(self, table_name: str) -> str:
        """Return how messages name a table. They show a variable's name, and never its value."""
        server = self.target.server
        return f"{table_name} on the server {quote_value(server.name)}" if server else table_name

    def quote(self, name: str) -> str:
        """Return a name as a quoted identifier."""
        opening, closing = self.quotes
        return opening + name.replace(closing, closing * 2) + closing

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns. Raises SourceError if there is no such table or view."""
        from sqlalchemy import inspect

        inspector, dialect = inspect(connection), connection.dialect

        def as_stored(reflected: str) -> str:
            is_normalized = getattr(dialect, "requires_name_normalize", False)
            return str(dialect.denormalize_name(reflected) if is_normalized else reflected)

        names = [*inspector.get_table_names(self.schema), *inspector.get_view_names(self.schema)]
        found = self.choose_table(name, names)
        columns = [
            self.column(as_stored(column["name"]), column["type"])
            for column in inspector.get_columns(found, self.schema)
        ]
        return ".".join(self.quote(as_stored(part)) for part in (self.schema, found) if part), columns

    def choose_table(self, name: str, names: Iterable[str]) -> str:
        """Return the table that has a name, or else the only one that has it in another case. Raises SourceError."""
        names = list(names)
        matches = [name] if name in names else [other for other in names if other.casefold() == name.casefold()]
        if len(matches) != 1:
            remedy = suggest_alternative(name, names) if names else "check the server's entry, and the role's rights"
            raise SourceError(f"there is no table {self.describe_origin(name)}; {remedy}")
        return matches[0]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for a type that SQLAlchemy has reflected."""
        return column_of_type(name, self.quote(name), reflected)

    # Fetching

    def fetch(self, connection: Connection, query: str, schema: Any) -> Iterator[Any]:
        """Yield a query's rows as Arrow batches, whose columns can be cast by position to the types of `schema`.

        Override it if the driver gives Arrow itself.
        """
        for rows in self.fetch_rows(connection, query, max(_BATCH_CELLS // len(schema), 1)):
            yield to_batch(rows, schema)

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows as the driver's Python values, so many at a time."""
        options = {"stream_results": True, "no_parameters": True, "max_row_buffer": size}
        yield from connection.exec_driver_sql(query, execution_options=options).partitions(size)

    # Errors

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error."""
        text = str(driver_error(error))
        if is_connecting:
            if _REFUSED_LOGIN_TEXT.search(text):
                return Fault.LOGIN
            return Fault.UNREACHABLE if _UNREACHABLE_TEXT.search(text) else Fault.MISCONFIGURED
        if getattr(error, "connection_invalidated", False) or isinstance(error, ConnectionError):
            return Fault.LOST
        return Fault.TIMEOUT if isinstance(error, TimeoutError) else Fault.OTHER

    def describe_cause(self, error: Exception) -> str:
        """Return the driver's or the server's own words for an error, without the statement."""
        return str(driver_error(error))

    def secrets(self) -> list[str]:
        """Return what a message must not show, besides the environment's variables that are named like secrets."""
        in_url = [secret for groups in _SECRET_IN_URL.findall(self.target.url or "") for secret in groups if secret]
        return [*in_url, *map(unquote, in_url)]

    def redacted_cause(self, error: Exception) -> str:
        """Return `describe_cause` as one short line without secrets. It may still quote data."""
        cause = self.describe_cause(error)
        for secret in self.secrets():
            cause = cause.replace(secret, "***")
        return redact_error(cause, self.target.server)

    def explain(self, error: Exception, origin: str, is_private: bool, is_connecting: bool = False) -> SourceError:
        """Return the SourceError for a driver's error. With `is_private`, no text that may quote data is passed on."""
        fault = self.classify(error, is_connecting)
        may_quote_private = is_private and fault is Fault.OTHER
        cause = describe_withheld(driver_error(error)) if may_quote_private else self.redacted_cause(error)
        return fault_error(fault, origin, cause, self.remedies.get(fault))

    # The SQL that lets the server summarise and compare rows. Where one gives None, the rows are fetched instead.

    def time_kind(self, column: Column, field: Field) -> Kind:
        """Return which kind of time a column holds for a date or timestamp field."""
        return column.kind

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time as a 64-bit integer of microseconds since 1970, rounded down.

        A time without a zone is read as UTC, and a date as its midnight. It is null for a value that is no valid time.
        """
        return None

    def unknown_time_sql(self, column: Column) -> str | None:
        """Return a condition for the values that the engine may read as a time although `microseconds_sql` is null."""
        return None

    def compare_time_sql(self, column: Column, field: Field, operator: str, moment: datetime) -> str:
        """Return a condition such as `column < moment`, in a form that indexes and partitions can answer.

        `moment` is in UTC, and is a midnight for a date. Where `microseconds_sql` is null, so may the condition be.
        """
        return f"{column.sql} {operator} {self.time_literal(column.kind, moment)}"

    def near_time_sql(self, column: Column, start: datetime, end: datetime) -> str | None:
        """Return a condition that every valid time of a period meets, if it is quicker than `compare_time_sql`."""
        return None

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a moment in UTC as a literal that can be compared with a column of a kind."""
        if kind is Kind.DATE:
            return f"DATE '{moment.date().isoformat()}'"
        return f"TIMESTAMP '{(moment if kind is Kind.INSTANT else moment.replace(tzinfo=None)).isoformat(' ')}'"

    def no_time_sql(self, column: Column, field: Field) -> str:
        """Return a condition for the rows on which `compare_time_sql` is null, or that hold no valid time."""
        return f"{column.sql} IS NULL"

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for the exact whole quotient of a 64-bit integer that is not negative."""
        return f"FLOOR(({dividend} - MOD({dividend}, {divisor})) / {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str | None:
        """Return SQL for a signed 64-bit hash of a row's values, which is never null and is the same in every session.

        It must change with any change of a value: of its case, of its last digit, from null, or to another column.
        """
        return None

    def sum_sql(self, row_hash: str) -> str:
        """Return SQL for the exact sum of some hashes, which must not overflow, as a number or as its digits."""
        return f"SUM(CAST({row_hash} AS DECIMAL(38, 0)))"

    def exact_text_sql(self, text: str) -> str | None:
        """Return SQL that is equal for two texts only if they have the same characters, whatever their collations."""
        return None

    def key_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL that is equal for two values exactly if the engine finds them equal, and null for a null.

        It may also be null for a value of the wrong type.
        """
        if field.type not in _COMPARABLE_TYPES.get(column.kind, ()):
            return None
        if column.kind is Kind.TEXT:
            return self.exact_text_sql(column.select_sql)
        if column.kind is Kind.LOCAL_TIME and field.timezone != "UTC":
            return None  # where the clocks go forward, two local times are one instant
        return column.sql if column.kind in (Kind.INTEGER, Kind.DECIMAL) else column.select_sql


@contextmanager
def open_cursor(connection: Connection, statement: str) -> Iterator[Any]:
    """Yield the driver's own cursor on a statement's result, for the methods that SQLAlchemy does not pass on."""
    cursor: Any = connection.connection.cursor()
    with closing(cursor):
        yield cursor.execute(statement)
