"""Tell a text file's encoding from its bytes."""

from __future__ import annotations

import codecs

FALLBACK = "cp1252"  # what Windows saves when it does not save Unicode

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def marked_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _MARKS if head.startswith(mark)), None)


def detect_encoding(head: bytes, whole: bool = True) -> str:
    """The encoding that a file's first bytes show. Unless they are the whole file, they may end inside a character."""
    if marked := marked_encoding(head):
        return marked
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 8:  # unmarked UTF-16: Latin text has a zero on one side of every pair
        return "utf-16-be" if even > odd else "utf-16-le"
    return utf8_or_fallback(head, whole)


def utf8_or_fallback(content: bytes, whole: bool) -> str:
    """UTF-8 with a few bad bytes is still UTF-8, to be refused: the fallback would quietly garble every accent."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(content, whole)
    bad = text.count("\ufffd") - content.count("\ufffd".encode())
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    return FALLBACK if bad > good else "utf-8"
