"""Dismiss drift findings as false alarms, so that later runs pass and need more evidence of the like."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.drift.field_history import BASELINE_WINDOWS
from contract_ops.model.observations import Dismissal
from contract_ops.model.results import HistoryKey, Result
from contract_ops.monitor.open_findings import (
    StoredFinding,
    add_swapped_columns,
    clear_breaches,
    load_breach_findings,
    load_open_findings,
    load_recent_findings,
    select_newest,
)
from contract_ops.store import dismissals, reports
from contract_ops.store.database import Transaction


def dismiss_findings(
    db: Transaction, history_key: HistoryKey, rule_ids: Collection[str], reason: str, by: str, at: datetime
) -> list[StoredFinding]:
    """Store a dismissal of every finding for which these rules fail, and return those findings.

    Raises `ContractOpsError` if a rule is unknown, is not one of drift, or has no finding.
    """
    results = {result.id: result for result in reports.load_newest_results(db, history_key)}
    dismissed = []
    for rule_id in dict.fromkeys(rule_ids):
        result = _find_drift_result(history_key, rule_id, results)
        dismissed += [_with_score(finding, result) for finding in _load_findings_of(db, history_key, result)]
    clear_breaches(db, history_key, dismissed)
    oldest_first = sorted(dismissed, key=lambda finding: finding.observation.at)
    distinct = list({(finding.subject, finding.state.since): finding for finding in oldest_first}.values())
    for finding in distinct:
        state = replace(finding.state, observed="")  # its words may quote values, and no later run needs them
        dismissal = Dismissal(object=finding.object, path=finding.path, state=state, reason=reason, by=by, at=at)
        dismissals.add(db, history_key, dismissal)
    return distinct


def describe_dismissed(dismissed: Sequence[StoredFinding]) -> str:
    """Return the text that tells the user what was dismissed."""
    lines = []
    for finding in select_newest(dismissed):
        lines.append(f"Dismissed as a false alarm: {finding.subject} ({finding.state.cause})")
        if finding.state.observed:
            lines.append(f"  The finding was that it {finding.state.observed}.")
    return "\n".join([*lines, "The status changes at the next run. A clearer or different change alerts again."])


def _find_drift_result(history_key: HistoryKey, rule_id: str, results: Mapping[str, Result]) -> Result:
    """Return the newest result of a drift rule, or raise `ContractOpsError` if the id is of none."""
    result = results.get(rule_id)
    if not result:
        drift_ids = [other.id for other in results.values() if other.rule in ("drift", "metric")]
        raise ContractOpsError(
            f"{quote_value(history_key.contract)} has no rule {quote_value(rule_id)}; "
            f"{suggest_alternative(rule_id, drift_ids)}"
        )
    result = results.get(result.rule_id, result)  # an `unrepaired` warning stands for its rule
    is_forecast = result.rule == "metric" and (result.cause is not None or result.status != "fail")
    if result.rule != "drift" and not is_forecast:
        raise ContractOpsError(
            f"{quote_value(rule_id)} is a declared rule, and only a drift finding can be dismissed; "
            "change the rule, 'mute' it, or waive its bad rows with 'resolve'"
        )
    return result


def _load_findings_of(db: Transaction, history_key: HistoryKey, result: Result) -> list[StoredFinding]:
    """Return the findings that a result reports, or raise `ContractOpsError` if none of them awaits an answer."""
    findings = load_open_findings(db, history_key) if result.status != "pass" else []
    in_breach = load_breach_findings(db, history_key)
    is_in_older_window = result.status == "fail" and result.window_result and result.window_result.status != "fail"
    if is_in_older_window and all(finding.subject != result.drift_subject for finding in in_breach):
        recent = load_recent_findings(db, history_key, BASELINE_WINDOWS)
        carrier = next((finding.observation for finding in recent if finding.subject == result.drift_subject), None)
        findings = [finding for finding in recent if finding.observation is carrier]
    findings += in_breach
    if own := [finding for finding in findings if finding.subject == result.drift_subject]:
        return add_swapped_columns(own, findings)
    if result.status == "fail":
        raise ContractOpsError(
            f"{quote_value(result.id)} has been accepted or dismissed already; its status changes at the next run"
        )
    raise ContractOpsError(
        f"{quote_value(result.id)} does not fail, so there is nothing to dismiss; 'status' shows what fails"
    )


def _with_score(finding: StoredFinding, result: Result) -> StoredFinding:
    """Return a finding with its score and grade, which before store format 3 only its result had."""
    if not finding.state.ungraded or result.value is None:
        return finding
    return replace(finding, state=replace(finding.state, score=result.value, severity=result.severity))
