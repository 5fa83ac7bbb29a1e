"""Open the sheets of a workbook with calamine, within the limits on their size."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from contract_ops.common import tempdirs
from contract_ops.common.errors import SourceError, require_extra
from contract_ops.sources.files import ods, xlsx
from contract_ops.sources.files.content import ZIP_SIGNATURE
from contract_ops.sources.files.sheet import NumberedRow, Sheet
from contract_ops.sources.model import SourceFile

MAX_UNPACKED_BYTES = 1_000_000_000  # about what a sheet at the limit of cells takes

_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError, LookupError, ValueError)


class Workbook:
    """An open workbook. Use `open_workbook` to get one."""

    def __init__(self, file: SourceFile, calamine_workbook: Any, archive: zipfile.ZipFile | None) -> None:
        self.sheet_names: list[str] = calamine_workbook.sheet_names
        self._file = file
        self._calamine_workbook = calamine_workbook
        self._xlsx_archive = archive if archive and xlsx.WORKBOOK_PATH in archive.namelist() else None
        self._uncalculated_rows: dict[str, int | None] = {}

    def read_sheet(self, name: str) -> Sheet:
        """Return a sheet, with its error cells as text. Raises SourceError if it is past the limit."""
        if archive := self._xlsx_archive:
            member = xlsx.find_sheet_member(archive, name)
            if xlsx.needs_rewriting(archive, member):
                with tempdirs.temporary_folder() as folder:
                    compact = xlsx.rewrite_sheet(self._file, archive, member, folder)
                    self._uncalculated_rows[name] = compact.uncalculated_row
                    with _open_with_calamine(compact.path) as copy:
                        return _as_sheet(copy.get_sheet_by_name(name), compact.row_numbers, compact.column_numbers)
        cells = self._calamine_workbook.get_sheet_by_name(name)
        last_row, last_column = cells.end or (0, 0)
        return _as_sheet(cells, range(1, last_row + 2), range(1, last_column + 2))

    def raise_if_uncalculated(self, name: str) -> None:
        """Raise SourceError if a sheet that was read has a formula with no stored result."""
        if row := self._uncalculated_rows.get(name):
            raise SourceError(
                f"{self._file.label} row {row} has a formula that was never calculated; "
                "open the file in a spreadsheet program and save it, or write values"
            )


@contextmanager
def open_workbook(file: SourceFile) -> Iterator[Workbook]:
    """Open a workbook in any format, whatever its extension. Raises SourceError if it is damaged or too large."""
    with require_extra("Excel", "excel"):
        from python_calamine import CalamineError, PasswordError
    try:
        with ExitStack() as stack:
            archive = None
            if _starts_as_zip(file):
                archive = stack.enter_context(zipfile.ZipFile(file.path))
                _raise_if_past_limits(file, archive)
            yield Workbook(file, stack.enter_context(_open_with_calamine(file.path)), archive)
    except PasswordError:
        raise SourceError(f"{file.label} is protected by a password; save it without one") from None
    except (CalamineError, *_DAMAGE_ERRORS):
        raise SourceError(
            f"{file.label} cannot be read as a spreadsheet, as it is damaged, unfinished or protected by a password; "
            "save it again as .xlsx"
        ) from None


def _starts_as_zip(file: SourceFile) -> bool:
    """Return whether a file is a zip archive from its first byte. An .xls file may hold one further on."""
    with file.path.open("rb") as stream:
        return stream.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE


def _raise_if_past_limits(file: SourceFile, archive: zipfile.ZipFile) -> None:
    """Raise SourceError if opening a zipped workbook would take too much memory."""
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES // 1_000_000:,} MB"
        raise SourceError(f"{file.label} is past the limit of {limit} when it is unpacked; export it as CSV")
    if ods.CONTENT_PATH in archive.namelist():
        ods.raise_if_any_sheet_too_large(file, archive)


def _open_with_calamine(path: Path) -> Any:
    """Return calamine's workbook. Given a stream, it goes by the content and not by the extension."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as stream:
        return CalamineWorkbook.from_filelike(stream)


def _as_sheet(cells: Any, row_numbers: Sequence[int], column_numbers: Sequence[int]) -> Sheet:
    """Return calamine's cells as a sheet, given the number of each row and column from the top left corner."""
    if cells.start is None:
        return Sheet((), lambda: iter(()))

    def read_rows() -> Iterator[NumberedRow]:
        return zip(row_numbers, cells.iter_rows(), strict=False)  # it gives the empty rows above, but no such columns

    return Sheet(column_numbers[cells.start[1] : cells.end[1] + 1], read_rows)
