"""Look into the XML of an .xlsx sheet for what calamine does not give, or would run out of memory on.

calamine gives an error cell as empty, but `#N/A` must not pass as null. It also holds every cell between a sheet's
corners, so one stray cell far from the table costs gigabytes. Such sheets are rewritten before calamine reads them.
"""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from string import ascii_uppercase
from typing import IO, NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from contract_ops.sources.files.sheet import MAX_SHEET_CELLS, raise_if_too_large
from contract_ops.sources.model import SourceFile

WORKBOOK_PATH = "xl/workbook.xml"

_RELATIONSHIPS_PATH = "xl/_rels/workbook.xml.rels"
_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_BLOCK_BYTES = 1 << 20
_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|<(?:\w+:)?f[ >]""")
_CELL_START = re.compile(rb"<(?:\w+:)?c[\s>]")
_CELL_POSITION = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"')  # as nearly every program writes it
_MAX_PLACES_PER_CELL = 10  # between the corners of a sheet that is read as it is
_ERROR_TYPE = "e"
_NUMBER_TYPE = "n"  # also that of a cell that states none


class CompactSheet(NamedTuple):
    """A copy of a workbook in which one sheet has no empty rows or columns, and the numbers that the others had."""

    path: Path
    row_numbers: list[int]
    column_numbers: list[int]
    uncalculated_row: int | None  # the first with a formula that has no stored result, which calamine gives as empty


def find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    """Return the name of the archive's member that holds a sheet."""
    sheets = ElementTree.fromstring(archive.read(WORKBOOK_PATH)).iterfind(".//{*}sheet")
    attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[sheet_name]
    relationship_ids = [value for key, value in attributes.items() if key.endswith("}id")]
    relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PATH))
    targets = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
    member = "xl/" + targets[relationship_ids[0]].removeprefix("/").removeprefix("xl/")
    return {name.lower(): name for name in archive.namelist()}[member.lower()]


def needs_rewriting(archive: zipfile.ZipFile, member: str) -> bool:
    """Return whether a sheet may have errors, formulas or far cells. Most have none, and need not be parsed."""
    cell_count = last_row = last_column = 0
    with archive.open(member) as stream:
        for block in _blocks_of_whole_tags(stream):
            positions = _CELL_POSITION.findall(block)
            if _ERROR_OR_FORMULA.search(block) or len(positions) < len(_CELL_START.findall(block)):
                return True
            if positions:
                columns, rows = map(set, zip(*positions, strict=True))
                cell_count += len(positions)
                last_row = max(last_row, *map(int, rows))
                last_column = max(last_column, *(_column_number(column.decode()) for column in columns))
    return last_row * last_column > min(cell_count * _MAX_PLACES_PER_CELL, MAX_SHEET_CELLS)


def rewrite_sheet(file: SourceFile, archive: zipfile.ZipFile, member: str, folder: Path) -> CompactSheet:
    """Copy a workbook into a folder, with one sheet's cells moved together and its error cells made text.

    Raises SourceError if the sheet is past the limit even so.
    """
    rows, columns = set(), set()
    uncalculated_row = None
    for row, column, cell in _iter_filled_cells(archive, member):
        if uncalculated_row is None and _is_uncalculated(cell):
            uncalculated_row = row
        rows.add(row)
        columns.add(column)
        raise_if_too_large(file, len(rows), len(columns))
    compact = CompactSheet(folder / "compact.xlsx", sorted(rows), sorted(columns), uncalculated_row)
    with zipfile.ZipFile(compact.path, "w") as copy:
        for name in archive.namelist():
            if name != member and name.endswith((".xml", ".rels")) and "/worksheets/" not in name:
                with archive.open(name) as original, copy.open(name, "w") as target:
                    shutil.copyfileobj(original, target)
        with copy.open(member, "w", force_zip64=True) as target:
            target.writelines(text.encode() for text in _compact_xml(archive, member, compact))
    return compact


def _blocks_of_whole_tags(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield XML in blocks that each end before a tag."""
    unfinished = b""
    while block := stream.read(_BLOCK_BYTES):
        whole, bracket, rest = block.rpartition(b"<")
        if bracket:
            yield unfinished + whole
            unfinished = bracket + rest
        else:
            unfinished += block
    yield unfinished


def _compact_xml(archive: zipfile.ZipFile, member: str, compact: CompactSheet) -> Iterator[str]:
    """Yield the XML of a sheet with each cell in its new place."""
    new_rows = {number: index for index, number in enumerate(compact.row_numbers, 1)}
    new_columns = {number: _column_letters(index) for index, number in enumerate(compact.column_numbers, 1)}
    yield f'<worksheet xmlns="{_NAMESPACE}"><sheetData>'
    for row, cells in groupby(_iter_filled_cells(archive, member), key=lambda found: new_rows[found[0]]):
        xml = "".join(_cell_xml(cell, f"{new_columns[column]}{row}") for _, column, cell in cells)
        yield f'<row r="{row}">{xml}</row>'
    yield "</sheetData></worksheet>"


def _cell_xml(cell: ElementTree.Element, reference: str) -> str:
    """Return the XML of a cell at a new place, without its formula. An error becomes its text."""
    cell_type = cell.get("t", _NUMBER_TYPE)
    value = cell.findtext("{*}v") or ""
    if (inline := cell.find("{*}is")) is not None:
        runs = [*inline.iterfind("{*}t"), *inline.iterfind("{*}r/{*}t")]
        value = "".join(run.text or "" for run in runs)
    text = escape(value, {"\r": "&#13;"})
    if inline is not None or cell_type == _ERROR_TYPE:
        return f'<c r="{reference}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
    if not value:
        return ""
    stated = "".join(f" {key}={quoteattr(cell.attrib[key])}" for key in ("s", "t") if key in cell.attrib)
    return f'<c r="{reference}"{stated}><v>{text}</v></c>'


def _is_uncalculated(cell: ElementTree.Element) -> bool:
    """Return whether a cell has a formula with no stored result."""
    return cell.get("t", _NUMBER_TYPE) == _NUMBER_TYPE and not cell.findtext("{*}v") and cell.find("{*}f") is not None


def _iter_filled_cells(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield each cell that has more than a style, with its row and column from 1.

    A row or cell that states no position follows the last.
    """
    row_number = 0
    with archive.open(member) as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.endswith("}row") or element.tag == "row":
                row_number = int(element.get("r", row_number + 1))
                column_number = 0
                for cell in element:
                    column_number = _column_number(cell.get("r", "").rstrip("0123456789")) or column_number + 1
                    if len(cell):
                        yield row_number, column_number, cell
                element.clear()


def _column_number(letters: str) -> int:
    """Return the number of a column such as `AB`, from 1, or 0 for no letters."""
    number = 0
    for letter in letters.upper():
        number = number * len(ascii_uppercase) + ord(letter) - ord("A") + 1
    return number


def _column_letters(number: int) -> str:
    """Return the letters of a column, given its number from 1."""
    higher, last = divmod(number - 1, len(ascii_uppercase))
    return (_column_letters(higher) if higher else "") + ascii_uppercase[last]
