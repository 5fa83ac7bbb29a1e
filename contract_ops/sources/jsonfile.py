"""Read JSON that is one record a line, an array of records, or one object."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice

from contract_ops import sql
from contract_ops.errors import SourceError
from contract_ops.sources import textfile
from contract_ops.sources.parts import Column, File, Form, Part, Source, folded, partition_columns, partition_keys
from contract_ops.sources.staging import stage_rows

MAX_DOCUMENT = 100_000_000  # characters in an array or a multi-line object, which is held in memory
MAX_KEYS = 10_000

_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # only finds where a record ends; DuckDB reads its values
_SPACE = re.compile(r"\s*")


def read_json(source: Source, files: list[File]) -> None:
    groups: dict[tuple[str, ...], list[File]] = {}
    for file in files:
        groups.setdefault(partition_keys(file), []).append(file)
    for group in groups.values():
        rows = (
            (index, *record) for index, file in enumerate(group) for record in _records(file, source.reader.encoding)
        )
        source.parts.append(_part(source, group, stage_rows(source, rows, ["int64", "int64", "large_string"])))


def _part(source: Source, files: list[File], table: str) -> Part:
    execute, is_record = source.connection.execute, "(starts_with(c2, '{') AND json_valid(c2))"
    for index, line, valid in execute(f"SELECT c0, c1, json_valid(c2) FROM {table} WHERE NOT {is_record}").fetchall():
        source.reject(files[index], line, "not an object" if valid else "not valid JSON")
    if source.malformed:
        execute(f"DELETE FROM {table} WHERE NOT {is_record}")
    keys = [
        key
        for (key,) in execute(
            f"""SELECT key FROM (SELECT rowid AS row, unnest(keys) AS key, generate_subscripts(keys, 1) AS position
                                 FROM (SELECT min(rowid) AS rowid, json_keys(c2) AS keys FROM {table} GROUP BY keys))
                GROUP BY key ORDER BY min((row, position)) LIMIT {MAX_KEYS + 1}"""
        ).fetchall()
    ]
    if len(keys) > MAX_KEYS:
        raise SourceError(f"{source.origin} has more than {MAX_KEYS:,} different keys; is each record one row?")
    # Declared keys are picked out in one pass. The others cost nothing unless a SQL rule reads them.
    declared = set(map(folded, source.declared))
    picked = [key for key in keys if folded(key) in declared]
    if picked:
        values = f"json_extract(c2, {sql.array(map(sql.json_pointer, picked))})"
        records, table = table, source.stage(f"SELECT *, {values} AS picked FROM {table}")
        execute(f"DROP TABLE {records}")
    places = {key: f"picked[{index + 1}]" for index, key in enumerate(picked)}
    columns = [
        Column(k, places.get(k, f"json_extract(c2, {sql.literal(sql.json_pointer(k))})"), Form.JSON) for k in keys
    ]
    return Part(
        relation=table,
        columns=(*columns, *partition_columns(files, "c0", keys)),
        labels=tuple(file.label for file in files),
        file="c0",
        row="c1",
        row_word="line",
        sparse=True,
        slow=True,
    )


def _records(file: File, declared_encoding: str | None) -> Iterator[tuple[int, str]]:
    """Each record's line number and text."""
    encoding = textfile.encoding_of(file, declared_encoding)
    with textfile.open_text(file, encoding) as text:
        start = text.read(4096).lstrip()
    if start.startswith("[") or (start.startswith("{") and not _is_lines(file, encoding)):
        with textfile.open_text(file, encoding) as text:
            document = text.read(MAX_DOCUMENT + 1)
        if len(document) > MAX_DOCUMENT:
            raise SourceError(
                f"{file.label} is one JSON document of over {MAX_DOCUMENT:,} characters; write it as JSON Lines"
            )
        try:
            yield from list(_values(document))
            return
        except (json.JSONDecodeError, RecursionError) as error:
            if not _is_lines(file, encoding):
                fault = (
                    f"line {error.lineno}: {error.msg}"
                    if isinstance(error, json.JSONDecodeError)
                    else "nests too deeply"
                )
                raise SourceError(f"{file.label} is not valid JSON ({fault}); was it cut short?") from None
    with textfile.open_text(file, encoding) as text:
        for number, line in enumerate(textfile.lines(file, text), 1):
            if record := line.strip():
                yield number, record


def _is_lines(file: File, encoding: str) -> bool:
    """Whether one of the first lines is a whole record, as no line of an indented document is."""
    with textfile.open_text(file, encoding) as text:
        head = list(islice(iter(lambda: text.readline(textfile.MAX_LINE + 1), ""), 20))
    if (head and head[0].strip() in ("[", "{")) or any(line.rstrip().endswith("},") for line in head):
        return False
    whole = [
        line for line in head if line.startswith("{") and (line.rstrip().endswith("}") or len(line) > textfile.MAX_LINE)
    ]
    return bool(whole) or (len(head) > 1 and all(line.strip()[:1] in "{" and line.strip()[-1:] in "}" for line in head))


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
