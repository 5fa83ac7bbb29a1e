"""Evaluate partitions that were written to a contract's server.

The table is run and recorded as always, with the partitions' windows read again, so that its history and its incident
stay true to all of its rows. The report that is returned speaks for the partitions alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.model import Contract, WindowSpec
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.results import Period, Report, Result, Window
from contract_ops.monitor.evaluation import RunInput
from contract_ops.monitor.partitions.model import PartitionSet, Piece
from contract_ops.monitor.partitions.pieces import combine_results, evaluate_pieces, soften_lateness
from contract_ops.monitor.runner import Runner
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import MAX_CATCH_UP_WINDOWS, newest_closed_window, windows_between
from contract_ops.sources.model import normalize_name

_KINDS_WITH_HISTORY = (MeasureKind.PROFILE, MeasureKind.FORECAST)
_NOT_A_WINDOW = "it compares closed windows with their history, and the partition does not hold a whole one"


class ServerPartitionRunner(Runner):
    """Runs a windowed contract after some of its table's time partitions were written."""

    def run_partitions(self, written: PartitionSet) -> Report:
        """Run and record the contract, and return a report of these partitions' rows.

        What no partition can be blamed for, such as a row without a time, counts against each.
        """
        spec, now = self.contract.window, self.clock.now()
        assert spec
        location = DataLocation.for_contract(self.contract, self.settings.server)
        run = RunInput(self.contract, location, self.settings, now, now)
        pieces = written.cut(spec, now)
        windows = self._list_closed_windows(run, spec, pieces)
        evaluated, newest = self._run(run, windows, rewritten=windows)
        rules = evaluated.evaluation.rules
        own_rows = replace(location, left_out=_find_label_fields(self.contract, written.other_labels))
        results = {result.id: result for result in newest.results}
        results |= evaluate_pieces(replace(run, location=own_rows), list(filter(_is_measured_alone, rules)), pieces)
        by_window = {found.report.window: found.report for found in evaluated.evaluated}
        whole = [by_window[piece.period] for piece in pieces if piece.is_whole and piece.period in by_window]
        for rule in rules:
            if rule.windowed and rule.kind in _KINDS_WITH_HISTORY:
                results[rule.id] = _combine_recorded(spec, rule, whole)
        covers = Period(pieces[0].period.start, pieces[-1].period.end)
        own_results = tuple(soften_lateness(results[rule.id]) for rule in rules)
        return replace(newest, window=None, covers=covers, unchecked=(), results=own_results)

    def _list_closed_windows(self, run: RunInput, spec: WindowSpec, pieces: Sequence[Piece]) -> list[Window]:
        """Return the closed windows that the pieces lie in. Raise `ContractOpsError` if they are too many."""
        end = newest_closed_window(spec, run.as_of).end
        periods = (piece.period for piece in pieces)
        windows = {found for period in periods for found in windows_between(spec, period.start, min(period.end, end))}
        if len(windows) > MAX_CATCH_UP_WINDOWS:
            limit = f"{MAX_CATCH_UP_WINDOWS:,} windows of {self.contract.id}"
            raise ContractOpsError(f"the partitions hold more than {limit}; materialize fewer in one run")
        return sorted(windows)


def _find_label_fields(
    contract: Contract, labels_by_dimension: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """Return the labels by the name of the field that has their dimension's name, where a windowed object has one."""
    columns = contract.window.columns if contract.window else ()
    return {
        field.name: labels
        for dimension, labels in labels_by_dimension.items()
        for column in columns
        for field in column.table.fields
        if labels and normalize_name(dimension) in (normalize_name(field.name), normalize_name(field.column))
    }


def _is_measured_alone(rule: Rule) -> bool:
    """Return whether a rule can be evaluated on a piece's rows, without the history or the rest of the table."""
    return rule.name in ("source", "present") or (rule.windowed and rule.kind not in _KINDS_WITH_HISTORY)


def _combine_recorded(spec: WindowSpec, rule: Rule, reports: Sequence[Report]) -> Result:
    """Return the combined result of a rule in these windows' own reports, or a skip if there are none."""
    by_window = {
        report.window: result
        for report in reports
        for result in report.results
        if report.window and result.id == rule.id
    }
    return combine_results(spec, by_window) if by_window else make_result(rule, "skip", _NOT_A_WINDOW)
