"""Open a text file, whether or not it is gzipped and whatever its encoding."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from contract_ops.common.encoding import BOM_ENCODINGS, WINDOWS_ENCODING, detect_encoding
from contract_ops.common.errors import SourceError
from contract_ops.sources.files.content import HEAD_BYTES, Content, identify_content
from contract_ops.sources.model import SourceFile

MAX_LINE_CHARACTERS = 16_000_000  # in a CSV row or a JSON record

_BLOCK_SIZE = 1 << 20  # bytes or characters that are read at a time
_CACHED_BLOCK_SIZE = 1 << 16  # which is quicker, as it stays in the processor's cache
_MAX_CHARACTER_BYTES = 4
_GZIP_SIGNATURE = b"\x1f\x8b"


def is_gzip(file: SourceFile) -> bool:
    """Return whether a file's content is gzipped, whatever its name."""
    with file.path.open("rb") as stream:
        return stream.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE


def file_content(file: SourceFile) -> Content:
    """Return what a file holds, whatever its name. Raises SourceError if it is a damaged gzip file."""
    with _open_bytes(file) as stream:
        return identify_content(file, stream.read(HEAD_BYTES))


def file_encoding(file: SourceFile, declared_encoding: str | None) -> str:
    """Return a file's encoding: that of its byte-order mark, else the declared one, else the detected one."""
    with _open_bytes(file) as stream:
        head = stream.read(_BLOCK_SIZE)
        if declared_encoding:
            detected = detect_encoding(head)
            return detected if detected in BOM_ENCODINGS else declared_encoding
        return detect_encoding(_first_non_ascii_block(head, stream))


@contextmanager
def open_text(file: SourceFile, encoding: str, newline: str | None = "") -> Iterator[IO[str]]:
    """Open a file as text, by default with its line ends as they are. Raises SourceError if it cannot be decoded."""
    try:
        with _open_bytes(file) as stream, io.TextIOWrapper(stream, encoding, newline=newline) as text:
            yield text
    except UnicodeError:
        name = "UTF-8 or Windows-1252" if encoding == WINDOWS_ENCODING else encoding.removesuffix("-sig").upper()
        raise SourceError(
            f"{file.label} is not {name} throughout; set 'encoding' in the server's reader property"
        ) from None


def is_longer_than(file: SourceFile, encoding: str, limit: int) -> bool:
    """Return whether a file has more than `limit` characters, without reading further than that."""
    characters = 0
    with open_text(file, encoding) as text:
        while characters <= limit and (block := text.read(_BLOCK_SIZE)):
            characters += len(block)
    return characters > limit


def raise_if_line_too_long(file: SourceFile, encoding: str) -> None:
    """Raise SourceError if any line of a file is past the limit.

    This is a quick pass before any row is parsed, so that a long line late in a file is found about as soon as an
    early one.
    """
    if _has_break_in_every_block(file, encoding):
        return
    line_number = 1
    line_length = 0
    with open_text(file, encoding, newline=None) as text:
        while block := text.read(_BLOCK_SIZE):
            first_break = block.find("\n")
            line_length += len(block) if first_break < 0 else first_break
            if line_length > MAX_LINE_CHARACTERS:
                limit = f"{MAX_LINE_CHARACTERS:,} characters"
                raise SourceError(f"{file.label} line {line_number} is past the limit of {limit}; split the record")
            if first_break >= 0:  # lines that lie inside one block are shorter than the limit
                line_number += block.count("\n")
                line_length = len(block) - block.rfind("\n") - 1


def _has_break_in_every_block(file: SourceFile, encoding: str) -> bool:
    """Return whether each full block of a file has a line break, which rules out a long line without counting lines."""
    with open_text(file, encoding, newline="\n") as text:
        blocks = iter(lambda: text.read(_CACHED_BLOCK_SIZE), "")
        return all("\n" in block or "\r" in block or len(block) < _CACHED_BLOCK_SIZE for block in blocks)


@contextmanager
def _open_bytes(file: SourceFile) -> Iterator[IO[bytes]]:
    """Open a file's bytes, unpacking gzip. Raises SourceError if the gzip is damaged."""
    try:
        with gzip.open(file.path) if is_gzip(file) else file.path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SourceError(f"{file.label} is a damaged or unfinished gzip file; write it again") from None


def _first_non_ascii_block(head: bytes, stream: IO[bytes]) -> bytes:
    """Return the first block that can show a file's encoding, as its first accent may come late.

    It is empty for a file of plain ASCII, and for one with so long a line that it will be refused anyway.
    """
    if b"\0" in head:  # as in UTF-16, whose bytes may all be ASCII
        return head + stream.read(_MAX_CHARACTER_BYTES)
    block = head
    bytes_without_break = 0
    while block and bytes_without_break <= MAX_LINE_CHARACTERS:
        if not block.isascii():
            return block + stream.read(_MAX_CHARACTER_BYTES)  # the block may end inside its only accent
        bytes_without_break = 0 if b"\n" in block or b"\r" in block else bytes_without_break + len(block)
        block = stream.read(_BLOCK_SIZE)
    return b""
