"""Read Parquet files. Those with different schemas stay apart, so that each is evaluated by its own types."""

from __future__ import annotations

from typing import NamedTuple

from contract_ops.common import sql
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, SourcePart, partition_columns


class _SchemaElement(NamedTuple):
    """One element of a Parquet schema, which lists its tree depth first."""

    name: str
    duckdb_type: str
    child_count: int


def read_parquet(source: Source, files: list[SourceFile]) -> None:
    """Add Parquet files to the source, as one part for each group that DuckDB can scan together."""
    schemas = _read_schemas(source, files)
    groups: dict[object, list[SourceFile]] = {}
    for file in files:
        layout = (schemas[str(file.path)], file.partition_keys, file.fetched_columns, file.schema_only)
        groups.setdefault(layout, []).append(file)
    source.parts += [
        _make_part(source, group, _top_level_names(schemas[str(group[0].path)])) for group in groups.values()
    ]


def _read_schemas(source: Source, files: list[SourceFile]) -> dict[str, tuple[_SchemaElement, ...]]:
    """Return each file's schema by its path, without the root element, whose name depends on the writer."""
    query = f"SELECT file_name, name, duckdb_type, coalesce(num_children, 0) FROM parquet_schema({_paths_sql(files)})"
    elements_by_path: dict[str, list[_SchemaElement]] = {}
    for path, *element in source.connection.execute(query).fetchall():
        elements_by_path.setdefault(path, []).append(_SchemaElement(*element))
    return {path: tuple(elements[1:]) for path, elements in elements_by_path.items()}


def _make_part(source: Source, files: list[SourceFile], names: list[str]) -> SourcePart:
    """Return the part that scans files of one schema. A column that was not fetched has its type, but only nulls."""
    aliases = [f"c{index}" for index in range(len(names))]
    scan = (
        f"read_parquet({_paths_sql(files)}, hive_partitioning = false, can_have_nan = true) AS t({', '.join(aliases)})"
    )
    types = source.connection.sql(f"FROM {scan}").types
    fetched = files[0].fetched_columns
    columns = []
    for name, alias, duckdb_type in zip(names, aliases, types, strict=True):
        value_sql = alias if fetched is None or name in fetched else f"(CASE WHEN FALSE THEN {alias} END)"
        columns.append(SourceColumn(name, value_sql, ColumnForm.NATIVE, duckdb_type))
    if files[0].schema_only:
        scan = f"(FROM {scan} WHERE FALSE)"
        file_index_sql = row_number_sql = "0"
    else:
        file_index_sql = "CAST(file_index AS BIGINT)"
        row_number_sql = "file_row_number + 1"
    return SourcePart(
        relation=scan,
        columns=(*columns, *partition_columns(files, file_index_sql, names)),
        labels=tuple(file.label for file in files),
        file_index_sql=file_index_sql,
        row_number_sql=row_number_sql,
        exact_types=True,
    )


def _paths_sql(files: list[SourceFile]) -> str:
    """Return the files' paths as a SQL list."""
    return sql.array(sql.escape_glob(str(file.path)) for file in files)


def _top_level_names(schema: tuple[_SchemaElement, ...]) -> list[str]:
    """Return the columns' names as they were written. DuckDB itself would rename the second of `id` and `ID`."""
    names = []
    descendants_left = 0
    for element in schema:
        if descendants_left:
            descendants_left -= 1
        else:
            names.append(element.name)
        descendants_left += element.child_count
    return names
