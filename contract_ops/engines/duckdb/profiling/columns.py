"""Convert a column of a batch to the forms in which it is counted, each only once for all the counts that use it."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contract_ops.engines.duckdb.arrow_numpy import to_booleans, to_numpy, to_numpy_filled
from contract_ops.engines.duckdb.profiling.rounding import scaled_logs
from contract_ops.model.profiles import FloatArray


class EncodedLabels(NamedTuple):
    """A column as its distinct labels, and a code for each row."""

    labels: Any  # an Arrow column of texts
    codes: NDArray[np.intp]  # one more than the index of the row's label, and 0 for a null


class Column:
    """One Arrow column of a batch."""

    def __init__(self, values: Any) -> None:
        self.values = values

    @property
    def count(self) -> int:
        """The number of values that are not null."""
        return int(len(self.values) - self.values.null_count)

    @cached_property
    def numbers(self) -> FloatArray:
        """The values of a column of doubles, with NaN for a null."""
        return np.asarray(to_numpy_filled(self.values, np.float64, np.nan))

    @cached_property
    def flags(self) -> NDArray[np.bool_]:
        """The values of a column of bytes that are 0 or 1, with false for a null."""
        return np.asarray(to_numpy_filled(self.values, np.uint8, 0).view(np.bool_))

    @cached_property
    def logs(self) -> tuple[NDArray[np.bool_], FloatArray]:
        """The `scaled_logs` of a column of doubles."""
        return scaled_logs(self.numbers)

    @cached_property
    def encoded(self) -> EncodedLabels:
        """The labels of a column of texts or booleans."""
        encoded = self.values.dictionary_encode()
        codes = np.add(to_numpy(encoded.indices, np.int32), 1, dtype=np.intp)
        if encoded.null_count:
            codes *= to_booleans(encoded.is_valid())
        return EncodedLabels(encoded.dictionary.cast(pa.string()), codes)
