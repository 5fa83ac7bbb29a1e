"""Read the tables of a web page as one sheet. Many programs export such a page under the name of a workbook."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from html.parser import HTMLParser

from contract_ops.common.encoding import WINDOWS_ENCODING
from contract_ops.common.errors import SourceError
from contract_ops.sources.files.content import HEAD_BYTES
from contract_ops.sources.files.sheet import Sheet, raise_if_too_large
from contract_ops.sources.files.text import file_encoding, open_text
from contract_ops.sources.model import SourceFile

_BLOCK_CHARACTERS = 1 << 20
_MAX_COLUMN_SPAN = 1000  # as in browsers
_COLLAPSED_SPACES = re.compile(r"[ \t\r\n]+")
_CELL_TAGS = ("td", "th")
_INVISIBLE_TAGS = ("script", "style")
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_VOID_TAGS = ("area", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr")  # never closed
_BLOCK_TAGS = ("div", "li", "p")  # each has lines of its own
_META_CHARSET = re.compile(r"""<meta\b[^>]*\bcharset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.ASCII)
# A page that names one of these but is not valid UTF-8 is in Windows-1252, or else has bytes that cannot be read.
_WESTERN_OR_UNICODE = re.compile(r"ascii|iso8859-1|utf-.*")


def read_html_table(file: SourceFile, declared_encoding: str | None) -> Sheet:
    """Return a page's tables one below the other, as a spreadsheet program shows them. Raises SourceError."""
    parser = _TableParser(file)
    with open_text(file, _page_encoding(file, declared_encoding)) as text:
        while block := text.read(_BLOCK_CHARACTERS):
            parser.feed(block)
    parser.close()
    if parser.open_tables:
        raise SourceError(f"{file.label} is a web page that ends inside its table; export it again")
    if not any(map(any, parser.rows)):
        raise SourceError(f"{file.label} is a web page without a table; check that the export or download worked")
    width = parser.width
    return Sheet(range(1, width + 1), lambda: enumerate((row + [""] * (width - len(row)) for row in parser.rows), 1))


def _page_encoding(file: SourceFile, declared_encoding: str | None) -> str:
    """Return a page's encoding. Its `meta` tag counts only if the bytes are not Unicode, as the tag is often stale."""
    encoding = file_encoding(file, declared_encoding)
    if declared_encoding or encoding != WINDOWS_ENCODING:
        return encoding
    with open_text(file, "latin-1") as text:
        meta = _META_CHARSET.search(text.read(HEAD_BYTES))
    if not meta:
        return encoding
    with suppress(LookupError, UnicodeError):
        "a".encode(meta[1])  # raises for a codec that is not for text
        codec = codecs.lookup(meta[1]).name
        return encoding if _WESTERN_OR_UNICODE.fullmatch(codec) else codec
    remedy = "set 'encoding' in the server's reader property"
    raise SourceError(f"{file.label} is a web page that names an unknown character set; {remedy}")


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
        self._hidden_tags: list[str] = []  # the open cell's hidden element, and the open ones of its kind inside it

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Begin a table, a row, a cell or a line. HTML lets each end the one before it."""
        self._is_invisible = tag in _INVISIBLE_TAGS
        if tag in self._hidden_tags or (not self._hidden_tags and _is_hidden(tag, dict(attrs))):
            self._hidden_tags.append(tag)
        if tag == "table":
            self._end_row()
            self.open_tables += 1
        elif tag == "tr":
            self._begin_row()
        elif tag in _CELL_TAGS:
            self._begin_cell(dict(attrs))
        elif tag == "br" and self._cell_lines is not None:
            self._cell_lines.append("")
        elif tag in _BLOCK_TAGS:
            self._end_line()

    def handle_endtag(self, tag: str) -> None:
        """End a cell, a row or a table. An empty row follows each table."""
        self._is_invisible = False
        if tag in self._hidden_tags:
            self._hidden_tags.pop()
        if tag in _CELL_TAGS:
            self._end_cell()
        elif tag in ("tr", "thead"):
            self._end_row()
        elif tag == "table" and self.open_tables:
            self._end_row()
            self.open_tables -= 1
            self._covered_until.clear()
            self.rows.append([])
        elif tag in _BLOCK_TAGS:
            self._end_line()

    def handle_data(self, data: str) -> None:
        """Add text to the open cell."""
        if self._cell_lines is not None and not self._is_invisible and not self._hidden_tags:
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

    def _end_line(self) -> None:
        """Begin a new line in the open cell, unless its last one is still empty."""
        if self._cell_lines and self._cell_lines[-1].strip():
            self._cell_lines.append("")

    def _end_cell(self) -> None:
        """Store the open cell's text as a browser shows it."""
        if self._row is not None and self._cell_lines is not None:
            lines = (_COLLAPSED_SPACES.sub(" ", line).strip() for line in self._cell_lines)
            self._row[self._cell_column] = "\n".join(lines).strip()
        self._cell_lines = None
        self._hidden_tags.clear()  # so a hidden row or cell is read, as a workbook's is

    def _end_row(self) -> None:
        """Close the open row, if there is one."""
        self._end_cell()
        self._row = None


def _is_hidden(tag: str, attributes: dict[str, str | None]) -> bool:
    """Return whether an element's own attributes hide its text, as they do a key for sorting."""
    return tag not in _VOID_TAGS and (
        "hidden" in attributes or bool(_HIDING_STYLE.search(attributes.get("style") or ""))
    )


def _span(attribute: str | None) -> int:
    """Return the number of places that a cell's `colspan` or `rowspan` covers."""
    digits = re.match(r"\s*([0-9]{1,9})", attribute or "")
    return max(int(digits[1]), 1) if digits else 1
