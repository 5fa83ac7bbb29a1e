"""Compare how two versions of a contract are monitored: the window, drift detection and the dead-letter policy."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal

from contract_ops.common.formatting import format_duration, quote_value
from contract_ops.contracts.model import DeadLetterPolicy, DriftPolicy, Table, WindowSpec
from contract_ops.contracts.segments import list_declared_segment_fields
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Difference
from contract_ops.governance.gate.fields import UTC_NAMES, compare_drift_enabled
from contract_ops.governance.gate.pairing import Pairing
from contract_ops.governance.gate.slas import may_add_holidays

_SENSITIVITIES = ("low", "normal", "high")


def compare_window(pairing: Pairing) -> Iterator[Change]:
    """Yield the changes to how a contract divides its rows into time windows."""
    old = pairing.old.window
    new = pairing.new.window
    if old and new:
        yield from _compare_window_settings(pairing, old, new)
        yield from _compare_change_detection(pairing, old, new)
    elif old:
        yield Change(change_types.SLO_LOOSENED, "the window was removed")
    for old_table, new_table in pairing.tables.items():
        if _divides_rules(new, new_table) and not _divides_rules(old, old_table):
            message = "a window was added, so its rules no longer judge all rows together, and old rows go unchecked"
            yield Change(change_types.SLO_LOOSENED, message, old_table.name, line=new_table.line)


def _divides_rules(window: WindowSpec | None, table: Table) -> bool:
    """Return whether an object's rules are evaluated one window at a time."""
    return bool(window and window.time_column_of(table) and not window.all_rows)


def _compare_window_settings(pairing: Pairing, old: WindowSpec, new: WindowSpec) -> Iterator[Change]:
    """Yield the changes to a window's time zone, length, time columns and delay."""
    if old.timezone != new.timezone and not {str(old.timezone), str(new.timezone)} <= set(UTC_NAMES):
        yield Change(change_types.TIMEZONE_CHANGED, f"windows are cut in {new.timezone}, not {old.timezone}")
    old_time_columns = {pairing.fields.get(column.field) for column in old.columns if column.table in pairing.tables}
    keeps_columns = old_time_columns <= {column.field for column in new.columns}
    if old.every != new.every or not keeps_columns or (new.all_rows and not old.all_rows):
        yield Change(change_types.SLO_LOOSENED, "the window changed, and with it what each rule is judged on")
    if old.delay != new.delay:
        change_type = change_types.SLO_LOOSENED if new.delay > old.delay else change_types.SLO_TIGHTENED
        message = f"the window's delay went from {format_duration(old.delay)} to {format_duration(new.delay)}"
        yield Change(change_type, message)


def _compare_change_detection(pairing: Pairing, old: WindowSpec, new: WindowSpec) -> Iterator[Change]:
    """Yield the changes to how soon an update of an old row is found: to `updatedColumn` and `fullCheck`."""
    for old_table, new_table in pairing.tables.items():
        before, after = old.updated_column_of(old_table), new.updated_column_of(new_table)
        if before and not after:
            message = f"the updatedColumn {quote_value(before.field.path)} was dropped, so updates are found later"
            yield Change(change_types.SLO_LOOSENED, message, old_table.name)
        elif after and not before:
            message = f"the updatedColumn {quote_value(after.field.path)} was added"
            yield Change(change_types.SLO_TIGHTENED, message, old_table.name)
        elif before and after and pairing.fields.get(before.field) is not after.field:
            message = f"the updatedColumn went from {quote_value(before.field.path)} to {quote_value(after.field.path)}"
            yield Change(change_types.SLO_LOOSENED, message, old_table.name)
    if old.full_check != new.full_check:
        change_type = change_types.SLO_LOOSENED if new.full_check > old.full_check else change_types.SLO_TIGHTENED
        lengths = f"from {format_duration(old.full_check)} to {format_duration(new.full_check)}"
        yield Change(change_type, f"the window's fullCheck went {lengths}")


def compare_dead_letter_policy(old: DeadLetterPolicy | None, new: DeadLetterPolicy | None) -> Iterator[Change]:
    """Yield the change to whether bad rows are split off as dead letters, and to how many may be."""
    if old == new:
        return
    if not new:
        yield Change(change_types.SLO_LOOSENED, "bad rows are no longer held back")
    elif not old or _max_rejected_percent(new) < _max_rejected_percent(old):
        yield Change(change_types.SLO_TIGHTENED, "the terms for dead letters changed")
    elif _max_rejected_percent(new) > _max_rejected_percent(old):
        yield Change(change_types.SLO_LOOSENED, "more rows may be rejected")
    else:
        yield Change(change_types.DETAIL_CHANGED, "the terms for dead letters changed")


def _max_rejected_percent(policy: DeadLetterPolicy) -> Decimal:
    """Return the percentage of rows that may be rejected, which is all of them unless the policy says otherwise."""
    return Decimal(100) if policy.max_rejected_percent is None else policy.max_rejected_percent


def compare_drift(pairing: Pairing, old: Table, new: Table) -> Iterator[Difference]:
    """Yield the changes to whether an object is watched for drift, and how closely."""
    if not old.drift or not new.drift:
        yield from compare_drift_enabled(bool(old.drift), bool(new.drift))
        return
    yield from _compare_sensitivity(old.drift, new.drift)
    yield from _compare_segments(pairing, old, new)
    if may_add_holidays(old.drift.holidays, new.drift.holidays):
        yield change_types.RULE_LOOSENED, "drift detection makes allowance for more holidays"
    elif may_add_holidays(new.drift.holidays, old.drift.holidays):
        yield change_types.RULE_TIGHTENED, "drift detection makes allowance for fewer holidays"


def _compare_sensitivity(old: DriftPolicy, new: DriftPolicy) -> Iterator[Difference]:
    """Yield the change to the sensitivity of drift detection."""
    if old.sensitivity != new.sensitivity:
        is_lower = _SENSITIVITIES.index(new.sensitivity) < _SENSITIVITIES.index(old.sensitivity)
        change_type = change_types.RULE_LOOSENED if is_lower else change_types.RULE_TIGHTENED
        yield change_type, f"the drift sensitivity went from {old.sensitivity} to {new.sensitivity}"


def _compare_segments(pairing: Pairing, old: Table, new: Table) -> Iterator[Difference]:
    """Yield the changes to the fields whose values divide the rows into segments.

    A field that is declared is sure to be watched, and one that may be chosen automatically is not.
    """
    before, after = list_declared_segment_fields(old), list_declared_segment_fields(new)
    kept = [pairing.fields.get(field) for field in before]
    for field in before:
        if pairing.fields.get(field) not in after:
            yield change_types.RULE_LOOSENED, f"drift is no longer watched for each {quote_value(field.path)}"
    for field in after:
        if field not in kept:
            yield change_types.RULE_TIGHTENED, f"drift is now watched for each {quote_value(field.path)}"
    if not before and not after and _chooses_segments(old) != _chooses_segments(new):
        if _chooses_segments(old):
            yield change_types.RULE_LOOSENED, "drift is no longer watched in segments"
        else:
            yield change_types.RULE_TIGHTENED, "drift is now watched in segments that are chosen automatically"


def _chooses_segments(table: Table) -> bool:
    """Return whether an object's segments are chosen automatically."""
    return table.drift is not None and table.drift.segment_by is None
