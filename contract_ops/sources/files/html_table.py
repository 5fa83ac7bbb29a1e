"""Read the tables of a web page as one sheet. Many programs export such a page under the name of a workbook."""

from __future__ import annotations

import re
from html.parser import HTMLParser

from contract_ops.common.errors import SourceError
from contract_ops.sources.files.sheet import Sheet, raise_if_too_large
from contract_ops.sources.files.text import file_encoding, open_text
from contract_ops.sources.model import SourceFile

_BLOCK_CHARACTERS = 1 << 20
_MAX_COLUMN_SPAN = 1000  # as in browsers
_COLLAPSED_SPACES = re.compile(r"[ \t\r\n]+")
_CELL_TAGS = ("td", "th")
_INVISIBLE_TAGS = ("script", "style")


def read_html_table(file: SourceFile, declared_encoding: str | None) -> Sheet:
    """Return a page's tables one below the other, as a spreadsheet program shows them. Raises SourceError."""
    parser = _TableParser(file)
    with open_text(file, file_encoding(file, declared_encoding)) as text:
        while block := text.read(_BLOCK_CHARACTERS):
            parser.feed(block)
    parser.close()
    if parser.open_tables:
        raise SourceError(f"{file.label} is a web page that ends inside its table; export it again")
    if not any(map(any, parser.rows)):
        raise SourceError(f"{file.label} is a web page without a table; check that the export or download worked")
    width = parser.width
    return Sheet(range(1, width + 1), lambda: enumerate((row + [""] * (width - len(row)) for row in parser.rows), 1))


class _TableParser(HTMLParser):
    """Collects the text of each table cell. A merged cell has it in its first place, as in a workbook."""

    def __init__(self, file: SourceFile) -> None:
        super().__init__()
        self.rows: list[list[str]] = []
        self.width = 0
        self.open_tables = 0
        self._file = file
        self._row: list[str] | None = None
        self._cell_lines: list[str] | None = None
        self._cell_column = 0
        self._covered_until: dict[int, int] = {}  # by column, the last row that a merged cell from above reaches
        self._is_invisible = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Begin a table, a row, a cell or a line. HTML lets each end the one before it."""
        self._is_invisible = tag in _INVISIBLE_TAGS
        if tag == "table":
            self._end_row()
            self.open_tables += 1
        elif tag == "tr":
            self._begin_row()
        elif tag in _CELL_TAGS:
            self._begin_cell(dict(attrs))
        elif tag == "br" and self._cell_lines is not None:
            self._cell_lines.append("")

    def handle_endtag(self, tag: str) -> None:
        """End a cell, a row or a table. An empty row follows each table."""
        self._is_invisible = False
        if tag in _CELL_TAGS:
            self._end_cell()
        elif tag in ("tr", "thead"):
            self._end_row()
        elif tag == "table" and self.open_tables:
            self._end_row()
            self.open_tables -= 1
            self._covered_until.clear()
            self.rows.append([])

    def handle_data(self, data: str) -> None:
        """Add text to the open cell."""
        if self._cell_lines is not None and not self._is_invisible:
            self._cell_lines[-1] += data

    def _begin_row(self) -> list[str]:
        """Add an empty row, and return it."""
        self._end_row()
        self._row = []
        self.rows.append(self._row)
        return self._row

    def _begin_cell(self, attributes: dict[str, str | None]) -> None:
        """Open a cell in the next place that no merged cell covers. Raises SourceError past the limit of a sheet."""
        self._end_cell()
        row = self._begin_row() if self._row is None else self._row
        while self._covered_until.get(len(row), 0) >= len(self.rows):
            row.append("")
        self._cell_column = len(row)
        self._cell_lines = [""]
        row += [""] * min(_span(attributes.get("colspan")), _MAX_COLUMN_SPAN)
        last_row = len(self.rows) + _span(attributes.get("rowspan")) - 1
        self._covered_until |= dict.fromkeys(range(self._cell_column, len(row)), last_row)
        self.width = max(self.width, len(row))
        raise_if_too_large(self._file, len(self.rows), self.width)

    def _end_cell(self) -> None:
        """Store the open cell's text as a browser shows it."""
        if self._row is not None and self._cell_lines is not None:
            lines = (_COLLAPSED_SPACES.sub(" ", line).strip() for line in self._cell_lines)
            self._row[self._cell_column] = "\n".join(lines).strip()
        self._cell_lines = None

    def _end_row(self) -> None:
        """Close the open row, if there is one."""
        self._end_cell()
        self._row = None


def _span(attribute: str | None) -> int:
    """Return the number of places that a cell's `colspan` or `rowspan` covers."""
    digits = re.match(r"\s*([0-9]{1,9})", attribute or "")
    return max(int(digits[1]), 1) if digits else 1
