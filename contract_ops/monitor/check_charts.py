"""Choose and draw the charts of a contract's checks, from a few queries for all of them.

A failing check shows the history of its worst rule. A passing one shows that of all its rules together or, for
drift, the metric that it watches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

from contract_ops.contracts.rule_catalog import CheckGroup, spec_of
from contract_ops.drift.chart_data import DistributionComparison, TimeSeries, build_chart_data
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import HistoryKey, Report, Result
from contract_ops.model.status import ColumnSummary, ContractSummary
from contract_ops.reporting.chart_titles import FAILING_ROWS, METRIC_BY_TITLE, METRIC_TITLES, quantity_of
from contract_ops.reporting.charts import comparison_chart, history_chart
from contract_ops.reporting.dagster_names import check_name
from contract_ops.store import history_starts, thinned_series
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction
from contract_ops.store.thinned_series import MetricSeries, Point, RuleSeries

_METRICS_BY_TYPE = {"integer": ("median", "distinct"), "number": ("median", "distinct"), "string": ("distinct",)}
# A unit's name and seconds, by the least limit, or else age, for which it is used.
_AGE_UNITS = {3 * 86_400: ("days", 86_400), 3600: ("hours", 3600), 0: ("minutes", 60)}


class _Plan(NamedTuple):
    """A chart that a check may get, if its series has points."""

    title: str
    series: RuleSeries | MetricSeries
    limits: Sequence[float] = ()
    usual: tuple[float, float] | None = None
    is_age: bool = False


@dataclass(frozen=True)
class CheckCharts:
    """Draws the charts of one report's checks. Dates are in `timezone`."""

    history_key: HistoryKey
    summary: ContractSummary
    report: Report
    timezone: str = "UTC"

    def draw(self, db: Transaction, results: Sequence[Result]) -> dict[str, list[str]]:
        """Return the SVG charts of the checks whose worst results these are, by result id."""
        checks: dict[str, list[Result]] = {}
        for result in self.report.results:
            checks.setdefault(check_name(result, self.summary.several_objects), []).append(result)
        drift = self._load_drift(db, results)
        plans = {}
        for result in results:
            statistic, _ = drift.get(result.id, (None, None))
            plans[result.id] = self._plan(result, checks[check_name(result, self.summary.several_objects)], statistic)
        histories = self._draw_histories(db, plans)
        charts = {result.id: [histories[result.id]] if result.id in histories else [] for result in results}
        for key, (statistic, compared) in drift.items():
            if statistic and key not in histories:  # it is no stored metric, so it reaches back as far as the baseline
                charts[key].append(history_chart(statistic.title, statistic.points, usual=statistic.usual))
            if compared:
                charts[key].append(comparison_chart(compared.title, compared.bins, compared.usual, compared.current))
        return charts

    def _load_drift(
        self, db: Transaction, results: Sequence[Result]
    ) -> dict[str, tuple[TimeSeries | None, DistributionComparison | None]]:
        """Return, by id, the statistic and the distributions of each result that has drifted in the newest window."""
        drifted = select_drifted(results)
        as_of = self.report.as_of
        observations = BaselineRepository(self.history_key).load(db, as_of, as_of) if drifted else {}
        return {result.id: _build_drift_data(result, observations.get(result.object or "", ())) for result in drifted}

    def _plan(self, worst: Result, check: Sequence[Result], statistic: TimeSeries | None) -> list[_Plan]:
        """Return the history charts that a check may get, the most telling first."""
        rule_ids = tuple(dict.fromkeys(result.rule_id for result in check))
        if statistic:
            metric = METRIC_BY_TITLE.get(statistic.title)
            return [self._plan_metric(worst, rule_ids, metric)._replace(usual=statistic.usual)] if metric else []
        of_worst = self._plan_rule(worst)
        plans = self._plan_passing(check, rule_ids, of_worst) if worst.health == "pass" else [of_worst]
        return [*plans, _Plan("Failing rules", RuleSeries(rule_ids, ()))]

    def _plan_passing(self, check: Sequence[Result], rule_ids: tuple[str, ...], of_one_rule: _Plan) -> list[_Plan]:
        """Return the charts that may show all the rules of a passing check."""
        if drift := next((result for result in check if result.rule == "drift"), None):
            return [self._plan_metric(drift, rule_ids, metric) for metric in self._list_metrics(drift)]
        if len(rule_ids) == 1:
            return [of_one_rule]
        counts = tuple(result.id for result in check if quantity_of(result, self.summary) == FAILING_ROWS)
        is_schema = spec_of(check[0].rule).group is CheckGroup.SCHEMA
        return [_Plan("Failing rows, worst rule", RuleSeries(rule_ids, counts))] if counts and not is_schema else []

    def _plan_rule(self, result: Result) -> _Plan:
        """Plan the chart of one rule's values, with its limits."""
        series = RuleSeries((result.rule_id,), (result.rule_id,))
        limits = self.summary.limits.get(result.rule_id, ())
        quantity = quantity_of(result, self.summary)
        return _Plan(quantity.title, series, limits, is_age=quantity.unit == "seconds")

    def _plan_metric(self, result: Result, rule_ids: tuple[str, ...], metric: str) -> _Plan:
        """Plan the chart of a built-in metric of a result's field or object."""
        column = self._find_column(result)
        unit = f", {column.unit}" if column and column.unit and metric in ("median", "mean") else ""
        return _Plan(METRIC_TITLES[metric] + unit, MetricSeries(rule_ids, result.object or "", result.field, metric))

    def _list_metrics(self, result: Result) -> tuple[str, ...]:
        """Return the metrics that may show a field's drift. The store has only the counts of a private one."""
        if not result.field:
            return ("rows",)
        column = self._find_column(result)
        return (*_METRICS_BY_TYPE.get(column.type if column else "", ()), "null_share")

    def _find_column(self, result: Result) -> ColumnSummary | None:
        """Return the summary of a result's field."""
        name = result.subject if self.summary.several_objects else result.field
        return next((column for column in self.summary.columns if column.name == name), None)

    def _draw_histories(self, db: Transaction, plans: Mapping[str, Sequence[_Plan]]) -> dict[str, str]:
        """Draw each check's first plan that has values. Each round of queries tries the next plan of those left."""
        end = self.report.as_of
        start = min(history_starts.load(db, self.history_key).get(self.history_key, end), end)
        charts: dict[str, str] = {}
        for turn in range(max(map(len, plans.values()), default=0)):
            tried = {key: of_check[turn] for key, of_check in plans.items() if key not in charts and of_check[turn:]}
            points = thinned_series.load(db, self.history_key, {plan.series for plan in tried.values()}, start, end)
            for key, plan in tried.items():
                if any(point.value is not None for point in points[plan.series]):
                    charts[key] = self._draw_history(plan, points[plan.series])
        return charts

    def _draw_history(self, plan: _Plan, points: Sequence[Point]) -> str:
        """Draw a series in the unit that suits it."""
        title, unit = plan.title, 1.0
        if plan.is_age:
            greatest = max(plan.limits or [abs(point.value or 0) for point in points])
            name, unit = next(of_age for least, of_age in _AGE_UNITS.items() if greatest >= least)
            title += f", {name}"
        elif isinstance(plan.series, MetricSeries) and plan.series.metric == "null_share":
            unit = 0.01
        zone = ZoneInfo(self.timezone)
        scaled = [(at.astimezone(zone), value and value / unit, has_failed) for at, value, has_failed in points]
        limits = [limit / unit for limit in plan.limits]
        return history_chart(title, scaled, limits, plan.usual, from_zero=isinstance(plan.series, RuleSeries))


def select_drifted(results: Sequence[Result]) -> list[Result]:
    """Return the drift and distance results that fail in their report's own window, whose profile can show why."""
    comparisons = (result for result in results if result.rule in ("drift", "distance"))
    return [result for result in comparisons if result.status == "fail" and not result.window_result]


def _build_drift_data(
    result: Result, observations: Sequence[Observation]
) -> tuple[TimeSeries | None, DistributionComparison | None]:
    """Return the statistic that has drifted, and the field's present distribution beside its usual one."""
    comparable = [observation for observation in observations if observation.windowed == result.windowed]
    if not comparable:
        return None, None
    statistic, comparison = build_chart_data(comparable, result.field or WHOLE_TABLE, result.cause)
    return statistic if result.rule == "drift" else None, comparison
