"""Evaluate dead letters again, and release each that now passes, exactly once.

A release has three steps: the rows are written under a hidden name, their letters are marked as released, and the
hidden file takes its real name. So after a crash either nothing was released, or the next replay finds the marks and
finishes the release.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import duckdb

from contract_ops.boundary import reader_settings, writers
from contract_ops.boundary.accepted_rows import write_accepted_rows
from contract_ops.boundary.batch import Batch, open_batch
from contract_ops.boundary.dead_letters import IS_WAITING_SQL, DeadLetterTable
from contract_ops.boundary.replay_input import write_replay_input
from contract_ops.common import tempdirs
from contract_ops.common.atomic_files import atomic_write, lock_for_update
from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.common.privacy import withhold_error_text
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, ReaderOptions, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.connection import connect
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import Violation, rejects_rows
from contract_ops.sources.context import SourceContext

_ViolationsByLetter = dict[int, list[Violation]]  # by row id; empty for a letter that now passes


@dataclass(frozen=True)
class _Release:
    """One replay's file of released rows. `mark` is what its letters hold in `_released`: `PATH#HASH`."""

    mark: str

    @classmethod
    def for_files(cls, rejected: Path, accepted: Path) -> _Release:
        """Name a new release after the letters as they are, so that a retry replaces what a crash left behind."""
        with rejected.open("rb") as file:
            letters_hash = hashlib.file_digest(file, "sha256").hexdigest()[:8]
        return cls(f"{accepted.resolve()}#{letters_hash}")

    @property
    def target(self) -> Path:
        """The file that holds the released rows in the end."""
        return Path(self.mark.rpartition("#")[0])

    @property
    def pending(self) -> Path:
        """The hidden file that holds the released rows until their letters are marked."""
        letters_hash = self.mark.rpartition("#")[2]
        return self.target.with_name(f".{self.target.name}.{letters_hash}.pending")


@dataclass(frozen=True)
class _OriginalSplit:
    """What the waiting letters record of the split that rejected them."""

    table: Table
    published: list[str]  # the files that took the accepted rows
    reader_json: str | None  # from `reader_settings.detect`


def replay_letters(
    contract: Contract, rejected: Path, accepted: Path, settings: Settings, now: datetime
) -> dict[str, int]:
    """Release the letters in `rejected` that now pass into the new file `accepted`.

    Returns the numbers of letters that were waiting (`rows`), that were released (`accepted`) and that still wait
    (`rejected`). If none is released, `accepted` is not written.
    """
    writers.check_format(accepted)
    writers.check_no_overlap(accepted, rejected)
    if not rejected.is_file():
        raise ContractOpsError(f"{rejected} does not exist; name a file that 'split' wrote as --rejected")
    private = any(table.has_private_values for table in contract.tables)
    with (
        withhold_error_text(private),
        lock_for_update(rejected),
        SourceContext(connect(settings.memory_limit), settings.source_timeout) as context,
    ):
        try:
            letters = DeadLetterTable.read(context, rejected)
            return _Replay(contract, letters, rejected, accepted, settings, now).run()
        except duckdb.Error as error:
            raise tempdirs.as_resource_error(error) or error from None


