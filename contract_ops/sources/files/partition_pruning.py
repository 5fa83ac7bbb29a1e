"""Tell early files by their `key=value` folder. Only a key that is the time column itself proves anything."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from contract_ops.common import sql
from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.model import Table
from contract_ops.sources.model import Selection, Source, SourceFile, normalize_name

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?(?:Z|[+-](?:0[0-9]|1[0-4]):[0-5][0-9])?"


def early_partition_times(
    files: Sequence[SourceFile], table: Table, selection: Selection, nulls: Sequence[str]
) -> dict[SourceFile, datetime]:
    """The files whose folder dates them before the start, with that time."""
    field = next((field for field in table.fields if normalize_name(field.column) == selection.time_column), None)
    if not (field and selection.start) or field.options.get("format") not in (None, ISO_8601, "yyyy-MM-dd"):
        return {}
    spelling = _DATE if field.type == "date" or "format" in field.options else f"{_DATE}(?:{_CLOCK})?"
    values = {file: _value(file, selection) for file in files}
    times = {
        file: _time(value) for file, value in values.items() if re.fullmatch(spelling, value) and value not in nulls
    }
    return {file: time for file, time in times.items() if time and time < selection.start}


def _value(file: SourceFile, selection: Selection) -> str:
    values = [value for key, value in file.partitions if normalize_name(key) == selection.time_column]
    return values[0] or "" if len(values) == 1 else ""


def _time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class PartitionPruner:
    """For formats with no footer to ask: leave out every early partition but the latest."""

    def __init__(self, source: Source, table: Table, files: Sequence[SourceFile]) -> None:
        self.selection = source.selection
        early = (
            {}
            if self.selection.early_row_columns
            else early_partition_times(files, table, self.selection, source.reader.null_values)
        )
        latest = max((time for file, time in early.items() if file.size), default=None)
        self.kept = [file for file in files if latest is None or early.get(file, latest) >= latest]
        self._latest = {_value(file, self.selection) for file in self.kept if file in early}

    def was_sound(self, source: Source) -> bool:
        """Whether the folders do date the rows, as no file has such a column itself, and an early row was read."""
        times = [
            (p, c) for p in source.parts for c in p.columns if normalize_name(c.name) == self.selection.time_column
        ]
        queries = (f"SELECT 1 FROM {p.relation} WHERE {sql.in_list(c.sql, self._latest)} LIMIT 1" for p, c in times)
        return all(column.from_folder for _, column in times) and any(
            source.connection.execute(query).fetchall() for query in queries
        )
