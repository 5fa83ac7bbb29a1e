"""Read a table or view of a DuckDB file."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import duckdb

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart
from contract_ops.sources.retry import TransientSourceError, with_retry

_LIST_TABLES = "SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_catalog = ?"


class _TableEntry(NamedTuple):
    """A table or view, as the database lists it."""

    schema: str
    name: str
    type: str


def read_duckdb(source: Source, path: Path, schema: str | None, table_name: str) -> None:
    """Attach a DuckDB file read-only, and add one of its tables or views to the source."""
    database = f"#{path.resolve()}"
    with_retry(lambda: _attach(source, path, database), source.context.timeout)
    entry = _find_table(source, database, schema or "main", table_name)
    qualified_name = ".".join(map(sql.identifier, (database, entry.schema, entry.name)))
    is_view = entry.type == "VIEW"
    relation = source.connection.sql(f"FROM {qualified_name}")
    columns = [
        SourceColumn(name, f"c{index}", ColumnForm.NATIVE, relation.types[index])
        for index, name in enumerate(relation.columns)
    ]
    source.parts.append(
        SourcePart(
            relation=f"{qualified_name} AS t({', '.join(column.sql for column in columns)})",
            columns=tuple(columns),
            labels=(entry.name,),
            row_number_sql="row_number() OVER ()" if is_view else "rowid + 1",
            exact_types=True,
            should_materialize=is_view,
        )
    )


def _attach(source: Source, path: Path, database: str) -> None:
    """Attach a file read-only. Raises TransientSourceError while another process, such as dbt, is writing to it."""
    try:
        source.connection.execute(
            f"ATTACH IF NOT EXISTS {sql.literal(str(path))} AS {sql.identifier(database)} (TYPE duckdb, READ_ONLY)"
        )
    except duckdb.IOException as error:
        if "Could not set lock" not in str(error):
            raise
        raise TransientSourceError(f"{source.origin} is locked by a process that writes to it, such as dbt") from None


def _find_table(source: Source, database: str, schema: str, table_name: str) -> _TableEntry:
    """Return the table of that name, in any case. The name may include its own schema. Raises SourceError."""
    entries = [_TableEntry(*row) for row in source.connection.execute(_LIST_TABLES, [database]).fetchall()]
    by_name = {f"{entry.schema}.{entry.name}".casefold(): entry for entry in entries}
    if found := by_name.get(f"{schema}.{table_name}".casefold()) or by_name.get(table_name.casefold()):
        return found
    names = [entry.name if entry.schema == schema else f"{entry.schema}.{entry.name}" for entry in entries]
    remedy = suggest_alternative(table_name, names)
    raise SourceError(f"{source.origin} has no table {quote_value(table_name)}; {remedy}")
