"""Reuse the last run's drift results while neither the newest window nor its baseline has changed.

Most scheduled runs find the same closed windows as the run before, and comparing them with their history again would be
the largest part of such a run. Only passes are reused. Data without windows is always compared again, as it is a
finding if that stays the same for too long.
"""

from __future__ import annotations

from dataclasses import replace

from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.results import Result, Window
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.monitor.run_history import RunHistory


def find_unchanged_drift_results(evaluation: Evaluation, history: RunHistory) -> dict[str, Result] | None:
    """Return the newest window's results against history, by rule id, or None if they must be evaluated.

    Call it only if no older window gets a report, as that would change the baseline.
    """
    window, last = evaluation.newest_window, history.last_report
    if not (window and last and last.window == window and _is_as_cached(evaluation, history, window)):
        return None
    fingerprint = evaluation.fingerprint(window)
    if fingerprint is None or fingerprint != history.last_fingerprint:
        return None
    own_results = {result.id: result.window_result or result for result in last.results}
    reused = {}
    for rule in evaluation.rules:
        if rule.kind in (MeasureKind.PROFILE, MeasureKind.FORECAST):
            result = own_results.get(rule.id)
            if result is None or result.health != "pass":
                return None
            reused[rule.id] = replace(result, runbook=rule.runbook)
    return reused


def _is_as_cached(evaluation: Evaluation, history: RunHistory, window: Window) -> bool:
    """Return whether every object has the cache key that the last run stored, which covers its rows and its rules."""
    for table in evaluation.contract.tables:
        measured = evaluation.measurements_of(table)
        present = measured.cached_windows.get(window) if measured else None
        stored = history.window_cache.get(table.name, {}).get(window)
        if not (present and stored and present.cache_key == stored.cache_key):
            return False
    return True
