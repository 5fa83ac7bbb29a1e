"""Write the rows of a query on the store to a Parquet file, without holding them all."""

from __future__ import annotations

from pathlib import Path

from contract_ops.store.transaction import Transaction


def write_query(db: Transaction, path: Path, query: str, *parameters: object) -> None:
    """Write a query's rows to a Parquet file, with their times marked as UTC."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = db.query_batches(query, *parameters)
    schema = pa.schema(
        column.with_type(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(column.type) else column
        for column in batches.schema
    )
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.cast(schema))
