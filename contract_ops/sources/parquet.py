"""Read Parquet. Files with different schemas stay apart, so each is judged by its own types."""

from __future__ import annotations

from contract_ops import sql
from contract_ops.sources.parts import Column, File, Form, Part, Source, partition_columns, partition_keys


def read_parquet(source: Source, files: list[File]) -> None:
    schemas: dict[str, list[tuple[str, str, int]]] = {}
    query = f"SELECT file_name, name, duckdb_type, coalesce(num_children, 0) FROM parquet_schema({_paths(files)})"
    for path, *node in source.connection.execute(query).fetchall():
        schemas.setdefault(path, []).append(tuple(node))
    groups: dict[tuple[tuple[tuple[str, str, int], ...], tuple[str, ...]], list[File]] = {}
    for file in files:
        groups.setdefault((tuple(schemas[str(file.path)][1:]), partition_keys(file)), []).append(file)
    for (schema, _), group in groups.items():
        names = _top_level(schema)
        aliases = ", ".join(f"c{index}" for index in range(len(names)))
        scan = f"read_parquet({_paths(group)}, hive_partitioning = false) AS t({aliases})"
        types = source.connection.sql(f"FROM {scan}").types
        columns = [Column(name, f"c{index}", Form.NATIVE, types[index]) for index, name in enumerate(names)]
        index = "CAST(file_index AS BIGINT)"
        source.parts.append(
            Part(
                relation=scan,
                columns=(*columns, *partition_columns(group, index, names)),
                labels=tuple(file.label for file in group),
                file=index,
                row="file_row_number + 1",
                exact_types=True,
            )
        )


def _paths(files: list[File]) -> str:
    return sql.array(sql.exact_path(str(file.path)) for file in files)


def _top_level(schema: tuple[tuple[str, str, int], ...]) -> list[str]:
    """The names as written: DuckDB itself would rename the second of `id` and `ID`."""
    names, below = [], 0
    for name, _, children in schema:
        if below:
            below -= 1
        else:
            names.append(name)
        below += children
    return names
