"""Copy what an evaluation needs of a table or view out of its snapshot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.locations import server_setting
from contract_ops.sources.model import Source
from contract_ops.sources.postgres.columns import DESCRIBE, EARLIEST, PostgresColumn
from contract_ops.sources.postgres.session import DRIVER_ERRORS, PostgresSession, connection_string, translate_error
from contract_ops.sources.resources import holdings_of
from contract_ops.sources.retry import TransientSourceError, with_retry
from contract_ops.sources.spool import TimeFilter, spool_selected

_RELATIONS = """SELECT pg_class.oid::int8 AS id, nspname::text AS schema, relname::text AS name
    FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(nspname) = lower({schema})"""


def read_postgres(source: Source, contract: Contract, table: Table, server: Server) -> None:
    shown = server.settings
    source.origin = f"{shown['schema']}.{table.physical_name} in the database {quote_value(shown['database'])}"
    holdings, address, schema = (
        holdings_of(source.connection),
        connection_string(server),
        str(server_setting(server, "schema")),
    )

    def attempt() -> None:
        session: PostgresSession | None = holdings.sessions.get(address)
        try:
            if session is None:
                names = (
                    _qualified(*name) for each in contract.tables for name in _spellings(schema, each.physical_name)
                )
                session = holdings.sessions[address] = PostgresSession(address, list(names))
                holdings.callback(session.close)
            _copy(source, session, schema, table.physical_name)
            session.has_given_rows = True
        except DRIVER_ERRORS as error:
            fault = translate_error(error, source.origin, server, table)
            if session and isinstance(fault, TransientSourceError):
                if session.has_given_rows:  # a new snapshot would not be the one that the other tables were read in
                    raise SourceError(str(fault)) from None
                holdings.sessions.pop(address).close()
            raise fault from None

    with_retry(attempt)


def _spellings(schema: str, name: str) -> list[tuple[str, str]]:
    """As written, and as PostgreSQL folds a name that is not quoted."""
    return list(dict.fromkeys((s, n) for s in (schema, schema.lower()) for n in (name, name.lower())))


def _qualified(schema: str, name: str) -> str:
    return f"{sql.identifier(schema)}.{sql.identifier(name)}"


def _copy(source: Source, session: PostgresSession, schema: str, name: str) -> None:
    ids = {
        (row["schema"], row["name"]): row["id"] for row in session.rows(_RELATIONS.format(schema=sql.literal(schema)))
    }
    found = next((each for each in _spellings(schema, name) if each in ids), None)
    if found is None:
        remedy = suggest_alternative(name, [other for _, other in ids]) if ids else "check the server's 'schema'"
        raise SourceError(f"there is no table {source.origin}; {remedy}")
    relation = _qualified(*found)
    columns = {row["name"]: PostgresColumn(**row) for row in session.rows(DESCRIBE.format(table=ids[found]))}
    if not columns:
        raise SourceError(f"{source.origin} has no columns; check the job that makes it")

    def scan(names: list[str], cut: TimeFilter | None) -> Iterator[Any]:
        values = ", ".join(f"{columns[each].selected} AS {sql.identifier(each)}" for each in names)
        return session.batches(f"SELECT {values} FROM {relation} WHERE {_condition(cut)}")

    def summarise(cut: TimeFilter) -> tuple[int, Any]:
        latest = f"max({sql.identifier(cut.column)})::{columns[cut.column].kind}"
        (batch,) = session.batches(f"SELECT count(*), {latest} FROM {relation} WHERE {_condition(cut)}")
        return batch[0][0].as_py(), batch[1][0]

    spool_selected(source, name, pa.schema([(each.name, each.arrow) for each in columns.values()]), scan, summarise)
    part = source.parts[-1]
    typed = (own.typed(source, part, held.sql) for own, held in zip(columns.values(), part.columns, strict=True))
    source.parts[-1] = replace(part, columns=tuple(typed))


def _condition(cut: TimeFilter | None) -> str:
    """A time that is null or minus infinity is in no window, and so is not early."""
    if cut is None:
        return "TRUE"
    column, edge = sql.identifier(cut.column), sql.literal(cut.boundary.isoformat())
    if cut.early:
        return f"{column} < {edge} AND {column} >= {EARLIEST}"
    return f"{column} >= {edge} OR {column} < {EARLIEST} OR {column} IS NULL"
