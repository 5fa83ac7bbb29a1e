"""Read incidents as they stood at an earlier time.

The store keeps only an incident's last state. Its times tell what happened later, and the stored results tell which
rules had failed by then.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from contract_ops.model.incidents import Failure, Incident
from contract_ops.model.results import UNREPAIRED, WORST_FIRST
from contract_ops.store import incidents
from contract_ops.store.transaction import Transaction

_Row = Mapping[str, Any]


def load_all(db: Transaction, as_of: datetime | None) -> list[Incident]:
    """Return the incidents that had opened by `as_of`, as they stood then, oldest first. None is the present."""
    stored = incidents.load_all(db)
    if as_of is None:
        return stored
    failed = _load_failed_results(db, as_of)
    return [_rewind(incident, as_of, failed[incident.id]) for incident in stored if incident.opened_at <= as_of]


def load_unresolved(db: Transaction, as_of: datetime | None) -> list[Incident]:
    """Return the incidents that were open at `as_of`, as they stood then, oldest first. None is the present."""
    if as_of is None:
        return incidents.load_unresolved(db)
    return [incident for incident in load_all(db, as_of) if not incident.resolved_at]


def _load_failed_results(db: Transaction, as_of: datetime) -> defaultdict[int, list[_Row]]:
    """Return, by incident id, the results that had failed by `as_of`, the one that failed last at the end.

    It covers the incidents that were open then, and have since ended or seen another run.
    """
    runs = """SELECT contract, major, server, max(as_of) AS last_run,
                     max(CASE WHEN as_of <= ? THEN as_of END) AS last_run_then
              FROM reports GROUP BY 1, 2, 3"""
    query = f"""SELECT i.incident_id, v.id, max(r.as_of) = last_run_then AS failing,
                       CASE WHEN v.status = 'error' THEN 'error' WHEN v.severity = 'error' THEN 'fail' ELSE 'warn' END
                           AS health
                FROM incidents AS i JOIN ({runs}) AS runs USING (contract, major, server)
                JOIN reports AS r USING (contract, major, server) JOIN verdicts AS v USING (report_id)
                WHERE r.as_of BETWEEN i.opened_at AND ? AND v.status IN ('fail', 'error')
                  AND (i.resolved_at > ? OR i.resolved_at IS NULL AND last_run > last_run_then)
                GROUP BY i.incident_id, v.id, v.status, v.severity, last_run_then
                ORDER BY max(r.as_of), max(r.report_id), max(v.ordinal)"""
    by_incident: defaultdict[int, list[_Row]] = defaultdict(list)
    for row in db.query(query, as_of, as_of, as_of):
        by_incident[row["incident_id"]].append(row)
    return by_incident


def _rewind(incident: Incident, as_of: datetime, failed: Sequence[_Row]) -> Incident:
    """Return an incident without what happened to it after `as_of`."""

    def if_past(time: datetime | None) -> datetime | None:
        return time if time and time <= as_of else None

    if if_past(incident.resolved_at):
        return incident
    incident = replace(
        incident,
        acknowledged_at=if_past(incident.acknowledged_at),
        acknowledged_by=incident.acknowledged_by if if_past(incident.acknowledged_at) else None,
        escalated_at=if_past(incident.escalated_at),
        clean_since=if_past(incident.clean_since),
        resolved_at=None,
        closed_because=None,
    )
    own = [
        (rule_id, row) for row in failed if (rule_id := row["id"].removesuffix(f".{UNREPAIRED}")) in incident.failures
    ]
    if not own:  # nothing has changed since, or its failures are no results, as that of a broken file is not
        return incident
    failures = {rule_id: _rewind_failure(incident.failures[rule_id], row) for rule_id, row in own}
    return replace(incident, failures=failures, worst=min((row["health"] for _, row in own), key=WORST_FIRST.index))


def _rewind_failure(failure: Failure, last_failed: _Row) -> Failure:
    """Return a failure that has not ended, with the grade of its last failed result."""
    return replace(
        failure,
        health=last_failed["health"],
        failing=last_failed["failing"],
        unrepaired=last_failed["id"] != failure.id,
        clean_runs=0 if last_failed["failing"] else 1,
        repaired=False,
        ending=None,
        dismissal=None,
    )
