"""Read a table or view of a DuckDB file."""

from __future__ import annotations

from pathlib import Path

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart


def read_duckdb(source: Source, path: Path, schema: str | None, table: str) -> None:
    database = f"#{path.resolve()}"
    execute = source.connection.execute
    execute(f"ATTACH IF NOT EXISTS {sql.literal(str(path))} AS {sql.identifier(database)} (TYPE duckdb, READ_ONLY)")
    found = execute(
        "SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_catalog = ?", [database]
    ).fetchall()
    tables = {f"{in_schema}.{name}".casefold(): (in_schema, name, kind) for in_schema, name, kind in found}
    match = tables.get(f"{schema or 'main'}.{table}".casefold()) or tables.get(table.casefold())
    if match is None:
        names = [name if in_schema == (schema or "main") else f"{in_schema}.{name}" for in_schema, name, _ in found]
        raise SourceError(f"{source.origin} has no table {quote_value(table)}; {suggest_alternative(table, names)}")
    qualified, is_view = ".".join(map(sql.identifier, (database, *match[:2]))), match[2] == "VIEW"
    relation = source.connection.sql(f"FROM {qualified}")
    columns = [
        SourceColumn(name, f"c{i}", ColumnForm.NATIVE, relation.types[i]) for i, name in enumerate(relation.columns)
    ]
    source.parts.append(
        SourcePart(
            relation=f"{qualified} AS t({', '.join(column.sql for column in columns)})",
            columns=tuple(columns),
            labels=(match[1],),
            row_number_sql="row_number() OVER ()" if is_view else "rowid + 1",
            exact_types=True,
            should_materialize=is_view,
        )
    )
