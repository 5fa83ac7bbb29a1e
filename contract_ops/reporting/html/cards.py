"""Describe a contract's charts as JSON, for the page's scripts to draw.

A card is about one thing: an object's rows, a field, a declared metric or a rule. It has one or more series, of which
it shows one at a time, and the events to mark on them. Its id is its address within the contract's page.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import quote

import numpy as np

from contract_ops.drift.chart_data import DistributionComparison, TimeSeries
from contract_ops.model.incidents import Incident
from contract_ops.model.metrics import Series
from contract_ops.model.profiles import WHOLE_TABLE, metric_rule_id
from contract_ops.model.results import AGE_RULES, Result
from contract_ops.model.status import ContractStatus
from contract_ops.model.timelines import ContractTimelines, Points
from contract_ops.reporting.chart_titles import METRIC_BY_TITLE, quantity_of
from contract_ops.reporting.html.events import describe_drift_event, describe_incident
from contract_ops.reporting.html.packing import ColumnPacker

# By result id, the statistic that moved and the field's distribution beside its usual one.
DriftEvidence = Mapping[str, tuple[TimeSeries | None, DistributionComparison | None]]

MAX_CHARTED_PROBLEMS = 30  # of one contract

_SERVICE_LEVEL_RULES = (*AGE_RULES, "errorBudget", "rejectionRate")  # worth a chart even when they pass
# In the order of a card's tabs, of which the first is shown first.
_METRIC_LABELS = {
    "rows": "Rows",
    "median": "Median",
    "mean": "Mean",
    "min": "Min",
    "max": "Max",
    "sum": "Sum",
    "distinct": "Distinct",
    "null_share": "Nulls",
}


@dataclass
class Card:
    """One chart with its tabs. The names are the keys of its JSON."""

    title: str
    section: str | None = None  # its heading on the page; without one, it is only shown beside a problem
    note: str = ""
    series: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    comparison: dict[str, Any] | None = None  # two distributions, in place of series


def address(*parts: str) -> str:
    """Join names into an address for a URL's fragment."""
    return "/".join(quote(part, safe="@:", errors="backslashreplace") for part in parts)


def list_charted_results(contract: ContractStatus) -> list[Result]:
    """Return the results whose own history gets a chart: the problems, and the service levels."""
    assert contract.report
    service_levels = (result for result in contract.report.results if result.rule in _SERVICE_LEVEL_RULES)
    charted = (*service_levels, *contract.report.problems[:MAX_CHARTED_PROBLEMS])
    return list({result.rule_id: result for result in charted}.values())


