"""Add to drift results the segments in which their findings are concentrated.

The profiles are asked first. If they cannot tell, but some values mark a finding's rows, the window is read again and
those rows are located as a row rule's are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.contracts.model import Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.drift.lifecycle import DriftOutcome
from contract_ops.drift.locations import ChangedValues, Location, find_changed_values, locate_in_profiles
from contract_ops.model.measurements import ViolationCount, WindowKey
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import Result
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.rules.rule import Rule

_OLDER_FINDINGS = "; on top of that"  # in a message, this ends what is said of the newest finding


def add_locations(
    results: Sequence[Result],
    outcomes: Mapping[str, DriftOutcome],
    table: Table,
    evaluation: Evaluation,
    window_key: WindowKey,
) -> list[Result]:
    """Return one table's drift results in a window, each with the segment of its newest finding if one stands out."""
    locations: dict[str, Location] = {}
    to_read: dict[str, ChangedValues] = {}
    for result in results:
        if result.status != "fail" or result.segment or table.private:
            continue
        outcome = outcomes[result.field or WHOLE_TABLE]
        newest, baseline = outcome.failures[-1], outcome.baseline
        is_news = window_key == evaluation.newest_window or newest.state.since == baseline.current.at
        if location := locate_in_profiles(newest.finding, baseline):
            locations[result.id] = location
        elif is_news and (values := find_changed_values(newest.finding, baseline)):
            to_read[result.id] = values
    if to_read and not evaluation.run.location.is_topic:
        locations |= _locate_in_data(to_read, table, evaluation, window_key)
    return [_with_location(result, locations[result.id]) if result.id in locations else result for result in results]


def _with_location(result: Result, location: Location) -> Result:
    """Return a result that says where its newest finding is."""
    about_newest, *about_older = result.message.partition(_OLDER_FINDINGS)
    message = f"{about_newest}; {location.clause}{''.join(about_older)}"
    return replace(result, message=message, segment=location.segment)


def _locate_in_data(
    values_by_id: Mapping[str, ChangedValues], table: Table, evaluation: Evaluation, window_key: WindowKey
) -> dict[str, Location]:
    """Read a window once more, and locate the rows that hold each drift rule's values, unless the data has changed."""
    rules = [_as_row_rule(rule, values_by_id[rule.id]) for rule in evaluation.rules if rule.id in values_by_id]
    windows = sorted(filter(None, {window_key, evaluation.newest_window}))
    run = replace(evaluation.run, location=replace(evaluation.run.location, object_name=table.name))
    before, again = evaluation.measurements_of(table), Evaluation(run, rules, windows).measurements_of(table)
    if not (before and again):
        return {}
    locations = {}
    for rule in rules:
        scope = window_key if rule.windowed else None
        count = again.measurements.get((rule.id, scope))
        if isinstance(count, ViolationCount) and count.rows == before.row_counts[scope] and count.concentration:
            locations[rule.id] = Location(count.concentration.segment, str(count.concentration))
    return locations


def _as_row_rule(drift_rule: Rule, values: ChangedValues) -> Rule:
    """Return a rule that is broken by the rows in which a drift rule's field has some values."""
    argument = {"texts": values.texts, "values": values.numbers, "nulls": values.nulls}
    name = "nullValues" if values.nulls else "missingValues"
    return replace(drift_rule, name=name, kind=MeasureKind.ROWS, argument=argument)
