"""Read consumers' SQL, from `.sql` files, query logs and dbt manifests.

A log is reduced to the distinct shapes of its queries, so that each is parsed once however often it ran. A query's
shape is its text without comments and literals.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import duckdb

from contract_ops.common import sql
from contract_ops.common.encoding import decode_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.common.settings import Settings
from contract_ops.contracts.interop.dbt.detection import is_dbt_artifact
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files.glob import format_from_suffix
from contract_ops.sources.model import Source, normalize_name
from contract_ops.sources.registry import open_table, unreadable_source_error

LOG_STALE_AFTER = timedelta(days=7)  # a log that ended longer ago gets a remark

_MAX_SHOWN_IGNORED_FILES = 3
# The names that warehouses give to the three columns of a query log, in order of preference.
_COLUMN_NAMES_BY_ROLE = {
    "time": ("time", "timestamp", "start_time", "creation_time", "query_start", "event_time", "ts"),
    "user": ("user", "user_name", "username", "user_email", "usename"),
    "text": ("text", "query", "query_text", "sql", "statement"),
}
# Matches comments and literals. Group 1 matches what must be kept: quoted names, and the positions in a GROUP BY.
_COMMENT_OR_LITERAL = (
    r"""(?is)("[^"]*"|`[^`]*`|group\s+by[\s,0-9]+)|--[^\r\n]*|/\*.*?\*/|'(?:[^']|'')*'|\b[0-9]+(?:\.[0-9]+)?\b"""
)
# Matches a query whose shape may lack a name: a table or a query is in quotes, or a quote may open no literal.
_LITERAL_MAY_HIDE_NAME = (
    r"(?i)\b(from|join)\s*'|\b(read_\w+|\w+_scan|identifier|table|unload|immediate|exec\w*)\s*\(?\s*\[?N?'"
    r"|\\'|\$\$|(^|\s)#[^\n']*'\w"
)


@dataclass(frozen=True)
class Query:
    """A `.sql` file, a node of a dbt project, or all the runs of one query shape by one reader."""

    text: str
    shape: str  # safe to show, as it has no literals, which may be data; else a path or a node's id
    reader: str  # the database user, or the file's or the node's name
    runs: int = 1
    last_run: datetime | None = None  # None for a file or an undated run, which count as in use now
    dialect: str | None = None  # if its source states one


@dataclass
class Workload:
    """All the queries that an audit was given."""

    queries: list[Query] = field(default_factory=list)
    has_sql_files: bool = False  # or a dbt manifest; either stands for all of current use
    log_start: datetime | None = None
    log_end: datetime | None = None
    remarks: list[str] = field(default_factory=list)


class _LogGroup(NamedTuple):
    """The rows of a query log that share a shape and a reader. Times are in UTC, without a zone."""

    shape: str
    reader: str
    example_text: str
    exact_text: str | None  # of a query whose shape may lack a name, which is grouped only with identical ones
    runs: int
    first_run: datetime | None
    last_run: datetime | None
    undated_runs: int


def read_workload(paths: Sequence[Path], until: datetime, settings: Settings) -> Workload:
    """Read the queries in these files and folders, leaving out logged runs after `until`.

    Raises `ContractOpsError` if a path holds no queries, or if a log cannot be read in full.
    """
    workload = Workload()
    for file in _find_files(paths, workload.remarks):
        if _is_sql_file(file):
            workload.queries.append(_read_sql_file(file))
            workload.has_sql_files = True
        elif is_dbt_artifact(file):
            workload.queries += _read_manifest(file)
            workload.has_sql_files = True
        else:
            _read_log(file, until, workload, settings)
    if workload.log_end and until - workload.log_end > LOG_STALE_AFTER:
        workload.remarks.append(f"the log ends on {workload.log_end:%Y-%m-%d}, so it shows no use that began since")
    return workload


def _find_files(paths: Sequence[Path], remarks: list[str]) -> Iterator[Path]:
    """Yield each path that is a file, and the `.sql` files and logs in each folder. Other files get a remark."""
    for path in paths:
        contents = _visible_files_in(path)
        ignored = [file for file in contents if not _may_hold_queries(file)]
        files = sorted(set(contents) - set(ignored)) if path.is_dir() else [path]
        if not files or not path.exists():
            raise ContractOpsError(
                f"{path} holds no queries; name .sql files, logs as CSV or JSON Lines, or their folder"
            )
        if ignored:
            names = join_limited(map(str, ignored), _MAX_SHOWN_IGNORED_FILES)
            remarks.append(f"only .sql, CSV and JSON files were read, and not {names}")
        yield from files


def _visible_files_in(folder: Path) -> list[Path]:
    """Return the files at any depth of a folder, sorted, without hidden files and those in hidden folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _is_sql_file(file: Path) -> bool:
    """Return whether the file's name ends in `.sql`."""
    return file.suffix.lower() == ".sql"


def _may_hold_queries(file: Path) -> bool:
    """Return whether the file's name is that of a `.sql` file or of a log."""
    return _is_sql_file(file) or format_from_suffix(file) in ("csv", "json")


def _read_sql_file(file: Path) -> Query:
    """Read a `.sql` file as one query, whose reader is named after the file."""
    return Query(decode_text(file.read_bytes(), errors="replace"), shape=str(file), reader=file.stem)


