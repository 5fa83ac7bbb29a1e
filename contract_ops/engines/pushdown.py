"""Work out which rows and columns of a table its rules need, so that the rest can go unread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta

from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.model.results import Window
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.model import Selection, normalize_name

_ANY_ZONE = timedelta(days=2)  # more than a stored time or date can differ from the instant that it stands for
_EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)  # leaves -infinity, which is no time, to be read
_KEPT_BY_ANY_TIME = ("type", "physicalType", "required", "nullValues")
_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")


def plan_selection(contract: Contract, table: Table, rules: Sequence[Rule], windows: Sequence[Window]) -> Selection:
    """`rules` are all of the contract's, as those of other objects may read this one."""
    queries = [rule for rule in rules if rule.kind is MeasureKind.SQL]
    columns = None if queries else frozenset(normalize_name(field.column) for field in table.fields)
    clock = comparable_time_column(contract, table) if windows else None
    whole = [rule for rule in rules if rule.table is table and not rule.windowed]
    if clock is None or any(rule.kind is MeasureKind.CONDITION for rule in whole) or _is_queried(table, queries):
        return Selection(columns)
    early = frozenset(normalize_name(field.column) for field in _early_fields(contract, table, rules, clock))
    return Selection(
        columns, normalize_name(clock.column), windows[0].start - time_zone_margin(clock), early, clock.type == "date"
    )


def comparable_time_column(contract: Contract, table: Table) -> Field | None:
    """The window's column, if its stored values can be compared with a time as they are."""
    column = contract.window.time_column_of(table) if contract.window else None
    if column is None or len(column.field_path) > 1 or column.field.options.get("format", ISO_8601) != ISO_8601:
        return None
    return column.field


def prunable_time_range(clock: Field, rules: Sequence[Rule], windows: Sequence[Window]) -> tuple[datetime, datetime]:
    """Stored times from the first to before the second are in no window, and break no rule that `is_quiet`."""
    own = [rule for rule in rules if rule.field is clock]
    lows = (min(_instant(rule.argument), windows[0].start) + _ANY_ZONE for rule in own if rule.name in _LOWER)
    highs = (max(_instant(rule.argument), _EARLIEST) - _ANY_ZONE for rule in own if rule.name in _UPPER)
    return max([_EARLIEST, *lows]), min([windows[0].start - time_zone_margin(clock), *highs])


def can_skip_old_rows(rule: Rule, clock: Field | None) -> bool:
    return clock is not None and rule.field is clock and rule.name in (*_KEPT_BY_ANY_TIME, *_LOWER, *_UPPER)


def _instant(bound: date) -> datetime:
    return bound if isinstance(bound, datetime) else datetime.combine(bound, time(), UTC)


def time_zone_margin(clock: Field) -> timedelta:
    return timedelta() if clock.type == "timestamp" and "defaultTimezone" not in clock.options else _ANY_ZONE


def _is_queried(table: Table, queries: Sequence[Rule]) -> bool:
    texts = (rule.argument["query"].casefold() for rule in queries if rule.table is not table)
    names = (table.name.casefold(), table.physical_name.casefold(), "${")  # a variable may stand for any name
    return any(name in text for text in texts for name in names)


def _early_fields(contract: Contract, table: Table, rules: Sequence[Rule], clock: Field) -> Iterator[Field]:
    for rule in rules:
        if rule.kind is MeasureKind.FOREIGN_KEY:
            targets = (contract.resolve(target) for target in rule.argument)
            yield from (target.field_path[0] for target in targets if target and target.table is table)
        if rule.table is not table:
            continue
        if rule.kind is MeasureKind.KEY:
            yield from (clock, *(chain[0] for chain in rule.key_paths))
        elif rule.kind is MeasureKind.FRESHNESS and rule.field is not clock:
            yield rule.field_path[0]
        elif rule.kind is MeasureKind.ROWS and not rule.windowed and rule.name not in _KEPT_BY_ANY_TIME:
            yield clock
