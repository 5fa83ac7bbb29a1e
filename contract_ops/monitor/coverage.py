"""Say which rows the newest report covers, and count the rest as unchecked, with the reason."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.measurements import NO_WINDOW
from contract_ops.model.results import Period, Report, Unchecked, Window
from contract_ops.monitor.evaluation import Evaluation

if TYPE_CHECKING:
    from contract_ops.monitor.change_detection import TableChanges

_NOT_ASKED_FOR = "they are older than the newest closed window; 'check --all' checks every row"
_NOT_SURVEYED = "this run could not look for changes in older windows; the next one tries again"
_NOT_SEEN_BY_SQL = "they are in no window, so they got the row rules but not the SQL rules; 'check --all' runs those"
_NEVER_EVALUATED = "no run has evaluated their windows; 'run --from DATE' does"


@dataclass(frozen=True)
class _Gap:
    """Unchecked rows, and the time before which they all lie, if they are unchecked for their age."""

    unchecked: Unchecked
    end: datetime | None = None


def add_coverage(report: Report, evaluation: Evaluation, changes: Mapping[str, TableChanges] | None = None) -> Report:
    """Return the newest report with `covers` and `unchecked`. `changes` is what a run knows of the older windows."""
    gaps = [*_find_gaps(evaluation, changes), *_find_gaps_of_sql_rules(evaluation)]
    start = max((gap.end for gap in gaps if gap.end), default=None)
    covers = Period(start, evaluation.run.as_of) if evaluation.windows else Period()
    return replace(report, covers=covers, unchecked=tuple(gap.unchecked for gap in gaps))


def _find_gaps(evaluation: Evaluation, changes: Mapping[str, TableChanges] | None) -> Iterator[_Gap]:
    """Yield the unchecked rows of each object."""
    window = evaluation.contract.window
    for table in evaluation.contract.tables:
        measured = evaluation.measurements_of(table)
        if not evaluation.run.location.covers(table):
            yield _Gap(Unchecked(table.name, None, "this object is not part of what was checked"))
        elif measured is None:
            yield _Gap(Unchecked(table.name, None, "the source could not be read"))
        elif window and window.all_rows:
            continue
        elif changes and table.name in changes:
            yield from _gaps_in_history(table.name, changes[table.name], evaluation.windows)
        elif evaluation.windows and (measured.rows_before or measured.has_uncounted_rows):
            rows = None if measured.has_uncounted_rows else measured.rows_before
            reason = _NOT_ASKED_FOR if changes is None else _NOT_SURVEYED
            yield _Gap(Unchecked(table.name, rows, reason), evaluation.windows[0].start)


def _find_gaps_of_sql_rules(evaluation: Evaluation) -> Iterator[_Gap]:
    """Yield the rows in no window of each object that has SQL rules, since those see one closed window at a time."""
    sql_rules = [rule for rule in evaluation.rules if rule.kind is MeasureKind.SQL and rule.windowed]
    for table in evaluation.contract.tables:
        measured = evaluation.measurements_of(table)
        rows = measured and measured.row_counts.get(NO_WINDOW)
        if rows and any(rule.table is table for rule in sql_rules):
            yield _Gap(Unchecked(table.name, rows, _NOT_SEEN_BY_SQL))


def _gaps_in_history(object_name: str, changes: TableChanges, measured_windows: Sequence[Window]) -> Iterator[_Gap]:
    """Yield the rows that no run has evaluated, and those that may have been updated unseen since one did.

    A window that was evaluated before, and whose survey shows that it has not changed, is covered.
    """
    survey = changes.survey
    measured = set(measured_windows)
    unmeasured = [window for window in survey.windows if window < measured_windows[-1] and window not in measured]
    never_evaluated = [window for window in unmeasured if window not in changes.evaluated]
    if never_evaluated or survey.unread_rows != 0:
        rows = None if survey.unread_rows is None else survey.unread_rows + survey.count_rows(never_evaluated)
        oldest_evaluated = min(changes.evaluated | measured)
        end = max([oldest_evaluated.start, *(window.end for window in never_evaluated)])
        yield _Gap(Unchecked(object_name, rows, _NEVER_EVALUATED), end)
    not_read_again = [window for window in unmeasured if window in changes.evaluated]
    if not_read_again and not survey.shows_updates:
        reason = (
            f"they were last read in full on {changes.full_check_at:%Y-%m-%d}, and the source does not show which have "
            "been updated since; set the window's 'updatedColumn'"
        )
        yield _Gap(Unchecked(object_name, survey.count_rows(not_read_again), reason), max(not_read_again).end)
