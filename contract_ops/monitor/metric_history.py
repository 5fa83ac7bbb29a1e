"""Turn a run's `metric` rules into history: the profiles that they are forecast from, and their time series."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from contract_ops.contracts.model import Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.aggregates import ALL_ROWS, Aggregates
from contract_ops.model.measurements import WindowKey
from contract_ops.model.metrics import MetricPoint
from contract_ops.model.profiles import MetricProfile, Profile, metric_path
from contract_ops.model.results import ExpectedRange, Report, Segment
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.rules.aggregates import segment_of
from contract_ops.rules.rule import Rule


def list_profiles(evaluation: Evaluation, table: Table) -> dict[WindowKey, Profile]:
    """Return an object's profiles, each with the values of its metrics that are compared with their past."""
    measured = evaluation.measurements_of(table)
    if measured is None:
        return {}
    rules = [rule for rule in evaluation.rules if rule.table is table and rule.kind is MeasureKind.FORECAST]
    profiles = {}
    for key, profile in measured.profiles.items():
        metrics = {
            metric_path(rule.id): _to_profile(rule, found)
            for rule in rules
            if not evaluation.unmeasured_reason(rule, key or evaluation.newest_window)
            and isinstance(found := measured.measurements.get((rule.id, key)), Aggregates)
        }
        profiles[key] = replace(profile, metrics=metrics) if metrics else profile
    return profiles


def _to_profile(rule: Rule, measured: Aggregates) -> MetricProfile:
    """Return what is stored of a metric in one window."""
    return MetricProfile(
        expression=" ".join(rule.argument["expression"].split()),
        by=rule.key_paths[0][-1].path if rule.key_paths else None,
        fields=list(measured.fields),
        values={label: float(value) for label, value in measured.known_values.items()},
        rows=dict(measured.rows),
        additive=measured.additive,
        is_error=rule.severity == "error",
    )


def list_metric_points(evaluation: Evaluation, report: Report) -> Iterator[MetricPoint]:
    """Yield the value of each `metric` rule in each group of a report's window. A private one has no value."""
    for rule in evaluation.rules:
        measured = evaluation.measurements_of(rule.table)
        if rule.name != "metric" or not (rule.table and measured):
            continue
        window = report.window if rule.windowed else None
        found = measured.measurements.get((rule.id, window))
        if not isinstance(found, Aggregates) or (window is None and report.window != evaluation.newest_window):
            continue
        profile = measured.profiles.get(None)
        values = {} if found.private else found.known_values
        ranges = _index_expected_ranges(report, rule)
        for label in values or [ALL_ROWS]:  # a point without a value clears what was stored
            segment = segment_of(rule, label) if values else None
            yield MetricPoint(
                object=rule.table.name,
                metric=_name_series(rule, evaluation.rules),
                value=float(values[label]) if values else None,
                window=window,
                as_of=report.as_of,
                segment=segment,
                batch=profile.digest if profile else "",
                expression=rule.argument["expression"],
                rows=found.rows.get(label),
                expected=ranges.get(segment),
            )


def _index_expected_ranges(report: Report, rule: Rule) -> dict[Segment | None, ExpectedRange]:
    """Return the ranges that a metric was compared with, by segment."""
    results = (result for result in report.results if result.id == rule.id)
    return {expected.segment: expected for result in results for expected in result.expected_ranges}


def _name_series(rule: Rule, rules: Sequence[Rule]) -> str:
    """Return a metric's declared id, or its result's id if it has none or shares it with another of its object."""
    others = (other for other in rules if other is not rule and other.table is rule.table and other.name == "metric")
    is_shared = any(other.declared_id == rule.declared_id for other in others)
    return rule.declared_id if rule.declared_id and not is_shared else rule.id