class CardBuilder:
    """Builds the cards of one contract."""

    def __init__(self, contract: ContractStatus, history: ContractTimelines, incidents: Sequence[Incident]) -> None:
        assert contract.report
        self._summary = contract.summary
        self._metric_results = [result for result in contract.report.results if result.rule == "metric"]
        self._columns = {column.name: column for column in contract.summary.columns}
        self._history = history
        self._packer = ColumnPacker()
        self._cards: dict[str, Card] = {}
        self._incidents = [describe_incident(incident) for incident in incidents]
        self._incidents_by_name = defaultdict(list)  # by the id and by the subject of each of their failures
        for incident, described in zip(incidents, self._incidents, strict=True):
            for name in {name for failure in incident.failures.values() for name in (failure.id, failure.subject)}:
                self._incidents_by_name[name].append(described)
        self._add_metrics(history.window_metrics, "")
        self._add_metrics(history.batch_metrics, ", batches" if history.window_metrics else "")
        for result in list_charted_results(contract):
            self._add_rule(result)
        for event in history.drift_events:
            if card := self._cards.get(self._find_drift_card(event.object, event.path)):
                card.events.append(describe_drift_event(event))

    def add_problem(self, result: Result, evidence: DriftEvidence) -> list[str]:
        """Return the addresses of the charts that explain a problem, after adding the cards that only it needs."""
        statistic, comparison = evidence.get(result.id, (None, None))
        addresses = [address("rule", result.rule_id)]
        if result.rule == "metric" and (card_id := self._find_metric_card(result)):
            names = (series["name"] for series in self._cards[card_id].series)
            named = next((name for name in names if f" where {name}" in result.message), None)
            addresses = [f"{card_id}/{address(named)}" if named else card_id]
        elif result.rule == "drift" and statistic:
            addresses = [self._add_statistic(result, statistic)]
        comparison_id = address("distribution", result.subject)
        if comparison and comparison_id not in self._cards:  # a drift finding and a distance test share one
            addresses.append(comparison_id)
            self._cards[comparison_id] = Card(result.subject, note=comparison.title, comparison=asdict(comparison))
        return addresses

    def to_dict(self) -> dict[str, Any]:
        """Return the cards by their ids, with the numbers that their series refer to."""
        return {"cards": {card_id: vars(card) for card_id, card in self._cards.items()}, **self._packer.to_dict()}

    def _add_metrics(self, metrics: Mapping[Series, Points], suffix: str) -> None:
        """Add each series to the card of its object's rows, its field or its declared metric."""
        for series in self._sort(metrics):
            if series.field is not None:
                card, name = self._field_card(series.object, series.field), series.metric
            elif series.metric == "rows" and not series.segment:
                card, name = self._rows_card(series.object), series.metric
            else:
                card, name = self._metric_card(series), str(series.segment or "Value")
            result = None if series.field is not None else self._find_metric_result(series)
            limits = self._summary.limits.get(result.id, ()) if result else ()
            label = (series.segment.value or "(empty)") if series.segment else _METRIC_LABELS.get(name, name)
            unit = "share" if name == "null_share" else ""
            card.series.append(self._pack(name + suffix, label + suffix, unit, metrics[series], limits))

    def _sort(self, all_series: Iterable[Series]) -> list[Series]:
        """Return series with their fields in the contract's order, and their metrics in that of the tabs."""
        positions = {name: position for position, name in enumerate(self._columns)}
        tabs = {metric: position for position, metric in enumerate(_METRIC_LABELS)}

        def sort_key(series: Series) -> tuple[object, ...]:
            name = self._name_field(series.object, series.field or "")
            metric = tabs.get(series.metric, len(tabs)), series.metric
            return positions.get(name, len(positions)), name, series.object, metric, str(series.segment)

        return sorted(all_series, key=sort_key)

    def _rows_card(self, object_name: str) -> Card:
        """Return the card of an object's rows, which marks all of the contract's incidents."""
        card = Card(object_name, "Rows and metrics", events=list(self._incidents))
        return self._cards.setdefault(address("rows", object_name), card)

    def _field_card(self, object_name: str, path: str) -> Card:
        """Return the card of a field."""
        name = self._name_field(object_name, path)
        card_id = address("field", name)
        if card_id not in self._cards:
            column = self._columns.get(name)
            note = ", ".join(filter(None, [column.type, column.unit])) if column else "not in the contract"
            events = list(self._incidents_by_name[f"{object_name}.{path}"])
            self._cards[card_id] = Card(name, "Fields", note, events=events)
        return self._cards[card_id]

    def _metric_card(self, series: Series) -> Card:
        """Return the card of a declared metric."""
        result = self._find_metric_result(series)
        events = list(self._incidents_by_name[result.id]) if result else []
        note = f"metric of {series.object}" + (f", by {series.segment.field}" if series.segment else "")
        card = Card(series.metric, "Rows and metrics", note, events=events)
        return self._cards.setdefault(address("metric", f"{series.object}.{series.metric}"), card)

    def _add_rule(self, result: Result) -> None:
        """Add the card of a rule's own results, unless they have never had a value."""
        points = self._history.rules.get(result.rule_id)
        if points is None or np.isnan(points.values).all():
            return
        label, unit = quantity_of(result, self._summary)
        self._cards[address("rule", result.rule_id)] = Card(
            result.rule_id,
            "Service levels" if result.rule_name in _SERVICE_LEVEL_RULES else None,
            series=[self._pack("value", label, unit, points, self._summary.limits.get(result.rule_id, ()))],
            events=list(self._incidents_by_name[result.rule_id]),
        )

    def _add_statistic(self, result: Result, statistic: TimeSeries) -> str:
        """Return the address of the statistic that a finding moved, which gets a card unless it is a metric."""
        card_id = self._find_drift_card(result.object or "", result.field or WHOLE_TABLE)
        metric = METRIC_BY_TITLE.get(statistic.title)
        if card_id in self._cards and any(series["name"] == metric for series in self._cards[card_id].series):
            return f"{card_id}/{metric}"
        times, values, failed = np.array([(at.timestamp(), *rest) for at, *rest in statistic.points]).T
        low, high = (np.full_like(times, bound) for bound in statistic.usual)
        series = self._pack("value", statistic.title, "", Points(times, values, low, high, failed), ())
        card_id = address("statistic", result.id)
        self._cards[card_id] = Card(result.subject, series=[series | {"band": "usual"}])
        return card_id

    def _find_drift_card(self, object_name: str, path: str) -> str:
        """Return the id of the card about what drift detection calls `path`. There may be no such card."""
        if rule_id := metric_rule_id(path):
            result = next((result for result in self._metric_results if result.id == rule_id), None)
            return (result and self._find_metric_card(result)) or ""
        if path == WHOLE_TABLE:
            return address("rows", object_name)
        return address("field", self._name_field(object_name, path))

    def _find_metric_card(self, result: Result) -> str | None:
        """Return the id of the card of a `metric` rule, whose series has the rule's id or only its declared part."""
        card_ids = (address("metric", f"{result.object}.{name}") for name in _list_series_names(result))
        return next((card_id for card_id in card_ids if card_id in self._cards), None)

    def _find_metric_result(self, series: Series) -> Result | None:
        """Return the latest result of the rule that declares a series, if the contract still has it."""
        of_object = (result for result in self._metric_results if result.object == series.object)
        return next((result for result in of_object if series.metric in _list_series_names(result)), None)

    def _name_field(self, object_name: str, path: str) -> str:
        """Return a field's name as the contract's summary gives it."""
        return f"{object_name}.{path}" if self._summary.several_objects else path

    def _pack(self, name: str, label: str, unit: str, points: Points, limits: Sequence[float]) -> dict[str, Any]:
        """Return a series as JSON, in which each array is the index of a packed column."""
        columns = {key: self._packer.add(column) for key, column in vars(points).items() if column is not None}
        optional = {key: value for key, value in (("unit", unit), ("limits", limits)) if value}
        return {"name": name, "label": label, **optional, **columns}


def _list_series_names(result: Result) -> tuple[str, str]:
    """Return the names that a `metric` rule's series may have: the rule's id, or the part that it declares."""
    return result.id, result.id.rpartition(".metric.")[2]
