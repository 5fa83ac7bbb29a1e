"""Render contract health in the OpenMetrics text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector

from contract_ops.model.metrics import MetricPoint
from contract_ops.model.results import WORST_FIRST, HistoryKey, Result
from contract_ops.model.status import ContractStatus

_HELP_BY_METRIC = {
    "status": "1 for the status of the newest report, or for error if the contract is overdue, and 0 for the others.",
    "overdue": "1 if a scheduled run after the newest report has recorded nothing.",
    "last_run_timestamp_seconds": "When the newest report was judged.",
    "incident_open": "1 while the contract has an open incident.",
    "results": "The newest report's results, by status.",
    "rule_failing": "1 if the rule failed or could not be measured, and 0 if it passed. A skipped rule has no sample.",
    "rule_value": "What the rule measured.",
    "rows": "Rows in the object.",
    "freshness_seconds": "The age of the newest row.",
    "error_budget_remaining_ratio": "What is left of the error budget; below 0 it is overspent.",
    "attainment_ratio": "The share of the measured time in which the promise was kept.",
    "unknown_ratio": "The share of the objective's window that was not measured.",
    "metric": "A built-in or declared metric of the newest window or batch.",
}

_Sample = tuple[str, dict[str, str], float]  # a metric's name without its prefix, its own labels, and its value


def render_openmetrics(contracts: Sequence[ContractStatus], points: Mapping[HistoryKey, Sequence[MetricPoint]]) -> str:
    """Return the gauges of these contracts, each of which must have a report. `points` are their newest metrics."""
    return str(generate_latest(_HealthCollector(contracts, points)).decode())  # type: ignore[no-untyped-call]


class _HealthCollector(Collector):
    """Gives contracts' samples to the Prometheus client, which formats them."""

    def __init__(self, contracts: Sequence[ContractStatus], points: Mapping[HistoryKey, Sequence[MetricPoint]]) -> None:
        self._contracts = contracts
        self._points = points

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Return the metrics that have any sample, each labelled with its contract, major version and server."""
        families = {name: GaugeMetricFamily(f"contract_ops_{name}", text) for name, text in _HELP_BY_METRIC.items()}
        for contract in self._contracts:
            key = contract.history_key
            contract_labels = {"contract": key.contract, "major": str(key.major), "server": key.server}
            for name, labels, value in (*_contract_samples(contract), *_metric_samples(self._points.get(key, ()))):
                family = families[name]
                family.add_sample(family.name, contract_labels | labels, value)
        return (family for family in families.values() if family.samples)


def _contract_samples(contract: ContractStatus) -> Iterator[_Sample]:
    """Yield the samples of a contract's latest report, and of its results that were not skipped."""
    report = contract.report
    assert report
    for health in WORST_FIRST:
        yield "status", {"status": health}, float(health == contract.status)
    yield "overdue", {}, float(contract.overdue_since is not None)
    yield "last_run_timestamp_seconds", {}, report.as_of.timestamp()
    yield "incident_open", {}, float(contract.incident is not None)
    counts = Counter(result.status for result in report.results)
    for status in ("pass", "fail", "error", "skip"):
        yield "results", {"status": status}, counts[status]
    for result in report.results:
        if result.status != "skip":
            yield from _result_samples(result)


def _metric_samples(points: Iterable[MetricPoint]) -> Iterator[_Sample]:
    """Yield a sample for each point. To Prometheus, an empty label is the same as none."""
    for point in points:
        labels = {"object": point.object, "field": point.field or "", "metric": point.metric}
        if point.segment:
            labels |= {"segment_field": point.segment.field, "segment_value": point.segment.value}
        if point.value is not None:
            yield "metric", labels, point.value


def _result_samples(result: Result) -> Iterator[_Sample]:
    """Yield the samples of one result. Percentages become ratios."""
    labels = {"id": result.id, "rule": result.rule}
    yield "rule_failing", labels, float(result.status != "pass")
    if result.rule == "source" and result.rows is not None:
        yield "rows", {"object": result.object or ""}, result.rows
    if result.value is None:
        return
    yield "rule_value", labels, result.value
    if result.rule == "freshness":
        yield "freshness_seconds", {"id": result.id}, result.value
    elif result.rule == "errorBudget":
        yield "error_budget_remaining_ratio", {"id": result.id}, result.value / 100
        for name, percent in result.figures.items():
            yield f"{name}_ratio", {"id": result.id}, percent / 100
