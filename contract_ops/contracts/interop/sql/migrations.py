"""Put a folder of SQL migrations in the order in which they are applied, without those that undo."""

from __future__ import annotations

import re
from pathlib import Path

from contract_ops.common.errors import ContractOpsError

SQL_SUFFIXES = (".sql", ".ddl", ".psql", ".pgsql")
# Programs, templates of SQL, and Liquibase's changelogs.
_CODE_SUFFIXES = (
    *(".cjs", ".clj", ".cs", ".exs", ".go", ".groovy", ".java", ".js", ".kt", ".kts", ".mjs", ".php", ".pl", ".ps1"),
    *(".py", ".rb", ".rs", ".scala", ".sh", ".ts"),
    *(".erb", ".j2", ".jinja", ".jinja2", ".template", ".tmpl", ".tpl"),
    *(".xml", ".yaml", ".yml"),
)

_FLYWAY_NAME = re.compile(r"([VUB])(\d+(?:[._]\d+)*)(?:__.*)?")
_LEADING_VERSION = re.compile(r"[vV]?(\d+(?:[._-]\d+)*)(?![^\W_])")
_UNDO_NAME = re.compile(r"(?i)(?:.*\.)?(?:down|undo|rollback)(?:\..*)?")
_UNDO_FOLDERS = ("down", "revert", "rollback", "undo", "verify")
# The lines that start a section for goose, sql-migrate, dbmate, Play, MyBatis and tern.
_SECTION_MARK = re.compile(
    r"(?im)^[ \t]*(?:--|#)[ \t-]*(?:(?P<up>\+(?:goose|migrate)[ \t]+up|migrate:up|!ups)"
    r"|\+(?:goose|migrate)[ \t]+down|migrate:down|!downs|//@undo|create above / drop below)\b.*"
)

_Version = tuple[int, ...]
_SortKey = tuple[bool, list[tuple[bool, _Version, list[str]]]]


def list_sql_files(folder: Path) -> list[Path]:
    """Return the SQL files at any depth of a folder, other than hidden ones."""
    return [file for file in _list_files(folder) if file.suffix.lower() in SQL_SUFFIXES]


def order_migrations(folder: Path) -> list[Path]:
    """Return a folder's migrations by version, then its other SQL files, then Flyway's repeatable ones.

    Migrations that are programs are among them, as they may change tables too.
    """
    programs = [file for file in _list_files(folder) if is_program(file) and _version_of(file.stem)]
    files = [file for file in (*list_sql_files(folder), *programs) if not _undoes(file, folder)]
    _require_distinct_versions(files)
    return sorted(_start_at_baseline(files), key=lambda file: _sort_key(file.relative_to(folder)))


def is_program(file: Path) -> bool:
    """Return whether a migration is written in another language than SQL."""
    return file.suffix.lower() in _CODE_SUFFIXES


def keep_up_sections(text: str) -> str:
    """Return a script with its down sections made blank, so that every other line keeps its number."""
    pieces = []
    position, is_up = 0, True
    for mark in (*_SECTION_MARK.finditer(text), None):
        section = text[position : mark.start() if mark else None]
        pieces.append(section if is_up else re.sub(".+", "", section))
        if mark:
            position, is_up = mark.end(), bool(mark["up"])
    return "".join(pieces)


def _list_files(folder: Path) -> list[Path]:
    """Return the files at any depth of a folder, other than hidden ones."""
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def _undoes(file: Path, folder: Path) -> bool:
    """Return whether a file undoes a migration. `7_scale_down.sql` does so only beside a `7_scale_up.sql`."""
    if _flyway_prefix(file) == "U" or _UNDO_NAME.fullmatch(file.stem):
        return True
    if file.stem.endswith(("_down", "-down")) and file.with_stem(file.stem.removesuffix("down") + "up").exists():
        return True
    return any(part.lower() in _UNDO_FOLDERS for part in file.relative_to(folder).parts[:-1])


def _flyway_prefix(file: Path) -> str | None:
    """Return V, U or B for Flyway's versioned, undo and baseline migrations, and None for any other file."""
    match = _FLYWAY_NAME.fullmatch(file.stem)
    return match[1] if match else None


def _version_of(name: str) -> _Version:
    """Return the numbers that a file's or a folder's name starts with."""
    if flyway := _FLYWAY_NAME.fullmatch(name):
        digits = flyway[2]
    else:
        digits = leading[1] if (leading := _LEADING_VERSION.match(name)) else ""
    return tuple(int(number) for number in re.findall(r"\d+", digits))


def _require_distinct_versions(files: list[Path]) -> None:
    """Raise if two of Flyway's migrations have one version, as their order is then not known."""
    by_version: dict[_Version, Path] = {}
    for file in files:
        if _flyway_prefix(file) == "V" and (other := by_version.setdefault(_version_of(file.stem), file)) != file:
            raise ContractOpsError(f"{file}: has the same version as {other}; renumber one, or name a folder with one")


def _start_at_baseline(files: list[Path]) -> list[Path]:
    """Return the files without those that Flyway's newest baseline migration replaces."""
    baselines = [file for file in files if _flyway_prefix(file) == "B"]
    if not baselines:
        return files
    newest = max(baselines, key=lambda file: _version_of(file.stem))
    start = _version_of(newest.stem)
    return [file for file in files if file == newest or not _flyway_prefix(file) or _version_of(file.stem) > start]


def _sort_key(inside: Path) -> _SortKey:
    """Return what orders a file, by its path inside the folder. Flyway goes by the file's name alone."""
    is_repeatable = inside.name.startswith("R__")
    parts = [inside.stem] if is_repeatable or _flyway_prefix(inside) else [*inside.parts[:-1], inside.stem]
    return is_repeatable, [(not _version_of(part), _version_of(part), _natural_key(part)) for part in parts]


def _natural_key(name: str) -> list[str]:
    """Return a key that puts `step9` before `step10`."""
    return [f"{len(run.lstrip('0')):03}{run.lstrip('0')}" if run.isdigit() else run for run in re.split(r"(\d+)", name)]
