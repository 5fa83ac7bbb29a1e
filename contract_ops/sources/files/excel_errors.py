"""Find the cells of an .xlsx sheet that calamine gives as empty though they are not: `#N/A` must not pass as null."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from io import BytesIO
from xml.etree import ElementTree

from contract_ops.common.errors import SourceError
from contract_ops.sources.model import SourceFile

_WORKBOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_SUSPECT = re.compile(rb"""t=["']e["']|<(?:\w+:)?f[ >]""")  # most sheets have neither errors nor formulas


def error_cells(file: SourceFile, sheet: str) -> Iterator[tuple[int, int, str]]:
    """Each error's row and column, from 0, and its text. A formula that has no stored result is refused."""
    content = _sheet_xml(file, sheet)
    if not _SUSPECT.search(content):
        return
    for row, column, cell in _cells(content):
        value = cell.findtext("{*}v")
        if value and cell.get("t") == "e":
            yield row, column, value
        elif not value and cell.get("t", "n") == "n" and cell.find("{*}f") is not None:
            raise SourceError(
                f"{file.label} row {row + 1} has a formula that was never calculated; "
                "open the file in a spreadsheet program and save it, or write values"
            )


def _sheet_xml(file: SourceFile, sheet: str) -> bytes:
    """Empty for the other spreadsheet formats."""
    if not zipfile.is_zipfile(file.path):
        return b""
    with zipfile.ZipFile(file.path) as archive:
        if _WORKBOOK not in archive.namelist():
            return b""
        sheets = ElementTree.fromstring(archive.read(_WORKBOOK)).iterfind(".//{*}sheet")
        ids = [value for s in sheets if s.get("name") == sheet for key, value in s.items() if key.endswith("}id")]
        targets = {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(archive.read(_LINKS))}
        return archive.read("xl/" + targets[ids[0]].removeprefix("/").removeprefix("xl/"))


def _cells(content: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """A row or cell that does not state its place follows the one before."""
    row = 0
    for _, element in ElementTree.iterparse(BytesIO(content)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element.iterfind("{*}c"):
                column = _column_number(cell.get("r", "")) or column + 1
                yield row - 1, column - 1, cell
            element.clear()


def _column_number(reference: str) -> int:
    letters = reversed(reference.rstrip("0123456789").upper())
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(letters))