def _read_manifest(file: Path) -> list[Query]:
    """Read a dbt project's models and exposures as queries, each under its own name."""
    from contract_ops.contracts.interop.dbt.dialects import dialect_of
    from contract_ops.contracts.interop.dbt.manifest import Manifest
    from contract_ops.governance.audit.dbt_queries import list_reads

    manifest = Manifest(file)
    dialect = dialect_of(manifest.adapter)
    return [Query(text, shape=node.id, reader=node.label, dialect=dialect) for node, text in list_reads(manifest)]


def _read_log(file: Path, until: datetime, workload: Workload, settings: Settings) -> None:
    """Add a log's queries to the workload, with remarks on what the log lacks."""
    with SourceContext(connect(settings.memory_limit), settings.source_timeout) as context:
        source = _open_log(context, file)
        query = _select_log_groups(source, file, until)
        try:
            groups = [_LogGroup(*row) for row in context.connection.execute(query).fetchall()]
        except duckdb.Error as error:
            raise unreadable_source_error(str(file), error) from None
    if source.malformed_count:
        raise ContractOpsError(
            f"{source.malformed_samples[0].place} is malformed, and may hide a use; mend or remove it"
        )
    _add_groups(groups, workload)
    if not groups:
        workload.remarks.append(f"{file} holds no query from before {until:%Y-%m-%d %H:%M}")
    if undated := sum(group.undated_runs for group in groups):
        workload.remarks.append(f"{file}: {pluralize(undated, 'row')} with no readable time, which count as recent")


def _open_log(context: SourceContext, file: Path) -> Source:
    """Open a query log. Every known column name is declared, which helps to find a header."""
    fields = tuple(
        Field(name=name, path=name, column=name) for names in _COLUMN_NAMES_BY_ROLE.values() for name in names
    )
    empty_contract = Contract(id="", version="", path=file)
    table = Table(name="", physical_name="", fields=fields, private=True)  # a query may quote any value
    return open_table(context, empty_contract, table, None, file)


def _log_fields(source: Source, file: Path) -> tuple[Field, ...]:
    """Return fields for the log's time, user and text columns, in that order. Raises if one is missing."""
    columns = {normalize_name(column.name): column.name for column in source.parts[0].columns}
    fields = []
    missing_roles = []
    for role, names in _COLUMN_NAMES_BY_ROLE.items():
        if matches := [columns[name] for name in names if name in columns]:
            fields.append(Field(name=role, path=role, column=matches[0], type="timestamp" if role == "time" else None))
        else:
            missing_roles.append(quote_value(role))
    if missing_roles:
        raise ContractOpsError(
            f"{file} has no column {join_limited(missing_roles)}; a query log needs time, user and text"
        )
    return tuple(fields)


def _select_log_groups(source: Source, file: Path, until: datetime) -> str:
    """Return a query for the `_LogGroup`s of a log. Raises if the log's times can be read in two ways."""
    fields = _log_fields(source, file)
    relation = Relation(source, Table(name="log", physical_name="log", fields=fields))
    if ambiguity := relation.schema.fields[fields[0]].ambiguity:
        raise ContractOpsError(f"{file}: {ambiguity.problem}; write its times like 2026-03-02T06:00:00Z")
    time, user, text = (relation.locate((log_field,)).cell for log_field in fields)
    exact_text = f"CASE WHEN regexp_matches({text.raw}, {sql.literal(_LITERAL_MAY_HIDE_NAME)}) THEN {text.raw} END"
    return f"""SELECT {_shape_sql(text.raw)} AS shape, coalesce(trim({user.raw}), 'unnamed'), any_value({text.raw}),
                      {exact_text}, count(*), min({time.value}), max({time.value}), count_if({time.value} IS NULL)
               FROM {relation.sql}
               WHERE {text.raw} IS NOT NULL AND coalesce({time.value} <= {sql.literal(until)}, TRUE)
               GROUP BY 1, 2, 4 ORDER BY 1, 2, 4"""


def _shape_sql(text_sql: str) -> str:
    """Return SQL for a query's shape: its text without comments and literals, and with single spaces."""
    without_literals = rf"regexp_replace({text_sql}, {sql.literal(_COMMENT_OR_LITERAL)}, '\1', 'g')"
    single_spaced = rf"regexp_replace({without_literals}, '\s\s+|[\t\r\n]', ' ', 'g')"
    # A list of literals has left only its commas. They are merged, so that its length makes no difference.
    return f"regexp_replace({single_spaced}, ' ,[ ,]*|, ?,[ ,]*', ', ', 'g')"


def _add_groups(groups: Sequence[_LogGroup], workload: Workload) -> None:
    """Add a query to the workload for each group, and extend the time that its logs cover."""
    examples: dict[tuple[str, str | None], str] = {}  # one for all the readers of a shape, so that it is parsed once
    for group in groups:
        text = examples.setdefault((group.shape, group.exact_text), group.example_text)
        last_run = None
        if group.first_run and group.last_run:
            first_run = group.first_run.replace(tzinfo=UTC)
            last_run = group.last_run.replace(tzinfo=UTC)
            workload.log_start = min(first_run, workload.log_start or first_run)
            workload.log_end = max(last_run, workload.log_end or last_run)
        if group.undated_runs:  # which may be recent
            last_run = None
        workload.queries.append(Query(text, group.shape, group.reader, group.runs, last_run))
