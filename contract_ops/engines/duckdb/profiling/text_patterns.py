"""Count texts by their length and their kinds of character, which says something even where no two are alike."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from contract_ops.engines.duckdb.arrow_numpy import to_booleans, to_numpy, to_utf8

_KINDS = ("padded", "digits", "upper", "lower", "mixed")  # the first that applies
_LONG = 40

_DIGIT, _UPPER, _LOWER, _SPACE, _OTHER, _NOT_ASCII = (1 << bit for bit in range(6))
_TESTS = ((str.isdigit, _DIGIT), (str.isupper, _UPPER), (str.islower, _LOWER), (str.isspace, _SPACE))
_CLASSES = bytes(
    next((kind for test, kind in _TESTS if test(chr(byte))), _OTHER) if byte < 128 else _NOT_ASCII
    for byte in range(256)
)
_CASED = {_UPPER: "upper", _LOWER: "lower"}
_KIND_OF_CLASSES = np.array(
    [_KINDS.index("digits" if each == _DIGIT else _CASED.get(each & (_UPPER | _LOWER), "mixed")) for each in range(64)]
)


def count_forms(texts: Any, counts: NDArray[np.int64] | None = None) -> dict[str, int]:
    """`texts` has no nulls. Each stands for its count of rows, or else for one."""
    if not len(texts):
        return {}
    kinds, lengths = _of_ascii(texts) or _of_any(texts)
    totals = np.bincount(np.minimum(lengths, _LONG) * len(_KINDS) + kinds, counts)
    return {
        f"{_KINDS[code % len(_KINDS)]} {code // len(_KINDS)}": int(totals[code])
        for code in np.flatnonzero(totals).tolist()
    }


def _of_ascii(texts: Any) -> tuple[Any, Any] | None:
    """As `_of_any`, in a fifth of the time."""
    data, edges = to_utf8(texts)
    lengths = np.diff(edges)
    classes = np.frombuffer(data.tobytes().translate(_CLASSES), np.uint8)
    if not lengths.all() or classes.max() == _NOT_ASCII:
        return None
    kinds = _KIND_OF_CLASSES[np.bitwise_or.reduceat(classes, edges[:-1])]
    kinds[(classes[edges[:-1]] | classes[edges[1:] - 1]) & _SPACE > 0] = _KINDS.index("padded")
    return kinds, lengths


def _of_any(texts: Any) -> tuple[Any, Any]:
    padded = pc.not_equal(pc.utf8_trim_whitespace(texts), texts)
    tests = [padded, pc.utf8_is_digit(texts), pc.utf8_is_upper(texts), pc.utf8_is_lower(texts)]
    kinds = np.select([to_booleans(test) for test in tests], range(len(tests)), len(tests))
    return kinds, to_numpy(pc.utf8_length(texts), np.int32)
