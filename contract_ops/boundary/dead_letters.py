"""Build, read and write dead letters: rejected rows with their original values, and metadata columns beside them.

A file of dead letters may be Parquet, CSV or JSON. Every column is text, so that each format holds the same.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from duckdb import DuckDBPyConnection, Error

from contract_ops.boundary import reader_settings, writers
from contract_ops.boundary.batch import Batch, malformed_violation
from contract_ops.common import sql
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.duckdb.relation import FILE, PART, ROW
from contract_ops.model.results import format_iso
from contract_ops.rules.row_level import Violation
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.context import SourceContext
from contract_ops.sources.duckdb_types import wide_number_type
from contract_ops.sources.model import ColumnForm, SourceColumn, SourcePart, unique_sql_name
from contract_ops.sources.registry import open_table, unreadable_source_error

FORMAT_VERSION = 1
METADATA_COLUMNS = (
    "_violations",  # a JSON list
    "_source",
    "_position",  # the row, or the line of a JSON or malformed record
    "_raw",  # the whole record, if it was malformed or had types of its own
    "_reader",  # the decimal mark and the order of day and month that its batch showed
    "_contract",
    "_version",
    "_object",
    "_rejected_at",
    "_expires_at",
    "_published",  # the file that holds the accepted rows of its batch
    "_released",  # the file that `replay` put it in
    "_id",
    "_digest",  # of its values, which shows whether someone has edited them
    "_format",
)
IS_WAITING_SQL = "_released IS NULL AND _digest IS NOT NULL"  # neither released nor expired

# The position is a whole number, and the violations are a list of objects that have an id, a rule and a message.
_IS_INTACT_SQL = """regexp_full_match(coalesce(_position, '0'), '[0-9]+') AND coalesce(list_bool_and(list_transform(
    try(CAST(CAST(_violations AS JSON) AS JSON[])),
    lambda v: (v ->> 'id') || (v ->> 'rule') || (v ->> 'message') IS NOT NULL
)), FALSE)"""
# A spreadsheet would run such text as a formula. A quote in front keeps it text, and is taken off again on reading.
_FORMULA_PATTERN = r"'*(?:[=@\t\r].*|[+-].*[^0-9.,].*)"


class DeadLetterTable:
    """The dead letters of a batch or of a file, in a temporary DuckDB table.

    `table` is its name in SQL. `data_columns` are the columns that hold the rejected rows' own values.
    """

    def __init__(self, connection: DuckDBPyConnection, query: str) -> None:
        self.connection = connection
        self.table = unique_sql_name()
        connection.execute(f"CREATE TEMP TABLE {self.table} AS {query}")
        columns = connection.sql(f"FROM {self.table}").columns
        self.data_columns = [name for name in columns if name not in METADATA_COLUMNS]

    @classmethod
    def from_batch(cls, batch: Batch, published: Path | None) -> DeadLetterTable:
        """Build a dead letter for each rejected row. `published` is the file that takes the accepted rows."""
        parts = batch.relation.source.parts
        data_columns = list({name.lower(): name for part in parts for name in stored_names(part)}.values())
        rows = f"{_select_bad_rows(batch)} UNION ALL BY NAME {_select_malformed_records(batch)}"
        metadata = _metadata_sql(batch, data_columns, published)
        columns = [sql.identifier(name) for name in data_columns]
        columns += [f"CAST({metadata[name]} AS VARCHAR) AS {name}" for name in METADATA_COLUMNS]
        return cls(batch.connection, f"SELECT {', '.join(columns)} FROM ({rows}) ORDER BY _source, {ROW}")

    @classmethod
    def read(cls, context: SourceContext, path: Path) -> DeadLetterTable:
        """Load a file of dead letters. Raises `ContractOpsError` if it is damaged, too new, or some other file."""
        empty_contract = Contract(id="", version="", path=path)
        source = open_table(context, empty_contract, Table(name="", physical_name="", private=True), None, path)
        if source.malformed_count:
            raise ContractOpsError(f"{path} is damaged at {source.malformed_samples[0].place}; mend that line")
        query = _select_from_file(source.parts[0], path)
        try:
            letters = cls(context.connection, query)
        except Error as error:
            raise unreadable_source_error(str(path), error) from None
        letters._check_format_version(path)
        letters._check_intact(path)
        return letters

    def query(self, statement: str) -> list[tuple[str, ...]]:
        """Run a SQL statement on the table's connection, and return its rows."""
        return self.connection.execute(statement).fetchall()

    def carry_over(self, earlier: DeadLetterTable) -> None:
        """Copy the dates and the release from an earlier split, for each row that it rejected too."""
        assignments = ", ".join(f"{name} = earlier.{name}" for name in ("_rejected_at", "_expires_at", "_released"))
        self.connection.execute(
            f"UPDATE {self.table} AS later SET {assignments} "
            f"FROM {earlier.table} AS earlier WHERE later._id = earlier._id"
        )

    def expire(self, now: datetime) -> int:
        """Blank the values of the letters that are past their retention, and return how many there were.

        What is left of such a letter says that a row was rejected, and why.
        """
        assignments = ", ".join(f"{sql.identifier(name)} = NULL" for name in (*self.data_columns, "_raw", "_digest"))
        is_due = f"_digest IS NOT NULL AND try_cast(_expires_at AS TIMESTAMPTZ) <= {sql.literal(now)}"
        return int(self.query(f"UPDATE {self.table} SET {assignments} WHERE {is_due}")[0][0])

    def write(self, partial: Path, destination: Path) -> None:
        """Write the letters to `partial`, a temporary file that the caller will move to `destination`."""
        names = (*self.data_columns, *METADATA_COLUMNS)
        columns = [sql.identifier(name) for name in names]
        if writers.is_delimited(destination):
            headers = [sql.identifier(escape_header(name)) for name in names]
            columns = [f"{escape_formula(column)} AS {header}" for column, header in zip(columns, headers, strict=True)]
        writers.write_query(self.connection, f"SELECT {', '.join(columns)} FROM {self.table}", partial, destination)

    def _check_format_version(self, path: Path) -> None:
        """Raise if a row has no format version, or one that is newer than this code reads."""
        is_unsupported = f"coalesce(try_cast(_format AS INTEGER) > {FORMAT_VERSION}, TRUE)"
        unsupported = self.query(f"SELECT _format FROM {self.table} WHERE {is_unsupported} LIMIT 1")
        if not unsupported:
            return
        version = unsupported[0][0] or ""
        if not version.isdecimal():
            raise ContractOpsError(f"{path} has a row that is no dead letter, as it has no _format; remove that row")
        raise ContractOpsError(
            f"{path} is in format {version}, and this version reads up to {FORMAT_VERSION}; upgrade contract-ops"
        )

    def _check_intact(self, path: Path) -> None:
        """Raise if a letter's `_violations` or `_position` cannot be read."""
        damaged = self.query(f"SELECT rowid + 1 FROM {self.table} WHERE NOT ({_IS_INTACT_SQL}) ORDER BY 1 LIMIT 1")
        if damaged:
            raise ContractOpsError(
                f"{path} is damaged at letter {damaged[0][0]}, in _violations or _position; mend or remove that row"
            )


