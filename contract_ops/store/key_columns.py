"""The three columns that hold a `HistoryKey` in most of the store's tables: contract, major and server."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from contract_ops.model.results import HistoryKey

MATCHES_HISTORY_KEY = "contract = ? AND major = ? AND server = ?"  # its parameters are `*astuple(history_key)`


def history_key_from_row(row: Mapping[str, Any]) -> HistoryKey:
    """Return the history key that a row belongs to."""
    return HistoryKey(row["contract"], row["major"], row["server"])
