"""Open a text file however it was compressed or encoded."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, cast

from contract_ops.common.encoding import FALLBACK, detect_encoding, marked_encoding, utf8_or_fallback
from contract_ops.common.errors import SourceError
from contract_ops.sources.model import SourceFile

MAX_LINE_CHARACTERS = 16_000_000  # characters in a CSV row or a JSON record

_BLOCK = 1 << 20
_LONGEST_CHARACTER = 4
_BINARY_FORMATS = (b"PAR1", b"PK\x03\x04", b"Obj\x01", b"\xd0\xcf\x11\xe0")  # Parquet, zip or xlsx, Avro, xls
_OTHER_COMPRESSIONS = (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\x04\x22\x4d\x18", b"BZh91AY")  # zstd, xz, LZ4, bzip2


def is_gzip(file: SourceFile) -> bool:
    with file.path.open("rb") as raw:
        return raw.read(2) == b"\x1f\x8b"


@contextmanager
def _bytes_of(file: SourceFile) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(file.path) if is_gzip(file) else file.path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SourceError(f"{file.label} is a damaged or unfinished gzip file; write it again") from None


def encoding_of(file: SourceFile, declared: str | None) -> str:
    """What a byte-order mark says, else what is declared, else what the bytes show."""
    with _bytes_of(file) as stream:
        head = stream.read(_BLOCK)
        if head.startswith(_BINARY_FORMATS):
            raise SourceError(f"{file.label} is not a text file; set the server's 'format', or correct its extension")
        if head.startswith(_OTHER_COMPRESSIONS):
            raise SourceError(f"{file.label} is compressed, but not with gzip; unpack it, or use gzip")
        if known := marked_encoding(head) or declared:
            return known
        if head.isascii() and b"\0" not in head:
            return _late_encoding(stream)
        return detect_encoding(head + stream.read(_LONGEST_CHARACTER), whole=not stream.read(1))


def _late_encoding(stream: IO[bytes]) -> str:
    """Judged by the first block that is not ASCII, as the first accent may come late."""
    unbroken = 0
    while unbroken <= MAX_LINE_CHARACTERS and (block := stream.read(_BLOCK)):
        if not block.isascii():
            return utf8_or_fallback(block + stream.read(_LONGEST_CHARACTER), whole=not stream.read(1))
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
    return "utf-8"


@contextmanager
def open_text(file: SourceFile, encoding: str, newline: str | None = "") -> Iterator[IO[str]]:
    try:
        with _bytes_of(file) as stream, io.TextIOWrapper(stream, encoding, newline=newline) as text:
            yield text
    except UnicodeError:
        name = "UTF-8 or Windows-1252" if encoding == FALLBACK else encoding.removesuffix("-sig").upper()
        raise SourceError(
            f"{file.label} is not {name} throughout; set 'encoding' in the server's reader property"
        ) from None


def is_longer_than(file: SourceFile, encoding: str, limit: int) -> bool:
    with open_text(file, encoding) as text:
        return any(length > limit for length in accumulate(map(len, iter(lambda: text.read(_BLOCK), ""))))


def raise_if_line_too_long(file: SourceFile, encoding: str) -> None:
    """A quick pass before any row is parsed, so that a long line is refused about as soon late in a file as early."""
    number, length = 1, 0
    with open_text(file, encoding, newline=None) as text:
        while block := text.read(_BLOCK):
            end = block.find("\n")
            length += len(block) if end < 0 else end
            if length > MAX_LINE_CHARACTERS:
                raise SourceError(
                    f"{file.label} line {number} is past the limit of {MAX_LINE_CHARACTERS:,} characters; split the record"
                )
            if end >= 0:
                number, length = number + block.count("\n"), len(block) - block.rfind("\n") - 1
