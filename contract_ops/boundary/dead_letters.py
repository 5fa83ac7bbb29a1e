"""Dead letters: rejected rows with their original values as text, and these columns beside them.

A file may be Parquet, CSV or JSON. Every column is text, so that any of them holds the same.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from duckdb import DuckDBPyConnection, Error

from contract_ops.boundary import reader_settings, writers
from contract_ops.boundary.batch import Batch
from contract_ops.common import sql
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.duckdb.relation import FILE, PART, ROW
from contract_ops.model.results import format_iso
from contract_ops.rules.row_level import Violation
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.model import ColumnForm, SourceColumn, SourcePart, unique_sql_name
from contract_ops.sources.registry import open_table, unreadable_source_error

FORMAT_VERSION = 1
OWN = (
    "_violations",  # a JSON list
    "_source",
    "_position",  # the row, or the line of a JSON or malformed record
    "_raw",  # the record, if it was malformed or had types of its own
    "_reader",  # the decimal mark and the order of day and month that its batch showed
    "_contract",
    "_version",
    "_object",
    "_rejected_at",
    "_expires_at",
    "_published",  # the file that holds the good rows of its batch
    "_released",  # the file that `replay` put it in
    "_id",
    "_digest",  # of its values, which shows whether someone has mended them
    "_format",
)
IS_WAITING_SQL = "_released IS NULL AND _digest IS NOT NULL"  # neither released nor expired
_SOUND = """regexp_full_match(coalesce(_position, '0'), '[0-9]+') AND coalesce(list_bool_and(list_transform(
    try(CAST(CAST(_violations AS JSON) AS JSON[])),
    lambda v: (v ->> 'id') || (v ->> 'rule') || (v ->> 'message') IS NOT NULL
)), FALSE)"""
# A spreadsheet would run these as formulas. A quote in front keeps them text, and is taken off again on reading.
_FORMULA = r"'*(?:[=@\t\r].*|[+-].*[^0-9.,].*)"


class DeadLetterTable:
    """A file's letters, or a batch's, as a table. `columns` are those of the data."""

    def __init__(self, connection: DuckDBPyConnection, query: str) -> None:
        self.connection, self.table = connection, unique_sql_name()
        connection.execute(f"CREATE TEMP TABLE {self.table} AS {query}")
        self.columns = [name for name in connection.sql(f"FROM {self.table}").columns if name not in OWN]

    @classmethod
    def of(cls, batch: Batch, published: Path | None) -> DeadLetterTable:
        source, contract = batch.relation.source, batch.contract
        names = list({name.lower(): name for part in source.parts for name in _stored_names(part)}.values())
        violations = sql.array(json.dumps(Violation.of(rule).to_dict()) for rule in batch.division.rules)
        each = f"list_transform(broken, lambda i: CAST({violations} AS VARCHAR[])[i + 1])"
        parts = " UNION ALL BY NAME ".join(_bad_rows(batch, index, part) for index, part in enumerate(source.parts))
        rows = f"""SELECT * EXCLUDE (broken), '[' || array_to_string({each}, ', ') || ']' AS _violations
                   FROM ({parts}) JOIN {batch.division.bad_rows_table} USING ({PART}, {FILE}, {ROW})"""
        malformed = [
            (json.dumps([batch.violation("wellFormed", each.reason).to_dict()]), each.label, each.line, each.text)
            for each in source.malformed_records or ()
        ]
        staged = stage_rows(source, malformed, ["string", "string", "int64", "large_string"])
        rows += f" UNION ALL BY NAME SELECT c0 AS _violations, c1 AS _source, c2 AS {ROW}, c3 AS _raw FROM {staged}"
        retention = contract.dead_letter and contract.dead_letter.retention
        own = {
            "_position": ROW,
            **{name: name for name in ("_violations", "_source", "_raw")},
            "_reader": sql.literal(reader_settings.shown_by(batch)),
            "_contract": sql.literal(contract.id),
            "_version": sql.literal(contract.version),
            "_object": sql.literal(batch.table.name),
            "_rejected_at": sql.literal(format_iso(batch.now)),
            "_expires_at": sql.literal(format_iso(batch.now + retention) if retention else None),
            "_published": sql.literal(published and str(published.resolve())),
            "_id": f"left(sha256(to_json([_source, CAST({ROW} AS VARCHAR), _raw, {digest(names)}])), 20)",
            "_digest": digest(names),
            "_format": str(FORMAT_VERSION),
        }
        listing = [
            *map(sql.identifier, names),
            *(f"CAST({own.get(name, 'NULL')} AS VARCHAR) AS {name}" for name in OWN),
        ]
        return cls(batch.connection, f"SELECT {', '.join(listing)} FROM ({rows}) ORDER BY _source, {ROW}")

    @classmethod
    def read(cls, connection: DuckDBPyConnection, path: Path) -> DeadLetterTable:
        anything = Contract(id="", version="", path=path)
        source = open_table(connection, anything, Table(name="", physical_name=""), None, path)
        if source.malformed_count:
            raise ContractOpsError(f"{path} is damaged at {source.malformed_samples[0].place}; mend that line")
        part = source.parts[0]
        texts = {column.name: RawValue(column.sql, column.form, None).text for column in part.columns}
        if writers.is_delimited(path):
            texts = {
                name: f"CASE WHEN {sql.full_match(text, f'(?s){chr(39)}{_FORMULA}')} THEN {text}[2:] ELSE {text} END"
                for name, text in texts.items()
            }
        if texts and "_format" not in texts:
            raise ContractOpsError(
                f"{path} holds no dead letters; name a file that 'split' wrote as --rejected, or a new one"
            )
        listing = ", ".join(
            f"CAST({text} AS VARCHAR) AS {sql.identifier(name)}"
            for name, text in (dict.fromkeys(OWN, "NULL") | texts).items()
        )
        try:
            letters = cls(connection, f"SELECT {listing} FROM {part.relation}")
        except Error as error:
            raise unreadable_source_error(str(path), error) from None
        newer = letters.query(
            f"SELECT _format FROM {letters.table} WHERE coalesce(try_cast(_format AS INTEGER) > {FORMAT_VERSION}, TRUE) LIMIT 1"
        )
        if newer and not (newer[0][0] or "").isdecimal():
            raise ContractOpsError(f"{path} has a row that is no dead letter, as it has no _format; remove that row")
        if newer:
            raise ContractOpsError(
                f"{path} is in format {newer[0][0]}, and this version reads up to {FORMAT_VERSION}; upgrade contract-ops"
            )
        if spoilt := letters.query(f"SELECT rowid + 1 FROM {letters.table} WHERE NOT ({_SOUND}) ORDER BY 1 LIMIT 1"):
            raise ContractOpsError(
                f"{path} is damaged at letter {spoilt[0][0]}, in _violations or _position; mend or remove that row"
            )
        return letters

    def query(self, statement: str) -> list[tuple[str, ...]]:
        return self.connection.execute(statement).fetchall()

    def continue_from(self, earlier: DeadLetterTable) -> None:
        """A row that was rejected before keeps its dates, and stays released if it was."""
        kept = ", ".join(f"{name} = earlier.{name}" for name in ("_rejected_at", "_expires_at", "_released"))
        self.connection.execute(
            f"UPDATE {self.table} AS later SET {kept} FROM {earlier.table} AS earlier WHERE later._id = earlier._id"
        )

    def expire(self, now: datetime) -> int:
        """Blank the values of those past their retention. What is left says that the row was rejected, and why."""
        blanks = ", ".join(f"{sql.identifier(name)} = NULL" for name in (*self.columns, "_raw", "_digest"))
        due = f"_digest IS NOT NULL AND try_cast(_expires_at AS TIMESTAMPTZ) <= {sql.literal(now)}"
        return int(self.query(f"UPDATE {self.table} SET {blanks} WHERE {due}")[0][0])

    def write(self, partial: Path, named: Path) -> None:
        def shown(name: str) -> str:
            text = sql.identifier(name)
            guarded = f"CASE WHEN {sql.full_match(text, f'(?s){_FORMULA}')} THEN '''' || {text} ELSE {text} END"
            return f"{guarded} AS {text}" if writers.is_delimited(named) else text

        writers.copy(
            self.connection, f"SELECT {', '.join(map(shown, [*self.columns, *OWN]))} FROM {self.table}", partial, named
        )


def _stored_names(part: SourcePart) -> list[str]:
    """A column that is named like one of ours gains an underscore, and one named like an earlier one its position."""
    names: dict[str, str] = {}
    for position, column in enumerate(part.columns, 1):
        name = f"{column.name}_" if column.name.lower().rstrip("_") in OWN else column.name
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def data_name(stored: str) -> str:
    return stored[:-1] if stored.lower().rstrip("_") in OWN else stored


def digest(columns: Sequence[str]) -> str:
    """CSV cannot tell an empty text from a null, so neither does this."""
    texts = ", ".join(f"coalesce({sql.identifier(name)}, '')" for name in sorted(columns))
    return f"'h' || left(sha256(to_json(CAST([{texts}] AS VARCHAR[]))), 16)"


def _bad_rows(batch: Batch, index: int, part: SourcePart) -> str:
    named = dict(zip(_stored_names(part), part.columns, strict=True))
    columns = [f"{_text(column)} AS {sql.identifier(name)}" for name, column in named.items()]
    typed = any(column.form in (ColumnForm.NATIVE, ColumnForm.JSON) for column in part.columns)
    whole = sql.struct({data_name(name): column.sql for name, column in named.items()})
    raw = part.record_sql or (f"CAST(to_json({whole}) AS VARCHAR)" if typed else "CAST(NULL AS VARCHAR)")
    columns += [
        f"{index} AS {PART}",
        f"{part.file_index_sql} AS {FILE}",
        f"{part.row_number_sql} AS {ROW}",
        f"{raw} AS _raw",
    ]
    columns += [f"{sql.array(part.labels)}[{part.file_index_sql} + 1] AS _source"]
    return f"SELECT {', '.join(columns)} FROM {part.relation} WHERE {batch.division.bad_row_predicate(index)}"


def _text(column: SourceColumn) -> str:
    nested = column.form is ColumnForm.NATIVE and str(column.type.id) in ("list", "array", "struct", "map")
    return f"CAST(to_json({column.sql}) AS VARCHAR)" if nested else RawValue(column.sql, column.form, None).text
