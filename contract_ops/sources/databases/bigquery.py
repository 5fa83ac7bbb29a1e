"""Read BigQuery, through Google's own client, in Arrow, and within the run's allowance of bytes billed.

The contract names the project and the dataset. The login is Google's application default credentials.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from typing import Any, ClassVar

import pyarrow as pa
from google.api_core import exceptions
from google.auth import exceptions as login_errors
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigquery import DEFAULT_RETRY, Client, DatasetReference, QueryJobConfig
from sqlalchemy import URL, Connection

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Field
from contract_ops.sources.databases.columns import (
    SIGNED_INTEGER_TYPES,
    TIME_KINDS,
    Column,
    Kind,
    decimal_column,
    from_json_text,
    from_number_text,
)
from contract_ops.sources.databases.database import Database, Target
from contract_ops.sources.databases.faults import Fault, driver_error
from contract_ops.sources.databases.pool import Pool, find_shared_pool

_EMULATOR_VARIABLE = "BIGQUERY_EMULATOR_HOST"  # which the client reads too
_MAX_LABEL_CHARACTERS = 63
# By the API's names for the types.
_PLAIN_TYPES = {
    "INTEGER": (Kind.INTEGER, pa.int64()),
    "FLOAT": (Kind.OTHER, pa.float64()),
    "NUMERIC": (Kind.DECIMAL, pa.decimal128(38, 9)),
    "BIGNUMERIC": (Kind.OTHER, pa.decimal256(76, 38)),
    "BOOLEAN": (Kind.OTHER, pa.bool_()),
    "STRING": (Kind.TEXT, pa.string()),
    "BYTES": (Kind.OTHER, pa.binary()),
    "DATE": (Kind.DATE, pa.date32()),
    "TIME": (Kind.OTHER, pa.time64("us")),
    "DATETIME": (Kind.LOCAL_TIME, pa.timestamp("us")),
    "TIMESTAMP": (Kind.INSTANT, pa.timestamp("us", "UTC")),
}
_API_NAMES = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
_FAULTS_BY_REASON = {
    **dict.fromkeys(("notFound", "billingNotEnabled", "accessNotConfigured"), Fault.MISCONFIGURED),
    **dict.fromkeys(("backendError", "jobBackendError", "rateLimitExceeded", "jobRateLimitExceeded"), Fault.LOST),
    "accessDenied": Fault.FORBIDDEN,
    "bytesBilledLimitExceeded": Fault.TOO_COSTLY,
    "timeout": Fault.TIMEOUT,
}


class BigQuery(Database):
    """A dataset in BigQuery."""

    sqlglot_dialect = "bigquery"
    remedies: ClassVar = {
        Fault.LOGIN: "set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login",
        Fault.MISCONFIGURED: "check the server's 'project' and 'dataset'",
        Fault.UNREACHABLE: "check the network",
        Fault.FORBIDDEN: "grant the monitor BigQuery Data Viewer on the dataset, and BigQuery Job User on the project",
    }

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._pool = find_shared_pool() or Pool(target.settings)  # which counts the run's bytes billed
        self._retry = DEFAULT_RETRY.with_timeout(target.connect_timeout)
        self._may_use_storage_api = True

    def url(self) -> URL:
        """Return the URL. Unless it names credentials, it tells the dialect to take our client."""
        url = super().url()
        has_credentials = any(name.startswith("credentials") for name in url.query)
        return url if has_credentials else url.update_query_dict({"user_supplied_client": "true"})

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's project and dataset."""
        return URL.create("bigquery", host=self.target.setting("project"), database=self.target.setting("dataset"))

    def connect_arguments(self) -> dict[str, Any]:
        """Return a client whose jobs run in `GOOGLE_CLOUD_PROJECT`, or else in the data's own project."""
        url = self.url()
        arguments: dict[str, Any] = {"prefer_bqstorage_client": False}
        if "user_supplied_client" in url.query:
            credentials = AnonymousCredentials() if _EMULATOR_VARIABLE in os.environ else None  # type: ignore[no-untyped-call]
            project = os.environ.get("GOOGLE_CLOUD_PROJECT") or url.host
            location = url.normalized_query.get("location", [None])[0]
            arguments["client"] = Client(project, credentials, location=location)
        return arguments

    def begin(self, connection: Connection) -> None:
        """Try the login and the dataset, as the client sends nothing until it is used."""
        client = _client_of(connection)
        list(client.list_tables(self._dataset(client), max_results=1, **self._request_options))

    @property
    def schema(self) -> str | None:
        """The entry's dataset, or else the URL's."""
        return self.target.setting("dataset") or self.url().database

    @property
    def _request_options(self) -> dict[str, Any]:
        """The limits on a request to the API, without which the client waits and retries for ten minutes or more."""
        return {"retry": self._retry, "timeout": self.target.connect_timeout}

    def _dataset(self, client: Client) -> DatasetReference:
        """Return the dataset in which tables are looked for. Raises SourceError."""
        if not self.schema:
            raise SourceError("the URL names no dataset; write it as bigquery://project/dataset")
        return DatasetReference(self.url().host or client.project, self.schema)

    def quote(self, name: str) -> str:
        """Return a name in backticks."""
        return "`" + re.sub(r"[`\\]", r"\\\g<0>", name) + "`"

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns. Nothing is billed for it."""
        client = _client_of(connection)
        dataset = self._dataset(client)
        try:
            table = client.get_table(dataset.table(name), **self._request_options)
        except exceptions.NotFound:
            names = (table.table_id for table in client.list_tables(dataset, **self._request_options))
            table = client.get_table(dataset.table(self.choose_table(name, names)), **self._request_options)
        relation = ".".join(map(self.quote, (table.project, table.dataset_id, table.table_id)))
        if any(field.name.lower() == table.table_id.lower() for field in table.schema):
            relation = f"(SELECT * FROM {relation})"  # or that name would mean the whole row
        return relation, [self.column(field.name, field) for field in table.schema]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for one of the client's `SchemaField`s."""
        sql, type_name, arrow_type = self.quote(name), _type_name(reflected), _to_arrow_type(reflected)
        if reflected.mode == "REPEATED" or type_name in ("RECORD", "JSON"):
            if arrow_type is not None:
                return Column(name, sql, Kind.OTHER, arrow_type, sql)
            as_json = f"IF({sql} IS NULL, NULL, TO_JSON_STRING({sql}))"
            return Column(
                name, sql, Kind.OTHER, pa.string(), as_json, convert=from_json_text, synonyms=("LIST", "STRUCT")
            )
        if type_name == "NUMERIC" and reflected.precision:
            return decimal_column(name, sql, reflected.precision, reflected.scale)
        as_text = Column(name, sql, Kind.OTHER, pa.string(), f"CAST({sql} AS STRING)")
        if type_name == "BIGNUMERIC":  # whose largest values have one digit more than Arrow's
            size = f"({reflected.precision},{reflected.scale or 0})" if reflected.precision else ""
            return replace(as_text, stored_type=f"DECIMAL{size}", convert=from_number_text)
        if arrow_type is None:
            return replace(as_text, select_sql=f"ST_ASTEXT({sql})") if type_name == "GEOGRAPHY" else as_text
        stored_type = f"VARCHAR({reflected.max_length})" if type_name == "STRING" and reflected.max_length else None
        synonyms = SIGNED_INTEGER_TYPES if type_name == "INTEGER" else ()
        return Column(name, sql, *_PLAIN_TYPES[type_name], sql, stored_type, synonyms=synonyms)

    def fetch(self, connection: Connection, query: str, schema: Any) -> Iterator[Any]:
        """Yield a query's rows from the Storage Read API, or from the slower REST API if the login may not use that."""
        client = _client_of(connection)
        job, rows = self._run(client, query)
        if self._may_use_storage_api and rows.total_rows and (storage := open_storage_client(client)):
            with storage:
                batches = iter(rows.to_arrow_iterable(storage, timeout=self.target.time_limit))
                try:
                    first = list(islice(batches, 1))
                except exceptions.PermissionDenied:
                    self._may_use_storage_api, rows = False, self._wait_for(job)
                else:
                    yield from chain(first, batches)
                    return
        yield from rows.to_arrow_iterable()

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows as Python values, a page at a time."""
        _, rows = self._run(_client_of(connection), query)
        for page in rows.pages:
            yield [row.values() for row in page]

    def _run(self, client: Client, query: str) -> tuple[Any, Any]:
        """Return a query's finished job and its rows. BigQuery refuses it, free of charge, if it costs too much."""
        target = self.target
        config = QueryJobConfig(
            default_dataset=self._dataset(client),
            labels={"contract-ops": re.sub("[^a-z0-9_-]", "_", target.tag.lower())[:_MAX_LABEL_CHARACTERS]},
            job_timeout_ms=math.ceil(target.time_limit * 1000),
            maximum_bytes_billed=max(target.settings.max_bytes_billed - self._pool.billed_bytes, 1),  # 0 is no limit
        )
        job = client.query(query, config, job_retry=None, **self._request_options)
        rows = self._wait_for(job)
        self._pool.billed_bytes += job.total_bytes_billed or 0
        self.scanned_bytes = (self.scanned_bytes or 0) + (job.total_bytes_processed or 0)
        return job, rows

    def _wait_for(self, job: Any) -> Any:
        """Return a job's rows once it has finished."""
        return job.result(
            retry=self._retry, job_retry=None, timeout=self.target.time_limit + self.target.connect_timeout
        )

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by the reason that the API gives."""
        cause = _unwrap(error)
        details = next(iter(getattr(cause, "errors", None) or ()), None)
        reason = details.get("reason") if isinstance(details, dict) else None
        if "Job timed out" in str(cause) or isinstance(cause, TimeoutError):
            return Fault.TIMEOUT
        if isinstance(
            cause, login_errors.DefaultCredentialsError | login_errors.RefreshError | exceptions.Unauthorized
        ):
            return Fault.LOGIN
        fault = _FAULTS_BY_REASON.get(reason or "")
        is_of_network = isinstance(cause, OSError | login_errors.TransportError | exceptions.ServerError)
        if fault is Fault.LOST or (fault is None and is_of_network):
            return Fault.UNREACHABLE if is_connecting else Fault.LOST
        return fault or super().classify(error, is_connecting)

    def describe_cause(self, error: Exception) -> str:
        """Return the API's own message, without the request and the statement."""
        cause = _unwrap(error)
        details = next(iter(getattr(cause, "errors", None) or ()), None)
        return str(details.get("message", cause) if isinstance(details, dict) else cause)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds."""
        if column.kind not in TIME_KINDS:
            return None
        return f"UNIX_MICROS({column.sql if column.kind is Kind.INSTANT else f'TIMESTAMP({column.sql})'})"

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a literal. A time without a zone is a `DATETIME`, which cannot be compared with a `TIMESTAMP`."""
        literal = super().time_literal(kind, moment)
        return literal.replace("TIMESTAMP", "DATETIME") if kind is Kind.LOCAL_TIME else literal

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a whole quotient."""
        return f"DIV({dividend}, {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the fingerprint of a row's values as JSON."""
        members = ", ".join(f"{column.select_sql} AS c{index}" for index, column in enumerate(columns))
        return f"FARM_FINGERPRINT(TO_JSON_STRING(STRUCT({members})))"

    def sum_sql(self, row_hash: str) -> str:
        """Return SQL for a sum in the widest decimal."""
        return f"SUM(CAST({row_hash} AS BIGNUMERIC))"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL for a text's bytes, which have no collation."""
        return f"CAST({text} AS BYTES)"


