"""Find the error cells of an .xlsx sheet in its XML. calamine gives them as empty, but `#N/A` must not pass as null."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from io import BytesIO
from xml.etree import ElementTree

from contract_ops.common.errors import SourceError
from contract_ops.sources.model import SourceFile

_WORKBOOK_PATH = "xl/workbook.xml"
_RELATIONSHIPS_PATH = "xl/_rels/workbook.xml.rels"
_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|<(?:\w+:)?f[ >]""")
_ERROR_TYPE = "e"
_NUMBER_TYPE = "n"  # also that of a cell that states none


def find_error_cells(file: SourceFile, sheet_name: str) -> Iterator[tuple[int, int, str]]:
    """Yield each error cell's row and column, from 0, and its text.

    Raises SourceError for a formula with no stored result, which calamine also gives as empty.
    """
    xml = _read_sheet_xml(file, sheet_name)
    if not _ERROR_OR_FORMULA.search(xml):  # most sheets have neither, and need not be parsed
        return
    for row, column, cell in _iter_cells(xml):
        value = cell.findtext("{*}v")
        cell_type = cell.get("t", _NUMBER_TYPE)
        if value and cell_type == _ERROR_TYPE:
            yield row, column, value
        elif not value and cell_type == _NUMBER_TYPE and cell.find("{*}f") is not None:
            raise SourceError(
                f"{file.label} row {row + 1} has a formula that was never calculated; "
                "open the file in a spreadsheet program and save it, or write values"
            )


def _read_sheet_xml(file: SourceFile, sheet_name: str) -> bytes:
    """Return the XML of a sheet, or nothing if the workbook is in another format than .xlsx."""
    if not zipfile.is_zipfile(file.path):
        return b""
    with zipfile.ZipFile(file.path) as archive:
        if _WORKBOOK_PATH not in archive.namelist():
            return b""
        sheets = ElementTree.fromstring(archive.read(_WORKBOOK_PATH)).iterfind(".//{*}sheet")
        attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[sheet_name]
        relationship_ids = [value for key, value in attributes.items() if key.endswith("}id")]
        relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PATH))
        targets = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
        return archive.read("xl/" + targets[relationship_ids[0]].removeprefix("/").removeprefix("xl/"))


def _iter_cells(xml: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield each cell with its row and column, from 0. A row or cell that states no position follows the last."""
    row_number = 0
    for _, element in ElementTree.iterparse(BytesIO(xml)):
        if element.tag.endswith("}row"):
            row_number = int(element.get("r", row_number + 1))
            column_number = 0
            for cell in element.iterfind("{*}c"):
                column_number = _column_number(cell.get("r", "")) or column_number + 1
                yield row_number - 1, column_number - 1, cell
            element.clear()


def _column_number(reference: str) -> int:
    """Return the column of a reference such as `AB7`, from 1, or 0 if it is empty."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
