"""Detect the encoding of a text file from its bytes.

The detection libraries guess from how much a text looks like prose, which data does not. chardet swaps the byte order
of UTF-16 that is mostly digits, and takes UTF-8 with one bad byte for Windows-1252. charset-normalizer takes valid
UTF-8 JSON with a euro sign for Windows-1252. Each would garble values silently.
"""

from __future__ import annotations

import codecs

WINDOWS_ENCODING = "cp1252"  # what Windows saves when it does not save Unicode

# UTF-32 comes first because its little-endian byte-order mark begins with UTF-16's.
_BOMS_BY_ENCODING = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
BOM_ENCODINGS = tuple(_BOMS_BY_ENCODING)

_MIN_UTF16_ZERO_SHARE = 1 / 8  # of all bytes; Latin text in UTF-16 has a zero on the same side of every pair


def detect_encoding(sample: bytes) -> str:
    """Return the codec for a file that holds these bytes: UTF-8, UTF-16, UTF-32 or Windows-1252.

    UTF-8 with a few bad bytes is still called UTF-8, so that decoding it fails. Windows-1252 would silently garble
    every accent.
    """
    for encoding, boms in _BOMS_BY_ENCODING.items():
        if sample.startswith(boms):
            return encoding
    surplus_of_even_zeros = sample[0::2].count(0) - sample[1::2].count(0)
    if abs(surplus_of_even_zeros) > len(sample) * _MIN_UTF16_ZERO_SHARE:
        return "utf-16-be" if surplus_of_even_zeros > 0 else "utf-16-le"
    text = sample.decode("utf-8", "replace")
    bad_characters = text.count("\ufffd") - sample.count("\ufffd".encode())
    non_ascii_characters = len(text) - len(text.encode("ascii", "ignore")) - bad_characters
    return WINDOWS_ENCODING if bad_characters > non_ascii_characters else "utf-8"


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Return a file's bytes as text, in their detected encoding and without any byte-order mark."""
    return content.decode(detect_encoding(content), errors).lstrip("\ufeff")
