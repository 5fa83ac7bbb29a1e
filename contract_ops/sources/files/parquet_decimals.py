"""Read the Parquet decimals of more than 38 digits, such as BigQuery's BIGNUMERIC, which DuckDB would round."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from contract_ops.common.errors import SourceError
from contract_ops.sources.arrow_types import readable_type, with_wide_numbers
from contract_ops.sources.model import Source, SourceFile, SourcePart


def add_wide_decimals(source: Source, part: SourcePart, files: list[SourceFile], indexes: list[int]) -> SourcePart:
    """Return the part with these columns read by Arrow instead, and joined to its rows by position.

    Raises SourceError if Arrow cannot read a file.
    """
    with _open(files[0]) as first:
        fields = [first.schema_arrow.field(index) for index in indexes]
    schema = pa.schema([(f"w{index}", readable_type(field.type)) for index, field in zip(indexes, fields, strict=True)])
    table = source.stage("FROM incoming", schema.empty_table())
    names = [field.name for field in fields]
    for file in files:
        if not file.schema_only and any(_is_needed(source, file, name) for name in names):
            for rows in _read_columns(source, file, names, schema):
                source.connection.from_arrow(rows).insert_into(table)

    columns = list(part.columns)
    for index, field, staged_type in zip(indexes, fields, source.connection.sql(f"FROM {table}").types, strict=True):
        columns[index] = replace(
            columns[index],
            sql=f"w{index}",
            type=with_wide_numbers(staged_type, field.type),
            stored_type=f"DECIMAL({field.type.precision},{field.type.scale})" if not field.type.num_fields else None,
        )
    return replace(part, relation=f"{part.relation} POSITIONAL JOIN {table}", columns=tuple(columns))


def _is_needed(source: Source, file: SourceFile, name: str) -> bool:
    """Return whether a column's values are wanted, and are in the file as it was fetched."""
    return source.selection.needs_column(name) and (file.fetched_columns is None or name in file.fetched_columns)


def _read_columns(source: Source, file: SourceFile, names: list[str], schema: Any) -> Iterator[Any]:
    """Yield some columns of a file in batches of this schema, with nulls for those that are not needed."""
    needed = [name for name in names if _is_needed(source, file, name)]
    with _open(file) as parquet:
        for batch in parquet.iter_batches(columns=needed):
            arrays = [batch[name] if name in needed else pa.nulls(len(batch)) for name in names]
            yield pa.table(arrays, schema.names).cast(schema)


@contextmanager
def _open(file: SourceFile) -> Iterator[Any]:
    """Open a Parquet file, and raise Arrow's errors in the block as SourceError."""
    try:
        with pq.ParquetFile(file.path) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, KeyError):  # the last is for two columns of one name
        problem = f"the decimals of more than 38 digits in {file.label} cannot be read"
        raise SourceError(f"{problem}; check that the file is whole, and that they have at most 76") from None