def open_storage_client(client: Client) -> Any:
    """Return a client of the Storage Read API with the same login. An emulator's address for it is not known."""
    return None if _EMULATOR_VARIABLE in os.environ else client._ensure_bqstorage_client()


def _client_of(connection: Connection) -> Client:
    """Return Google's client behind a connection, where the dialect itself finds it."""
    driver: Any = connection.connection.driver_connection
    client: Client = driver._client
    return client


def _unwrap(error: Exception) -> Exception:
    """Return the error behind SQLAlchemy's, or behind the last of the client's retries."""
    cause = driver_error(error)
    return cause.cause if isinstance(cause, exceptions.RetryError) and cause.cause else cause


def _type_name(field: Any) -> str:
    """Return the API's name for the type of a field or of its items."""
    return str(_API_NAMES.get(field.field_type, field.field_type))


def _to_arrow_type(field: Any) -> Any:
    """Return the Arrow type in which a field arrives, or None if it holds JSON, a geography, an interval or a range."""
    if _type_name(field) == "RECORD":
        members = [(member.name, _to_arrow_type(member)) for member in field.fields]
        item = pa.struct(members) if all(member is not None for _, member in members) else None
    else:
        _, item = _PLAIN_TYPES.get(_type_name(field), (None, None))
    return pa.list_(item) if item is not None and field.mode == "REPEATED" else item
