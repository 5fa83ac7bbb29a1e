"""Hold one read-only snapshot of a database for all the tables of an evaluation, and explain the driver's errors.

The contract gives the address. libpq finds the user and the password.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.privacy import WITHHELD
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import redact_error, server_setting
from contract_ops.sources.retry import TransientSourceError, request_timeout

with require_extra("PostgreSQL", "postgres"):
    from adbc_driver_manager import Error
    from adbc_driver_postgresql import StatementOptions, dbapi

DRIVER_ERRORS = (Error, OSError, pa.ArrowException)  # a stream reports its errors through Arrow

_BATCH_BYTES = 4 * 1024 * 1024
_KEEPALIVE_PROBES = 3
# How values are spelled must not depend on the role's settings. With row security off, a policy that would hide rows
# is an error instead.
_BEGIN_SQL = """BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 3;
    SET LOCAL standard_conforming_strings = on; SET LOCAL row_security = off; SET LOCAL lock_timeout = {milliseconds}"""

# SQLSTATE codes, and the prefixes of their classes.
_LOCK_TIMEOUT_STATE = "55P03"
_NO_PRIVILEGE_STATE = "42501"
_ABSENT_OR_FORBIDDEN_STATES = ("42", "3F")
_TRANSIENT_STATES = ("08", "40", "53300", "57P0", "25P03")  # connection, conflict, too many clients, shutdown, idle
# About rights, the connection, the transaction or the server, so they quote no data.
_STATES_WITHOUT_VALUES = (_NO_PRIVILEGE_STATE, "08", "25", "40", "53", "55", "57")

_LOST_CONNECTION_TEXT = re.compile(
    "closed the connection|connection (to server|not open)|no connection|could not (receive|send)|EOF"
    "|terminating|shutting down|starting up|recovery|too many|slots",
    re.IGNORECASE,
)
_REFUSED_LOGIN_TEXT = re.compile(r"authenticat|password|pg_hba|role \".*\" (does not exist|is not permitted)")
_MISCONFIGURED_TEXT = re.compile("does not exist|permission denied|SSL|certificate|invalid")


def connection_string(server: Server, timeout: float) -> str:
    """Return libpq's connection string for a server. Each value is quoted, so that none can add a setting."""
    seconds = math.ceil(request_timeout(timeout))
    parameters = {
        "host": server_setting(server, "host"),
        "port": server_setting(server, "port"),
        "dbname": server_setting(server, "database"),
        "fallback_application_name": "contract-ops",
        "client_encoding": "UTF8",
        "connect_timeout": seconds,
        "keepalives_idle": seconds,  # so that a server that vanishes is noticed, while a slow query is left to run
        "keepalives_interval": math.ceil(seconds / _KEEPALIVE_PROBES),
        "keepalives_count": _KEEPALIVE_PROBES,
    }
    escaped = {name: re.sub(r"['\\]", r"\\\g<0>", str(value)) for name, value in parameters.items()}
    return " ".join(f"{name}='{value}'" for name, value in escaped.items())


class PostgresSession:
    """A read-only transaction that sees one snapshot, and holds a share lock on `tables` until it is closed."""

    def __init__(self, address: str, tables: Sequence[str], timeout: float) -> None:
        self.has_read_a_table = False
        self._connection = dbapi.connect(address, autocommit=True)
        try:
            self._execute(_BEGIN_SQL.format(milliseconds=round(request_timeout(timeout) * 1000)))
            for table in tables:
                self._lock_table(table)
        except BaseException:
            self.close()
            raise

    def fetch_batches(self, query: str) -> Iterator[Any]:
        """Yield a query's result as Arrow batches. A query that fails leaves the snapshot usable for other tables."""
        self._execute("SAVEPOINT reading")
        try:
            with self._connection.cursor() as cursor:
                cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(_BATCH_BYTES)})
                cursor.execute(query)
                yield from cursor.fetch_record_batch()
        except DRIVER_ERRORS:
            with suppress(*DRIVER_ERRORS):
                self._execute("ROLLBACK TO reading")
            raise

    def fetch_rows(self, query: str) -> list[dict[str, Any]]:
        """Return a query's rows, each as a dictionary by column name."""
        return [row for batch in self.fetch_batches(query) for row in batch.to_pylist()]

    def close(self) -> None:
        """End the transaction and its locks. This never raises, even if the connection is lost."""
        with suppress(*DRIVER_ERRORS):
            self._connection.close()

    def _lock_table(self, table: str) -> None:
        """Lock a table before the snapshot is taken, as one that is truncated and reloaded later would look empty."""
        try:
            self._execute(f"SAVEPOINT locking; LOCK TABLE {table} IN ACCESS SHARE MODE")
        except Error as error:
            if not (error.sqlstate or "").startswith(_ABSENT_OR_FORBIDDEN_STATES):  # those are reported when it is read
                raise
            self._execute("ROLLBACK TO locking")

    def _execute(self, statements: str) -> None:
        """Run statements that return no rows."""
        with self._connection.cursor() as cursor:
            cursor.executescript(statements)


def translate_error(error: Exception, origin: str, server: Server, table: Table) -> SourceError:
    """Return the SourceError for an error of the driver, which is transient if a retry may help."""
    text = str(error)
    state = getattr(error, "sqlstate", None) or ""
    reason = _extract_reason(text)
    cause = redact_error(reason, server)
    if "Failed to connect" in text:
        return _connect_error(text, reason, origin, cause)
    if table.has_private_values and not state.startswith(_STATES_WITHOUT_VALUES):
        cause = f"SQLSTATE {state or 'unknown'}; {WITHHELD}"
    if state == _LOCK_TIMEOUT_STATE:
        return TransientSourceError(f"{origin} is locked ({cause}); check it when its writer has finished")
    if _is_lost_connection(state, text):
        remedy = "check the server and the network"
        return TransientSourceError(f"the connection was lost while {origin} was read ({cause}); {remedy}")
    if state == _NO_PRIVILEGE_STATE:
        by_row_security = "row-level" in reason
        remedy = "give the monitor's role BYPASSRLS" if by_row_security else "grant the monitor's role SELECT on it"
        return SourceError(f"access to {origin} was refused ({cause}); {remedy}")
    return SourceError(f"{origin} cannot be read ({cause}); try to select from it as the monitor's role")


def _extract_reason(text: str) -> str:
    """Return the server's or libpq's own reason from the driver's error text."""
    reasons: list[str] = re.findall("(?:FATAL|ERROR): +(.*)", text) or re.findall("failed: (.*)", text)
    if reasons:
        return reasons[0]
    first_line = text.strip().partition("\n")[0]
    return first_line.rpartition("[libpq] ")[2]


def _is_lost_connection(state: str, text: str) -> bool:
    """Return whether an error ended the connection or its transaction. Without a SQLSTATE, only its text can tell."""
    return state.startswith(_TRANSIENT_STATES) if state else bool(_LOST_CONNECTION_TEXT.search(text))


def _connect_error(text: str, reason: str, origin: str, cause: str) -> SourceError:
    """Return the SourceError for a connection that could not be made."""
    if _REFUSED_LOGIN_TEXT.search(text):
        return SourceError(f"the login for {origin} was refused ({cause}); set PGUSER and PGPASSWORD, or use ~/.pgpass")
    if _MISCONFIGURED_TEXT.search(reason):
        return SourceError(f"{origin} cannot be opened ({cause}); check the server's entry and the PG* variables")
    remedy = "check its host and port, and that it is up"
    return TransientSourceError(f"the server of {origin} cannot be reached ({cause}); {remedy}")
