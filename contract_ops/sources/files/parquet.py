"""Read Parquet. Files with different schemas stay apart, so each is judged by its own types."""

from __future__ import annotations

from contract_ops.common import sql
from contract_ops.sources.model import (
    ColumnForm,
    Source,
    SourceColumn,
    SourceFile,
    SourcePart,
    partition_columns,
    partition_keys,
)

_Node = tuple[str, str, int]


def read_parquet(source: Source, files: list[SourceFile]) -> None:
    schemas: dict[str, list[_Node]] = {}
    query = f"SELECT file_name, name, duckdb_type, coalesce(num_children, 0) FROM parquet_schema({_paths(files)})"
    for path, *node in source.connection.execute(query).fetchall():
        schemas.setdefault(path, []).append(tuple(node))
    groups: dict[object, list[SourceFile]] = {}
    for file in files:
        schema = tuple(schemas[str(file.path)][1:])
        groups.setdefault((schema, partition_keys(file), file.fetched_columns, file.schema_only), []).append(file)
    source.parts += [_part(source, group, _top_level(schemas[str(group[0].path)][1:])) for group in groups.values()]


def _part(source: Source, files: list[SourceFile], names: list[str]) -> SourcePart:
    aliases = [f"c{index}" for index in range(len(names))]
    scan = f"read_parquet({_paths(files)}, hive_partitioning = false) AS t({', '.join(aliases)})"
    types, fetched = source.connection.sql(f"FROM {scan}").types, files[0].fetched_columns
    columns = [
        SourceColumn(
            name,
            alias if fetched is None or name in fetched else f"(CASE WHEN FALSE THEN {alias} END)",
            ColumnForm.NATIVE,
            kind,
        )
        for name, alias, kind in zip(names, aliases, types, strict=True)
    ]
    index, row = "CAST(file_index AS BIGINT)", "file_row_number + 1"
    if files[0].schema_only:
        scan, index, row = f"(FROM {scan} WHERE FALSE)", "0", "0"
    return SourcePart(
        relation=scan,
        columns=(*columns, *partition_columns(files, index, names)),
        labels=tuple(file.label for file in files),
        file_index_sql=index,
        row_number_sql=row,
        exact_types=True,
    )


def _paths(files: list[SourceFile]) -> str:
    return sql.array(sql.escape_glob(str(file.path)) for file in files)


def _top_level(schema: list[_Node]) -> list[str]:
    """The names as written: DuckDB itself would rename the second of `id` and `ID`."""
    names, below = [], 0
    for name, _, children in schema:
        if below:
            below -= 1
        else:
            names.append(name)
        below += children
    return names