@dataclass(frozen=True)
class _Replay:
    """One replay of the letters that were read from `rejected`, which stays locked meanwhile."""

    contract: Contract
    letters: DeadLetterTable
    rejected: Path
    accepted: Path
    settings: Settings
    now: datetime

    def run(self) -> dict[str, int]:
        """Release the letters that pass, and return the counts that `replay_letters` describes."""
        released_files = self._finish_earlier_releases()
        self.letters.expire(self.now)
        original = self._original_split()
        if original is None:
            return {"rows": 0, "accepted": 0, "rejected": 0}
        waiting = int(self.letters.query(f"SELECT count(*) FROM {self.letters.table} WHERE {IS_WAITING_SQL}")[0][0])

        release = _Release.for_files(self.rejected, self.accepted)
        violations = self._write_pending_rows(release, original, released_files)
        released = _count_passing(violations)
        if not released:
            release.pending.unlink()
        self._update_letters(violations, release)
        self._save_letters(release)
        if released:
            release.pending.replace(self.accepted)
        return {"rows": waiting, "accepted": released, "rejected": waiting - released}

    def _finish_earlier_releases(self) -> list[str]:
        """Finish any interrupted release, and return all the files into which letters have been released."""
        marks = self.letters.query(f"SELECT DISTINCT _released FROM {self.letters.table} WHERE _released IS NOT NULL")
        releases = [_Release(mark) for (mark,) in marks]
        for release in releases:
            if not release.pending.exists():
                continue
            if release.target.exists():
                raise ContractOpsError(
                    f"{release.target} is in the way of rows that an interrupted replay released; "
                    "move it away, and replay again"
                )
            release.pending.replace(release.target)
        return [str(release.target) for release in releases]

    def _original_split(self) -> _OriginalSplit | None:
        """Return where the waiting letters came from, or None if none waits.

        Raises unless all of them belong to one object of this contract.
        """
        rows = self.letters.query(
            f"SELECT DISTINCT _contract, _object, _published, _reader FROM {self.letters.table} WHERE {IS_WAITING_SQL}"
        )
        if not rows:
            return None
        contract_ids, object_names, published, readers = zip(*rows, strict=True)
        if set(contract_ids) != {self.contract.id} or len(set(object_names)) > 1:
            raise ContractOpsError(
                f"{self.rejected} holds letters of {quote_value(contract_ids[-1])}; "
                "replay one object's, with its own contract"
            )
        return _OriginalSplit(self.contract.table(object_names[0]), [path for path in published if path], readers[0])

    def _write_pending_rows(
        self, release: _Release, original: _OriginalSplit, released_files: list[str]
    ) -> _ViolationsByLetter:
        """Evaluate the waiting letters, write those that pass to the pending file, and return their violations."""
        table = original.table
        published = [path for path in dict.fromkeys([*original.published, *released_files]) if Path(path).is_file()]
        server = DataLocation.for_contract(self.contract, self.settings.server).server
        reader = reader_settings.for_replay(server.reader if server else ReaderOptions(), original.reader_json)
        with atomic_write(release.pending) as partial, tempdirs.temporary_folder() as folder:
            file, row_ids = write_replay_input(self.letters, table, folder, self._uncheckable_rule_ids(original))
            try:
                with open_batch(
                    self.contract,
                    file,
                    table.name,
                    self.settings,
                    self.now,
                    files=[partial],
                    published=published,
                    reader=reader,
                ) as batch:
                    violations = _violations_by_letter(batch, row_ids)
                    if _count_passing(violations):
                        self._write_accepted_rows(batch, partial)
            except SourceError as error:  # it names the temporary file, which the user has never seen
                raise SourceError(str(error).replace(str(file), str(self.rejected))) from None
        return violations

    def _uncheckable_rule_ids(self, original: _OriginalSplit) -> list[str]:
        """Return the ids of the key rules, if the accepted rows that a duplicate must be compared with are gone."""
        key_rule_ids = [
            rule.id
            for rule in plan_rules(self.contract)
            if rule.table is original.table and rule.kind is MeasureKind.KEY and rejects_rows(rule)
        ]
        can_compare = original.published and all(Path(path).is_file() for path in original.published)
        return [] if can_compare else key_rule_ids

    def _write_accepted_rows(self, batch: Batch, partial: Path) -> None:
        """Write the rows that pass to a temporary file. Raises if the file that they are meant for exists."""
        if self.accepted.exists():
            raise ContractOpsError(f"{self.accepted} exists, and its rows would be lost; release into a new file")
        write_accepted_rows(batch, partial, self.accepted)

    def _update_letters(self, violations: _ViolationsByLetter, release: _Release) -> None:
        """Mark the letters that pass as released, and give the others their present violations."""
        import pyarrow as pa

        violations_json = [
            json.dumps([violation.to_dict() for violation in of_letter]) if of_letter else None
            for of_letter in violations.values()
        ]
        replayed = {"letter": pa.array(violations, pa.int64()), "broken": pa.array(violations_json, pa.string())}
        self.letters.connection.register("replayed", pa.table(replayed))
        self.letters.connection.execute(
            f"""UPDATE {self.letters.table} AS letters SET _violations = coalesce(broken, _violations), _version = ?,
                       _released = CASE WHEN broken IS NULL THEN ? END
                FROM replayed WHERE letters.rowid = letter""",
            [self.contract.version, release.mark],
        )

    def _save_letters(self, release: _Release) -> None:
        """Replace the file of dead letters, which commits the release."""
        try:
            with atomic_write(self.rejected, private=True) as partial:
                self.letters.write(partial, self.rejected)
        except ContractOpsError:
            release.pending.unlink(missing_ok=True)  # no letter names it, so nothing else would remove it
            raise


def _violations_by_letter(batch: Batch, row_ids: Sequence[int]) -> _ViolationsByLetter:
    """Return the violations of each letter that was replayed. A wrong schema counts against those that have none.

    A letter is released for having no violation, so this raises unless every one of them was read back.
    """
    if batch.row_count != len(row_ids):
        raise ContractOpsError(
            f"{batch.row_count:,} of {len(row_ids):,} letters could be read back, so none was released; "
            "split the batch again"
        )
    by_row = batch.violations_by_row()
    schema_violations = [
        Violation(result.id, result.field, result.rule, result.message) for result in batch.schema_failures()
    ]
    return {row_id: by_row.get(row, schema_violations) for row, row_id in enumerate(row_ids, 1)}


def _count_passing(violations: _ViolationsByLetter) -> int:
    """Count the letters that have no violation."""
    return sum(not of_letter for of_letter in violations.values())
