"""Write a query's rows as one file, in the format that the file's name gives."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection, Error

from contract_ops.common import progress, sql
from contract_ops.common.atomic_files import disk_full_error, is_disk_full
from contract_ops.common.errors import ContractOpsError

_COPY_OPTIONS_BY_SUFFIX = {
    ".parquet": "FORMAT parquet",
    ".csv": "FORMAT csv, HEADER",
    ".tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
    ".json": "FORMAT json, ARRAY",
}


def check_format(path: Path) -> None:
    """Raise `ContractOpsError` unless the path's name ends in a format that can be written."""
    if _format_suffix(path) not in _COPY_OPTIONS_BY_SUFFIX or path.name.lower().endswith(".parquet.gz"):
        raise ContractOpsError(
            f"{path} cannot be written; end its name in one of: {', '.join(_COPY_OPTIONS_BY_SUFFIX)}"
        )


def check_no_overlap(accepted: Path, rejected: Path, *inputs: Path) -> None:
    """Raise `ContractOpsError` if the two outputs are the same file, or if either is one of the inputs."""
    outputs = [accepted.resolve(), rejected.resolve()]
    all_paths = [*outputs, *(path.resolve() for path in inputs)]
    for output in outputs:
        if all_paths.count(output) > 1:
            raise ContractOpsError(
                f"{output} would be overwritten; give each output a name of its own, outside the input"
            )


def is_delimited(path: Path) -> bool:
    """Return whether the path names a CSV or TSV file. Raises if it names no format that can be written."""
    check_format(path)
    return _format_suffix(path) in (".csv", ".tsv")


def is_parquet(path: Path) -> bool:
    """Return whether the path names a Parquet file."""
    return _format_suffix(path) == ".parquet"


def write_batches(schema: Any, batches: Iterable[Any], partial: Path, destination: Path) -> None:
    """Write Arrow batches as Parquet to `partial`, a temporary file that the caller will move to `destination`."""
    import pyarrow.parquet as pq

    try:
        with progress.step(f"writing {destination.name}"), pq.ParquetWriter(partial, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full_error(destination) from None
        raise


def write_query(connection: DuckDBPyConnection, query: str, partial: Path, destination: Path) -> None:
    """Write a query's rows to `partial`, a temporary file that the caller will move to `destination`.

    The name of `destination` chooses the format and the compression, and is the one that messages show.
    """
    check_format(destination)
    options = _COPY_OPTIONS_BY_SUFFIX[_format_suffix(destination)]
    if destination.suffix.lower() == ".gz":
        options += ", COMPRESSION gzip"
    try:
        with progress.step(f"writing {destination.name}"):
            connection.execute(f"COPY ({query}) TO {sql.literal(str(partial))} ({options}, USE_TMP_FILE false)")
    except Error as error:
        if is_disk_full(error) and partial.name in str(error):
            raise disk_full_error(destination) from None
        raise


def _format_suffix(path: Path) -> str:
    """Return the suffix that names the file's format, in lower case: `.csv` for `orders.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
