"""Work out which rows and columns of a table its rules need, so that the rest can go unread.

Most rules look only at the measured windows. Rows older than the first window, called early rows, matter only to keys,
to freshness, to the rules on the time column itself and, with a history, to foreign keys. `plan_selection` tells a
source what it may leave out, and `prunable_time_ranges` tells a scan which of the remaining rows it may skip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta

from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.model import Contract, Field, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.timeline import Timeline
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import MIN_EARLY_TIME, Selection, normalize_name

_ANY_ZONE_MARGIN = timedelta(days=2)  # more than a stored time or date can differ from the instant that it stands for

# The row rules that allow rows to be skipped. One that is not listed here sees every row, which is always correct.
_RULES_THAT_ANY_TIME_PASSES = ("type", "physicalType", "required", "nullValues")
_LOWER_BOUND_RULES = ("minimum", "exclusiveMinimum")
_UPPER_BOUND_RULES = ("maximum", "exclusiveMaximum")
_PRUNABLE_RULES = (*_RULES_THAT_ANY_TIME_PASSES, *_LOWER_BOUND_RULES, *_UPPER_BOUND_RULES)


def plan_selection(
    contract: Contract, table: Table, rules: Sequence[Rule], windows: Sequence[Window], has_history: bool = False
) -> Selection:
    """Return the columns and rows of a table that a source has to read.

    `rules` are all of the contract's, as the rules of other objects may read this one.
    """
    has_sql_rule = any(rule.kind is MeasureKind.SQL for rule in rules)  # a query may name an undeclared column
    columns = None if has_sql_rule else frozenset(normalize_name(field.column) for field in table.fields)
    time_column = comparable_time_column(contract, table) if windows else None
    if time_column is None or (contract.window and contract.window.all_rows) or _needs_every_row(table, rules):
        return Selection(columns)
    early_fields = _fields_needed_in_early_rows(contract, table, rules, time_column, has_history)
    return Selection(
        columns,
        time_column=normalize_name(time_column.column),
        start=windows[0].start - time_zone_margin(time_column),
        early_row_columns=frozenset(normalize_name(field.column) for field in early_fields),
        expects_dates=time_column.type == "date",
    )


def comparable_time_column(contract: Contract, table: Table) -> Field | None:
    """Return a table's time column, if its stored values can be compared with a time as they are."""
    column = contract.window.time_column_of(table) if contract.window else None
    if column is None or len(column.field_path) > 1 or column.field.options.get("format", ISO_8601) != ISO_8601:
        return None
    return column.field


def prunable_time_ranges(
    time_column: Field, rules: Sequence[Rule], timeline: Timeline
) -> list[tuple[datetime, datetime]]:
    """Return the ranges `[start, end)` of stored times whose rows can be skipped, oldest first.

    Such rows are in closed windows that were not asked for, and break no rule for which `can_skip_old_rows` is true.
    """
    lowest, highest = MIN_EARLY_TIME, timeline.unbroken_since
    for rule in rules:
        if rule.field is not time_column or rule.unmeasured:
            continue
        # Each bound is clamped first, so that adding the margin cannot overflow a datetime.
        if rule.name in _LOWER_BOUND_RULES:
            lowest = max(lowest, min(_as_datetime(rule.argument), timeline.unbroken_since) + _ANY_ZONE_MARGIN)
        elif rule.name in _UPPER_BOUND_RULES:
            highest = min(highest, max(_as_datetime(rule.argument), MIN_EARLY_TIME) - _ANY_ZONE_MARGIN)
    margin = time_zone_margin(time_column)
    not_asked = [(MIN_EARLY_TIME, timeline.windows[0].start), *timeline.gaps]
    ranges = [(max(start + margin, lowest), min(end - margin, highest)) for start, end in not_asked]
    return [(start, end) for start, end in ranges if start < end]


def can_skip_old_rows(rule: Rule, time_column: Field | None) -> bool:
    """Return whether every row in the `prunable_time_ranges` is known to pass a rule."""
    return time_column is not None and rule.field is time_column and rule.name in _PRUNABLE_RULES


def passes_between(rule: Rule, earliest: datetime, latest: datetime) -> bool:
    """Return whether no time from `earliest` to `latest` is beyond a rule's bound. Any other rule has none."""
    if rule.name in _LOWER_BOUND_RULES:
        bound = _as_datetime(rule.argument)
        return earliest >= bound if rule.name == "minimum" else earliest > bound
    if rule.name in _UPPER_BOUND_RULES:
        bound = _as_datetime(rule.argument)
        return latest <= bound if rule.name == "maximum" else latest < bound
    return True


def time_zone_margin(time_column: Field) -> timedelta:
    """Return how far a stored value of the time column, read as UTC, may be from the instant that it stands for."""
    is_utc = time_column.type == "timestamp" and "defaultTimezone" not in time_column.options
    return timedelta() if is_utc else _ANY_ZONE_MARGIN


def _as_datetime(bound: date) -> datetime:
    """Return a bound as an instant, taking a date as its midnight in UTC."""
    return bound if isinstance(bound, datetime) else datetime.combine(bound, time(), UTC)


def _needs_every_row(table: Table, rules: Sequence[Rule]) -> bool:
    """Return whether the contract's own SQL may read any column of a table outside the measured windows."""
    for rule in rules:
        if rule.table is table:
            if rule.kind is MeasureKind.CONDITION and not rule.windowed:
                return True
        elif rule.kind is MeasureKind.SQL and _may_mention(rule.argument["query"], table):
            return True
    return False


def _may_mention(query: str, table: Table) -> bool:
    """Return whether a query's text may name a table. A variable may stand for any name."""
    return any(name.casefold() in query.casefold() for name in (table.name, table.physical_name, "${"))


def _fields_needed_in_early_rows(
    contract: Contract, table: Table, rules: Sequence[Rule], time_column: Field, has_history: bool
) -> Iterator[Field]:
    """Yield the columns of a table that some rule reads in rows older than the first window."""
    for rule in rules:
        if rule.kind is MeasureKind.FOREIGN_KEY:
            targets = (contract.resolve(target) for target in rule.argument)
            yield from (target.field_path[0] for target in targets if target and target.table is table)
        if rule.table is table:
            yield from own_fields_needed_in_early_rows(rule, time_column, has_history)


def own_fields_needed_in_early_rows(rule: Rule, time_column: Field, has_history: bool) -> list[Field]:
    """Return the columns that a rule reads in the early rows of its own table."""
    if rule.kind is MeasureKind.KEY or (rule.kind is MeasureKind.FOREIGN_KEY and has_history):
        return [time_column, *(field_path[0] for field_path in rule.key_paths)]
    if rule.kind is MeasureKind.FRESHNESS and rule.field is not time_column:
        return [rule.field_path[0]]
    if rule.kind is MeasureKind.ROWS and not rule.windowed and rule.name not in _RULES_THAT_ANY_TIME_PASSES:
        return [time_column]  # in a windowed table, only the time column's row rules cover all rows
    return []
