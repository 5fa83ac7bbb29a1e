"""Read JSON files, with each key of their records as a column.

The records are staged as text in a table: c0 is the index of a record's file, c1 its line, and c2 its text. DuckDB
then finds the malformed records and the keys.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files.json_records import MAX_KEYS, leading_keys, split_records
from contract_ops.sources.model import (
    ColumnForm,
    Source,
    SourceColumn,
    SourceFile,
    SourcePart,
    normalize_name,
    partition_columns,
)

StagedRecord = tuple[int, int, str]
STAGED_RECORD_TYPES = ("int64", "int64", "large_string")

_MAX_HEAD_CHARACTERS = 250_000  # of the records whose keys are counted before any is staged

# DuckDB forgives a comma before a closing bracket, which most consumers' parsers do not.
_TRAILING_COMMA = r",\s*[}\]]"
_OUTSIDE_STRINGS = r"""^(?:[^"]|"(?:[^"\\]|\\.)*")*"""
_SYNTAX_ERROR_SQL = f"""CASE WHEN NOT json_valid(c2) THEN 'not valid JSON'
    WHEN NOT starts_with(c2, '{{') THEN 'not an object'
    WHEN regexp_matches(c2, {sql.literal(_TRAILING_COMMA)})
        AND regexp_matches(c2, {sql.literal(_OUTSIDE_STRINGS + _TRAILING_COMMA)})
    THEN 'a comma before a closing bracket' END"""
# DuckDB reads the first value of a repeated key and most other parsers the last, so neither can be evaluated.
_REPEATED_KEY_SQL = "CASE WHEN list_unique(json_keys(c2)) < len(json_keys(c2)) THEN 'a key is repeated' END"


def read_json(source: Source, files: list[SourceFile]) -> None:
    """Add JSON files to the source, as one part for each set of partition keys."""
    files_by_keys: dict[tuple[str, ...], list[SourceFile]] = {}
    for file in files:
        files_by_keys.setdefault(file.partition_keys, []).append(file)
    for group in files_by_keys.values():
        records_by_file = [split_records(file, source.reader.encoding) for file in group]  # raises before any staging
        records = ((index, *record) for index, records in enumerate(records_by_file) for record in records)
        table = stage_rows(source, _check_keys_of_first_records(source, records), STAGED_RECORD_TYPES)
        source.parts.append(part_from_records(source, group, table))


def part_from_records(source: Source, files: list[SourceFile], table: str) -> SourcePart:
    """Return the part for a staged table of JSON records. Malformed records are reported and removed."""
    _remove_malformed(source, files, table, _SYNTAX_ERROR_SQL)
    key_lists = _stage_key_lists(source, files, table)
    keys = _find_keys(source, key_lists)
    declared = set(map(normalize_name, source.declared_columns))
    declared_keys = [key for key in keys if normalize_name(key) in declared]
    lone_keys = _find_lone_keys(source, key_lists, declared_keys)
    if lone_keys and declared:
        _remove_malformed(source, files, table, _wrapper_reason_sql(source, declared_keys))
    # Declared keys are extracted in one pass. The others cost nothing unless a SQL rule reads them.
    value_sql = {key: f"json_extract(c2, {sql.literal(sql.json_pointer(key))})" for key in keys}
    if declared_keys:
        table = _extract_keys(source, table, declared_keys)
        value_sql |= {key: f"picked[{position}]" for position, key in enumerate(declared_keys, 1)}
    columns = [SourceColumn(key, value_sql[key], ColumnForm.JSON) for key in keys]
    return SourcePart(
        relation=table,
        columns=(*columns, *partition_columns(files, "c0", keys)),
        labels=tuple(file.label for file in files),
        file_index_sql="c0",
        row_number_sql="c1",
        row_noun=source.line_noun,
        record_sql="c2",
        sparse=True,
        lone_keys=lone_keys,
        should_materialize=True,
    )


def _check_keys_of_first_records(source: Source, records: Iterator[StagedRecord]) -> Iterator[StagedRecord]:
    """Yield the records unchanged, but raise SourceError if the first ones already have too many keys.

    A file with too many keys mostly shows it at once, and then need not be staged to be refused.
    """
    keys: set[str] = set()
    characters = 0
    for record in records:
        _, _, text = record
        keys.update(leading_keys(text))
        if len(keys) > MAX_KEYS:
            raise _too_many_keys_error(source)
        yield record
        characters += len(text)
        if characters > _MAX_HEAD_CHARACTERS:
            break
    yield from records


def _remove_malformed(source: Source, files: list[SourceFile], table: str, reason_sql: str) -> None:
    """Report and delete the staged records for which this SQL gives a reason."""
    query = f"SELECT c0, c1, {reason_sql} AS reason, c2 FROM {table} WHERE reason IS NOT NULL"
    malformed = source.connection.execute(query).fetchall()
    for file_index, line, reason, text in malformed:
        source.add_malformed(files[file_index], line, reason, text)
    if malformed:
        source.connection.execute(f"DELETE FROM {table} WHERE {reason_sql} IS NOT NULL")


def _stage_key_lists(source: Source, files: list[SourceFile], table: str) -> str:
    """Return a table of the records' distinct lists of keys, and remove as malformed any record that repeats a key."""
    execute = source.connection.execute
    key_lists = source.stage(f"SELECT min(rowid) AS row, json_keys(c2) AS keys FROM {table} GROUP BY keys")
    if execute(f"SELECT 1 FROM {key_lists} WHERE len(keys) > {MAX_KEYS} LIMIT 1").fetchall():
        raise _too_many_keys_error(source)
    if execute(f"SELECT 1 FROM {key_lists} WHERE list_unique(keys) < len(keys) LIMIT 1").fetchall():
        _remove_malformed(source, files, table, _REPEATED_KEY_SQL)
    return key_lists


def _find_keys(source: Source, key_lists: str) -> list[str]:
    """Return the records' keys in order of first use."""
    rows = source.connection.execute(
        f"""SELECT key FROM (SELECT row, unnest(keys) AS key, generate_subscripts(keys, 1) AS position FROM {key_lists})
            GROUP BY key ORDER BY min((row, position)) LIMIT {MAX_KEYS + 1}"""
    ).fetchall()
    if len(rows) > MAX_KEYS:
        raise _too_many_keys_error(source)
    return [key for (key,) in rows]


def _find_lone_keys(source: Source, key_lists: str, declared_keys: list[str]) -> frozenset[str]:
    """Return the keys of the records that have no declared key."""
    query = f"SELECT DISTINCT unnest(keys) FROM {key_lists} WHERE NOT {_has_any_sql('keys', declared_keys)}"
    return frozenset(key for (key,) in source.connection.execute(query).fetchall())


def _wrapper_reason_sql(source: Source, declared_keys: list[str]) -> str:
    """Return SQL for a reason if a record has declared keys only further down, as `{"data": [...]}` has."""
    spellings = {
        json.dumps(name, ensure_ascii=escaped) for name in source.declared_columns for escaped in (True, False)
    }
    any_key = "|".join(re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", spelling) for spelling in sorted(spellings))
    holds_declared_key = f"regexp_matches(c2, {sql.literal(f'(?:{any_key})[[:space:]]*:')}, 'i')"
    return f"""CASE WHEN NOT {_has_any_sql("json_keys(c2)", declared_keys)} AND {holds_declared_key}
        THEN 'the declared keys are inside another key; save the records without their wrapper' END"""


def _has_any_sql(keys_sql: str, keys: list[str]) -> str:
    """Return SQL for whether a list holds any of these keys."""
    return f"list_has_any({keys_sql}, {sql.array(keys)})" if keys else "FALSE"


def _extract_keys(source: Source, table: str, keys: list[str]) -> str:
    """Replace a staged table by one that also has these keys' values in the list `picked`, and return its name."""
    values_sql = f"json_extract(c2, {sql.array(map(sql.json_pointer, keys))})"
    new_table = source.stage(f"SELECT *, {values_sql} AS picked FROM {table}")
    source.connection.execute(f"DROP TABLE {table}")
    return new_table


def _too_many_keys_error(source: Source) -> SourceError:
    """Return the error for records that have more keys than can be columns."""
    return SourceError(f"{source.origin} has more than {MAX_KEYS:,} different keys; is each record one row?")
