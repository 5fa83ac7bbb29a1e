"""Evaluate a contract once, with no history and no alerts: the `check` command and function."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from contract_ops.common.clock import parse_time
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.breaches import Breach
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Report
from contract_ops.monitor.coverage import add_coverage
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.rules.whole_table import apply_breaches
from contract_ops.rules.windows import newest_closed_window

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

_ABOUT_ONE_WINDOW = Unmeasured("its limit is for the size of one window, and all rows were checked together", "skip")
_GROWS_WITH_ROWS = re.compile(r"\b(count|count_if|countif|sum)\s*\(", re.IGNORECASE)


def check(
    contract: ContractLike,
    data: Any = None,
    *,
    server: str | None = None,
    as_of: datetime | str | None = None,
    object: str | None = None,
) -> Report:
    """Evaluate a contract, with no store and no alerts.

    `data` is one whole batch that replaces the server: a path, a pandas, Polars or Arrow table, or a dict of those by
    object name.
    """
    from contract_ops.common.settings import load_settings

    return run_check(as_contract(contract), load_settings(server=server), data, as_of, object)


def run_check(
    contract: Contract,
    settings: Settings,
    data: Any,
    as_of: datetime | str | None,
    object_name: str | None,
    all_rows: bool = False,
) -> Report:
    """Evaluate a loaded contract without history.

    With windows, that covers the newest closed one, the open ones and the rows that have none, unless `all_rows` asks
    for the whole data at once.
    """
    now = datetime.now(UTC)
    location = DataLocation.for_contract(contract, settings.server, data, object_name)
    run = RunInput(contract, location, settings, parse_time(as_of, now), now)
    rules = plan_rules(contract, location.server_name, windowed=run.window_spec is not None)
    if run.window_spec and not all_rows:
        evaluation = Evaluation(run, rules, [newest_closed_window(run.window_spec, run.as_of)])
    else:
        evaluation = Evaluation(run, _for_all_rows(rules), [])
    report = evaluation.build_report(evaluation.newest_window, {})
    return add_coverage(add_present_failures(report, evaluation), evaluation)


def add_present_failures(report: Report, evaluation: Evaluation) -> Report:
    """Return the newest report with the failures of the open windows, and of the rows that have no window."""
    if not evaluation.windows:
        return report
    failures = (found for scope in evaluation.present_scopes for found in evaluation.scope_failures(scope))
    breaches = (Breach(found, evaluation.run.as_of) for found in failures)
    return apply_breaches(report, {breach.key: breach for breach in breaches}, evaluation.run.breach_clock)


def _for_all_rows(rules: Sequence[Rule]) -> list[Rule]:
    """Return the rules as they apply to the whole data at once, where those about one window's size skip."""
    return [
        replace(skip_rule(rule, _ABOUT_ONE_WINDOW) if is_about_window_size(rule) else rule, windowed=False)
        for rule in rules
    ]


def skip_rule(rule: Rule, reason: Unmeasured) -> Rule:
    """Return a rule as one that is not measured, for this reason."""
    return replace(rule, kind=MeasureKind.NONE, unmeasured=reason)


def is_about_window_size(rule: Rule) -> bool:
    """Return whether a rule limits one window's rows, or a count or sum of them to anything but zero."""
    if rule.kind is MeasureKind.SQL:
        return rule.windowed and any(rule.limit.bounds) and bool(_GROWS_WITH_ROWS.search(rule.argument["query"]))
    if rule.kind is MeasureKind.AGGREGATE:
        return rule.windowed and any(rule.limit.bounds) and bool(_GROWS_WITH_ROWS.search(rule.argument["expression"]))
    return rule.windowed and rule.kind is MeasureKind.ROW_COUNT