def original_column_name(stored_name: str) -> str:
    """Return a data column's name without the underscore that kept it apart from a metadata column."""
    return stored_name[:-1] if _resembles_metadata_column(stored_name) else stored_name


def digest_sql(columns: Sequence[str]) -> str:
    """Return SQL for a hash of a row's values. An empty text and a null hash alike, as CSV cannot tell them apart."""
    texts = ", ".join(f"coalesce({sql.identifier(name)}, '')" for name in sorted(columns))
    return f"'h' || left(sha256(to_json(CAST([{texts}] AS VARCHAR[]))), 16)"


def _resembles_metadata_column(name: str) -> bool:
    """Return whether a name is that of a metadata column, apart from its case and any trailing underscores."""
    return name.lower().rstrip("_") in METADATA_COLUMNS


def stored_names(part: SourcePart) -> list[str]:
    """Return the names under which a part's columns are stored, which differ from each other in more than case.

    A column that is named like a metadata column gains an underscore. One named like an earlier one gains its position.
    """
    names: dict[str, str] = {}
    for position, column in enumerate(part.columns, 1):
        name = f"{column.name}_" if _resembles_metadata_column(column.name) else column.name
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def _metadata_sql(batch: Batch, data_columns: Sequence[str], published: Path | None) -> dict[str, str]:
    """Return SQL for each metadata column of a new letter."""
    contract = batch.contract
    retention = contract.dead_letter and contract.dead_letter.retention
    digest = digest_sql(data_columns)
    return {
        "_violations": "_violations",
        "_source": "_source",
        "_position": ROW,
        "_raw": "_raw",
        "_reader": sql.literal(reader_settings.detect(batch)),
        "_contract": sql.literal(contract.id),
        "_version": sql.literal(contract.version),
        "_object": sql.literal(batch.table.name),
        "_rejected_at": sql.literal(format_iso(batch.now)),
        "_expires_at": sql.literal(format_iso(batch.now + retention) if retention else None),
        "_published": sql.literal(str(published.resolve()) if published else None),
        "_released": "NULL",
        "_id": f"left(sha256(to_json([_source, CAST({ROW} AS VARCHAR), _raw, {digest}])), 20)",
        "_digest": digest,
        "_format": str(FORMAT_VERSION),
    }


def _select_bad_rows(batch: Batch) -> str:
    """Return a query for the rows that break a rule, each with its `_violations`."""
    parts = batch.relation.source.parts
    rows = " UNION ALL BY NAME ".join(_select_bad_rows_of_part(batch, index, part) for index, part in enumerate(parts))
    # The row filter's column `broken` lists indexes into its rules.
    json_by_rule = sql.array(json.dumps(Violation.of(rule).to_dict()) for rule in batch.row_filter.rules)
    violations = f"list_transform(broken, lambda i: CAST({json_by_rule} AS VARCHAR[])[i + 1])"
    return f"""SELECT * EXCLUDE (broken), '[' || array_to_string({violations}, ', ') || ']' AS _violations
               FROM ({rows}) JOIN {batch.row_filter.bad_rows_table} USING ({PART}, {FILE}, {ROW})"""


