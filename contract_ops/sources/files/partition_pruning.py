"""Skip the files whose `key=value` folder dates them before the selection's start.

Only a key that is the time column itself proves anything about a file's rows.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from contract_ops.common import sql
from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.model import Table
from contract_ops.sources.model import MIN_EARLY_TIME, Selection, Source, SourceFile, normalize_name

_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[T ](?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?(?:Z|[+-](?:0[0-9]|1[0-4]):[0-5][0-9])?"


class PartitionPruner:
    """Chooses which files to read in a format that has no footer: all but the early partitions before the latest.

    Read `kept_files`, and then ask `was_safe`. If it was not, all the files must be read.
    """

    def __init__(self, source: Source, table: Table, files: Sequence[SourceFile]) -> None:
        selection = self._selection = source.selection
        early_times: dict[SourceFile, datetime] = {}
        if not selection.early_row_columns:
            early_times = early_partition_times(files, table, selection, source.reader.null_values)
        latest = max((time for file, time in early_times.items() if file.size), default=None)
        self.kept_files = [file for file in files if latest is None or early_times.get(file, latest) >= latest]
        self._kept_early_values = {_time_partition(file, selection) for file in self.kept_files if file in early_times}

    def was_safe(self, source: Source) -> bool:
        """Return whether no file has a time column of its own, and an early row was read."""
        time_columns = [
            (part, column)
            for part in source.parts
            for column in part.columns
            if normalize_name(column.name) == self._selection.time_column
        ]
        if not all(column.from_folder for _, column in time_columns):
            return False
        for part, column in time_columns:
            is_early = sql.in_list(column.sql, self._kept_early_values)
            if source.connection.execute(f"SELECT 1 FROM {part.relation} WHERE {is_early} LIMIT 1").fetchall():
                return True
        return False


def early_partition_times(
    files: Sequence[SourceFile], table: Table, selection: Selection, null_values: Sequence[str]
) -> dict[SourceFile, datetime]:
    """Return the files whose folder dates them before the selection's start, each with that time."""
    pattern = _partition_value_pattern(table, selection)
    if pattern is None or selection.start is None:
        return {}
    early_times = {}
    for file in files:
        value = _time_partition(file, selection)
        if re.fullmatch(pattern, value) and value not in null_values:
            time = _parse_time(value)
            if time and MIN_EARLY_TIME <= time < selection.start:
                early_times[file] = time
    return early_times


def _partition_value_pattern(table: Table, selection: Selection) -> str | None:
    """Return the regex of the ISO 8601 values that are valid in the time column, or None if it has another format."""
    field = next((field for field in table.fields if normalize_name(field.column) == selection.time_column), None)
    if field is None or field.options.get("format") not in (None, ISO_8601, "yyyy-MM-dd"):
        return None
    if field.type == "date" or "format" in field.options:
        return _ISO_DATE
    return f"{_ISO_DATE}(?:{_ISO_TIME})?"


def _time_partition(file: SourceFile, selection: Selection) -> str:
    """Return the value that a file's folder gives the time column, or "" unless exactly one folder gives one."""
    values = [value or "" for key, value in file.partitions if normalize_name(key) == selection.time_column]
    return values[0] if len(values) == 1 else ""


def _parse_time(text: str) -> datetime | None:
    """Parse an ISO 8601 date or time, in UTC if it has no zone. Returns None if there is no such time."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
