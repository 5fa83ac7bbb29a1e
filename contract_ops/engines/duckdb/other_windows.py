"""Place rows in the closed windows that were not asked for, which keys and foreign keys look at too."""

from __future__ import annotations

from contract_ops.common import sql
from contract_ops.engines.duckdb.ranges import step_function_sql
from contract_ops.engines.duckdb.relation import PART, TIME, WINDOW, Relation
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.engines.timeline import NOT_ASKED
from contract_ops.model.results import Window

_AFTER_EVERY_BUCKET = 2**62


def time_order_sql(relation: Relation, by_whole_windows: bool = False) -> str:
    """Return SQL for a number that puts rows in the order of their scopes. It is null for a row with no valid time.

    In a window that was not asked for, it is one of that window's buckets. With `by_whole_windows`, which costs a pass
    over the time column, it is the same one for all of that window's rows.
    """
    timeline = relation.timeline
    if timeline is None:
        return "CAST(NULL AS BIGINT)"
    bucket = timeline.buckets.bucket_sql(TIME)
    if by_whole_windows:
        first_buckets = map(timeline.first_bucket_of, _find_parts_by_window(relation))
        bucket = step_function_sql(f"({bucket})", {first: first for first in first_buckets}, 0)
    by_index = sql.array([*map(timeline.first_bucket_of, timeline.all_windows), _AFTER_EVERY_BUCKET])
    return f"CASE WHEN {WINDOW} = {NOT_ASKED} THEN {bucket} WHEN {TIME} IS NOT NULL THEN {by_index}[{WINDOW} + 1] END"


def find_parts_elsewhere(relation: Relation, plan: ScanPlan) -> dict[Window, set[int]]:
    """Return the parts that have rows in each window that was not asked for, or nothing if the plan has no need."""
    return _find_parts_by_window(relation) if plan.needs_parts_elsewhere else {}


def _find_parts_by_window(relation: Relation) -> dict[Window, set[int]]:
    """Return, oldest first, each window that was not asked for and has rows, with the parts that hold them."""
    assert relation.timeline
    bucket = relation.timeline.buckets.bucket_sql(TIME)
    query = f"SELECT {bucket}, list(DISTINCT {PART}) FROM {relation.sql} WHERE {WINDOW} = {NOT_ASKED} GROUP BY ALL"
    parts_by_bucket = dict(relation.connection.execute(query).fetchall())
    parts_by_window: dict[Window, set[int]] = {}
    for number, window in relation.timeline.windows_of(parts_by_bucket).items():
        parts_by_window.setdefault(window, set()).update(parts_by_bucket[number])
    return parts_by_window
