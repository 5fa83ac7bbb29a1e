"""Choose the windows that a run measures: the recent ones, and those of any age that have changed.

Each windowed table is surveyed first, and the survey is compared with the one that the last run stored. What a survey
cannot show, such as a deleted parent row, comes to light in the measurements, and is measured in a second scan.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.contracts.model import Table, WindowSpec, iter_field_paths
from contract_ops.contracts.reconciliation import align_windows, find_counterpart
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.counterparts import locate_counterpart
from contract_ops.engines.survey.tables import survey_tables
from contract_ops.model.breaches import Breach, BreachState
from contract_ops.model.measurements import TableMeasurements, Unmeasured
from contract_ops.model.results import Window
from contract_ops.model.surveys import StoredSurvey, TableSurvey
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.rules.breaches import TRACKED_KINDS, Breaches
from contract_ops.rules.ids import content_hash
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import is_window_of, select_unbroken, windows_between, windows_to_measure


@dataclass(frozen=True)
class TableChanges:
    """What a run knows about one table's older windows before it measures."""

    survey: TableSurvey
    definition: str  # a hash of the table's rules, and of how its data is read
    evaluated: frozenset[Window]  # the closed windows that earlier runs have evaluated
    due: frozenset[Window]  # those to measure again, because they changed or may have
    trimmed: frozenset[Window]  # those among them whose rows are being deleted for their age
    full_check_at: datetime  # when every evaluated window was last measured, counting this run


@dataclass(frozen=True)
class WindowChoice:
    """The windows that a run measures, and what it has learnt of each windowed table in choosing them."""

    windows: list[Window]  # oldest first; empty if the data is evaluated whole
    changes: Mapping[str, TableChanges]  # by object name, of those that could be surveyed
    trimmed: frozenset[Window] = frozenset()
    counterparts: Mapping[str, TableChanges] = field(default_factory=dict)  # by the id of their `reconcile` rule

    @property
    def aged_out(self) -> dict[str, frozenset[Window]]:
        """By the id of a `reconcile` rule, the windows whose rows the other side is deleting for their age."""
        return {rule_id: changes.trimmed for rule_id, changes in self.counterparts.items()}


def choose_windows(
    run: RunInput,
    rules: Sequence[Rule],
    evaluated: Collection[Window],
    stored_surveys: Mapping[str, StoredSurvey],
    breaches: Breaches,
) -> WindowChoice:
    """Survey the windowed tables, and return the windows to measure."""
    spec = run.window_spec
    if spec is None:
        return WindowChoice([], {})
    recent = windows_to_measure(spec, run.as_of, evaluated)
    closed = frozenset(window for window in evaluated if window.end <= recent[-1].end and is_window_of(spec, window))
    previous = {name: stored.survey for name, stored in stored_surveys.items()}
    history_start = min([recent[0], *select_unbroken(closed)]).start
    surveys = survey_tables(run.contract, run.location, run.settings, previous, history_start)
    changes = {}
    for name, survey in surveys.items():
        comparison = _Comparison(run, spec, run.contract.table(name), survey, stored_surveys.get(name), closed)
        changes[name] = comparison.find_changes(rules, breaches.values())
    counterparts = {}
    for rule in rules:
        stored = stored_surveys.get(counterpart_survey_name(rule.id))
        if rule.table and (found := _survey_counterpart(run, rule, stored, history_start)):
            other_table, survey = found
            comparison = _Comparison(run, spec, rule.table, survey, stored, closed, other_table)
            counterparts[rule.id] = comparison.find_counterpart_changes(rule, breaches.values(), recent[0])
    surveyed = (*changes.values(), *counterparts.values())
    due = {window for table in surveyed for window in table.due if window < recent[0]}
    trimmed = frozenset(window for table in changes.values() for window in table.trimmed if window < recent[0])
    return WindowChoice([*sorted(due), *recent], changes, trimmed, counterparts)


def with_digests_as_read(choice: WindowChoice, evaluation: Evaluation) -> WindowChoice:
    """Return the choice with, for each measured window of a database, the digest of the rows that were measured.

    Without a snapshot, they may not be those that were surveyed. If the table then changed back, nothing would show it.
    """
    changes = dict(choice.changes)
    measured_windows = set(evaluation.windows)
    for name, table_changes in choice.changes.items():
        survey, measured = table_changes.survey, evaluation.measurements_of(evaluation.contract.table(name))
        if survey.is_exact and measured and measured.digests is not None:
            others = {window: digest for window, digest in survey.windows.items() if window not in measured_windows}
            changes[name] = replace(table_changes, survey=replace(survey, windows=others | dict(measured.digests)))
    return replace(choice, changes=changes)


