"""Read Trino, through its own Python client.

The contract gives the address. The login is `TRINO_USER`, with `TRINO_PASSWORD` or with a JWT in `TRINO_ACCESS_TOKEN`.
"""

from __future__ import annotations

import getpass
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, ClassVar
from urllib.parse import quote_plus, unquote_plus

import pyarrow as pa
import requests
from sqlalchemy import URL, Connection
from trino import constants
from trino.auth import BasicAuthentication, JWTAuthentication
from trino.exceptions import HttpError, TrinoConnectionError, TrinoQueryError

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Field
from contract_ops.sources.databases.columns import TIME_KINDS, Column, Kind
from contract_ops.sources.databases.database import Database, Target
from contract_ops.sources.databases.faults import Fault, driver_error
from contract_ops.sources.databases.trino_types import describe_column

_FAULTS_BY_NAME = {
    **dict.fromkeys(("CATALOG_NOT_FOUND", "SCHEMA_NOT_FOUND", "INVALID_SESSION_PROPERTY"), Fault.MISCONFIGURED),
    **dict.fromkeys(("SERVER_STARTING_UP", "NO_NODES_AVAILABLE", "QUERY_QUEUE_FULL"), Fault.UNREACHABLE),
    **dict.fromkeys(("SERVER_SHUTTING_DOWN", "REMOTE_HOST_GONE", "TOO_MANY_REQUESTS_FAILED"), Fault.LOST),
    **dict.fromkeys(("PAGE_TRANSPORT_TIMEOUT", "REMOTE_TASK_MISMATCH", "ABANDONED_QUERY"), Fault.LOST),
    "EXCEEDED_TIME_LIMIT": Fault.TIMEOUT,
    "PERMISSION_DENIED": Fault.FORBIDDEN,
}
_MIN_REQUEST_SECONDS = 10  # as the server holds a request for some seconds while it waits for rows