def _select_bad_rows_of_part(batch: Batch, part_index: int, part: SourcePart) -> str:
    """Return a query for one part's bad rows: their values as text, their position, `_raw` and `_source`."""
    columns = dict(zip(stored_names(part), part.columns, strict=True))
    select_list = [
        *(f"{text_sql(column)} AS {sql.identifier(name)}" for name, column in columns.items()),
        f"{part_index} AS {PART}",
        f"{part.file_index_sql} AS {FILE}",
        f"{part.row_number_sql} AS {ROW}",
        f"{_raw_record_sql(part, columns)} AS _raw",
        f"{sql.array(part.labels)}[{part.file_index_sql} + 1] AS _source",
    ]
    is_bad = batch.row_filter.bad_row_predicate(part_index)
    return f"SELECT {', '.join(select_list)} FROM {part.relation} WHERE {is_bad}"


def _select_malformed_records(batch: Batch) -> str:
    """Return a query for the records that could not be read as rows. They have `_raw`, and no values."""
    source = batch.relation.source
    rows = []
    for record in source.malformed_records or ():
        violation = malformed_violation(batch.table, record.reason)
        rows.append((json.dumps([violation.to_dict()]), record.label, record.line, record.text))
    staged = stage_rows(source, rows, ["string", "string", "int64", "large_string"])
    return f"SELECT c0 AS _violations, c1 AS _source, c2 AS {ROW}, c3 AS _raw FROM {staged}"


def _raw_record_sql(part: SourcePart, columns: dict[str, SourceColumn]) -> str:
    """Return SQL for `_raw`: the record's own text, else JSON that keeps its values' types, else null."""
    if part.record_sql:
        return part.record_sql
    if not any(column.form in (ColumnForm.NATIVE, ColumnForm.JSON) for column in part.columns):
        return "CAST(NULL AS VARCHAR)"
    keys = [json.dumps(original_column_name(name), ensure_ascii=False) for name in columns]
    members = [
        f"{sql.literal(f'{key}:')} || coalesce({_json_sql(column)}, 'null')"
        for key, column in zip(keys, columns.values(), strict=True)
    ]
    return f"'{{' || concat_ws(',', {', '.join(members)}) || '}}'"


def _json_sql(column: SourceColumn) -> str:
    """Return SQL for a column's value as JSON. A wide number is written as its text, since `to_json` would quote it."""
    is_wide = column.form is ColumnForm.NATIVE and column.type == wide_number_type()
    return column.sql if is_wide else f"CAST(to_json({column.sql}) AS VARCHAR)"


def text_sql(column: SourceColumn) -> str:
    """Return SQL for a column's value as text. A nested value becomes JSON."""
    if column.form is ColumnForm.NATIVE and str(column.type.id) in ("list", "array", "struct", "map"):
        return f"CAST(to_json({column.sql}) AS VARCHAR)"
    return RawValue(column.sql, column.form, None).text


def _select_from_file(part: SourcePart, path: Path) -> str:
    """Return a query for a file of dead letters, with nulls for the metadata columns that it lacks."""
    texts = {column.name: RawValue(column.sql, column.form, None).text for column in part.columns}
    if writers.is_delimited(path):
        texts = {_unescape_header(name): _unescape_formula(text) for name, text in texts.items()}
    if texts and "_format" not in texts:
        raise ContractOpsError(
            f"{path} holds no dead letters; name a file that 'split' wrote as --rejected, or a new one"
        )
    columns = dict.fromkeys(METADATA_COLUMNS, "NULL") | texts
    select_list = ", ".join(f"CAST({text} AS VARCHAR) AS {sql.identifier(name)}" for name, text in columns.items())
    return f"SELECT {select_list} FROM {part.relation}"


def escape_header(name: str) -> str:
    """Return a column's name with a quote in front if a spreadsheet would run it as a formula."""
    return f"'{name}" if re.fullmatch(_FORMULA_PATTERN, name, re.DOTALL) else name


def _unescape_header(name: str) -> str:
    """Return a column's name without the quote that `escape_header` added."""
    return name[1:] if re.fullmatch(f"'{_FORMULA_PATTERN}", name, re.DOTALL) else name


def escape_formula(text: str) -> str:
    """Return SQL that puts a quote in front of text that a spreadsheet would run as a formula."""
    is_formula = sql.full_match(text, f"(?s){_FORMULA_PATTERN}")
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"


def _unescape_formula(text: str) -> str:
    """Return SQL that removes the quote that `escape_formula` added."""
    is_escaped = sql.full_match(text, f"(?s)'{_FORMULA_PATTERN}")
    return f"CASE WHEN {is_escaped} THEN {text}[2:] ELSE {text} END"
