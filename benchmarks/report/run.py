"""The size of the HTML report, and how long it takes to build and to open, after a year of many contracts.

Usage: run.py [CONTRACTS ...]. Each contract has nine fields, daily windows and hourly runs, thinned as retention leaves
them. One in twenty has drifted. Opening the page needs Chromium.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2]))
from workload import CLI, cost

DAYS, KEPT_DAYS, REAL_DAYS = 365, 35, 30
DRIFTED_EVERY = 20
VARYING = ("rows", "distinct", "rows_low", "rows_high"), ("mean", "sum", "min", "median", "max")
RANGES = ("null_share_high", "median_low", "median_high")


def fill(store: Path, contracts: int) -> str:
    """Repeats a real contract's last normal window with other values each time, and ends some on a drifted one."""
    from contract_ops_tests.building import latency
    from contract_ops_tests.drift.shop import edited, monitored

    drift = edited("price", lambda prices: prices / 100, [REAL_DAYS - 1])
    with chdir(store.parent):
        monitored(REAL_DAYS, drift, store=str(store), slaProperties=latency(), status="draft")
    counts, amounts = VARYING
    noisy = [f'round("{name}" * (0.8 + 0.4 * random())) AS "{name}"' for name in counts]
    noisy += [f'"{name}" * (0.8 + 0.4 * random()) AS "{name}"' for name in (*amounts, "null_share", *RANGES)]
    with duckdb.connect(store, config={"threads": 1, "memory_limit": "1GB"}) as db:
        for table in ("reports", "verdicts", "summaries", "field_metrics", "profiles"):
            db.execute(f"CREATE TEMP TABLE real_{table} AS FROM {table}; DELETE FROM {table}")
        db.execute(
            f"""SET enable_progress_bar = false; SELECT setseed(0);
                CREATE TEMP TABLE names AS
                SELECT c, 'contract-' || c AS name, c % {DRIFTED_EVERY} = 0 AS drifted FROM range({contracts}) AS t(c);
                CREATE TEMP TABLE runs AS
                SELECT row_number() OVER (ORDER BY age DESC, c) AS id_, name, age, to_days(ceil(age / 24)::INT) AS back,
                       (SELECT max(report_id) FROM real_reports) - (age > 0 OR NOT drifted)::INT AS model
                FROM range({DAYS * 24}) AS t(age), names WHERE age < {KEPT_DAYS * 24} OR age % 24 = 0 ORDER BY id_;
                CREATE TEMP TABLE newest AS
                SELECT max(as_of) AS end_, max(window_start) AS start_, max(report_id) AS last_ FROM real_reports;
                INSERT INTO summaries SELECT s.* REPLACE (name AS contract) FROM names, real_summaries AS s;
                INSERT INTO reports
                SELECT r.* REPLACE (id_ AS report_id, name AS contract, end_ - to_hours(age) AS as_of,
                                    end_ - to_hours(age) AS recorded_at,
                                    start_ - back AS window_start, end_ - back AS window_end)
                FROM runs JOIN real_reports AS r ON report_id = model, newest ORDER BY id_;
                INSERT INTO verdicts
                SELECT v.* REPLACE (id_ AS report_id, CASE WHEN v.rule = 'freshness' THEN round(3600 * random())
                                                           ELSE v.value END AS value)
                FROM runs JOIN real_verdicts AS v ON report_id = model;
                INSERT INTO field_metrics
                SELECT m.* REPLACE (id_ AS report_id, name AS contract, end_ - back AS as_of, {", ".join(noisy)},
                                    start_ - back AS window_start, end_ - back AS window_end)
                FROM runs JOIN real_field_metrics AS m ON report_id = model, newest WHERE age % 24 = 0;
                INSERT INTO profiles
                SELECT p.* REPLACE (name AS contract, report_id + c * {REAL_DAYS} AS report_id,
                                    CASE WHEN drifted THEN marks END AS marks)
                FROM names, real_profiles AS p WHERE drifted"""
        )
        results, values = (db.sql(f"SELECT count(*) FROM {t}").fetchall()[0][0] for t in ("verdicts", "metrics"))
    return f"{contracts:,} contracts, {results:,} results, {values:,} metric values"


def measure_opening(report: Path) -> str:
    from contract_ops_tests.orchestration.serving import browser

    with browser() as page:
        started = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("body.scripted")
        seconds = [time.perf_counter() - started]
        for name in ("contract-0", "contract-1"):
            page.evaluate("location.hash = ''")
            anchor = page.locator("#board a", has_text=name).first.get_attribute("href")
            started = time.perf_counter()
            page.evaluate("anchor => location.hash = anchor", anchor)
            page.wait_for_selector(".open .main-svg")
            seconds.append(time.perf_counter() - started)
    return "the board opens in {:.1f} s, the first chart in {:.1f} s, another contract's in {:.1f} s".format(*seconds)


if __name__ == "__main__":
    for count in list(map(int, sys.argv[1:])) or [200, 1000]:
        with tempfile.TemporaryDirectory() as folder:
            file, output = Path(folder, "history.duckdb"), Path(folder, "report.html")
            with ProcessPoolExecutor(1) as pool:  # or its memory would be counted as that of `report`
                print(pool.submit(fill, file, count).result())
            built = cost(*CLI, "report", "--store", file, "-o", output)
            print(f"  {output.stat().st_size / 1e6:.1f} MB; built with {built}", flush=True)
            if shutil.which("chromium"):
                print(f"  {measure_opening(output)}")
