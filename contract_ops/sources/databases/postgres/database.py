"""Read PostgreSQL through its ADBC driver, which gives Arrow.

The contract gives the address. libpq finds the user and the password.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.common.privacy import WITHHELD
from contract_ops.contracts.model import Field
from contract_ops.sources.databases.columns import TIME_KINDS, Column, Kind
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.faults import Fault, fault_error
from contract_ops.sources.databases.postgres.session import PostgresSession
from contract_ops.sources.locations import redact_error

_KEEPALIVE_PROBES = 3
# By SQLSTATE code, or by the prefix of its class.
_FAULTS_BY_STATE = {
    "55P03": Fault.LOCKED,
    "57014": Fault.TIMEOUT,
    "42501": Fault.FORBIDDEN,
    **dict.fromkeys(("08", "40", "53300", "57P0", "25P03"), Fault.LOST),  # conflict, too many clients, shutdown, idle
}
_STATES_WITHOUT_VALUES = ("25", "53", "55", "57")  # about the transaction or the server, so they quote no data
_LOST_CONNECTION_TEXT = re.compile(
    "closed the connection|connection (to server|not open)|no connection|could not (receive|send)|EOF"
    "|terminating|shutting down|starting up|recovery|too many|slots",
    re.IGNORECASE,
)
_REFUSED_LOGIN_TEXT = re.compile(r"authenticat|password|pg_hba|role \".*\" (does not exist|is not permitted)")
_MISCONFIGURED_TEXT = re.compile("does not exist|permission denied|SSL|certificate|invalid")


class Postgres(Database):
    """A database on a PostgreSQL server."""

    sqlglot_dialect = "postgres"
    remedies: ClassVar = {
        Fault.LOGIN: "set PGUSER and PGPASSWORD, or use ~/.pgpass",
        Fault.MISCONFIGURED: "check the server's entry and the PG* variables",
    }

    def address(self) -> str:
        """Return libpq's connection string. Each value is quoted, so that none can add a setting."""
        seconds = math.ceil(self.target.connect_timeout)
        parameters = {
            "fallback_application_name": "contract-ops",
            "client_encoding": "UTF8",
            "connect_timeout": seconds,
            "keepalives_idle": seconds,  # so that a server that vanishes is noticed, while a slow query is left to run
            "keepalives_interval": math.ceil(seconds / _KEEPALIVE_PROBES),
            "keepalives_count": _KEEPALIVE_PROBES,
            **self._locate(),
        }
        given = {name: str(value) for name, value in parameters.items() if value is not None}
        escaped = {name: re.sub(r"['\\]", r"\\\g<0>", value) for name, value in given.items()}
        return " ".join(f"{name}='{value}'" for name, value in escaped.items())

    def connect(self) -> PostgresSession:
        """Open a session."""
        return PostgresSession(self)

    @property
    def schema(self) -> str:
        """The schema in which tables are looked for."""
        return self.target.setting("schema") or "public"

    def describe_origin(self, table_name: str) -> str:
        """Return how messages name a table."""
        if self.target.server is None:
            return table_name
        entry = self.target.server.settings
        return f"{entry['schema']}.{table_name} in the database {quote_value(entry['database'])}"

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error. Without a SQLSTATE, only its text can tell."""
        text = str(error)
        if "Failed to connect" in text:
            if _REFUSED_LOGIN_TEXT.search(text):
                return Fault.LOGIN
            return Fault.MISCONFIGURED if _MISCONFIGURED_TEXT.search(self.describe_cause(error)) else Fault.UNREACHABLE
        if state := _state_of(error):
            return next((fault for prefix, fault in _FAULTS_BY_STATE.items() if state.startswith(prefix)), Fault.OTHER)
        if "due to statement timeout" in text:
            return Fault.TIMEOUT
        return Fault.LOST if _LOST_CONNECTION_TEXT.search(text) else Fault.OTHER

    def describe_cause(self, error: Exception) -> str:
        """Return the server's or libpq's own reason from the driver's error text."""
        text = str(error)
        reasons: list[str] = re.findall("(?:FATAL|ERROR): +(.*)", text) or re.findall("failed: (.*)", text)
        return reasons[0] if reasons else text.strip().partition("\n")[0].rpartition("[libpq] ")[2]

    def explain(self, error: Exception, origin: str, is_private: bool, is_connecting: bool = False) -> SourceError:
        """Return the SourceError for an error of the driver, with its SQLSTATE where its text is withheld."""
        fault, state, reason = self.classify(error, is_connecting), _state_of(error), self.describe_cause(error)
        if fault is Fault.FORBIDDEN and "row-level" in reason:
            cause = redact_error(reason, self.target.server)
            return fault_error(fault, origin, cause, "give the monitor's role BYPASSRLS")
        if fault is Fault.FORBIDDEN and "for schema" in reason:
            cause = redact_error(reason, self.target.server)
            return fault_error(fault, origin, cause, "grant the monitor's role USAGE on the schema")
        if fault is Fault.OTHER and is_private and not state.startswith(_STATES_WITHOUT_VALUES):
            return fault_error(fault, origin, f"SQLSTATE {state or 'unknown'}; {WITHHELD}")
        return super().explain(error, origin, is_private=False, is_connecting=is_connecting)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds. Its seconds are taken apart, as a float cannot hold all the digits."""
        if column.kind not in TIME_KINDS:
            return None
        sql = column.sql
        microseconds = f"date_part('epoch', {sql})::int8 * 1000000"
        if column.kind is not Kind.DATE:
            seconds = f"date_part('epoch', date_trunc('second', {sql}))::int8"
            microseconds = f"{seconds} * 1000000 + date_part('microseconds', {sql})::int8 % 1000000"
        return f"CASE WHEN {sql} >= '0001-01-01' AND {sql} < '10000-01-01' THEN {microseconds} END"

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a literal, which takes the type of the column that it is compared with."""
        return super().time_literal(kind, moment).partition(" ")[2]

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a whole quotient."""
        return f"({dividend} / {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the hash of a row's text, whose spelling the session fixes."""
        return f"""hashtextextended(ROW({", ".join(column.sql for column in columns)})::text COLLATE "C", 0)"""

    def sum_sql(self, row_hash: str) -> str:
        """Return SQL for the digits of a sum."""
        return f"sum({row_hash})::text"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL that compares a text byte by byte."""
        return f'({text} COLLATE "C")'

    def _locate(self) -> dict[str, object]:
        """Return libpq's parameters for the URL, or else for the server's entry."""
        if self.target.url is None:
            setting = self.target.setting
            return {"host": setting("host"), "port": setting("port"), "dbname": setting("database")}
        url = self.url()
        login = {"user": url.username, "password": url.password}
        return {"host": url.host, "port": url.port, "dbname": url.database, **login, **url.query}


def _state_of(error: Exception) -> str:
    """Return an error's SQLSTATE, or an empty text."""
    return getattr(error, "sqlstate", None) or ""
