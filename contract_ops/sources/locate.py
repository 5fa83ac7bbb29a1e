"""Find the files that a path, a folder or a glob stands for."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from contract_ops.errors import SourceError
from contract_ops.phrases import quoted, suggestion
from contract_ops.sources.parts import File, folded

SUFFIXES = {
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".psv", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
    "excel": (".xlsx", ".xlsm", ".xls", ".ods"),
    "avro": (".avro",),
    "duckdb": (".duckdb", ".ddb", ".db"),
}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip)$")  # only gzip is read, but none is passed over
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def format_named(name: str) -> str:
    for form, suffixes in SUFFIXES.items():
        if name.lower() == form or f".{name.lower()}" in suffixes:
            return form
    raise SourceError(f"the format {quoted(name)} cannot be read; {suggestion(name, SUFFIXES)}")


def format_of(path: Path) -> str | None:
    return next((form for form, suffixes in SUFFIXES.items() if _suffix(path) in suffixes), None)


def _suffix(path: Path) -> str:
    return Path(_COMPRESSED.sub("", path.name.lower())).suffix


def find_files(pattern: str, bases: Sequence[Path], form: str | None, declared: Sequence[str] = ()) -> list[File]:
    """The files under the first base that has any. Empty if none has."""
    given = Path(pattern.removeprefix("file://")).expanduser()
    for base in bases:
        if (base / given).exists():
            matches, fixed = [base / given], given if (base / given).is_dir() else given.parent
        else:
            wildcard = f"{given}/" if pattern.endswith("/") else str(given)  # a last slash matches only folders
            found = glob.glob(wildcard, root_dir=base, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
            matches = [base / match for match in found]
            first = next((i for i, part in enumerate(given.parts) if re.search(r"[*?\[]", part)), 0)
            fixed = Path(*given.parts[:first])
        root = base / fixed
        paths = {path for match in matches for path in _files_in(match, form)}
        wanted = sorted(path for path in paths if path == base / given or not _is_bookkeeping(path.relative_to(root)))
        if wanted:
            # A `key=value` folder above the glob may be no partition at all, so it counts only if it is declared.
            names = set(map(folded, declared))
            above = [(key, value) for key, value in _partitions(root) if folded(key) in names]
            labels = [path.relative_to(root) for path in wanted]
            return [
                File(path.absolute(), label.as_posix(), tuple(dict([*above, *_partitions(label.parent)]).items()))
                for path, label in zip(wanted, labels, strict=True)
            ]
    return []


def _files_in(path: Path, form: str | None) -> list[Path]:
    if not path.is_dir():
        return [path]
    if form is None:
        return [file for file in _walk(path) if format_of(file)]
    return [file for file in _walk(path) if format_of(file) == form or not _suffix(file)]


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, this follows links and fails on a folder that it may not read, so no partition goes missing."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if not _is_bookkeeping(Path(entry.name)):
            yield from _walk(entry, (*above, real)) if entry.is_dir() else [entry]


def _is_bookkeeping(relative: Path) -> bool:
    """Markers and unfinished files, such as `_SUCCESS`, `_temporary/`, `.part.crc` and Excel's `~$` locks."""
    return any(part.startswith(("_", ".", "~$")) and "=" not in part for part in relative.parts)


def masked(label: str, secrets: set[str]) -> str:
    """A file's name for messages, without the values that its `key=value` folders give for classified fields."""
    return re.sub("([^/=]+)=[^/]*/", lambda m: f"{m[1]}=*/" if folded(unquote(m[1])) in secrets else m[0], label)


def _partitions(folder: Path) -> list[tuple[str, str | None]]:
    pairs = (part.partition("=") for part in folder.parts)
    return [
        (unquote(key), None if value in (_HIVE_NULL, "NULL", "") else unquote(value))
        for key, eq, value in pairs
        if key and eq
    ]
