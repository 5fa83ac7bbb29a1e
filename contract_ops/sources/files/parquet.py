"""Read Parquet files. Those with different schemas stay apart, so that each is evaluated by its own types."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import duckdb

from contract_ops.common import sql
from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS, YEARS_IN_NANOSECONDS, replace_leaves
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, SourcePart, partition_columns


class _SchemaElement(NamedTuple):
    """One element of a Parquet schema, which lists its tree depth first."""

    name: str
    duckdb_type: str
    child_count: int
    is_int96: bool
    is_wide_decimal: bool


class _Column(NamedTuple):
    """A column under the name that it was written with, as DuckDB itself would rename the second of `id` and `ID`."""

    name: str
    elements: list[_SchemaElement]  # its own, and then those of its members

    @property
    def has_int96(self) -> bool:
        """Whether it holds an INT96 timestamp at any depth."""
        return any(element.is_int96 for element in self.elements)

    @property
    def has_wide_decimal(self) -> bool:
        """Whether it holds, at any depth, a decimal that DuckDB would round to a double."""
        return any(element.is_wide_decimal for element in self.elements)


def read_parquet(source: Source, files: list[SourceFile]) -> None:
    """Add Parquet files to the source, as one part for each group that DuckDB can scan together."""
    schemas = _read_schemas(source, files)
    groups: dict[object, list[SourceFile]] = {}
    for file in files:
        layout = (schemas[str(file.path)], file.partition_keys, file.fetched_columns, file.schema_only)
        groups.setdefault(layout, []).append(file)
    source.parts += [_make_part(source, group, _list_columns(schemas[str(group[0].path)])) for group in groups.values()]


def _read_schemas(source: Source, files: list[SourceFile]) -> dict[str, tuple[_SchemaElement, ...]]:
    """Return each file's schema by its path, without the root element, whose name depends on the writer."""
    query = f"""SELECT file_name, name, duckdb_type, coalesce(num_children, 0), coalesce(type = 'INT96', FALSE),
        coalesce(duckdb_type = 'DOUBLE' AND precision > {MAX_DECIMAL_DIGITS}, FALSE)
        FROM parquet_schema({_paths_sql(files)})"""
    elements_by_path: dict[str, list[_SchemaElement]] = {}
    for path, *element in source.connection.execute(query).fetchall():
        elements_by_path.setdefault(path, []).append(_SchemaElement(*element))
    return {path: tuple(elements[1:]) for path, elements in elements_by_path.items()}


def _list_columns(schema: tuple[_SchemaElement, ...]) -> list[_Column]:
    """Divide a schema's elements among its top-level columns."""
    columns: list[_Column] = []
    descendants_left = 0
    for element in schema:
        if descendants_left:
            descendants_left -= 1
        else:
            columns.append(_Column(element.name, []))
        columns[-1].elements.append(element)
        descendants_left += element.child_count
    return columns


def _make_part(source: Source, files: list[SourceFile], stored: list[_Column]) -> SourcePart:
    """Return the part that scans files of one schema. A column that was not fetched has its type, but only nulls."""
    fetched = files[0].fetched_columns
    with_values = [index for index, column in enumerate(stored) if fetched is None or column.name in fetched]
    int96_as = "timestamp_ns" if _needs_int96_nanoseconds(source, files, stored, with_values) else "timestamp"
    scan = _scan_sql(files, len(stored), int96_as)
    types = source.connection.sql(f"FROM {scan}").types
    columns = [
        _to_source_column(column, f"c{index}" if index in with_values else f"(CASE WHEN FALSE THEN c{index} END)", kind)
        for index, (column, kind) in enumerate(zip(stored, types, strict=True))
    ]
    file_index_sql, row_number_sql = "CAST(file_index AS BIGINT)", "file_row_number + 1"
    if files[0].schema_only:
        scan = f"(FROM {scan} WHERE FALSE)"
        file_index_sql = row_number_sql = "0"
    part = SourcePart(
        relation=scan,
        columns=(*columns, *partition_columns(files, file_index_sql, [column.name for column in stored])),
        labels=tuple(file.label for file in files),
        file_index_sql=file_index_sql,
        row_number_sql=row_number_sql,
        exact_types=True,
        read_arrow_types=partial(_read_arrow_types, files, stored),
    )
    if wide := [index for index, column in enumerate(stored) if column.has_wide_decimal]:
        from contract_ops.sources.files.parquet_decimals import add_wide_decimals  # imports Arrow, which is slow

        return add_wide_decimals(source, part, files, wide)
    return part


def _scan_sql(files: list[SourceFile], column_count: int, int96_as: str) -> str:
    """Return SQL that reads the files, with columns named c0, c1 and so on.

    Most writers leave NaN out of their statistics, which DuckDB would otherwise trust.
    """
    aliases = ", ".join(f"c{index}" for index in range(column_count))
    options = f"hive_partitioning = false, can_have_nan = true, int96_as = {sql.literal(int96_as)}"
    return f"read_parquet({_paths_sql(files)}, {options}) AS t({aliases})"


def _paths_sql(files: list[SourceFile]) -> str:
    """Return the files' paths as a SQL list."""
    return sql.array(sql.escape_glob(str(file.path)) for file in files)


def _to_source_column(column: _Column, value_sql: str, duckdb_type: Any) -> SourceColumn:
    """Return a column as the engine sees it. An INT96 timestamp is an instant, though DuckDB gives it no zone."""
    as_read = SourceColumn(column.name, value_sql, ColumnForm.NATIVE, duckdb_type)
    if not column.has_int96:
        return as_read
    leaves = [element for element in column.elements if not element.child_count]
    instant = duckdb.sqltype("TIMESTAMPTZ_NS" if duckdb_type.id == "timestamp_ns" else "TIMESTAMPTZ")
    zoned_type = replace_leaves(duckdb_type, [instant if leaf.is_int96 else None for leaf in leaves])
    return replace(as_read, sql=f"CAST({value_sql} AS {zoned_type})", type=zoned_type)


def _needs_int96_nanoseconds(
    source: Source, files: list[SourceFile], stored: list[_Column], with_values: list[int]
) -> bool:
    """Scan the INT96 columns, and return whether any has digits below a microsecond and all fit in nanoseconds.

    INT96 holds both nanoseconds and the year 9999, and no type of DuckDB's does.
    """
    indexes = [index for index in with_values if stored[index].has_int96]
    if not indexes or files[0].schema_only or not all(stored[index].elements[0].is_int96 for index in indexes):
        return False
    scan = _scan_sql(files, len(stored), "struct")

    def any_value(predicate: str) -> bool:
        in_any_column = " OR ".join(predicate.format(f"c{index}") for index in indexes)
        return bool(source.connection.execute(f"SELECT 1 FROM {scan} WHERE {in_any_column} LIMIT 1").fetchall())

    return any_value("epoch_ns({}['time']) % 1000 <> 0") and not any_value(
        f"year({{}}['date']) NOT BETWEEN {YEARS_IN_NANOSECONDS}"
    )


def _read_arrow_types(files: list[SourceFile], stored: list[_Column]) -> dict[int, Any]:
    """Return the Arrow type of each column on which all the files agree. Arrow takes INT96 for a local time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        first, *others = (pq.read_schema(file.path).types for file in files)
    except (pa.ArrowException, OSError):  # DuckDB reads some files that Arrow refuses
        return {}
    return {
        index: first[index]
        for index, column in enumerate(stored)
        if not column.has_int96 and all(types[index] == first[index] for types in others)
    }
