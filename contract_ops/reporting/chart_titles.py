"""Say what a chart's values are, in the same words in Dagster and in the HTML report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from contract_ops.model.results import AGE_RULES, Result
from contract_ops.model.status import ContractSummary


class Quantity(NamedTuple):
    """What a rule's value measures."""

    label: str
    unit: Literal["", "percent", "seconds"] = ""

    @property
    def title(self) -> str:
        """The label, with the sign of a percentage."""
        return f"{self.label}, %" if self.unit == "percent" else self.label


FAILING_ROWS = Quantity("Failing rows")
# By built-in metric. `drift.chart_data` has the same titles for the same statistics.
METRIC_TITLES = {
    "rows": "Rows",
    "null_share": "Nulls, %",
    "distinct": "Distinct values",
    "median": "Median",
    "mean": "Mean",
}
METRIC_BY_TITLE = {title: metric for metric, title in METRIC_TITLES.items()}

# Any other rule's value counts failing rows.
_QUANTITY_BY_RULE = {
    "source": Quantity("Rows"),
    "present": Quantity("Files without the column"),
    "undeclared": Quantity("Undeclared columns"),
    "rowCount": Quantity("Rows"),
    "sql": Quantity("The query's answer"),
    "metric": Quantity("The metric's value"),
    "reconcile": Quantity("Gap to the other side"),
    "distance": Quantity("Distance"),
    "drift": Quantity("Drift score"),
    "errorBudget": Quantity("Error budget left", "percent"),
    "rejectionRate": Quantity("Rejected rows", "percent"),
    **dict.fromkeys(AGE_RULES, Quantity("Age of the newest row", "seconds")),
}


def quantity_of(result: Result, summary: ContractSummary) -> Quantity:
    """Return what the values of a result's rule measure."""
    is_percentage = result.rule_id in summary.percent_rules
    of_rows = FAILING_ROWS._replace(unit="percent") if is_percentage else FAILING_ROWS
    return _QUANTITY_BY_RULE.get(result.rule_name, of_rows)
