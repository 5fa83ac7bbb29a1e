"""Find a table's header below any title lines, and for CSV the separator that it uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from contract_ops.sources.files.csv_records import parse_records
from contract_ops.sources.model import normalize_name

SEPARATORS = (",", ";", "\t", "|")
HEAD_ROWS = 100  # how far down a header is looked for
MAX_COLUMNS = 16_384  # as many as a spreadsheet has
ABOVE_HEADER = "a row of data above the header"

_WORDS_OF_A_TITLE = 2  # cells without a number that may still be a title, such as `Report,Orders`

Row = Sequence[str]


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    names: tuple[str, ...]
    header_end: int  # lines up to and including the header
    padded: bool  # a space follows each separator
    stray_lines: tuple[int, ...]  # lines above the header that are data, not titles


def find_header_row(rows: Sequence[Row], declared: Sequence[str]) -> int | None:
    """The first row with the most declared names; failing that, the first that is about as full as most."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    counts = Counter(filter(None, filled))
    usual = max(counts, key=lambda count: (counts[count], count))
    first_full = next(index for index, count in enumerate(filled) if count > usual / 2)
    scores = [count_declared_names(row, declared) for row in rows]
    best = scores.index(max(scores))
    # One match may be a word of a title, or a value. It counts only where no more can be had, in a row wide enough.
    enough = 1 if len(declared) == 1 and len(rows[best]) >= usual else 2
    return best if scores[best] >= enough else first_full


def count_declared_names(row: Row, declared: Sequence[str]) -> int:
    return len(set(map(normalize_name, row)) & set(map(normalize_name, declared)))


def find_stray_rows(rows: Sequence[Row], header: int) -> list[int]:
    """The rows above a header that look like those below it, as when a file was sorted. They must not vanish."""
    below = {_outline(row) for row in rows[header + 1 :]} if header else set()
    outlines = enumerate(map(_outline, rows[:header]))
    return [index for index, outline in outlines if outline in below and _is_no_title(outline)]


def _outline(row: Row) -> str:
    """A letter for each cell: `n` for a number or date, `w` for words, a space for nothing."""
    cells = (cell.strip().lstrip("+-") for cell in row)
    return "".join(" " if not cell else "n" if cell[0].isdigit() else "w" for cell in cells)


def _is_no_title(outline: str) -> bool:
    filled = outline.replace(" ", "")
    return len(filled) > (1 if "n" in filled else _WORDS_OF_A_TITLE)


def detect_dialect(head: Sequence[str], declared: Sequence[str], separator: str | None) -> CsvDialect | None:
    """None for a file with no text in it."""
    unused = [candidate for candidate in SEPARATORS if not any(candidate in line for line in head)]
    candidates = [candidate for candidate in SEPARATORS if candidate not in unused[1:]]  # the unused all read alike
    trials = [_trial(head, declared, candidate) for candidate in ([separator] if separator else candidates)]
    best = max(filter(None, trials), key=lambda trial: trial[0], default=None)
    return best[1] if best else None


def _trial(head: Sequence[str], declared: Sequence[str], separator: str) -> tuple[tuple[float, ...], CsvDialect] | None:
    """How well a separator fits, and the dialect that it gives."""
    found = list(parse_records(iter(head), separator))
    rows = [head[line - 1].rstrip("\r\n").split(separator) if cells is None else cells for line, _, cells, _ in found]
    rows = [row[: MAX_COLUMNS + 1] for row in rows]  # enough to tell that a header is too wide
    index = find_header_row(rows, declared)
    if index is None:
        return None
    header, body = rows[index], [row for row in rows[index + 1 :] if row]
    padded = len(header) > 1 and _is_padded(head[found[index].line - 1], separator)
    names = tuple(name.lstrip(" ") if padded else name for name in header)
    strays = tuple(found[stray].line for stray in find_stray_rows(rows, index))
    agreeing = sum(len(row) == len(names) for row in body) / len(body) if body else 1
    fit = (count_declared_names(names, declared), len(names) > 1, agreeing, len(names), -index)
    return fit, CsvDialect(separator, names, found[index].last_line, padded, strays)


def _is_padded(header: str, separator: str) -> bool:
    names = [name for name in header.split(separator, MAX_COLUMNS)[1:] if name.strip()]
    return bool(names) and all(name.startswith(" ") for name in names)
