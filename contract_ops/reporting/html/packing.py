"""Pack columns of numbers into compact text, which `data.js` unpacks in the browser."""

from __future__ import annotations

import zlib
from base64 import b64encode

import numpy as np

from contract_ops.model.profiles import FloatArray

_SPARE_BITS = 32  # of a double's 52; the rest hold six significant digits
_WHOLE_FROM = 1e5  # from here on, a whole number has six digits too


class ColumnPacker:
    """Collects columns of numbers, each distinct one once."""

    def __init__(self) -> None:
        self._indexes: dict[bytes, int] = {}

    def add(self, column: FloatArray) -> int:
        """Return the index by which the browser finds a column."""
        return self._indexes.setdefault(np.asarray(column, dtype="<f8").tobytes(), len(self._indexes))

    def to_dict(self) -> dict[str, object]:
        """Return the columns' lengths, and their numbers as compressed doubles.

        Whole numbers stay exact, and fractions keep at least six digits. All first bytes come first, then all second
        bytes and so on, which gives long runs of equal bytes.
        """
        numbers = np.frombuffer(b"".join(self._indexes), dtype="<f8")
        whole = np.rint(numbers)
        rounded = (numbers.view("<u8") + (1 << _SPARE_BITS - 1)) >> _SPARE_BITS << _SPARE_BITS
        bits = np.where((numbers == whole) | (np.abs(numbers) >= _WHOLE_FROM), whole.view("<u8"), rounded)
        by_byte = bits.view(np.uint8).reshape(-1, 8).T.tobytes()
        return {"lengths": [len(column) // 8 for column in self._indexes], "numbers": compress(by_byte, zlib.Z_RLE)}


def compress(data: bytes, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> str:
    """Return bytes deflated and in base 64."""
    compressor = zlib.compressobj(strategy=strategy)
    return b64encode(compressor.compress(data) + compressor.flush()).decode()
