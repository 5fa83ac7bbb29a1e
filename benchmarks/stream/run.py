"""How many messages a second `stream` relays, and whether random kills lose any. The broker is librdkafka's mock."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import fastavro
import yaml

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from contract_ops_tests.boundary.kafka import killing, registry  # noqa: E402
from contract_ops_tests.boundary.kafka.broker import PARTITIONS, Broker  # noqa: E402
from contract_ops_tests.registry_server import CREDENTIALS  # noqa: E402

TARGET = 20_000  # messages a second
BAD_EVERY = 100
TYPES = {"order_id": "string", "placed_at": {"type": "long", "logicalType": "timestamp-millis"}, "status": "string"}
TYPES |= {"country": "string", "quantity": "int", "total_cents": "long", "email": "string"}
SCHEMA = {"type": "record", "name": "orders", "fields": [{"name": name, "type": kind} for name, kind in TYPES.items()]}


def orders(numbers: range) -> Iterator[dict[str, Any]]:
    for n in numbers:
        yield {
            "order_id": f"ORD-{n:07}",
            "placed_at": datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=n // 10),
            "status": ("placed", "shipped", "cancelled")[n % 3],
            "country": ("DE", "FR", "US", "JP")[n // 7 % 4],
            "quantity": 1 + n % 5 if n % BAD_EVERY else 0,
            "total_cents": n * 37 % 20_000,
            "email": f"buyer{n % 5000}@example.com",
        }


def encoded(form: str, records: Iterator[dict[str, Any]]) -> Iterator[bytes]:
    parsed = fastavro.parse_schema(SCHEMA)
    for record in records:
        if form == "json":
            yield json.dumps(record, default=datetime.isoformat).encode()
        else:
            fastavro.schemaless_writer(body := io.BytesIO(), parsed, record)
            yield b"\0" + (1).to_bytes(4) + body.getvalue()


def throughput(form: str, count: int) -> bool:
    """Timed from the start of the process to its end, so with its imports and its joining of the group."""
    # The mock keeps 5 MB of a partition, so the backlog is compressed.
    with contextlib.closing(Broker(**{"compression.type": "zstd"})) as broker, registry.serving(SCHEMA) as server:
        broker.create("orders", "good", "bad")
        for partition in range(PARTITIONS):
            broker.send("orders", encoded(form, orders(range(partition, count, PARTITIONS))), partition, key=b"k" * 11)
        contract = yaml.safe_load((ROOT / "data/contracts/orders.odcs.yaml").read_text())
        contract["servers"] = [{"server": "events", "type": "kafka", "host": broker.address, "format": form}]
        table = contract["schema"][0]
        table["properties"] = [field for field in table["properties"] if field["name"] in TYPES]
        Path("orders.yaml").write_text(json.dumps(contract))
        registry_login = {"CONTRACT_OPS_REGISTRY_URL": server.url, "CONTRACT_OPS_REGISTRY_AUTH": CREDENTIALS}
        environment = os.environ | registry_login
        started = time.perf_counter()
        with subprocess.Popen(
            killing.command("orders.yaml", "--drain"), stdout=subprocess.PIPE, env=environment
        ) as run:
            tally, usage = json.loads(run.stdout.read()), os.wait4(run.pid, 0)[2]
        seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        bad = len(range(0, count, BAD_EVERY))
        assert (tally["rows"], broker.written("good"), broker.written("bad")) == (count, count - bad, bad), tally
    print(
        f"{form}: {count:,} messages in {seconds:.1f} s, {count / seconds:,.0f} a second; "
        f"{cpu:.1f} s of CPU, {count / cpu:,.0f} a CPU second; {usage.ru_maxrss / 1024:,.0f} MB at most"
    )
    return count / seconds >= TARGET


def kills(count: int, seed: int) -> bool:
    """The broker answers slowly, so that some kills fall between a delivery and its commit."""
    with contextlib.closing(Broker(**{"test.mock.broker.rtt": 50})) as broker:
        broker.create("t", "good", "bad")
        outcome = killing.survive(broker, count, 4000, random.Random(seed))
    print(f"{count} kills (seed {seed}): " + ", ".join(f"{number:,} {what}" for what, number in outcome.items()))
    return not (outcome["lost"] or outcome["misplaced"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=500_000)
    parser.add_argument("--formats", nargs="*", choices=["json", "avro"], default=["json", "avro"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("CONTRACT_OPS_")]:
        del os.environ[name]  # which could point at a real cluster
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        held = [throughput(form, arguments.messages) for form in arguments.formats]
        held += [kills(arguments.kills, arguments.seed)] if arguments.kills else []
    sys.exit(not all(held))
