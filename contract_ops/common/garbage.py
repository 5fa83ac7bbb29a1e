"""Spare work that builds up a large heap the time of scanning it for garbage again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # Python's default is 700, or 2,000 from 3.13


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect cyclic garbage far less often for the length of the block."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