class _TransactionHeaders(requests.Session):
    """An HTTP session that stays in the transaction which a statement began. The client's own are never read-only."""

    transaction_id: str | None = None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send a request in the current transaction, and note one that the response begins."""
        if self.transaction_id and constants.HEADER_TRANSACTION in request.headers:
            request.headers[constants.HEADER_TRANSACTION] = self.transaction_id
        response = super().send(request, **options)
        self.transaction_id = response.headers.get(constants.HEADER_STARTED_TRANSACTION, self.transaction_id)
        return response


class Trino(Database):
    """A schema in one of a Trino cluster's catalogs."""

    sqlglot_dialect = "trino"
    remedies: ClassVar = {
        Fault.LOGIN: "set TRINO_USER, with TRINO_PASSWORD or TRINO_ACCESS_TOKEN",
        Fault.MISCONFIGURED: "check the server's entry, and for a private certificate set REQUESTS_CA_BUNDLE",
    }

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._http = _TransactionHeaders()

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's host, port, catalog and schema. The host may begin with `https://`."""
        scheme, _, host = (self.target.setting("host") or "").rstrip("/").rpartition("://")
        database = "/".join(quote_plus(self.target.setting(key) or "") for key in ("catalog", "schema"))
        query = {"http_scheme": scheme} if scheme else {}
        return URL.create("trino", host=host, port=self.target.port(), database=database, query=query)

    def connect_arguments(self) -> dict[str, Any]:
        """Return the session's settings, and the credentials that the URL lacks. Credentials go only over TLS."""
        url, target = self.url(), self.target
        options = {name: str(value) for name, value in url.query.items()}
        self._http.verify = json.loads(options.get("verify", "true"))
        limit = {"query_max_run_time": f"{math.ceil(target.time_limit * 1000)}ms"}
        has_own_login = bool(url.password or options.keys() & {"access_token", "cert", "externalAuthentication"})
        login = {} if has_own_login else _find_login(url.username)
        usual_scheme = "https" if has_own_login or "auth" in login else None
        return login | {
            "http_scheme": options.get("http_scheme", usual_scheme),
            "http_session": self._http,
            "source": "contract-ops",
            "client_tags": [*json.loads(options.get("client_tags", "[]")), target.tag],
            "session_properties": json.loads(options.get("session_properties", "{}")) | limit,
            "timezone": "UTC",
            "request_timeout": (target.connect_timeout, max(target.connect_timeout, _MIN_REQUEST_SECONDS)),
        }

    def begin(self, connection: Connection) -> None:
        """Try the address and the login, as the client sends nothing until the first statement."""
        connection.exec_driver_sql("SELECT 1").all()

    @property
    def schema(self) -> str | None:
        """The entry's schema, or else the URL's, in the lower case that Trino gives every name."""
        in_url = unquote_plus((self.url().database or "").partition("/")[2])
        return (self.target.setting("schema") or in_url).lower() or None

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns."""
        if self.schema is None:
            raise SourceError("the URL names no schema; write it as trino://user@host:port/catalog/schema")
        catalog = unquote_plus((self.url().database or "").partition("/")[0])
        schema = f"{self.quote(catalog)}.{self.quote(self.schema)}"
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(f"SHOW TABLES FROM {schema}")
            relation = f"{schema}.{self.quote(self.choose_table(name, (row[0] for row in cursor.fetchall())))}"
            cursor.execute(f"SELECT * FROM {relation} LIMIT 0")  # as SHOW COLUMNS does not quote a row's field names
            cursor.fetchall()
            return relation, [self.column(column[0], column[1]) for column in cursor.description]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for a type as the server writes it."""
        return describe_column(name, self.quote(name), reflected)

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows. If the caller stops early, closing the cursor cancels the query."""
        with self._read_only_transaction(connection), closing(connection.connection.cursor()) as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(size):
                yield rows
            statistics = cursor.stats  # a connector that reads no files has only the second
            scanned = statistics.get("physicalInputBytes") or statistics.get("processedBytes", 0)
            self.scanned_bytes = (self.scanned_bytes or 0) + scanned

    @contextmanager
    def _read_only_transaction(self, connection: Connection) -> Iterator[None]:
        """Run the block in a transaction of its own, as Trino ends one at its first error or after minutes of rest."""
        connection.exec_driver_sql("START TRANSACTION READ ONLY").close()
        try:
            yield
        finally:
            with suppress(Exception):
                connection.exec_driver_sql("ROLLBACK").close()
            self._http.transaction_id = None

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by its name or its HTTP status."""
        cause = driver_error(error)
        if isinstance(cause, TrinoQueryError):
            return _FAULTS_BY_NAME.get(cause.error_name or "", Fault.OTHER)
        if re.match("error 40[13]", str(cause)):
            return Fault.LOGIN
        if is_connecting and re.search("SSL|TLS|^error 4", str(cause)):
            return Fault.MISCONFIGURED
        if isinstance(cause, TrinoConnectionError | HttpError | requests.RequestException):
            return Fault.UNREACHABLE if is_connecting else Fault.LOST
        return super().classify(error, is_connecting)

    def describe_cause(self, error: Exception) -> str:
        """Return the server's message, or the client's."""
        cause = driver_error(error)
        return cause.message if isinstance(cause, TrinoQueryError) else super().describe_cause(error)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds. Trino's functions stop at milliseconds, so those come from its text."""
        if column.kind not in TIME_KINDS:
            return None
        if column.kind is Kind.DATE:
            return f"(date_diff('day', DATE '1970-01-01', {column.sql}) * 86400000000)"
        in_utc = f"at_timezone({column.sql}, 'UTC')" if column.kind is Kind.INSTANT else column.sql
        seconds = f"date_diff('second', TIMESTAMP '1970-01-01 00:00:00', date_trunc('second', {in_utc}))"
        fraction = f"rpad(coalesce(split_part({column.select_sql}, '.', 2), ''), 6, '0')"
        return f"({seconds} * 1000000 + CAST({fraction} AS BIGINT))"

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a quotient of integers, which is whole."""
        return f"({dividend} / {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the xxHash of a JSON array of a row's values as texts."""
        texts = [
            f"to_hex({column.sql})" if column.arrow_type == pa.binary() else f"CAST({column.select_sql} AS VARCHAR)"
            for column in columns
        ]
        # A constructor takes at most 254 arguments.
        arrays = " || ".join(f"ARRAY[{', '.join(texts[start : start + 200])}]" for start in range(0, len(texts), 200))
        return f"from_big_endian_64(xxhash64(to_utf8(json_format(CAST({arrays} AS JSON)))))"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL for a text's bytes. A connector may hand a join of texts to a server that has collations."""
        return f"to_utf8({text})"


def _find_login(user: str | None) -> dict[str, Any]:
    """Return the client's arguments for the login in the environment. Without any, the user is the system's."""
    user = user or os.environ.get("TRINO_USER")
    if token := os.environ.get("TRINO_ACCESS_TOKEN"):
        return {"user": user, "auth": JWTAuthentication(token)}
    user = user or getpass.getuser()
    if password := os.environ.get("TRINO_PASSWORD"):
        return {"user": user, "auth": BasicAuthentication(user, password)}
    return {"user": user}
