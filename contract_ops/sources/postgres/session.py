"""One read-only snapshot of a database, for every table of an evaluation. libpq finds the user and the password."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import redact_error, server_setting
from contract_ops.sources.retry import TransientSourceError, longest_wait

with require_extra("PostgreSQL", "postgres"):
    from adbc_driver_manager import Error
    from adbc_driver_postgresql import StatementOptions, dbapi

DRIVER_ERRORS = (Error, OSError, pa.ArrowException)  # a stream reports its own through Arrow

_BATCH_BYTES = 4 * 1024 * 1024
_ADDRESS = {"host": "host", "port": "port", "dbname": "database"}
# How values are spelled must not depend on the role's settings. With row security off, a policy that would hide rows
# is an error instead.
_BEGIN = """BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
    SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 3;
    SET LOCAL standard_conforming_strings = on; SET LOCAL row_security = off; SET LOCAL lock_timeout = {wait}"""
_LOGIN = "set PGUSER and PGPASSWORD, or use ~/.pgpass"
_PASSING_STATES = ("08", "40", "53300", "55P03", "57P0", "25P03")  # connection, conflict, full, lock, shutdown, idle
_LOST = re.compile(
    "closed the connection|connection (to server|not open)|no connection|could not (receive|send)|EOF"
    "|terminating|shutting down|starting up|recovery|too many|slots",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"authenticat|password|pg_hba|role \".*\" (does not exist|is not permitted)")


def connection_string(server: Server) -> str:
    """Each value is quoted, so that none can add a setting of its own."""
    wait = math.ceil(longest_wait())
    values = {name: server_setting(server, key) for name, key in _ADDRESS.items()} | {
        "fallback_application_name": "contract-ops",
        "client_encoding": "UTF8",
        "connect_timeout": wait,
        "keepalives_idle": wait,  # so that a server that vanishes is noticed, while a slow query is left to run
        "keepalives_interval": math.ceil(wait / 3),
        "keepalives_count": 3,
    }
    escaped = {name: re.sub(r"['\\]", r"\\\g<0>", str(value)) for name, value in values.items()}
    return " ".join(f"{name}='{value}'" for name, value in escaped.items())


class PostgresSession:
    def __init__(self, address: str, tables: Sequence[str]) -> None:
        self.has_given_rows = False
        self._connection = dbapi.connect(address, autocommit=True)
        try:
            self._execute(_BEGIN.format(wait=round(longest_wait() * 1000)))
            for table in tables:
                self._lock(table)
        except BaseException:
            self.close()
            raise

    def _lock(self, table: str) -> None:
        """Before the snapshot is taken: a table that is truncated and reloaded after that would look empty in it."""
        try:
            self._execute(f"SAVEPOINT locking; LOCK TABLE {table} IN ACCESS SHARE MODE")
        except Error as error:
            if not (error.sqlstate or "").startswith(("42", "3F")):  # what is absent or forbidden is reported later
                raise
            self._execute("ROLLBACK TO locking")

    def _execute(self, statements: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.executescript(statements)

    def batches(self, query: str) -> Iterator[Any]:
        """A query that fails leaves the snapshot usable for the other tables."""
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

    def rows(self, query: str) -> list[dict[str, Any]]:
        return [row for batch in self.batches(query) for row in batch.to_pylist()]

    def close(self) -> None:
        with suppress(*DRIVER_ERRORS):
            self._connection.close()


def translate_error(error: Exception, origin: str, server: Server, table: Table) -> SourceError:
    text, state = str(error), getattr(error, "sqlstate", None) or ""
    reported = re.findall("(?:FATAL|ERROR): +(.*)", text) or re.findall("failed: (.*)", text)
    words = reported[0] if reported else text.strip().partition("\n")[0].rpartition("[libpq] ")[2]
    cause = redact_error(words, server, table)
    if "Failed to connect" in text:
        if _REFUSED.search(text):
            return SourceError(f"the login for {origin} was refused ({cause}); {_LOGIN}")
        if re.search("does not exist|permission denied|SSL|certificate|invalid", words):
            return SourceError(f"{origin} cannot be opened ({cause}); check the server's entry and the PG* variables")
        return TransientSourceError(
            f"the server of {origin} cannot be reached ({cause}); check its host and port, and that it is up"
        )
    if state == "55P03":
        return TransientSourceError(f"{origin} is locked ({cause}); check it when its writer has finished")
    if state.startswith(_PASSING_STATES) or (not state and _LOST.search(text)):
        return TransientSourceError(
            f"the connection was lost while {origin} was read ({cause}); check the server and the network"
        )
    if state == "42501":
        remedy = (
            "give the monitor's role BYPASSRLS" if "row-level" in words else "grant the monitor's role SELECT on it"
        )
        return SourceError(f"access to {origin} was refused ({cause}); {remedy}")
    if any(field.contains_classified for field in table.fields) and not state.startswith(("42", "25", "5")):
        cause = f"SQLSTATE {state or 'unknown'}; the details are withheld, as they may be classified"
    return SourceError(f"{origin} cannot be read ({cause}); try to select from it as the monitor's role")
