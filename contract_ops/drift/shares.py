"""The arcsine transform, on which shares of rows are forecast and scored.

The sampling noise of a share depends on the share itself. That of its arcsine transform depends only on the number of
rows, so that one robust sigma serves for a share of any size.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.model.profiles import FloatArray

MIN_SHARE_SIGMA = 0.012  # about one percentage point near 50%, however many rows there are


def arcsine_transform(shares: ArrayLike) -> FloatArray:
    """Return the arcsine of the square root of each share."""
    return np.asarray(np.arcsin(np.sqrt(np.clip(shares, 0, 1))))


def inverse_arcsine_transform(transformed: ArrayLike) -> FloatArray:
    """Turn transformed values back into shares."""
    return np.asarray(np.sin(np.clip(transformed, 0, np.pi / 2)) ** 2)


def share_sigma(rows: ArrayLike) -> FloatArray:
    """Return the least robust sigma of a transformed share of this many rows: its sampling noise, with a floor."""
    return np.asarray(np.hypot(0.5 / np.sqrt(np.maximum(rows, 1)), MIN_SHARE_SIGMA))


def score_share(share: float, rows: int) -> float:
    """Return the z-score of a share of this many rows, where none at all was expected."""
    return float(arcsine_transform(share) / share_sigma(rows))
