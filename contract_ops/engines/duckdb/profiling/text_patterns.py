"""Count texts by their form: their kind of characters and their length, such as `digits 5`.

Forms say something about a column even where no two of its values are alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from contract_ops.engines.duckdb.arrow_numpy import to_booleans, to_numpy, to_utf8

_KINDS = ("padded", "digits", "upper", "lower", "mixed")  # a text is of the first kind that applies
_MAX_LENGTH = 40  # longer texts count as this long

_LAST_ASCII = 127
_IS_SPACE = np.array([chr(byte).isspace() for byte in range(_LAST_ASCII + 1)])
_WORD_BITS = 64


def count_forms(texts: Any, counts: NDArray[np.int64] | None = None) -> dict[str, int]:
    """Return how many rows have each form.

    `texts` is an Arrow column. Each text stands for its entry in `counts`, or else for one row. A null has no form.
    """
    if len(texts) == texts.null_count:
        return {}
    kinds, lengths = _classify_ascii(texts) or _classify_unicode(texts)
    codes = np.minimum(lengths, _MAX_LENGTH) * len(_KINDS) + kinds
    if texts.null_count:
        is_valid = to_booleans(texts.is_valid())
        codes, counts = codes[is_valid], None if counts is None else counts[is_valid]
    totals = np.bincount(codes, counts)
    forms = {}
    for code in np.flatnonzero(totals).tolist():
        length, kind = divmod(code, len(_KINDS))
        forms[f"{_KINDS[kind]} {length}"] = int(totals[code])
    return forms


def _classify_ascii(texts: Any) -> tuple[Any, Any] | None:
    """Do as `_classify_unicode` does in a tenth of the time, or return None unless there is only ASCII, and some."""
    utf8, offsets = to_utf8(texts)
    data = np.frombuffer(utf8, np.uint8)
    if not len(data) or data.max() > _LAST_ASCII:
        return None
    edges = offsets.astype(np.intp)
    lengths = np.diff(edges)
    has_upper = _count_in_range(data, edges, "A", "Z") > 0
    has_lower = _count_in_range(data, edges, "a", "z") > 0
    is_digits = ~(has_upper | has_lower) & (lengths > 0)
    if is_digits.any():
        is_digits &= _count_in_range(data, edges, "0", "9") == lengths
    first, last = data.take(edges[:-1], mode="clip"), data.take(edges[1:] - 1, mode="clip")
    is_padded = (_IS_SPACE.take(first) | _IS_SPACE.take(last)) & (lengths > 0)
    return _first_kind([is_padded, is_digits, has_upper & ~has_lower, has_lower & ~has_upper]), lengths


def _count_in_range(data: NDArray[np.uint8], edges: NDArray[np.intp], lowest: str, highest: str) -> NDArray[np.intp]:
    """Return how many of each text's characters are in a range, where `edges` divide `data` into the texts.

    The matches are packed into words, as counting a word's bits is far quicker than adding up a short text's bytes.
    """
    distances = data - np.uint8(ord(lowest))  # a lower byte wraps around to a large distance
    matches = np.less_equal(distances, ord(highest) - ord(lowest), out=distances.view(np.bool_))
    if not matches.any():
        return np.zeros(len(edges) - 1, np.intp)
    packed = np.packbits(matches, bitorder="little")
    words = np.append(packed, np.zeros(8 - len(packed) % 8, np.uint8)).view("<u8")
    up_to_word_end = np.cumsum(np.bitwise_count(words), dtype=np.intp)
    word_of_edge = edges // _WORD_BITS
    after_edge = words.take(word_of_edge) >> (edges & (_WORD_BITS - 1)).view(np.uint64)
    up_to_edge: NDArray[np.intp] = up_to_word_end.take(word_of_edge) - np.bitwise_count(after_edge)
    return np.diff(up_to_edge)


def _classify_unicode(texts: Any) -> tuple[Any, Any]:
    """Return each text's kind, as an index into `_KINDS`, and its length."""
    padded = pc.not_equal(pc.utf8_trim_whitespace(texts), texts)
    tests = [padded, pc.utf8_is_digit(texts), pc.utf8_is_upper(texts), pc.utf8_is_lower(texts)]
    return _first_kind([to_booleans(test) for test in tests]), to_numpy(pc.utf8_length(texts), np.int32)


def _first_kind(tests: list[NDArray[np.bool_]]) -> NDArray[np.uint8]:
    """Return each text's index into `_KINDS`, given whether it is of each kind but the last."""
    return np.select(tests, np.arange(len(tests), dtype=np.uint8), np.uint8(len(tests)))
