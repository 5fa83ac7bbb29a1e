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

# One bit for each class of character, so that OR gives the set of classes in a text.
_CLASS_COUNT = 6
_DIGIT, _UPPER, _LOWER, _SPACE, _OTHER, _NOT_ASCII = (1 << bit for bit in range(_CLASS_COUNT))
_CLASS_TESTS = ((str.isdigit, _DIGIT), (str.isupper, _UPPER), (str.islower, _LOWER), (str.isspace, _SPACE))


def _class_of_byte(byte: int) -> int:
    """Return the class of one byte of UTF-8."""
    character = chr(byte)
    if not character.isascii():
        return _NOT_ASCII
    return next((character_class for test, character_class in _CLASS_TESTS if test(character)), _OTHER)


def _kind_of_classes(classes: int) -> str:
    """Return the kind of an unpadded text that has this set of character classes."""
    if classes == _DIGIT:
        return "digits"
    return {_UPPER: "upper", _LOWER: "lower"}.get(classes & (_UPPER | _LOWER), "mixed")


_CLASS_BY_BYTE = bytes(_class_of_byte(byte) for byte in range(256))
_KIND_BY_CLASSES = np.array([_KINDS.index(_kind_of_classes(classes)) for classes in range(1 << _CLASS_COUNT)])


def count_forms(texts: Any, counts: NDArray[np.int64] | None = None) -> dict[str, int]:
    """Return how many rows have each form.

    `texts` is an Arrow column with no nulls. Each text stands for its entry in `counts`, or else for one row.
    """
    if not len(texts):
        return {}
    kinds, lengths = _classify_ascii(texts) or _classify_unicode(texts)
    codes = np.minimum(lengths, _MAX_LENGTH) * len(_KINDS) + kinds
    totals = np.bincount(codes, counts)
    forms = {}
    for code in np.flatnonzero(totals).tolist():
        length, kind = divmod(code, len(_KINDS))
        forms[f"{_KINDS[kind]} {length}"] = int(totals[code])
    return forms


def _classify_ascii(texts: Any) -> tuple[Any, Any] | None:
    """Do as `_classify_unicode` does in a fifth of the time, or return None if a text is empty or not ASCII."""
    data, edges = to_utf8(texts)
    lengths = np.diff(edges)
    classes = np.frombuffer(data.tobytes().translate(_CLASS_BY_BYTE), np.uint8)
    if not lengths.all() or classes.max() == _NOT_ASCII:
        return None
    kinds = _KIND_BY_CLASSES[np.bitwise_or.reduceat(classes, edges[:-1])]
    outer_classes = classes[edges[:-1]] | classes[edges[1:] - 1]  # of each text's first and last character
    kinds[(outer_classes & _SPACE) > 0] = _KINDS.index("padded")
    return kinds, lengths


def _classify_unicode(texts: Any) -> tuple[Any, Any]:
    """Return each text's kind, as an index into `_KINDS`, and its length."""
    padded = pc.not_equal(pc.utf8_trim_whitespace(texts), texts)
    tests = [padded, pc.utf8_is_digit(texts), pc.utf8_is_upper(texts), pc.utf8_is_lower(texts)]  # as in `_KINDS`
    kinds = np.select([to_booleans(test) for test in tests], range(len(tests)), _KINDS.index("mixed"))
    return kinds, to_numpy(pc.utf8_length(texts), np.int32)
