"""Find the local files that a path, a folder or a glob stands for, and what their names say about them."""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.sources.model import SourceFile, normalize_name

_FINE_TICK_NANOSECONDS = 20 * 10**6  # a kernel's timer ticks at least every 16 ms
_COARSE_TICK_NANOSECONDS = 2 * 10**9  # of a file system that keeps whole seconds

SUFFIXES_BY_FORMAT = {
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".psv", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
    "excel": (".xlsx", ".xlsm", ".xls", ".ods"),
    "avro": (".avro",),
    "duckdb": (".duckdb", ".ddb", ".db"),
}
LAKEHOUSE_FORMATS = ("delta", "iceberg")
DELTA_LOG = "_delta_log"
WILDCARD = re.compile(r"[*?\[]")

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip)$")  # only gzip is read, but none is passed over
_NULL_PARTITION_VALUES = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


class DeltaFolderError(Exception):
    """A folder is a Delta table. Its files must not be read directly, as they also hold deleted rows."""


def resolve_format(name: str) -> str:
    """Return the format that a server's `format` stands for, such as `json` for `ndjson`. Raises SourceError."""
    lowered = name.lower()
    if lowered in LAKEHOUSE_FORMATS:
        return lowered
    for file_format, suffixes in SUFFIXES_BY_FORMAT.items():
        if lowered == file_format or f".{lowered}" in suffixes:
            return file_format
    remedy = suggest_alternative(name, [*SUFFIXES_BY_FORMAT, *LAKEHOUSE_FORMATS])
    raise SourceError(f"the format {quote_value(name)} cannot be read; {remedy}")


def format_from_suffix(path: Path) -> str | None:
    """Return the format that a file's extension shows, or None if it shows none."""
    suffix = _data_suffix(path)
    return next((file_format for file_format, suffixes in SUFFIXES_BY_FORMAT.items() if suffix in suffixes), None)


def find_files(
    pattern: str, base_folders: Sequence[Path], file_format: str | None, declared_columns: Sequence[str] = ()
) -> list[SourceFile]:
    """Return the files that a pattern matches under the first base folder that has any, sorted by path.

    Raises DeltaFolderError if it matches a Delta table.
    """
    given = Path(pattern.removeprefix("file://")).expanduser()
    for base in base_folders:
        root, matches = _match_pattern(base, given, only_folders=pattern.endswith("/"))
        paths = {path for match in matches for path in _data_files_in(match, file_format)}
        # A file that is named outright is read whatever its name.
        wanted = sorted(path for path in paths if path == base / given or not is_bookkeeping(path.relative_to(root)))
        if wanted:
            return [_describe_file(path, root, declared_columns) for path in wanted]
    return []


def file_version(status: os.stat_result) -> str:
    """Return a text that changes whenever a file does. It includes the inode's time, which a writer cannot set back."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def wait_for_next_tick(files: Sequence[SourceFile]) -> None:
    """Wait until no local file can be rewritten and keep its version, which takes no time unless one is very new.

    A file system's clock advances in ticks. What is read after the wait includes every write of the listed tick.
    """
    changed_at = max(int(file.version.rpartition(":")[2]) for file in files)
    tick = _COARSE_TICK_NANOSECONDS if changed_at % 10**9 == 0 else _FINE_TICK_NANOSECONDS
    remaining = changed_at + tick - time.time_ns()
    if remaining > 0:
        time.sleep(min(remaining, tick) / 10**9)


def parse_partitions(
    root: Path, relative_path: Path, declared_columns: Sequence[str]
) -> tuple[tuple[str, str | None], ...]:
    """Return the keys and values of the `key=value` folders above a file.

    Such a folder in `root` may be no partition at all, so it counts only if its key is a declared column.
    """
    in_root = [
        (key, value)
        for key, value in _key_value_folders(root)
        if normalize_name(key) in map(normalize_name, declared_columns)
    ]
    return tuple(dict([*in_root, *_key_value_folders(relative_path.parent)]).items())


def is_data_file(path: Path, file_format: str | None) -> bool:
    """Return whether a file in a folder is part of the data. One without an extension is, if the format is stated."""
    if file_format is None:
        return format_from_suffix(path) is not None
    return format_from_suffix(path) == file_format or not _data_suffix(path)


def is_bookkeeping(relative_path: Path) -> bool:
    """Return whether a path is a marker or unfinished work, such as `_SUCCESS`, `_temporary/` or Excel's `~$` lock."""
    return any(part.startswith(("_", ".", "~$")) and "=" not in part for part in relative_path.parts)


def _data_suffix(path: Path) -> str:
    """Return a file's extension in lower case, passing over that of any compression."""
    return Path(_COMPRESSION_SUFFIX.sub("", path.name.lower())).suffix


def _match_pattern(base: Path, given: Path, only_folders: bool) -> tuple[Path, list[Path]]:
    """Return the folder that labels are relative to, and the files and folders that a path or glob matches."""
    path = base / given
    if path.exists():
        return (path if path.is_dir() else base / given.parent), [path]
    wildcard = f"{given}/" if only_folders else str(given)
    matches = glob.glob(wildcard, root_dir=base, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    first_wildcard = next((index for index, part in enumerate(given.parts) if WILDCARD.search(part)), 0)
    return base / Path(*given.parts[:first_wildcard]), [base / match for match in matches]


def _data_files_in(path: Path, file_format: str | None) -> list[Path]:
    """Return the data files in a folder and below it, or the path itself if it is a file."""
    if not path.is_dir():
        return [path]
    if (path / DELTA_LOG).is_dir():
        raise DeltaFolderError
    return [file for file in _walk(path) if is_data_file(file, file_format)]


def _walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files in a folder and below it, except bookkeeping.

    Unlike `rglob`, this follows links and fails on a folder that it may not read, so no partition goes missing.
    """
    real_folder = folder.resolve()
    if real_folder in ancestors:  # a link that leads in a circle
        return
    for entry in folder.iterdir():
        if is_bookkeeping(Path(entry.name)):
            continue
        if entry.is_dir():
            yield from _walk(entry, (*ancestors, real_folder))
        else:
            yield entry


def _describe_file(path: Path, root: Path, declared_columns: Sequence[str]) -> SourceFile:
    """Return a local file's label, partitions, size and version."""
    relative_path = path.relative_to(root)
    status = path.stat()
    partitions = parse_partitions(root, relative_path, declared_columns)
    return SourceFile(path.absolute(), relative_path.as_posix(), partitions, status.st_size, file_version(status))


def _key_value_folders(folder: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the key and value of each part of a path that reads `key=value`."""
    for part in folder.parts:
        key, equals_sign, value = part.partition("=")
        if key and equals_sign:
            yield unquote(key), None if value in _NULL_PARTITION_VALUES else unquote(value)
