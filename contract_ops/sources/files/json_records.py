"""Split a JSON file into the texts of its records. It may hold JSON Lines, an array of records, or objects.

Python only finds where each record begins and ends. DuckDB reads the values.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise

from contract_ops.common.errors import SourceError
from contract_ops.sources.files.content import Content
from contract_ops.sources.files.text import (
    MAX_LINE_CHARACTERS,
    file_content,
    file_encoding,
    is_longer_than,
    open_text,
    raise_if_line_too_long,
)
from contract_ops.sources.model import SourceFile

MAX_DOCUMENT_CHARACTERS = 100_000_000  # in an array or a multi-line object, which is held in memory
MAX_KEYS = 10_000

_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # numbers are not needed, so they are not parsed
_WHITESPACE = re.compile(r"\s*")
_NON_BLANK_LINE = re.compile(r"\S[^\r\n]*")
_MEMBER_UP_TO_VALUE = re.compile(r'(?:^\{|\s*+,)\s*+("(?:[^"\\]++|\\.)*+")\s*+:\s*+')
_MAX_HEAD_LINES = 20  # that are looked at to tell JSON Lines from one document


def split_records(file: SourceFile, declared_encoding: str | None) -> Iterator[tuple[int, str]]:
    """Return an iterator of each record's line number and text. A file past a limit raises SourceError at once."""
    if (content := file_content(file)) not in (Content.JSON, Content.TEXT, Content.UNKNOWN):
        raise content.error(file)
    encoding = file_encoding(file, declared_encoding)
    with open_text(file, encoding) as text:
        is_json_lines = _is_json_lines(text.read(MAX_LINE_CHARACTERS + 1))
    if is_json_lines:
        raise_if_line_too_long(file, encoding)
        return _line_records(file, encoding)
    if is_longer_than(file, encoding, MAX_DOCUMENT_CHARACTERS):
        limit = f"{MAX_DOCUMENT_CHARACTERS:,} characters"
        raise SourceError(f"{file.label} is one JSON document of over {limit}; write JSON Lines")
    return _document_records(file, encoding)


def leading_keys(record: str) -> list[str]:
    """Return a record's keys, up to its first syntax error or to one more than the limit."""
    keys: list[str] = []
    position = 0
    with suppress(json.JSONDecodeError, RecursionError):
        while len(keys) <= MAX_KEYS and (member := _MEMBER_UP_TO_VALUE.match(record, position)):
            keys.append(_DECODER.decode(member[1]))
            _, position = _DECODER.raw_decode(record, member.end())
    return keys


def _is_json_lines(start: str) -> bool:
    """Return whether a file that starts with this text has one record on each line.

    Inside one document, a line that is a whole object is never first or last, and never follows another. So the
    start and end of the file count as whole objects, and any two in a row show JSON Lines.
    """
    head = [line[0].rstrip() for line in islice(_NON_BLANK_LINE.finditer(start), _MAX_HEAD_LINES)]
    if not head or not head[0].startswith(("[", "{")):
        return True
    is_indented = "{" in head  # then an empty object shows nothing, as it takes one line in any layout
    whole_objects = [_is_whole_object(line) and not (is_indented and line == "{}") for line in head]
    # The end of an array does not count, as one that was cut short may well end in an object.
    end_counts = head[0].startswith("{") and len(head) < _MAX_HEAD_LINES
    return (True, True) in pairwise([True, *whole_objects, end_counts])


def _is_whole_object(line: str) -> bool:
    """Return whether a line is exactly one JSON object. One past a limit is taken to be, and is refused later."""
    if not line.startswith("{"):
        return False
    if len(line) > MAX_LINE_CHARACTERS or len(leading_keys(line)) > MAX_KEYS:
        return True
    try:
        _, end = _DECODER.raw_decode(line)
    except (json.JSONDecodeError, RecursionError):
        return False
    return end == len(line)


def _line_records(file: SourceFile, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is not blank."""
    with open_text(file, encoding) as text:
        for line_number, line in enumerate(text, 1):
            if record := line.strip():
                yield line_number, record


def _document_records(file: SourceFile, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each record of a JSON document. Raises SourceError if it is not valid."""
    with open_text(file, encoding) as text:
        document = text.read()
    line_number = 1
    previous_start = 0
    try:
        for start, end in _record_spans(document):
            line_number += document.count("\n", previous_start, start)
            previous_start = start
            yield line_number, document[start:end]
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}: {error.msg}"
        raise SourceError(f"{file.label} is not valid JSON ({cause}); if it was cut short, write it again") from None
    except RecursionError:
        raise SourceError(f"{file.label} nests too deeply to be read; flatten its records") from None


def _record_spans(document: str) -> Iterator[tuple[int, int]]:
    """Yield where each top-level value starts and ends, with an array's items in place of the array."""
    position = 0
    in_array = False
    while (position := _skip_whitespace(document, position)) < len(document) or in_array:
        if not in_array and document[position] == "[":
            position = _skip_whitespace(document, position + 1)
            if document.startswith("]", position):
                position += 1
            else:
                in_array = True
            continue
        _, end = _DECODER.raw_decode(document, position)
        yield position, end
        position = _skip_whitespace(document, end)
        if in_array:
            if not document.startswith((",", "]"), position):
                raise json.JSONDecodeError("Expecting ',' or ']'", document, position)
            in_array = document[position] == ","
            position += 1


def _skip_whitespace(document: str, position: int) -> int:
    """Return the position of the first character from `position` on that is not whitespace."""
    whitespace = _WHITESPACE.match(document, position)
    return whitespace.end() if whitespace else position
