"""Survey a table of files, reading only those that the last survey does not know.

A first survey also leaves unread the files from before the history that the source can skip, so that it does not
download a whole lake. They are read once they change, or once the history reaches back to them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.pushdown import comparable_time_column, time_zone_margin
from contract_ops.engines.survey.digests import SourceDigester
from contract_ops.engines.survey.subject import Subject
from contract_ops.model.results import Window
from contract_ops.model.surveys import TableSurvey, WindowDigest, sum_digests
from contract_ops.rules.plan import plan_rules
from contract_ops.sources.model import FileListing, Selection, Source, SourceFile, normalize_name
from contract_ops.sources.retry import SourceChangedError

_FILE_ID_CHARACTERS = 20


@dataclass
class _Findings:
    """What is known of some files, by their ids."""

    files: dict[str, dict[Window, WindowDigest]] = field(default_factory=dict)
    unread_files: dict[str, int | None] = field(default_factory=dict)
    day_first: frozenset[bool] = frozenset()
    lacks_time_column: bool = False
    is_ambiguous: bool = False


class FileSurveyor:
    """Surveys one listing of a table's files."""

    def __init__(self, subject: Subject, listing: FileListing, history_start: datetime) -> None:
        self._subject = subject
        self._listing = listing
        self._history_start = history_start
        self._files = {_identify(file): file for file in listing.files}
        # A query may name a column that is not declared.
        self._with_undeclared = any(rule.kind is MeasureKind.SQL for rule in plan_rules(subject.contract))
        self._layout = subject.layout(listing.format, self._with_undeclared)

    def survey(self, previous: TableSurvey | None) -> TableSurvey | None:
        """Return the survey, or None if the time column is absent or ambiguous. Raises SourceError."""
        unread_before = self._history_start
        if previous and previous.layout == self._layout:
            findings = self._update(previous)
            unread_before = min(unread_before, previous.unread_before or unread_before)
        else:
            findings = self._read(self._files, may_skip_early=True)
        windows = sum_digests(share for digests in findings.files.values() for share in digests.items())
        if findings.is_ambiguous or (findings.lacks_time_column and not windows):
            return None
        unread_rows = [rows for rows in findings.unread_files.values() if rows is not None]
        return TableSurvey(
            self._layout,
            shows_updates=True,
            is_exact=True,
            unread_rows=sum(unread_rows) if len(unread_rows) == len(findings.unread_files) else None,
            windows=windows,
            files=findings.files,
            unread_files=findings.unread_files,
            unread_before=unread_before if findings.unread_files else None,
            day_first=findings.day_first,
        )

    def _update(self, previous: TableSurvey) -> _Findings:
        """Return the last survey's findings, without the files that have gone and with those that are new."""
        known = {file_id: dict(digests) for file_id, digests in previous.files.items() if file_id in self._files}
        unread = {file_id: rows for file_id, rows in previous.unread_files.items() if file_id in self._files}
        if previous.unread_before and self._history_start < previous.unread_before:
            reached = self._read_files_that_history_reaches(unread)
            if reached.is_ambiguous:
                return self._read(self._files)
            known |= reached.files
            unread = reached.unread_files
        new_ids = [file_id for file_id in self._files if file_id not in known and file_id not in unread]
        new = self._read_new_files(new_ids, known)
        if new.is_ambiguous or not new.day_first <= previous.day_first:  # the other files help to decide the order
            return replace(self._read([*known, *new_ids]), unread_files=unread)
        return replace(new, files=known | new.files, unread_files=unread, day_first=previous.day_first)

    def _read_files_that_history_reaches(self, unread_ids: Collection[str]) -> _Findings:
        """Read the unread files that have rows in the history, which has been extended into the past."""
        findings = self._read(unread_ids, may_skip_early=True)
        for file_id, digests in list(findings.files.items()):
            if all(window.end <= self._history_start for window in digests):  # its windows would seem to have changed
                findings.unread_files[file_id] = sum(digest.rows for digest in findings.files.pop(file_id).values())
        return findings

    def _read_new_files(self, new_ids: Collection[str], known: dict[str, dict[Window, WindowDigest]]) -> _Findings:
        """Read the new files. Empty ones alone are an error, so then a small file with rows is read too."""
        try:
            return self._read(new_ids)
        except SourceError as error:
            with_rows = [file_id for file_id, digests in known.items() if digests]
            if isinstance(error, SourceChangedError) or not with_rows:
                raise
            smallest = min(with_rows, key=lambda file_id: self._files[file_id].size)
            findings = self._read([*new_ids, smallest])
            del findings.files[smallest]
            return findings

    def _read(self, file_ids: Collection[str], may_skip_early: bool = False) -> _Findings:
        """Read some of the files. With no file, nothing is opened."""
        if not file_ids:
            return _Findings()
        # Each is labelled with its id, as labels in which a classified folder is masked need not differ.
        files = tuple(replace(self._files[file_id], label=file_id) for file_id in file_ids)
        source = self._subject.open(self._select(may_skip_early), replace(self._listing, files=files))
        digester = SourceDigester(self._subject, source, self._subject.table.fields)
        digests = digester.digest_files(self._with_undeclared)
        unread = _count_unread_rows(source, file_ids)
        return _Findings(
            {file_id: digests.get(file_id, {}) for file_id in file_ids if file_id not in unread},
            unread,
            digester.date_orders(),
            digester.is_absent(self._subject.time_path),
            digester.is_ambiguous(self._subject.time_path),
        )

    def _select(self, may_skip_early: bool) -> Selection:
        """Return the columns that are hashed, and the time before which files may be skipped, if they may."""
        table = self._subject.table
        columns = None if self._with_undeclared else frozenset(normalize_name(field.column) for field in table.fields)
        time_column = comparable_time_column(self._subject.contract, table)
        if not (may_skip_early and time_column):
            return Selection(columns)
        start = self._history_start - time_zone_margin(time_column)
        return Selection(columns, normalize_name(time_column.column), start, expects_dates=time_column.type == "date")


def _identify(file: SourceFile) -> str:
    """Return an id that changes with a file's name, its folders' values and its content."""
    return hashlib.sha256(repr((file.label, file.partitions, file.version)).encode()).hexdigest()[:_FILE_ID_CHARACTERS]


def _count_unread_rows(source: Source, labels: Collection[str]) -> dict[str, int | None]:
    """Return the files that the source skipped in whole or in part, each with its rows if a footer gives them."""
    opened = {file.label for file in source.files}
    unread: dict[str, int | None] = {label: None for label in labels if label not in opened}
    labels_by_path = {str(file.path): file.label for file in _find_partly_fetched_files(source)}
    if labels_by_path:
        query = (
            f"SELECT file_name, num_rows FROM parquet_file_metadata({sql.array(map(sql.escape_glob, labels_by_path))})"
        )
        unread |= {labels_by_path[path]: rows for path, rows in source.connection.execute(query).fetchall()}
    return unread


def _find_partly_fetched_files(source: Source) -> Iterator[SourceFile]:
    """Yield the Parquet files of which only the footer was fetched, or only some of the columns that are hashed."""
    files = {file.label: file for file in source.files}
    for part in source.parts:
        stored = (column.name for column in part.columns if not column.from_folder)
        needed = set(filter(source.selection.needs_column, stored))
        for file in (files[label] for label in part.labels):
            if file.schema_only or (file.fetched_columns is not None and needed - file.fetched_columns):
                yield file
