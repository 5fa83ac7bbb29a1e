"""Tell what a file holds from its first bytes, as exports are often named for a format that they are not in."""

from __future__ import annotations

import re
import zipfile
from enum import Enum

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import SourceError
from contract_ops.sources.model import SourceFile

HEAD_BYTES = 8192  # enough for a signature, or the first tags of a page


class Content(Enum):
    """A kind of file, with the words for it and what to do if it turns up in place of another."""

    UNKNOWN = ("in no known format", "write it again")
    TEXT = ("plain text", "set the server's 'format' to csv, or correct its extension")
    JSON = ("JSON", "set the server's 'format' to json, or correct its extension")
    WORKBOOK = ("a spreadsheet", "set the server's 'format' to excel, or correct its extension")
    PARQUET = ("a Parquet file", "set the server's 'format' to parquet, or correct its extension")
    AVRO = ("an Avro file", "set the server's 'format' to avro, or correct its extension")
    HTML = ("a web page", "check that the export or download worked")
    XML = ("XML", "export it as CSV, or open it in a spreadsheet program and save it as .xlsx")
    WEB_ARCHIVE = ("a web archive (MHTML)", "open it in a spreadsheet program and save it as .xlsx")
    PDF = ("a PDF document", "export the data as CSV or .xlsx")
    SQLITE = ("a SQLite database", "name it in a server with 'type: custom' and 'format: sqlite'")
    ARCHIVE = ("a zip archive", "unpack it, or use gzip")
    COMPRESSED = ("compressed, but not with gzip", "unpack it, or use gzip")

    def error(self, file: SourceFile) -> SourceError:
        """Return the error for a file with this content that was to be read as something else."""
        description, remedy = self.value
        return SourceError(f"{file.label} is {description}; {remedy}")


ZIP_SIGNATURE = b"PK\x03\x04"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of .xlsx, .xlsb and .ods
_SIGNATURES = {
    Content.PARQUET: re.compile(rb"PAR1[\x00-\x1f](?<![\t\r\n])"),  # a column may be named PAR1
    Content.AVRO: re.compile(rb"Obj\x01"),
    Content.WORKBOOK: re.compile(rb"\xd0\xcf\x11\xe0"),  # .xls, or any workbook with a password
    Content.PDF: re.compile(rb"%PDF-"),
    Content.SQLITE: re.compile(rb"SQLite format 3\x00"),
    Content.COMPRESSED: re.compile(rb"\x28\xb5\x2f\xfd|\xfd7zXZ|\x04\x22\x4d\x18|BZh\d1AY"),  # zstd, xz, LZ4, bzip2
}
_BEGINNINGS = {
    Content.HTML: re.compile(
        r"(?:<[?!][^>]*>\s*)*<(?:!doctype html|html|head|meta|style|link|title|script|body|div|h\d|table)[\s>]", re.I
    ),
    Content.XML: re.compile(r"<\?xml\s|<Workbook\s"),
    Content.WEB_ARCHIVE: re.compile(r"MIME-Version:", re.I),
    Content.JSON: re.compile(r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:'),
}


def identify_content(file: SourceFile, head: bytes) -> Content:
    """Return what a file holds, given its first bytes. To be text, it needs a whole line."""
    if head.startswith(ZIP_SIGNATURE):
        return Content.WORKBOOK if _may_be_workbook(file) else Content.ARCHIVE
    if binary := next((content for content, signature in _SIGNATURES.items() if signature.match(head)), None):
        return binary
    text = head.decode(detect_encoding(head), "replace").lstrip()
    other = Content.TEXT if "\n" in text and "\0" not in text else Content.UNKNOWN
    return next((content for content, beginning in _BEGINNINGS.items() if beginning.match(text)), other)


def _may_be_workbook(file: SourceFile) -> bool:
    """Return whether a zip archive has a workbook's members, or is too damaged to tell."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            return not _WORKBOOK_MEMBERS.isdisjoint(name.lower() for name in archive.namelist())
    except zipfile.BadZipFile:
        return True
