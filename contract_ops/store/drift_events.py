"""Read the drift findings of many contracts, with what became of each: accepted, dismissed or neither."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from contract_ops.common.formatting import format_time
from contract_ops.model.results import HistoryKey
from contract_ops.model.timelines import DriftEvent
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.key_columns import history_key_from_row
from contract_ops.store.observation_codec import decode_state, decode_states
from contract_ops.store.reports import END_OF_TIME
from contract_ops.store.transaction import Transaction

_FindingId = tuple[HistoryKey, str, str, datetime]  # with its object, its path and its state's `since`


def load(db: Transaction, condition: str, as_of: datetime | None) -> defaultdict[HistoryKey, list[DriftEvent]]:
    """Return the findings up to `as_of` in the histories that meet a SQL condition, oldest first."""
    until = as_of or END_OF_TIME
    observations = f"""SELECT contract, major, server, object, key, observed_at, windowed, marks,
                              max(observed_at) OVER (PARTITION BY contract, major, server, object) AS last_observed_at
                       FROM profiles WHERE {condition} AND observed_at <= ?"""
    query = f"SELECT * FROM ({observations}) AS observations WHERE marks IS NOT NULL ORDER BY observed_at, object"
    events: dict[_FindingId, DriftEvent] = {}
    for row in db.query(query, until):
        # A person's acceptance has no time of its own. It is stored with the newest observation, so precedes the next.
        events.update(
            _read_findings(row, shows_acceptance=as_of is None or row["observed_at"] < row["last_observed_at"])
        )
    for row in db.query(f"SELECT * FROM dismissals WHERE {condition} ORDER BY dismissed_at"):
        finding_id, dismissed = _read_dismissal(db, row)
        if row["dismissed_at"] <= until:
            events[finding_id] = replace(dismissed, end=events.get(finding_id, dismissed).end)
        elif finding_id[-1] <= until:  # it was still a finding then
            events.setdefault(finding_id, replace(dismissed, outcome="finding", note=""))
    by_history = defaultdict(list)
    for (history_key, *_), event in sorted(events.items(), key=lambda item: item[1].start):
        by_history[history_key].append(event)
    return by_history


def _read_findings(row: Mapping[str, Any], shows_acceptance: bool) -> Iterator[tuple[_FindingId, DriftEvent]]:
    """Yield the findings that one observation carries. States are dated by a window's end, and events by its start."""
    length = row["observed_at"] - datetime.fromisoformat(row["key"]) if row["windowed"] else timedelta()
    for path, states in decode_states(row["marks"]).items():
        for state in states:
            if state.clean and not state.accepted:  # it was not seen here, and only waits to be called over
                continue
            event = DriftEvent(
                object=row["object"],
                path=path,
                cause=state.cause,
                start=state.since - length,
                end=row["observed_at"] - length,
                outcome="finding",
            )
            if state.accepted and (state.by_itself or shows_acceptance):
                event = replace(event, outcome="by itself" if state.by_itself else "accepted")
            yield (history_key_from_row(row), row["object"], path, state.since), event


def _read_dismissal(db: Transaction, row: Mapping[str, Any]) -> tuple[_FindingId, DriftEvent]:
    """Return a dismissed finding, which no observation need carry any more."""
    history_key, state = history_key_from_row(row), decode_state(json.loads(row["finding"]))
    start = BaselineRepository(history_key).find_window_start(db, row["object"], state.since) or state.since
    note = f"by {row['dismissed_by']} on {format_time(row['dismissed_at'])}: {row['reason']}"
    event = DriftEvent(
        object=row["object"],
        path=row["field"],
        cause=state.cause,
        start=start,
        end=start,
        outcome="dismissed",
        note=note,
    )
    return (history_key, row["object"], row["field"], state.since), event
