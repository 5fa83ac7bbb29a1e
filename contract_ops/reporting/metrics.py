"""Contract health in the OpenMetrics text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector

from contract_ops.model.results import WORST_FIRST
from contract_ops.model.status import ContractStatus

_HELP = {
    "status": "1 for the status of the newest report, and 0 for the others.",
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
}


def render_openmetrics(standings: Sequence[ContractStatus]) -> str:
    return str(generate_latest(_Health(standings)).decode())  # type: ignore[no-untyped-call]


class _Health(Collector):
    def __init__(self, standings: Sequence[ContractStatus]) -> None:
        self.standings = standings

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(f"contract_ops_{name}", words) for name, words in _HELP.items()}
        for each in self.standings:
            common = {"contract": each.stream.contract, "major": str(each.stream.major), "server": each.stream.server}
            for name, labels, value in _samples(each):
                families[name].add_sample(families[name].name, common | labels, value)
        return (family for family in families.values() if family.samples)


def _samples(standing: ContractStatus) -> Iterator[tuple[str, dict[str, str], float]]:
    assert standing.report
    report, counts = standing.report, Counter(result.status for result in standing.report.results)
    yield from (("status", {"status": str(status)}, float(status == report.status)) for status in WORST_FIRST)
    yield "last_run_timestamp_seconds", {}, report.as_of.timestamp()
    yield "incident_open", {}, float(standing.incident is not None)
    yield from (("results", {"status": status}, counts[status]) for status in ("pass", "fail", "error", "skip"))
    for result in (result for result in report.results if result.status != "skip"):
        labels = {"id": result.id, "rule": result.rule}
        yield "rule_failing", labels, float(result.status != "pass")
        if result.rule == "source" and result.rows is not None:
            yield "rows", {"object": result.object or ""}, result.rows
        if result.value is None:
            continue
        yield "rule_value", labels, result.value
        if result.rule == "freshness":
            yield "freshness_seconds", {"id": result.id}, result.value
        elif result.rule == "errorBudget":
            yield "error_budget_remaining_ratio", {"id": result.id}, result.value / 100
            yield from ((f"{name}_ratio", {"id": result.id}, value / 100) for name, value in result.figures.items())
