"""Write a query's rows as one file, in the format of its name."""

from __future__ import annotations

from pathlib import Path

from duckdb import DuckDBPyConnection, Error

from contract_ops.common import progress, sql
from contract_ops.common.atomic_files import disk_full_error, is_disk_full
from contract_ops.common.errors import ContractOpsError

_OPTIONS = {
    ".parquet": "FORMAT parquet",
    ".csv": "FORMAT csv, HEADER",
    ".tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
    ".json": "FORMAT json, ARRAY",
}


def suffix_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _OPTIONS or path.name.lower().endswith(".parquet.gz"):
        raise ContractOpsError(f"{path} cannot be written; end its name in one of: {', '.join(_OPTIONS)}")
    return suffix


def is_delimited(path: Path) -> bool:
    return suffix_of(path) in (".csv", ".tsv")


def copy(connection: DuckDBPyConnection, query: str, partial: Path, named: Path) -> None:
    options = _OPTIONS[suffix_of(named)] + (", COMPRESSION gzip" if named.suffix.lower() == ".gz" else "")
    try:
        with progress.step(f"writing {named.name}"):
            connection.execute(f"COPY ({query}) TO {sql.literal(str(partial))} ({options}, USE_TMP_FILE false)")
    except Error as error:
        raise disk_full_error(named) if is_disk_full(error) and partial.name in str(error) else error from None
