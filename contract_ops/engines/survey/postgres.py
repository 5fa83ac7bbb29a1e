"""Survey a PostgreSQL table on its server, where its times are stored as dates or timestamps."""

from __future__ import annotations

import math

from contract_ops.contracts.model import FieldPath, Server
from contract_ops.engines.duckdb.casting.datetimes import cast_native_time
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.duckdb.column_matching import match_columns
from contract_ops.engines.survey.subject import Subject
from contract_ops.engines.time_buckets import ZONE_OFFSET_STEP_SECONDS
from contract_ops.model.surveys import TableSurvey, WindowDigest, sum_digests
from contract_ops.sources.locations import raise_if_unusable
from contract_ops.sources.model import ColumnForm, Source
from contract_ops.sources.postgres.columns import PostgresColumn
from contract_ops.sources.postgres.digests import stage_digests
from contract_ops.sources.postgres.table import PostgresTable, read_in_snapshot

_SERVER_TYPES_BY_FIELD_TYPE = {"date": ("date",), "timestamp": ("timestamp", "timestamptz")}


def survey_on_server(subject: Subject, server: Server) -> TableSurvey | None:
    """Return the survey, or None if the server cannot read the time column or `updatedColumn`. Raises SourceError."""
    raise_if_unusable(server)
    source = Source(subject.open_context(), server.name, server.reader, ())
    return read_in_snapshot(
        source, subject.contract, subject.table, server, lambda found: _survey(subject, source, found)
    )


def _survey(subject: Subject, source: Source, table: PostgresTable) -> TableSurvey | None:
    """Have the server group the rows, and give each group the window that the engine would give its first moment."""
    field_paths = [path for path in (subject.time_path, subject.updated_path) if path]
    columns = [column for path in field_paths if (column := _find_native_column(subject, table, path))]
    if len(columns) < len(field_paths):
        return None
    time_field = subject.time_path[-1]
    buckets = subject.new_buckets()
    is_local_time = columns[0].type_name == "timestamp" and time_field.timezone != "UTC"
    step_seconds = math.gcd(buckets.seconds, ZONE_OFFSET_STEP_SECONDS) if is_local_time else buckets.seconds
    groups = stage_digests(source, table, columns, step_seconds)

    (start_type,) = source.connection.sql(f"SELECT start FROM {groups}").types
    time, _ = cast_native_time(RawValue("start", ColumnForm.NATIVE, groups, start_type), time_field)
    query = f"""SELECT {buckets.bucket_sql(time)} AS bucket, sum(row_count), sum(hash_sum)
        FROM {groups} WHERE bucket IS NOT NULL GROUP BY bucket ORDER BY bucket"""
    windows = sum_digests(
        (buckets.window_of(bucket), WindowDigest(rows, hash_sum))
        for bucket, rows, hash_sum in source.connection.execute(query).fetchall()
    )
    layout = subject.layout("on the server", [column.type_name for column in columns])
    return TableSurvey(layout, shows_updates=subject.updated_path is not None, is_exact=False, windows=windows)


def _find_native_column(subject: Subject, table: PostgresTable, field_path: FieldPath) -> PostgresColumn | None:
    """Return the one column that holds a field in the date or timestamp type that it declares, or None."""
    field = field_path[0]
    columns = list(table.columns.values())
    candidates = match_columns(subject.table.fields, list(table.columns)).candidates[field]
    if len(candidates) != 1:
        return None
    column = columns[candidates[0]]
    is_native = column.type_name in _SERVER_TYPES_BY_FIELD_TYPE.get(field.type or "", ()) and not column.is_array
    return column if is_native else None
