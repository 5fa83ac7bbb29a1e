"""Find when each history begins, so that a time axis need not reach back to a stray row dated 1970."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from datetime import datetime, timedelta
from typing import Any

from contract_ops.model.results import HistoryKey
from contract_ops.store.key_columns import MATCHES_HISTORY_KEY, history_key_from_row
from contract_ops.store.transaction import Transaction

_MAX_BRIDGED_GAP = timedelta(days=366)  # a longer gap is bridged only if the history after it is longer still


def load(db: Transaction, history_key: HistoryKey | None = None) -> dict[HistoryKey, datetime]:
    """Return the start of the first window, or else the first run, of one history or of all.

    What lies before a long gap is left out.
    """
    where = f"WHERE {MATCHES_HISTORY_KEY}" if history_key else ""
    query = f"""SELECT contract, major, server, min(coalesce(window_start, as_of)) AS began,
                       max(coalesce(window_end, as_of)) AS ended
                FROM (SELECT * FROM reports {where}) AS chosen WHERE coalesce(window_start, as_of) <= recorded_at
                GROUP BY contract, major, server, date_trunc('quarter', coalesce(window_start, as_of))
                ORDER BY began DESC"""
    quarters: dict[HistoryKey, list[dict[str, Any]]] = {}
    for row in db.query(query, *(astuple(history_key) if history_key else ())):
        quarters.setdefault(history_key_from_row(row), []).append(row)
    return {key: _find_start(newest_first) for key, newest_first in quarters.items()}


def _find_start(quarters: Sequence[Mapping[str, Any]]) -> datetime:
    """Return where a history begins, given the period that it covers in each quarter, newest first."""
    start: datetime = quarters[0]["began"]
    for quarter in quarters[1:]:
        if start - quarter["ended"] > max(_MAX_BRIDGED_GAP, quarters[0]["ended"] - start):
            break
        start = quarter["began"]
    return start