def counterpart_survey_name(rule_id: str) -> str:
    """Return what takes the place of an object's name for the stored survey of a `reconcile` rule's other side."""
    return f"{rule_id}#against"


def _survey_counterpart(
    run: RunInput, rule: Rule, stored: StoredSurvey | None, history_start: datetime
) -> tuple[Table, TableSurvey] | None:
    """Return the other side of a windowed `reconcile` rule, and its survey in this contract's windows.

    Return None for any other rule, and if that side cannot be surveyed: measuring it will report why.
    """
    if rule.kind is MeasureKind.RECONCILIATION and rule.windowed and rule.table:
        with suppress(ValueError):
            other = find_counterpart(run.contract, rule.argument["against"])
            location = locate_counterpart(run.contract, run.location, other)
            other = align_windows(run.contract, rule.table, rule.argument, other)
            previous = {other.table.name: stored.survey} if stored else {}
            surveys = survey_tables(other.contract, location, run.settings, previous, history_start)
            return (other.table, surveys[other.table.name]) if surveys else None
    return None


@dataclass(frozen=True)
class _Comparison:
    """One table's present survey, beside the one that the last run stored."""

    run: RunInput
    spec: WindowSpec
    table: Table
    survey: TableSurvey
    stored: StoredSurvey | None
    evaluated: frozenset[Window]
    counterpart: Table | None = None  # the table that was surveyed, if it is the other side of a `reconcile` rule

    def find_changes(self, rules: Sequence[Rule], breaches: Collection[Breach]) -> TableChanges:
        """Return which of the table's windows are due, and why."""
        definition = self._hash_definition(rules)
        due = self._find_changed_windows() | set(self._find_breaches_to_revisit(rules, breaches))
        if self.stored and self.stored.definition == definition and not self._is_full_check_due(self.stored):
            full_check_at = self.stored.full_check_at
        else:
            due |= self.evaluated
            full_check_at = self.run.as_of
        trimmed = self._find_trimmed_windows(due)
        return TableChanges(self.survey, definition, self.evaluated, frozenset(due), trimmed, full_check_at)

    def find_counterpart_changes(self, rule: Rule, breaches: Collection[Breach], recent: Window) -> TableChanges:
        """Return the windows that are due for a `reconcile` rule, if the survey is that of its other side.

        Its `trimmed` are all that the other side has deleted for their age, before the window `recent`.
        """
        changes = self.find_changes([rule], breaches)
        aged_out = frozenset(window for window in self._find_trimmed_windows(self.evaluated) if window < recent)
        return replace(changes, due=(changes.due & self.evaluated) - aged_out, trimmed=aged_out)

    def _hash_definition(self, rules: Sequence[Rule]) -> str:
        """Hash what decides the table's results in a window, other than its rows."""
        contents = sorted(f"{rule.id} {content_hash(rule)}" for rule in _tracked_rules(self.table, rules))
        # A metric learns its past from the windows that are there already.
        forecast = (rule for rule in rules if rule.table is self.table and rule.kind is MeasureKind.FORECAST)
        contents += sorted(f"{rule.id} {content_hash(rule)}" for rule in forecast)
        # Breaches keep samples, so they are measured again when a field becomes private.
        fields = (self.counterpart or self.table).fields
        contents += [f"{field.path} private" for *_, field in iter_field_paths(fields) if field.private]
        return hashlib.sha256(repr((self.survey.layout, contents)).encode()).hexdigest()

    def _find_changed_windows(self) -> set[Window]:
        """Return the windows whose rows are not those of the last survey, whether or not they were evaluated before."""
        if self.stored is None:
            return set()
        before, after = self.stored.survey, self.survey
        if before.layout != after.layout:
            return set()
        windows = {*before.windows, *after.windows}
        if before.unread_before and before.unread_files.keys() - after.unread_files.keys():
            # Old files that were never read were rewritten. Their rows are new to the survey, but not to the table.
            windows = {window for window in windows if window.end > before.unread_before or window in self.evaluated}
        return {window for window in windows if before.windows.get(window) != after.windows.get(window)}

    def _find_breaches_to_revisit(self, rules: Sequence[Rule], breaches: Collection[Breach]) -> Iterator[Window]:
        """Yield the windows of the table's open breaches whose repair the survey might not show.

        That is all of them in a database, where a repair by hand often leaves `updatedColumn` alone. After the contract
        has changed its windows, it is the new ones that cover the old, or all of them if it had none.
        """
        rule_ids = {rule.id for rule in rules if rule.table is self.table and rule.windowed}
        for breach in breaches:
            rule_id, scope = breach.key
            if breach.state is not BreachState.OPEN or rule_id not in rule_ids:
                continue
            if scope is None:
                yield from self.survey.windows
            elif isinstance(scope, Window) and not (self.survey.is_exact and is_window_of(self.spec, scope)):
                yield from windows_between(self.spec, scope.start, scope.end)

    def _is_full_check_due(self, stored: StoredSurvey) -> bool:
        """Return whether `fullCheck` has passed for a source whose survey may miss an update."""
        since_full_check = abs(self.run.as_of - stored.full_check_at)  # the last one may be dated ahead
        return not self.survey.is_exact and since_full_check >= self.spec.full_check

    def _find_trimmed_windows(self, due: Collection[Window]) -> frozenset[Window]:
        """Return the due windows that a retention policy is emptying: those up to the history's oldest one with rows.

        Their missing rows are no drop in volume, so they get their row rules and nothing else.
        """
        history = select_unbroken(self.evaluated)
        oldest = next((window for window in history if window in self.survey.windows), None)
        trimmed = {window for window in due if window not in self.survey.windows and (not oldest or window < oldest)}
        if oldest and oldest in due and (oldest != history[0] or self._has_lost_rows(oldest)):
            trimmed.add(oldest)
        return frozenset(trimmed)

    def _has_lost_rows(self, window: Window) -> bool:
        """Return whether a window has fewer rows than in the last survey."""
        return self.stored is not None and self.survey.count_rows([window]) < self.stored.survey.count_rows([window])


