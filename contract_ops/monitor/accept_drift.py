"""Accept drift findings as the new normal, so that later runs compare with the changed data."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from contract_ops.alerts import lifecycle
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import format_time, quote_value, suggest_alternative
from contract_ops.drift.findings import Cause
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import UNREPAIRED, HistoryKey, Result
from contract_ops.model.status import ContractSummary
from contract_ops.monitor.open_findings import (
    StoredFinding,
    add_swapped_columns,
    clear_breaches,
    load_breach_findings,
    load_open_findings,
    select_newest,
)
from contract_ops.store import incidents, reports, status
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction

_RULES_ABOUT_ROWS = ("rowCount", "primaryKey", "unique", "duplicateValues")


@dataclass(frozen=True, kw_only=True)
class AcceptedDrift:
    """A finding that has been accepted. Its attributes are public, as `Monitor.accept` returns it."""

    object: str
    field: str | None  # None for the object's rows as a whole
    cause: str
    observed: str  # what changed, such as "is 1/100 of its usual size"
    since: datetime  # the start of the first window that showed it, or the time of the first batch
    until: datetime | None = None  # the end of the last window that showed it, if only older windows do
    warnings: tuple[str, ...]  # what the contract declares that the changed data breaks

    @property
    def subject(self) -> str:
        """`object.field`, or the object alone."""
        return f"{self.object}.{self.field}" if self.field else self.object


def accept_findings(
    db: Transaction, history_key: HistoryKey, fields: Collection[str] = (), as_of: datetime | None = None
) -> list[AcceptedDrift]:
    """Accept the current drift of some fields, or of all if none is named, and return what is newly accepted.

    A field may leave out its object, or be just the object for drift of the whole table. A metric goes by its id.
    Raises `ContractOpsError` if one is not watched for drift. With `as_of`, a finding that began later is left alone.
    """
    results = reports.load_newest_results(db, history_key)
    fields = _add_metric_ids(fields, results, history_key)
    standing = [*load_open_findings(db, history_key), *load_breach_findings(db, history_key)]
    findings = [found for found in standing if not as_of or found.state.since <= as_of]
    named = [finding for finding in findings if not fields or finding.subject in fields or finding.path in fields]
    chosen = add_swapped_columns(named, findings)
    _save_accepted(db, history_key, chosen)
    baselines = BaselineRepository(history_key)
    summary = status.load_summaries(db).get(history_key)
    return [
        AcceptedDrift(
            object=finding.object,
            field=None if finding.path == WHOLE_TABLE else finding.subject.removeprefix(f"{finding.object}."),
            cause=finding.state.cause,
            observed=finding.state.observed or "has changed",
            since=baselines.find_window_start(db, finding.object, finding.state.since) or finding.state.since,
            until=finding.observation.at if finding.breach else None,
            warnings=(*_warn_of_unit(finding, summary), *_warn_of_failing_rules(finding, results)),
        )
        for finding in select_newest(chosen)
    ]


def describe_accepted(accepted: Sequence[AcceptedDrift]) -> str:
    """Return the text that tells the user what was accepted, and what in the contract that breaks."""
    if not accepted:
        return "There is no drift to accept."
    lines = []
    for drift in accepted:
        lines.append(f"Accepted as normal: {drift.subject} ({drift.cause})")
        since = format_time(drift.since)
        period = f"From {since} to {format_time(drift.until)}" if drift.until else f"Since {since}"
        lines.append(f"  {period}, it {drift.observed}.")
    is_all_past = all(drift.until for drift in accepted)
    lines.append("The status changes at the next run." if is_all_past else "The next run judges against it.")
    warnings = dict.fromkeys(warning for drift in accepted for warning in drift.warnings)
    return "\n".join([*lines, *(f"Warning: {warning}." for warning in warnings)])


def _add_metric_ids(fields: Collection[str], results: Sequence[Result], history_key: HistoryKey) -> set[str]:
    """Return the names with the result id of each metric that one of them stands for, as its declared id does."""
    metrics = [result for result in results if result.rule == "metric"]
    metric_names = [(name, result.id) for result in metrics for name in (result.id, result.id.rpartition(".")[2])]
    drift = [result for result in results if result.rule == "drift"]
    watched = {name for result in drift for name in (result.subject, result.field) if name}
    _require_watched(history_key, fields, watched.union(name for name, _ in metric_names))
    return {*fields, *(result_id for name, result_id in metric_names if name in fields)}


def _require_watched(history_key: HistoryKey, fields: Collection[str], watched: Collection[str]) -> None:
    """Raise `ContractOpsError` unless each name is of something that is watched for drift."""
    for field in fields:
        if field not in watched:
            raise ContractOpsError(
                f"{quote_value(history_key.contract)} watches no field {quote_value(field)} for drift; "
                f"{suggest_alternative(field, watched)}"
            )


def _save_accepted(db: Transaction, history_key: HistoryKey, chosen: Sequence[StoredFinding]) -> None:
    """Store these findings as accepted, in the observations that carry them and in the unresolved incident.

    One that is a breach is only cleared. It sets no new level, since the windows after it do not have that level.
    """
    clear_breaches(db, history_key, chosen)
    carriers = dict.fromkeys((finding.object, finding.observation) for finding in chosen if not finding.breach)
    for object_name, observation in carriers:
        starts = {(finding.path, finding.state.since) for finding in chosen if finding.observation is observation}
        BaselineRepository(history_key).save_states(db, object_name, _with_accepted(observation, starts))
    if incident := incidents.find_unresolved(db, history_key):
        incidents.save(db, lifecycle.accept(incident, {finding.subject for finding in chosen}))


def _with_accepted(observation: Observation, chosen: Collection[tuple[str, datetime]]) -> Observation:
    """Return an observation in which the findings with these paths and starts are accepted."""
    states = {
        path: tuple(replace(state, accepted=True) if (path, state.since) in chosen else state for state in of_field)
        for path, of_field in observation.drift_states.items()
    }
    earlier = tuple(_with_accepted(version, chosen) for version in observation.earlier)
    return replace(observation, drift_states=states, earlier=earlier)


def _warn_of_unit(finding: StoredFinding, summary: ContractSummary | None) -> Iterator[str]:
    """Yield a warning if a finding is a change of unit, and the contract declares the field's."""
    cause = finding.state.cause
    is_new_zero_point = cause == Cause.OFFSET and finding.state.severity == "error"
    if summary and (cause in (Cause.SCALE, Cause.SEGMENT_SCALE) or is_new_zero_point):
        name = finding.subject if summary.several_objects else finding.path
        if unit := next((column.unit for column in summary.columns if column.name == name), None):
            yield (
                f"the contract declares the unit of {finding.subject} as {quote_value(unit)}, which consumers rely on; "
                "if the unit has changed, declare the new one in a new major version"
            )


def _warn_of_failing_rules(finding: StoredFinding, results: Sequence[Result]) -> Iterator[str]:
    """Yield a warning for each declared rule that fails now, and is about what a finding is about."""
    for result in results:
        is_declared = result.rule not in ("drift", UNREPAIRED)
        if is_declared and result.status == "fail" and _is_about(result, finding):
            yield f"{result.id} fails, and accepting does not change that: {result.message}; fix the data or the rule"


def _is_about(result: Result, finding: StoredFinding) -> bool:
    """Return whether a rule is on a finding's field, names it in its condition, or counts the rows that changed."""
    if result.object != finding.object:
        return False
    if finding.path == WHOLE_TABLE:
        return result.rule in _RULES_ABOUT_ROWS
    is_named = re.search(rf"(?<!\w){re.escape(finding.path)}(?!\w)", result.expected or "", re.IGNORECASE)
    return result.field == finding.path or (result.rule == "condition" and is_named is not None)
