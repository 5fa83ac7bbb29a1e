"""The cost of auditing a contract against a log of 100,000 queries in 500 shapes."""

from __future__ import annotations

import json
import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from workload import CLI, COLUMNS, cost, write_contract

QUERIES, SHAPES, UNREAD = 100_000, 500, "coupon"


def shape(number: int) -> str:
    a, b, c, d = random.sample([name for name in COLUMNS if name != UNREAD], 4)
    return f"""WITH base AS (SELECT * FROM orders WHERE created_at > '{{day}}'),
        joined AS (SELECT o.{a} AS k, o.{b} AS v, d.label FROM base AS o JOIN dim_{number} AS d ON d.id = o.{c}
                   WHERE o.{d} IN ({{values}}))
        SELECT k, label, count(v) FROM joined GROUP BY 1, 2 LIMIT {{limit}} -- run {{limit}}"""


if __name__ == "__main__":
    random.seed(1)
    shapes, now = [shape(number) for number in range(SHAPES)], datetime.now(UTC)
    with tempfile.TemporaryDirectory() as folder:
        write_contract(Path(folder, "c.yaml"), {"type": "local", "path": "orders.parquet", "format": "parquet"})
        with Path(folder, "log.jsonl").open("w") as log:
            for number in range(QUERIES):
                time = now - timedelta(days=40 * random.random())
                values = ", ".join(str(random.randrange(999)) for _ in range(random.randint(1, 9)))
                text = random.choice(shapes).format(day=time.date(), values=values, limit=number)
                print(json.dumps({"time": time.isoformat(), "user": f"user{number % 20}", "text": text}), file=log)
        audit = cost(*CLI, "audit", "c.yaml", "--queries", "log.jsonl", "--format", "json", cwd=folder)
    assert [usage["field"] for usage in json.loads(audit.output)["fields"] if usage["use"] == "unused"] == [UNREAD]
    print(f"{QUERIES:,} queries in {SHAPES} shapes: {audit}")
