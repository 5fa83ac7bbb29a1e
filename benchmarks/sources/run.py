"""The cost of checking generated orders in PostgreSQL and in S3, each a real server on this machine."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

sys.path.extend(map(str, Path(__file__).parents[1:3]))
from boto3.s3.transfer import TransferConfig
from workload import CLI, COLUMNS, cost, verify, write_contract, write_orders

from contract_ops_tests.servers import S3, Postgres

LIMIT_MB = 1000


def load(url: str, path: str) -> None:
    import pyarrow.parquet as pq
    from adbc_driver_postgresql import dbapi

    columns = (f"{name} {kind.replace('DOUBLE', 'float8')}" for name, (kind, _, _) in COLUMNS.items())
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE UNLOGGED TABLE orders ({', '.join(columns)})")
        for batch in pq.ParquetFile(path).iter_batches(500_000):
            cursor.adbc_ingest("orders", batch, mode="append")


def checked(name: str, server: dict, environment: dict[str, str], rows: int) -> None:
    write_contract(Path("c.yaml"), server)
    used = cost(*CLI, "check", "c.yaml", "--format", "json", env=os.environ | environment)
    verify(used.output, rows)
    print(f"{name:<12}{used}", flush=True)
    assert used.megabytes < LIMIT_MB


def main(rows: int) -> None:
    write_orders(rows, Path("orders.parquet"))
    print(f"{rows:,} rows; the servers' own CPU and memory are not counted")
    checked("local", {"type": "local", "path": "orders.parquet", "format": "parquet"}, {}, rows)
    with S3() as s3:
        s3.client.upload_file("orders.parquet", "lake", "orders.parquet", Config=TransferConfig(use_threads=False))
        checked("S3", {"type": "s3", "location": "s3://lake/orders.parquet"}, s3.environment, rows)
    with Postgres() as postgres:
        # In another process, as a child's peak memory is counted from its parent's.
        subprocess.run([sys.executable, __file__, "load", postgres.url(), "orders.parquet"], check=True)
        entry = {"host": "127.0.0.1", "port": postgres.port, "database": "postgres", "schema": "public"}
        checked("PostgreSQL", {"type": "postgres", **entry}, {"PGUSER": "postgres"}, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["load"]:
        load(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
