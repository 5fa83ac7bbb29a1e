"""Open a text file however it was compressed or encoded."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from contract_ops.encoding import FALLBACK, detect_encoding
from contract_ops.errors import SourceError
from contract_ops.sources.parts import File

MAX_LINE = 16_000_000  # characters in a CSV row or a JSON record

_BLOCK = 1 << 20


def is_gzip(file: File) -> bool:
    with file.path.open("rb") as raw:
        return raw.read(2) == b"\x1f\x8b"


@contextmanager
def _bytes_of(file: File) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(file.path) if is_gzip(file) else file.path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SourceError(f"{file.label} is a damaged or unfinished gzip file; write it again") from None


def encoding_of(file: File, declared: str | None) -> str:
    """Judged by the first block that is not ASCII, as the first accent may come late."""
    if declared:
        return "utf-8-sig" if declared == "utf-8" else declared
    with _bytes_of(file) as stream:
        block, length = stream.read(_BLOCK), 0
        if block[:4] in (b"PAR1", b"PK\x03\x04", b"Obj\x01", b"\x28\xb5\x2f\xfd"):
            raise SourceError(f"{file.label} is not a text file; set the server's 'format', or correct its extension")
        while block and block.isascii() and b"\0" not in block:
            length = length + len(block) if b"\n" not in block and b"\r" not in block else 0
            block = stream.read(_BLOCK) if length <= MAX_LINE else b""
        return detect_encoding(block + stream.read(4))


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[IO[str]]:
    try:
        with _bytes_of(file) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text
    except UnicodeError:
        name = "UTF-8 or Windows-1252" if encoding == FALLBACK else encoding.removesuffix("-sig").upper()
        raise SourceError(
            f"{file.label} is not {name} throughout; set 'encoding' in the server's reader property"
        ) from None


def lines(file: File, text: IO[str]) -> Iterator[str]:
    number = 0
    while line := text.readline(MAX_LINE + 1):
        number += 1
        if len(line) > MAX_LINE:
            raise SourceError(
                f"{file.label} line {number} is past the limit of {MAX_LINE:,} characters; split the record"
            )
        yield line
