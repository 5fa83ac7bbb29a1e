"""Read consumers' SQL: files, and query logs reduced to their distinct shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

from contract_ops.common import sql
from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.sources.files.glob import format_from_suffix
from contract_ops.sources.model import normalize_name
from contract_ops.sources.registry import open_table, unreadable_source_error

STALE = timedelta(days=7)
_COLUMNS = {
    "time": ("time", "timestamp", "start_time", "creation_time", "query_start", "event_time", "ts"),
    "user": ("user", "user_name", "username", "user_email", "usename"),
    "text": ("text", "query", "query_text", "sql", "statement"),
}
# Comments and literals go. Quoted names stay, as do the positions in a GROUP BY.
_NOISE = r"""(?is)("[^"]*"|`[^`]*`|group\s+by[\s,0-9]+)|--[^\r\n]*|/\*.*?\*/|'(?:[^']|'')*'|\b[0-9]+(?:\.[0-9]+)?\b"""
# Queries whose shape may lack a name are kept apart: a table or a query is in quotes, or a quote may open no literal.
_HIDING = (
    r"(?i)\b(from|join)\s*'|\b(read_\w+|\w+_scan|identifier|table|unload|immediate|exec\w*)\s*\(?\s*\[?N?'"
    r"|\\'|\$\$|(^|\s)#[^\n']*'\w"
)


@dataclass(frozen=True)
class Query:
    """All the runs of one shape by one reader."""

    text: str
    shape: str  # without its literals, which may be data
    reader: str
    runs: int = 1
    last: datetime | None = None  # None for a file, which is in use now


@dataclass
class Queries:
    found: list[Query] = field(default_factory=list)
    whole: bool = False  # there are .sql files, which stand for all of current use
    first: datetime | None = None  # of the logs
    last: datetime | None = None
    remarks: list[str] = field(default_factory=list)


def read_queries(paths: Sequence[Path], until: datetime) -> Queries:
    queries = Queries()
    for file in _files(paths, queries.remarks):
        if file.suffix.lower() == ".sql":
            content = file.read_bytes()
            queries.found.append(
                Query(
                    content.decode(detect_encoding(content), "replace").lstrip("\ufeff"),
                    str(file),
                    file.stem,
                )
            )
            queries.whole = True
        else:
            _read_log(file, until, queries)
    if queries.last and until - queries.last > STALE:
        queries.remarks.append(f"the log ends on {queries.last:%Y-%m-%d}, so it shows no use that began since")
    return queries


def _files(paths: Sequence[Path], remarks: list[str]) -> Iterator[Path]:
    for path in paths:
        inside = sorted(
            f for f in path.rglob("*") if f.is_file() and not any(p.startswith(".") for p in f.relative_to(path).parts)
        )
        others = [f for f in inside if f.suffix.lower() != ".sql" and format_from_suffix(f) not in ("csv", "json")]
        files = sorted(set(inside) - set(others)) if path.is_dir() else [path]
        if not files or not path.exists():
            raise ContractOpsError(
                f"{path} holds no queries; name .sql files, logs as CSV or JSON Lines, or their folder"
            )
        if others:
            remarks.append(f"only .sql, CSV and JSON files were read, and not {join_limited(map(str, others), 3)}")
        yield from files


def _read_log(file: Path, until: datetime, into: Queries) -> None:
    known = tuple(Field(name=name, path=name, column=name) for names in _COLUMNS.values() for name in names)
    with closing(connect()) as connection:
        source = open_table(
            connection,
            Contract(id="", version="", path=file),
            Table(name="", physical_name="", fields=known),
            None,
            file,
        )
        present = {normalize_name(column.name): column.name for column in source.parts[0].columns}
        names = {
            role: next((present[name] for name in options if name in present), None)
            for role, options in _COLUMNS.items()
        }
        if missing := [role for role, name in names.items() if name is None]:
            raise ContractOpsError(
                f"{file} has no column {join_limited(map(quote_value, missing))}; a query log needs time, user and text"
            )
        fields = [
            Field(name=role, path=role, column=name or "", type="timestamp" if role == "time" else None)
            for role, name in names.items()
        ]
        relation = Relation(source, Table(name="log", physical_name="log", fields=tuple(fields)))
        if ambiguity := relation.schema.fields[fields[0]].ambiguity:
            raise ContractOpsError(f"{file}: {ambiguity.partition(';')[0]}; write its times like 2026-03-02T06:00:00Z")
        time, user, text = (relation.locate((each,)).cell for each in fields)
        bare = rf"regexp_replace({text.raw}, {sql.literal(_NOISE)}, '\1', 'g')"
        spaced = rf"regexp_replace({bare}, '\s\s+|[\t\r\n]', ' ', 'g')"
        shape = f"regexp_replace({spaced}, ' ,[ ,]*|, ?,[ ,]*', ', ', 'g')"  # a list of literals has any length
        apart = f"CASE WHEN regexp_matches({text.raw}, {sql.literal(_HIDING)}) THEN {text.raw} END"
        so_far = f"coalesce({time.value} <= {sql.literal(until)}, TRUE)"
        query = f"""SELECT {shape} AS shape, coalesce(trim({user.raw}), 'unnamed'), any_value({text.raw}), {apart},
                           count(*), min({time.value}), max({time.value}), count_if({time.value} IS NULL)
                    FROM {relation.sql} WHERE {text.raw} IS NOT NULL AND {so_far} GROUP BY 1, 2, 4 ORDER BY 1, 2, 4"""
        try:
            rows = connection.execute(query).fetchall()
        except duckdb.Error as error:
            raise unreadable_source_error(str(file), error) from None
    samples: dict[tuple[str, str | None], str] = {}  # one for all the readers of a shape, so that it is parsed once
    for shape, reader, own, hidden, runs, first, last, undated in rows:
        sample = samples.setdefault((shape, hidden), own)
        first, last = (each and each.replace(tzinfo=UTC) for each in (first, last))
        into.found.append(Query(sample, shape, reader, runs, None if undated else last))  # an undated one may be recent
        if first:
            into.first, into.last = min(first, into.first or first), max(last, into.last or last)
    if not rows:
        into.remarks.append(f"{file} holds no query from before {until:%Y-%m-%d %H:%M}")
    if undated := sum(row[-1] for row in rows):
        into.remarks.append(f"{file}: {pluralize(undated, 'row')} with no readable time, which count as recent")
    if source.malformed_count:
        raise ContractOpsError(
            f"{source.malformed_samples[0].place} is malformed, and may hide a use; mend or remove it"
        )
