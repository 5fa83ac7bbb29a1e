"""Read JSON that is one record a line, an array of records, or one object."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files import text as textfile
from contract_ops.sources.model import (
    ColumnForm,
    Source,
    SourceColumn,
    SourceFile,
    SourcePart,
    normalize_name,
    partition_columns,
    partition_keys,
)

MAX_DOCUMENT_CHARACTERS = 100_000_000  # characters in an array or a multi-line object, which is held in memory
MAX_KEYS = 10_000

_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # only finds where a record ends; DuckDB reads its values
_SPACE = re.compile(r"\s*")
_LINE = re.compile(r"\S[^\r\n]*")
_MEMBER = re.compile(r'(?:^\{|\s*+,)\s*+("(?:[^"\\]++|\\.)*+")\s*+:\s*+')  # up to its value
_HEAD_LINES = 20  # that tell JSON Lines from one document
_HEAD_CHARACTERS = 250_000  # of the records whose keys are counted before any is staged

# DuckDB forgives a comma before a closing bracket, which most consumers' parsers do not.
_LAST_COMMA = r",\s*[}\]]"
_OUTSIDE_TEXT = r"""^(?:[^"]|"(?:[^"\\]|\\.)*")*"""
_MALFORMED = f"""CASE WHEN NOT json_valid(c2) THEN 'not valid JSON' WHEN NOT starts_with(c2, '{{') THEN 'not an object'
    WHEN regexp_matches(c2, {sql.literal(_LAST_COMMA)})
        AND regexp_matches(c2, {sql.literal(_OUTSIDE_TEXT + _LAST_COMMA)})
    THEN 'a comma before a closing bracket' END"""
# DuckDB reads the first of its values and most other parsers the last, so neither can be judged.
_REPEATED_KEY = "CASE WHEN list_unique(json_keys(c2)) < len(json_keys(c2)) THEN 'a key is repeated' END"


def read_json(source: Source, files: list[SourceFile]) -> None:
    groups: dict[tuple[str, ...], list[SourceFile]] = {}
    for file in files:
        groups.setdefault(partition_keys(file), []).append(file)
    for group in groups.values():
        contents = [_records(file, source.reader.encoding) for file in group]  # refuses before anything is staged
        rows = ((index, *record) for index, records in enumerate(contents) for record in records)
        table = stage_rows(source, _refusing_early(source, rows), ["int64", "int64", "large_string"])
        source.parts.append(records_part(source, group, table))


def _refusing_early(source: Source, rows: Iterator[tuple[int, int, str]]) -> Iterator[tuple[int, int, str]]:
    """The same rows. A file with too many keys mostly shows it at once, and need not be staged to be refused."""
    keys: set[str] = set()
    size = 0
    for row in rows:
        keys.update(_first_keys(row[2]))
        if len(keys) > MAX_KEYS:
            raise _too_many_keys(source)
        yield row
        if (size := size + len(row[2])) > _HEAD_CHARACTERS:
            break
    yield from rows


def _first_keys(record: str) -> list[str]:
    """A record's keys, up to its first fault or to one more than the limit."""
    keys: list[str] = []
    position = 0
    with suppress(json.JSONDecodeError, RecursionError):
        while len(keys) <= MAX_KEYS and (member := _MEMBER.match(record, position)):
            keys.append(_DECODER.decode(member[1]))
            position = _DECODER.raw_decode(record, member.end())[1]
    return keys


def _too_many_keys(source: Source) -> SourceError:
    return SourceError(f"{source.origin} has more than {MAX_KEYS:,} different keys; is each record one row?")


def records_part(source: Source, files: list[SourceFile], table: str) -> SourcePart:
    execute = source.connection.execute
    _reject(source, files, table, _MALFORMED)
    keys = _keys(source, files, table)
    # Declared keys are picked out in one pass. The others cost nothing unless a SQL rule reads them.
    declared = set(map(normalize_name, source.declared_columns))
    picked = [key for key in keys if normalize_name(key) in declared]
    if picked:
        values = f"json_extract(c2, {sql.array(map(sql.json_pointer, picked))})"
        records, table = table, source.stage(f"SELECT *, {values} AS picked FROM {table}")
        execute(f"DROP TABLE {records}")
    places = {key: f"picked[{index + 1}]" for index, key in enumerate(picked)}
    columns = [
        SourceColumn(k, places.get(k, f"json_extract(c2, {sql.literal(sql.json_pointer(k))})"), ColumnForm.JSON)
        for k in keys
    ]
    return SourcePart(
        relation=table,
        columns=(*columns, *partition_columns(files, "c0", keys)),
        labels=tuple(file.label for file in files),
        file_index_sql="c0",
        row_number_sql="c1",
        row_noun="line",
        record_sql="c2",
        sparse=True,
        should_materialize=True,
    )


def _reject(source: Source, files: list[SourceFile], table: str, reason: str) -> None:
    """Report and remove the records for which this SQL gives a reason."""
    query = f"SELECT c0, c1, {reason} AS reason, c2 FROM {table} WHERE reason IS NOT NULL"
    rejected = source.connection.execute(query).fetchall()
    for index, line, why, text in rejected:
        source.add_malformed(files[index], line, why, text)
    if rejected:
        source.connection.execute(f"DELETE FROM {table} WHERE {reason} IS NOT NULL")


def _keys(source: Source, files: list[SourceFile], table: str) -> list[str]:
    """In the order of their first use."""
    execute = source.connection.execute
    layouts = source.stage(f"SELECT min(rowid) AS row, json_keys(c2) AS keys FROM {table} GROUP BY keys")
    if execute(f"SELECT 1 FROM {layouts} WHERE len(keys) > {MAX_KEYS} LIMIT 1").fetchall():
        raise _too_many_keys(source)
    if execute(f"SELECT 1 FROM {layouts} WHERE list_unique(keys) < len(keys) LIMIT 1").fetchall():
        _reject(source, files, table, _REPEATED_KEY)
    found = execute(
        f"""SELECT key FROM (SELECT row, unnest(keys) AS key, generate_subscripts(keys, 1) AS position FROM {layouts})
            GROUP BY key ORDER BY min((row, position)) LIMIT {MAX_KEYS + 1}"""
    ).fetchall()
    if len(found) > MAX_KEYS:
        raise _too_many_keys(source)
    return [key for (key,) in found]


def _records(file: SourceFile, declared_encoding: str | None) -> Iterable[tuple[int, str]]:
    """Each record's line number and text."""
    encoding = textfile.encoding_of(file, declared_encoding)
    with textfile.open_text(file, encoding) as text:
        is_lines = _is_lines(text.read(textfile.MAX_LINE_CHARACTERS + 1))
    if is_lines:
        textfile.raise_if_line_too_long(file, encoding)
        return _lines(file, encoding)
    if textfile.is_longer_than(file, encoding, MAX_DOCUMENT_CHARACTERS):
        raise SourceError(
            f"{file.label} is one JSON document of over {MAX_DOCUMENT_CHARACTERS:,} characters; write JSON Lines"
        )
    return _document(file, encoding)


def _is_lines(start: str) -> bool:
    """Inside one document, a line that is a whole object is never first or last, and never follows another."""
    head = [line[0].rstrip() for line in islice(_LINE.finditer(start), _HEAD_LINES)]
    if not head or not head[0].startswith(("[", "{")):
        return True
    indented = "{" in head  # then an empty object shows nothing, as it takes one line in any layout
    whole = [True, *(_is_object(line) and not (indented and line == "{}") for line in head)]
    if head[0].startswith("{") and len(head) < _HEAD_LINES:  # an array that was cut short may well end in an object
        whole.append(True)
    return any(above and below for above, below in pairwise(whole))


def _is_object(line: str) -> bool:
    if not line.startswith("{"):
        return False
    if len(line) > textfile.MAX_LINE_CHARACTERS or len(_first_keys(line)) > MAX_KEYS:
        return True  # and will be refused
    try:
        return _DECODER.raw_decode(line)[1] == len(line)
    except (json.JSONDecodeError, RecursionError):
        return False


def _lines(file: SourceFile, encoding: str) -> Iterator[tuple[int, str]]:
    with textfile.open_text(file, encoding) as text:
        for number, line in enumerate(text, 1):
            if record := line.strip():
                yield number, record


def _document(file: SourceFile, encoding: str) -> Iterator[tuple[int, str]]:
    with textfile.open_text(file, encoding) as text:
        document = text.read()
    try:
        yield from _values(document)
    except json.JSONDecodeError as error:
        fault = f"line {error.lineno}: {error.msg}"
        raise SourceError(f"{file.label} is not valid JSON ({fault}); if it was cut short, write it again") from None
    except RecursionError:
        raise SourceError(f"{file.label} nests too deeply to be read; flatten its records") from None


def _values(document: str) -> Iterator[tuple[int, str]]:
    """The top-level values of a document, with an array's items in place of the array."""
    position, line, counted_to, in_array = 0, 1, 0, False

    def skip(at: int) -> int:
        return space.end() if (space := _SPACE.match(document, at)) else at

    while (position := skip(position)) < len(document) or in_array:
        if not in_array and document[position] == "[":
            position = skip(position + 1)
            in_array = not document.startswith("]", position)
            position += not in_array
            continue
        end = _DECODER.raw_decode(document, position)[1]
        line, counted_to = line + document.count("\n", counted_to, position), position
        yield line, document[position:end]
        position = skip(end)
        if in_array:
            if document[position : position + 1] not in (",", "]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", document, position)
            in_array, position = document[position] == ",", position + 1
