"""Read a table or view of a DuckDB file."""

from __future__ import annotations

from pathlib import Path

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quoted, suggestion
from contract_ops.sources.model import Column, Form, Part, Source


def read_duckdb(source: Source, path: Path, schema: str | None, table: str) -> None:
    database = f"#{path.resolve()}"
    execute = source.connection.execute
    execute(f"ATTACH IF NOT EXISTS {sql.literal(str(path))} AS {sql.name(database)} (TYPE duckdb, READ_ONLY)")
    found = execute(
        "SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_catalog = ?", [database]
    ).fetchall()
    tables = {f"{in_schema}.{name}".casefold(): (in_schema, name, kind) for in_schema, name, kind in found}
    match = tables.get(f"{schema or 'main'}.{table}".casefold()) or tables.get(table.casefold())
    if match is None:
        names = [name if in_schema == (schema or "main") else f"{in_schema}.{name}" for in_schema, name, _ in found]
        raise SourceError(f"{source.origin} has no table {quoted(table)}; {suggestion(table, names)}")
    qualified, is_view = ".".join(map(sql.name, (database, *match[:2]))), match[2] == "VIEW"
    relation = source.connection.sql(f"FROM {qualified}")
    columns = [Column(name, f"c{i}", Form.NATIVE, relation.types[i]) for i, name in enumerate(relation.columns)]
    source.parts.append(
        Part(
            relation=f"{qualified} AS t({', '.join(column.sql for column in columns)})",
            columns=tuple(columns),
            labels=(match[1],),
            row="row_number() OVER ()" if is_view else "rowid + 1",
            exact_types=True,
            slow=is_view,
        )
    )
