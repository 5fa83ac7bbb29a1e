"""Fetch a windowed table's new and changed windows, and of its other rows only those that some rule needs."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines import window_cache
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.locating import is_worth_locating
from contract_ops.engines.pushdown import can_skip_old_rows, own_fields_needed_in_early_rows
from contract_ops.engines.server_side import omissions
from contract_ops.engines.server_side.freshness import summarise_times
from contract_ops.engines.server_side.keys import Candidates, Key, propose_duplicates, propose_orphans
from contract_ops.engines.server_side.time_steps import (
    Step,
    StepRange,
    TimeSteps,
    describe_columns,
    list_measured_columns,
    list_surveyed_columns,
)
from contract_ops.engines.timeline import Timeline
from contract_ops.model.measurements import CachedWindow, FreshnessMetric, ViolationCount
from contract_ops.model.results import Window
from contract_ops.model.surveys import WindowDigest, sum_digests
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.columns import Column, Kind
from contract_ops.sources.model import Source, UnsentRows


@dataclass
class _Delegation:
    """What the server does for the rules that look at the rows of every age."""

    candidates: list[Candidates] = field(default_factory=list)
    freshness: dict[str, FreshnessMetric] = field(default_factory=dict)  # by rule id


class PartialRead:
    """One read of a windowed table. Afterwards, `rows_sql` is the SQL after FROM that gave its rows."""

    def __init__(
        self,
        source: Source,
        steps: TimeSteps,
        request: MeasureRequest,
        timeline: Timeline,
        cached_windows: Mapping[Window, CachedWindow],
        find_parent: Callable[[Rule], Key | None],
    ) -> None:
        """`find_parent` gives the key that a foreign key refers to, if it is on the same server."""
        self._source = source
        self._steps = steps
        self._table = table = steps.table
        self._request = request
        self._timeline = timeline
        self._cached_windows = cached_windows
        self._find_parent = find_parent
        self._rules = [rule for rule in request.local_rules if rule.table is table.declared and not rule.unmeasured]
        self._hashed = list_measured_columns(request.contract, table) if request.has_history else []
        self._surveyed = list_surveyed_columns(request.contract, steps.time, table) if request.has_history else []
        self._row_hash = table.database.row_hash_sql(self._hashed) if self._hashed else None
        self._received_rows = Counter[int]()  # this and the next are by the number of the step
        self._received_hashes = Counter[int]()
        self.rows_sql = table.relation

    def spool(self) -> bool:
        """Add the needed rows to the source, and describe the others in its `unsent`. Returns false if it cannot."""
        steps = self._steps.summarise(self._surveyed)
        if steps is None:
            return False
        if delegation := self._delegate():
            self._spool_due_rows(steps, delegation)
        else:
            self._spool_every_row(steps)
        return True

    def _spool_due_rows(self, steps: Sequence[Step], delegation: _Delegation) -> None:
        """Spool the new and changed windows, and of the other rows only the server's candidates."""
        unchanged = self._find_unchanged_windows(steps)
        omittable = [*omissions.list_unmeasured_steps(steps, self._timeline), *chain(*unchanged.values())]
        omitted = _by_number(self._keep_passing(omittable))
        candidates = self._check_candidates(delegation.candidates, steps, omitted)
        ranges = omissions.join_into_ranges(steps, omitted)
        omitted = _keep_within(omitted, ranges)
        due_rows = sum(step.digest.rows for step in steps if step.number not in omitted)
        self._table.pool.require_room(self._table.origin, due_rows)
        self._table.spool(self._source, self._fetch_due_rows(ranges, candidates))
        self._describe_unsent(omitted, ranges, delegation.freshness)

    def _spool_every_row(self, steps: Sequence[Step]) -> None:
        """Spool every row, but of those that are not measured only the columns that keys and the like need."""
        unmeasured = _by_number(omissions.list_unmeasured_steps(steps, self._timeline))
        ranges = omissions.join_into_ranges(steps, unmeasured)
        self._table.pool.require_room(self._table.origin, sum(step.digest.rows for step in steps))
        self._table.spool(self._source, self._fetch_every_row(ranges))
        self._describe_unsent(_keep_within(unmeasured, ranges), ranges, freshness={})

    def _delegate(self) -> _Delegation | None:
        """Return what the server does for the old rows, or None if some rule needs a column of them all."""
        delegation, time_field = _Delegation(), self._steps.time.field
        for rule in self._rules:
            if not own_fields_needed_in_early_rows(rule, time_field, self._request.has_history):
                continue
            if rule.kind is MeasureKind.FRESHNESS:
                metric = summarise_times(self._table, rule, self._request.as_of, self._request.now)
                if metric is None:
                    return None
                delegation.freshness[rule.id] = metric
            elif rule.kind is not MeasureKind.ROWS:
                candidates = self._propose(rule, len(delegation.candidates))
                if candidates is None:
                    return None
                delegation.candidates.append(candidates)
            elif not can_skip_old_rows(rule, time_field):
                return None
        return delegation

    def _propose(self, rule: Rule, number: int) -> Candidates | None:
        """Return how the server finds the candidates of a key or a foreign key, if it can."""
        key = Key.find(self._table, rule.key_paths)
        if key is None:
            return None
        if rule.kind is MeasureKind.KEY:
            return propose_duplicates(rule, key, number)
        parent = self._find_parent(rule)
        return propose_orphans(rule, key, parent, number) if parent and key.can_be_joined_with(parent) else None

    def _keep_passing(self, steps: Sequence[Step]) -> list[Step]:
        """Return the steps that no bound on the time column can fail."""
        return omissions.keep_passing(steps, [rule for rule in self._rules if rule.field is self._steps.time.field])

    def _find_unchanged_windows(self, steps: Sequence[Step]) -> dict[Window, list[Step]]:
        """Return the steps of each window whose cached measurements are of the rows that it has now."""
        cached = self._cached_windows.keys() & set(omissions.list_unsplit_windows(steps, self._timeline))
        in_cached = [step for step in steps if step.window in cached]
        if not (self._hashed and in_cached):
            return {}
        if self._surveyed != self._hashed:  # an update of a recent row must show even if it left `updatedColumn` alone
            in_cached = self._steps.summarise(self._hashed, (in_cached[0].number, in_cached[-1].number + 1)) or []
        by_window: dict[Window, list[Step]] = {}
        for step in in_cached:
            if step.window and step.window in cached:
                by_window.setdefault(step.window, []).append(step)
        digests = sum_digests((window, step.digest) for window, of_window in by_window.items() for step in of_window)
        return {
            window: by_window[window]
            for window, digest in digests.items()
            if window_cache.may_be_reused(
                self._cached_windows[window],
                self._request.contract,
                self._table.declared,
                self._rules,
                (self._table.declared.physical_name, self._version(digest), digest.rows),
                is_open=window in self._timeline.open_windows,
            )
        }

    def _check_candidates(
        self, proposals: Sequence[Candidates], steps: Sequence[Step], omitted: dict[int, Step]
    ) -> list[Candidates]:
        """Return the proposals that have candidates among the omitted steps.

        A measured window with enough of them to be located is needed whole, and is taken out of `omitted`.
        """
        ranges = omissions.join_into_ranges(steps, omitted)
        if not (proposals and ranges):
            return []
        measured = set(self._timeline.all_windows)
        digests = sum_digests((step.window, step.digest) for step in steps if step.window and step.window in measured)
        counts = {proposal: self._count_candidates(proposal, ranges, omitted) for proposal in proposals}
        needed_whole = {
            window
            for proposal, by_window in counts.items()
            for window, (rows, _) in digests.items()
            if is_worth_locating(proposal.rule, ViolationCount(min(by_window[window], rows - 1), rows))
        }
        for step in steps:
            if step.window in needed_whole:
                omitted.pop(step.number, None)
        return [proposal for proposal in proposals if counts[proposal]]

    def _count_candidates(
        self, proposal: Candidates, ranges: Sequence[StepRange], omitted: Mapping[int, Step]
    ) -> Counter[Window | None]:
        """Return how many candidates each window has in some ranges of omitted steps."""
        condition = f"{proposal.condition} AND {self._steps.inside_sql(ranges)}"
        rows = f"SELECT {self._steps.number_sql} AS s FROM {self._table.relation} {proposal.join} WHERE {condition}"
        counts = Counter[Window | None]()
        for number, count in self._table.summarise(f"SELECT s, COUNT(*) AS n FROM ({rows}) numbered GROUP BY s"):
            counts[omitted[number].window if number is not None and number in omitted else None] += count or 0
        return counts

    def _fetch_due_rows(self, ranges: Sequence[StepRange], candidates: Sequence[Candidates]) -> Iterator[Any]:
        """Yield the rows outside the ranges, and the candidates inside them, from one query."""
        if ranges:
            joins = "".join(f" {proposal.join}" for proposal in candidates)
            conditions = [self._steps.outside_sql(ranges), *(proposal.condition for proposal in candidates)]
            self.rows_sql += f"{joins} WHERE {' OR '.join(conditions)}"
        return self._receive(self._table.needed_columns(self._source.selection), self.rows_sql, self._row_hash)

    def _fetch_every_row(self, ranges: Sequence[StepRange]) -> Iterator[Any]:
        """Yield the rows outside the ranges, and of all those inside them the columns that keys and the like need."""
        selection, relation = self._source.selection, self._table.relation
        outside = f"{relation} WHERE {self._steps.outside_sql(ranges)}" if ranges else relation
        yield from self._receive(self._table.needed_columns(selection), outside, self._row_hash)
        if ranges:
            columns = [column for column in self._table.columns if selection.needs_column(column.name, early=True)]
            yield from self._receive(columns, f"{relation} WHERE {self._steps.inside_sql(ranges)}", None)

    def _receive(self, columns: Sequence[Column], rows: str, row_hash: str | None) -> Iterator[Any]:
        """Yield some rows' batches, and add up the count and the hashes of what came in each step."""
        extras = [_integer_column("#step", self._steps.number_sql), _integer_column("#hash", row_hash or "0")]
        for batch in self._table.scan([*columns, *extras], rows):
            self._tally(*batch.columns[-2:])
            yield batch.select(range(len(columns)))

    def _tally(self, numbers: Any, row_hashes: Any) -> None:
        """Add some rows to the count and the hash of their steps. Arrow's unsigned sum wraps, as a digest's does."""
        rows = pa.table({"step": numbers, "hash": row_hashes.view(pa.uint64())}).drop_null()
        for group in rows.group_by("step").aggregate([("hash", "count"), ("hash", "sum")]).to_pylist():
            self._received_rows[group["step"]] += group["hash_count"]
            self._received_hashes[group["step"]] += group["hash_sum"]

    def _describe_unsent(
        self, omitted: Mapping[int, Step], ranges: Sequence[StepRange], freshness: Mapping[str, FreshnessMetric]
    ) -> None:
        """Tell the source what stayed on the server, and which rows each measured window has."""
        unsent = Counter[Window]()
        for step in omitted.values():
            if step.window and not omissions.does_not_exist_yet(step.window, self._timeline):
                unsent[step.window] += max(step.digest.rows - self._received_rows[step.number], 0)
        as_of = self._request.as_of
        newest = max((step.newest for step in omitted.values() if step.newest <= as_of), default=None)
        dated_rows = sum(step.digest.rows for step in omitted.values())
        on_time_column = {
            rule.id: FreshnessMetric(newest, dated_rows, dated_rows, 0)
            for rule in self._rules
            if rule.kind is MeasureKind.FRESHNESS and rule.field is self._steps.time.field
        }
        digests = self._digest_measured_windows(omitted, ranges) if self._hashed else {}
        self._source.skipped_rows = unsent.total()
        self._source.unsent = UnsentRows(
            +unsent,
            on_time_column | dict(freshness),
            digests,
            {key: self._version(each) for key, each in digests.items()},
        )

    def _digest_measured_windows(
        self, omitted: Mapping[int, Step], ranges: Sequence[StepRange]
    ) -> dict[Window, WindowDigest]:
        """Return each measured window's digest. For rows that were fetched it is made of those very rows.

        A server without snapshots may have changed them since it summarised them.
        """
        shares = [(step.window, step.digest) for step in omitted.values()]
        fetched = sorted(number for number in self._received_rows if not _is_within(number, ranges))
        for number, start in self._steps.find_starts(fetched).items():
            digest = WindowDigest(self._received_rows[number], self._received_hashes[number])
            shares.append((self._steps.window_at(start), digest))
        measured = set(self._timeline.all_windows)
        return sum_digests((window, digest) for window, digest in shares if window and window in measured)

    def _version(self, digest: WindowDigest) -> str:
        """Return a text that changes with a window's rows, and with the types in which they are stored."""
        return hashlib.sha256(repr((describe_columns(self._hashed), tuple(digest))).encode()).hexdigest()


def _by_number(steps: Sequence[Step]) -> dict[int, Step]:
    """Return some steps by their numbers."""
    return {step.number: step for step in steps}


def _keep_within(steps: Mapping[int, Step], ranges: Sequence[StepRange]) -> dict[int, Step]:
    """Return the steps that are in some ranges, by their numbers."""
    return {number: step for number, step in steps.items() if _is_within(number, ranges)}


def _is_within(number: int, ranges: Sequence[StepRange]) -> bool:
    """Return whether a step is in one of some ranges."""
    return any(first <= number < end for first, end in ranges)


def _integer_column(name: str, select_sql: str) -> Column:
    """Return a column that the server computes."""
    return Column(name, select_sql, Kind.INTEGER, pa.int64(), select_sql)
