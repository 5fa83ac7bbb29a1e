"""Read which rule, and which of a table's windows, `failed-rows` is asked about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.common.clock import parse_time
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import Contract, WindowSpec
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import NO_WINDOW, Scope
from contract_ops.model.results import UNREPAIRED, WITHOUT_WINDOW, Window
from contract_ops.rules.ids import list_content_ids
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import has_failing_rows
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import midnight_of, newest_closed_window, open_windows, window_at, windows_between

_YEARS = range(1000, 9000)  # a row dated outside them is in no window


@dataclass(frozen=True)
class RowSelection:
    """The scopes whose failing rows are wanted, and the windows to measure for them."""

    scopes: Sequence[Scope]
    closed_windows: Sequence[Window] = ()  # oldest first, and ending in the newest
    open_windows: Sequence[Window] = ()

    @classmethod
    def choose(
        cls,
        contract: Contract,
        location: DataLocation,
        result_id: str,
        as_of: datetime,
        names: Sequence[str],
        all_rows: bool,
    ) -> RowSelection:
        """Return the windows that are named, each by a day, by a time in it, or as `none` for the rows without one.

        With no names, they are those that `check` covers, except that an `unrepaired` warning is about any.
        """
        spec = contract.window if location.can_be_read_again else None
        if names and (all_rows or not spec):
            reason = "--all takes the rows together" if all_rows else "this data is not divided into windows"
            raise ContractOpsError(f"{reason}; leave --window out")
        if not spec or all_rows or (result_id.endswith(f".{UNREPAIRED}") and not names):
            return cls([None])
        newest, still_open = newest_closed_window(spec, as_of), open_windows(spec, as_of)
        named = [scope for name in names for scope in _parse_scopes(name, spec, still_open[-1].end)]
        scopes: list[Scope] = list(dict.fromkeys(named)) or [newest, *still_open, NO_WINDOW]
        older = [scope for scope in scopes if isinstance(scope, Window) and scope < newest]
        return cls(scopes, [*sorted(older), newest], still_open)


def find_row_rule(contract: Contract, rules: Sequence[Rule], result_id: str) -> Rule:
    """Return the rule that gives a result. Raises `ContractOpsError` if there is none, or if it counts no rows."""
    by_id = dict(zip(list_content_ids(rules), rules, strict=True)) | {rule.id: rule for rule in rules}
    drift_rules = {rule.id: rule for rule in plan_rules(contract, drift=True) if rule.name == "drift"}
    rule = by_id.get(result_id) or by_id.get(result_id.removesuffix(f".{UNREPAIRED}")) or drift_rules.get(result_id)
    if rule is None:
        remedy = suggest_alternative(result_id, (rule.id for rule in rules if has_failing_rows(rule.name)))
        raise ContractOpsError(f"{contract.path} has no rule {quote_value(result_id)}; {remedy}")
    if not has_failing_rows(rule.name):
        remedy = "write it as a condition to get them" if rule.name == "sql" else "name a rule that is about each row"
        raise ContractOpsError(f"{rule.id} counts no failing rows, as it is about the data as a whole; {remedy}")
    if rule.unmeasured:
        raise ContractOpsError(f"{rule.id} is not measured, so it has no rows to write: {rule.unmeasured.reason}")
    return rule


def _parse_scopes(name: str, spec: WindowSpec, until: datetime) -> list[Scope]:
    """Return the scopes that one value of `--window` names, of those that begin before `until`."""
    if name == WITHOUT_WINDOW:
        return [NO_WINDOW]
    windows = [window for window in _parse_windows(name, spec) if window.start < until]
    if not windows:
        raise ContractOpsError(
            f"the window of {name} has not begun; for rows dated in the future, use --window {WITHOUT_WINDOW}"
        )
    return [*windows]


def _parse_windows(name: str, spec: WindowSpec) -> list[Window]:
    """Return the windows that overlap a day in their own time zone, or the one that contains a time."""
    try:
        if datetime.fromisoformat(name).year not in _YEARS:
            raise ValueError
    except ValueError:
        forms = f"2026-03-02, 2026-03-02T14:00:00Z or {WITHOUT_WINDOW}"
        raise ContractOpsError(f"{quote_value(name)} names no window; write it like {forms}") from None
    try:
        day = date.fromisoformat(name)
    except ValueError:
        return [window_at(spec, parse_time(name, datetime.min))]
    zone = ZoneInfo(spec.timezone)
    return list(windows_between(spec, midnight_of(day, zone), midnight_of(day + timedelta(days=1), zone)))
