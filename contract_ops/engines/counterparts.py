"""Measure the other side of each `reconcile` rule, and pair it with the rule's own.

The other side is measured as a request of its own, so it may be on any server. It is never cached.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from contract_ops.common.privacy import withhold_error_text
from contract_ops.contracts.model import Contract
from contract_ops.contracts.reconciliation import Counterpart, align_windows, find_counterpart
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.foreign_keys import ForeignKeyResolver
from contract_ops.engines.interface import Engine, MeasureRequest
from contract_ops.model.aggregates import Aggregates, Reconciliation
from contract_ops.model.measurements import Measurement, Measurements, TableMeasurements, Unmeasured, WindowKey
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule

_ONLY_NEW_MESSAGES = Unmeasured("a run reads only a topic's new messages; reconcile from the other side", "skip")
_BATCH_WITHOUT_TIMES = Unmeasured("no row of the batch has a time, so there is no window to compare", "skip")
_AGED_OUT = Unmeasured("the other side no longer keeps rows of this age", "skip")


def locate_counterpart(contract: Contract, location: DataLocation, other: Counterpart) -> DataLocation:
    """Return where a counterpart's data is. In the same contract, a batch that was given for it goes first."""
    name = other.table.name
    if other.table not in contract.tables:
        return replace(ForeignKeyResolver(contract, location).location_of(other.contract), object_name=name)
    return replace(location, object_name=name, batches=location.batches if name in (location.batches or ()) else None)


def add_counterparts(
    engine: Engine, request: MeasureRequest, measurements: Measurements, aged_out: Mapping[str, Collection[Window]]
) -> None:
    """Replace the own side of each `reconcile` rule by both sides, or by the reason why they cannot be compared.

    `aged_out` has, by rule id, the windows whose rows the other side has deleted for their age.
    """
    for rule in request.rules:
        measured = measurements[rule.table.name] if rule.table else None
        if rule.kind is not MeasureKind.RECONCILIATION or not isinstance(measured, TableMeasurements):
            continue
        scopes: Sequence[WindowKey] = request.windows if rule.windowed else [None]
        own = {key: found for key in scopes if isinstance(found := measured.measurements[rule.id, key], Aggregates)}
        try:
            paired = _pair_sides(engine, request, rule, own) if own else {}
        except ValueError as error:
            paired = dict.fromkeys(own, _as_error(rule, str(error)))
        paired |= {window: _AGED_OUT for window in aged_out.get(rule.id, ()) if window in own}
        measured.measurements |= {(rule.id, key): found for key, found in paired.items()}


def _pair_sides(
    engine: Engine, request: MeasureRequest, rule: Rule, own: Mapping[WindowKey, Aggregates]
) -> dict[WindowKey, Measurement]:
    """Return both sides in each scope of the rule's own side. Raises ValueError if the other cannot be measured."""
    assert rule.table
    other = find_counterpart(request.contract, rule.argument["against"])
    if request.location.is_topic:
        return dict.fromkeys(own, _ONLY_NEW_MESSAGES)
    location = locate_counterpart(request.contract, request.location, other)
    periods: Mapping[WindowKey, WindowKey] = {key: key for key in own}  # of the other side, for each scope
    if _is_batch_of_windows(request, rule) and location.batches is None:
        if own[None].period is None:
            return {None: _BATCH_WITHOUT_TIMES}
        periods = {None: own[None].period}
    other_spec = other.contract.window
    windows = [period for period in periods.values() if period]
    if windows:
        other = align_windows(request.contract, rule.table, rule.argument, other)
    measured = _measure(engine, replace(request, location=location, windows=windows), rule, other)
    paired: dict[WindowKey, Measurement] = {}
    for key, period in periods.items():
        found = measured.measurements[rule.id, period]
        if isinstance(found, Aggregates):
            is_open = bool(rule.windowed and period and other_spec and request.as_of < period.end + other_spec.delay)
            paired[key] = Reconciliation(own[key], found, is_open)
        elif isinstance(found, Unmeasured):
            paired[key] = _as_error(rule, found.reason)
    return paired


def _is_batch_of_windows(request: MeasureRequest, rule: Rule) -> bool:
    """Return whether the rule's rows are a batch of an object that has windows, and so are only a part of it."""
    spec = request.contract.window
    return request.location.batches is not None and bool(spec and rule.table and spec.time_column_of(rule.table))


def _measure(engine: Engine, request: MeasureRequest, rule: Rule, other: Counterpart) -> TableMeasurements:
    """Measure a rule's `againstExpression` in the request's windows. Raises ValueError if nothing can be read."""
    other_rule = Rule(
        id=rule.id,
        name=rule.name,
        kind=rule.kind,
        table=other.table,
        argument={"expression": rule.argument["againstExpression"]},
        windowed=bool(request.windows),
    )
    request = replace(
        request, contract=other.contract, rules=[other_rule], open_windows=(), window_cache=None, table_cache=None
    )
    with withhold_error_text(other.table.has_private_values):
        measured = engine.measure(request)[other.table.name]
    if isinstance(measured, Unmeasured):
        raise ValueError(measured.reason)
    return measured


def _as_error(rule: Rule, reason: str) -> Unmeasured:
    """Return a fault of the other side as an error, even if on that side alone it would be a skip."""
    return Unmeasured(f"it cannot be compared with {rule.argument['against']}: {reason}")
