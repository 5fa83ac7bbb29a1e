"""Measure the sheets of an .ods workbook, as calamine lays all of them out in full when it opens one."""

from __future__ import annotations

import zipfile
from xml.etree import ElementTree

from contract_ops.sources.files.sheet import raise_if_too_large
from contract_ops.sources.model import SourceFile

CONTENT_PATH = "content.xml"

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def raise_if_any_sheet_too_large(file: SourceFile, archive: zipfile.ZipFile) -> None:
    """Raise SourceError if a sheet is past the limit, counting up to its last filled row and column."""
    rows = columns = 0
    with archive.open(CONTENT_PATH) as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == f"{_TABLE}table":
                rows = columns = 0
            elif element.tag == f"{_TABLE}table-row":
                rows += int(element.get(f"{_TABLE}number-rows-repeated", 1))
                if last_column := _last_filled_column(element):
                    columns = max(columns, last_column)
                    raise_if_too_large(file, rows, columns)
                element.clear()


def _last_filled_column(row: ElementTree.Element) -> int:
    """Return the number of a row's last cell that has a value or a formula, or 0 if none has."""
    column = last_filled = 0
    for cell in row:
        column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if _VALUE_TYPE in cell.attrib or f"{_TABLE}formula" in cell.attrib:
            last_filled = column
    return last_filled
