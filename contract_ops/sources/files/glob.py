"""Find the files that a path, a folder or a glob stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.sources.model import SourceFile, normalize_name

SUFFIXES = {
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".psv", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
    "excel": (".xlsx", ".xlsm", ".xls", ".ods"),
    "avro": (".avro",),
    "duckdb": (".duckdb", ".ddb", ".db"),
}
TABLE_FORMATS = ("delta", "iceberg")
DELTA_LOG = "_delta_log"
WILDCARD = re.compile(r"[*?\[]")

_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip)$")  # only gzip is read, but none is passed over
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class DeltaFolderError(Exception):
    """A Delta table, whose folder also holds the rows that were deleted from it."""


def resolve_format(name: str) -> str:
    if name.lower() in TABLE_FORMATS:
        return name.lower()
    for form, suffixes in SUFFIXES.items():
        if name.lower() == form or f".{name.lower()}" in suffixes:
            return form
    raise SourceError(
        f"the format {quote_value(name)} cannot be read; {suggest_alternative(name, [*SUFFIXES, *TABLE_FORMATS])}"
    )


def format_from_suffix(path: Path) -> str | None:
    return next((form for form, suffixes in SUFFIXES.items() if _suffix(path) in suffixes), None)


def _suffix(path: Path) -> str:
    return Path(_COMPRESSED.sub("", path.name.lower())).suffix


def find_files(pattern: str, bases: Sequence[Path], form: str | None, declared: Sequence[str] = ()) -> list[SourceFile]:
    """The files under the first base that has any. Empty if none has."""
    given = Path(pattern.removeprefix("file://")).expanduser()
    for base in bases:
        if (base / given).exists():
            matches, fixed = [base / given], given if (base / given).is_dir() else given.parent
        else:
            wildcard = f"{given}/" if pattern.endswith("/") else str(given)  # a last slash matches only folders
            found = glob.glob(wildcard, root_dir=base, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
            matches = [base / match for match in found]
            first = next((i for i, part in enumerate(given.parts) if WILDCARD.search(part)), 0)
            fixed = Path(*given.parts[:first])
        root = base / fixed
        paths = {path for match in matches for path in _files_in(match, form)}
        wanted = sorted(path for path in paths if path == base / given or not is_bookkeeping(path.relative_to(root)))
        if wanted:
            return [_local_file(path, root, declared) for path in wanted]
    return []


def _local_file(path: Path, root: Path, declared: Sequence[str]) -> SourceFile:
    label, status = path.relative_to(root), path.stat()
    return SourceFile(
        path.absolute(), label.as_posix(), partitions_of(root, label, declared), status.st_size, file_version(status)
    )


def file_version(status: os.stat_result) -> str:
    """With the time of its inode's last change, which a writer cannot set back."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def partitions_of(root: Path, label: Path, declared: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    # A `key=value` folder above the glob may be no partition at all, so it counts only if it is declared.
    above = [(key, value) for key, value in _partitions(root) if normalize_name(key) in map(normalize_name, declared)]
    return tuple(dict([*above, *_partitions(label.parent)]).items())


def _files_in(path: Path, form: str | None) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / DELTA_LOG).is_dir():
        raise DeltaFolderError
    return [file for file in _walk(path) if is_data_file(file, form)]


def is_data_file(path: Path, form: str | None) -> bool:
    """Whether a file in a folder is part of the data."""
    return (
        format_from_suffix(path) is not None if form is None else format_from_suffix(path) == form or not _suffix(path)
    )


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, this follows links and fails on a folder that it may not read, so no partition goes missing."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if not is_bookkeeping(Path(entry.name)):
            yield from _walk(entry, (*above, real)) if entry.is_dir() else [entry]


def is_bookkeeping(relative: Path) -> bool:
    """Markers and unfinished files, such as `_SUCCESS`, `_temporary/`, `.part.crc` and Excel's `~$` locks."""
    return any(part.startswith(("_", ".", "~$")) and "=" not in part for part in relative.parts)


def mask_secret_partitions(label: str, secrets: set[str]) -> str:
    """A file's name for messages, without the values that its `key=value` folders give for classified fields."""
    return re.sub(
        "([^/=]+)=[^/]*/", lambda m: f"{m[1]}=*/" if normalize_name(unquote(m[1])) in secrets else m[0], label
    )


def _partitions(folder: Path) -> list[tuple[str, str | None]]:
    pairs = (part.partition("=") for part in folder.parts)
    return [
        (unquote(key), None if value in (_HIVE_NULL, "NULL", "") else unquote(value))
        for key, eq, value in pairs
        if key and eq
    ]