def find_overlooked_windows(
    evaluation: Evaluation,
    changes: Mapping[str, TableChanges],
    stored_surveys: Mapping[str, StoredSurvey],
    breaches: Breaches,
) -> set[Window]:
    """Return the older windows that the measurements show to be due, though their own rows have not changed.

    In them, other rows have made or mended a duplicate or an orphan; or a rule can be measured that could not before.
    """
    overlooked: set[Window] = set()
    for name, table_changes in changes.items():
        table = evaluation.contract.table(name)
        measured = evaluation.measurements_of(table)
        if measured is None:
            continue
        was_unmeasured = stored_surveys[name].unmeasured_ids if name in stored_surveys else ()
        if set(was_unmeasured).difference(list_unmeasured_ids(evaluation, table)):
            overlooked |= table_changes.evaluated
        for rule in _tracked_rules(table, evaluation.rules):
            if rule.id in measured.violations_elsewhere:
                overlooked.update(_find_changed_key_violations(rule, measured, table_changes, breaches))
    return overlooked.difference(evaluation.windows)


def _find_changed_key_violations(
    rule: Rule, measured: TableMeasurements, changes: TableChanges, breaches: Breaches
) -> Iterator[Window]:
    """Yield the evaluated windows in which a key's or foreign key's violations are not those of the known breaches."""
    violations = measured.violations_elsewhere[rule.id]
    for window in changes.evaluated:
        count = violations.get(window, 0)
        if breach := breaches.get((rule.id, window)):
            if count != breach.latest.size:
                yield window
        elif count and not rule.limit.is_met_by(rule.value_for(count, changes.survey.count_rows([window]))):
            yield window


def list_unmeasured_ids(evaluation: Evaluation, table: Table) -> tuple[str, ...]:
    """Return the ids of the table's windowed rules that an error or an absent column kept from being measured."""
    reasons = {
        rule.id: evaluation.unmeasured_reason(rule, evaluation.newest_window)
        for rule in _tracked_rules(table, evaluation.rules)
    }
    return tuple(rule_id for rule_id, reason in reasons.items() if reason and _is_obstacle(reason))


def _is_obstacle(reason: Unmeasured) -> bool:
    """Return whether a rule went unmeasured for a fault, and not because its window happened to be empty."""
    return reason.status == "error" or reason.column_absent


def _tracked_rules(table: Table, rules: Sequence[Rule]) -> list[Rule]:
    """Return the table's rules that are measured in each window without any history."""
    return [rule for rule in rules if rule.table is table and rule.windowed and rule.kind in TRACKED_KINDS]
