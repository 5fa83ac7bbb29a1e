"""Let PostgreSQL count and hash a table's rows by time, so that one row for each step of time crosses the network."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.sources.model import Source
from contract_ops.sources.postgres.columns import EARLIEST_TIME_SQL, PostgresColumn
from contract_ops.sources.postgres.table import PostgresTable

_LATEST_TIME_SQL = "'9999-12-31'"


def stage_digests(source: Source, table: PostgresTable, columns: Sequence[PostgresColumn], step_seconds: int) -> str:
    """Group a table's rows by steps of time, and return the name of a temporary DuckDB table of the groups.

    `columns` are dates or timestamps, and the first gives each row's time. A group has its `start`, in that column's
    type, its `row_count`, and the `hash_sum` of all the columns. A row with a null or infinite time is in no group.
    """
    time_column = columns[0]
    time = sql.identifier(time_column.name)
    row_hash = "0"
    for column in columns:  # each hash is the seed of the next
        seconds = f"date_part('epoch', {sql.identifier(column.name)})"
        row_hash = f"hashfloat8extended(coalesce({seconds}, 'NaN'), {row_hash})"
    # The session works in UTC, so a time without a zone comes back from its seconds as it was.
    step = f"floor(date_part('epoch', date_trunc('second', {time})) / {step_seconds})"
    query = f"""SELECT to_timestamp(step * {step_seconds})::{time_column.type_name} AS start,
            count(*) AS row_count, sum(row_hash)::text AS hash_sum
        FROM (SELECT {step} AS step, {row_hash} AS row_hash FROM {table.relation}
            WHERE {time} >= {EARLIEST_TIME_SQL} AND {time} < {_LATEST_TIME_SQL}) AS hashed
        GROUP BY step"""
    schema = pa.schema([("start", time_column.arrow_type), ("row_count", pa.int64()), ("hash_sum", pa.string())])
    groups = pa.Table.from_batches([batch.cast(schema) for batch in table.session.fetch_batches(query)], schema)
    return source.stage("SELECT start, row_count, CAST(hash_sum AS HUGEINT) AS hash_sum FROM incoming", groups)
