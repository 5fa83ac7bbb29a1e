"""Write a real dbt-duckdb project, and run dbt on it. dbt has an environment of its own, as it pins old packages."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import yaml

from contract_ops_tests.building import ROOT, program
from contract_ops_tests.dbt.packages import package_files

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DBT_VERSION_CHECK": "false",
    "TZ": "UTC",
}

# Runs several commands in one process, as importing dbt takes longer than most of them.
_DRIVER = """
import json, pathlib, shutil, sys
from dbt.cli.main import dbtRunner
for step in json.loads(sys.argv[1]):
    if isinstance(step, dict):
        for name, text in step.items():
            pathlib.Path(name).write_text(text)
    elif isinstance(step, str):
        shutil.copytree("target", step, ignore=shutil.ignore_patterns("compiled", "run", "*.msgpack"))
    elif error := dbtRunner().invoke([*step, "--quiet"]).exception:
        raise error
"""


def dbt_executable():
    return program("dbt", ROOT / ".tools/dbt/bin")


def hours_ago(hours):
    """A time as DuckDB's TIMESTAMP has it. dbt goes by the real clock."""
    return datetime.now(UTC).replace(tzinfo=None) - timedelta(hours=hours)


class DbtProject:
    """The project `shop` in a folder, with the profile in it too. Its database is `shop.duckdb`."""

    def __init__(self, folder, files):
        """`files` are texts, or documents to write as YAML, by their paths."""
        self.folder = Path(folder)
        self.database = self.folder / "shop.duckdb"
        self.manifest = self.folder / "target/manifest.json"
        output = {"type": "duckdb", "path": str(self.database), "threads": 1}
        settings = {"name": "shop", "version": "1.0.0", "profile": "shop", "config-version": 2}
        base = {
            "dbt_project.yml": settings | {"flags": {"send_anonymous_usage_stats": False}},
            "profiles.yml": {"shop": {"target": "dev", "outputs": {"dev": output}}},
        }
        for name, content in (base | package_files() | files).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(
                content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
            )

    def load(self, tables):
        """Create tables in the schema `raw`, each from the SQL of its columns and its rows."""
        with duckdb.connect(self.database) as connection:
            connection.execute("CREATE SCHEMA IF NOT EXISTS raw")
            for name, (columns, rows) in tables.items():
                connection.execute(f"CREATE OR REPLACE TABLE raw.{name} ({columns})")
                if rows:
                    connection.executemany(f"INSERT INTO raw.{name} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def run(self, *steps):
        """Run dbt commands, each a list of words, in which tests may fail.

        A step may also be a mapping of files to write, or the name of a folder to copy the artifacts to.
        """
        python = Path(dbt_executable()).resolve().with_name("python")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("DBT_", "PYTHON"))}
        done = subprocess.run(
            [python, "-c", _DRIVER, json.dumps(steps)],
            cwd=self.folder,
            env=environment | ENVIRONMENT | {"DBT_PROFILES_DIR": str(self.folder), "SHOP_PASSWORD": "hunter2"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def read(self, name):
        return json.loads((self.folder / name).read_text())


def shop_tables():
    """The rows of the sources in SHOP, on which all of its tests pass."""
    orders = [
        (1, 1, "placed", "12.50", hours_ago(24 * 400), hours_ago(2)),
        (2, 2, "shipped", "20.00", hours_ago(30), hours_ago(2)),
        (3, 1, "shipped", "7.25", hours_ago(3), hours_ago(1)),
    ]
    columns = "id INT, customer_id INT, status TEXT, amount DECIMAL(10, 2), placed_at TIMESTAMP, loaded_at TIMESTAMP"
    customers = [(1, "one@example.com", "DE"), (2, None, "FR")]
    return {"orders": (columns, orders), "customers": ("id INT, email TEXT, country TEXT", customers)}


SHOP = {
    "seeds/countries.csv": "code,name\nDE,Germany\nFR,France\n",
    "models/stg_orders.sql": """select id as order_id, customer_id, status, amount, placed_at
from {{ source('raw', 'orders') }}""",
    "models/customers.sql": "select * from {{ source('raw', 'customers') }}",
    "models/int_orders.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('stg_orders') }}",
    "models/marts/orders.sql": """{{ config(materialized='table') }}
with known as (select * from {{ ref('int_orders') }})
select order_id, customer_id, status, amount, placed_at from known""",
    "models/marts/revenue.sql": """select cast(placed_at as date) as day, sum(amount) as revenue
from {{ ref('orders') }} group by 1""",
    "models/marts/order_counts.sql": "select status, count(*) as orders from {{ ref('orders') }} group by 1",
    "models/marts/prices_v1.sql": "select 1 as id, 100 as cents",
    "models/marts/prices_v2.sql": "select 1 as id, 'DE' as \"Country Code\", cast(1 as decimal(9, 2)) as price",
    "models/retired.sql": "{{ config(enabled=false) }} select 1 as id",
    "snapshots/customer_history.sql": """{% snapshot customer_history %}
{{ config(target_schema='history', unique_key='id', strategy='check', check_cols='all') }}
select id, country from {{ source('raw', 'customers') }}
{% endsnapshot %}""",
    "tests/no_free_orders.sql": "select * from {{ ref('orders') }} where amount = 0",
    "models/shop.yml": """
groups:
  - {name: finance, owner: {email: finance@example.com}, config: {meta: {slack: "#finance-data"}}}
sources:
  - name: raw
    tables:
      - name: orders
        config:
          loaded_at_field: loaded_at
          freshness: {warn_after: {count: 6, period: hour}, error_after: {count: 1, period: day}}
      - name: customers
seeds:
  - name: countries
    columns:
      - {name: code, data_tests: [unique]}
models:
  - name: int_orders
    columns:
      - {name: order_id, data_tests: [not_null]}
  - name: customers
    config: {meta: {owner: crm@example.com, tier: gold}}
    columns:
      - {name: id, data_tests: [unique]}
      - name: email
        description: Copied from postgresql://crm:hunter2@db.example.com/crm.
        config: {meta: {contains_pii: true}}
        data_tests:
          - dbt_utils.expression_is_true: {arguments: {expression: "<> '{{ env_var('SHOP_PASSWORD') }}'"}}
      - {name: phone, description: No longer in the table.}
  - name: orders
    description: One row for each order.
    config: {group: finance, event_time: placed_at, tags: [mart]}
    columns:
      - {name: order_id, description: The order's number., data_tests: [unique, not_null]}
      - name: customer_id
        data_tests:
          - relationships: {arguments: {to: ref('customers'), field: id}}
      - name: status
        data_tests:
          - accepted_values: {values: [placed, shipped]}
          - dbt_expectations.expect_column_to_exist
      - name: amount
        data_tests:
          - not_null: {config: {error_if: "> 1"}}
          - dbt_utils.accepted_range: {arguments: {min_value: 0}}
  - name: prices
    latest_version: 2
    config: {materialized: table, contract: {enforced: true}}
    columns:
      - {name: id, data_type: int, constraints: [{type: not_null}, {type: primary_key}]}
    versions:
      - v: 1
        deprecation_date: 2099-01-31
        columns:
          - include: all
          - {name: cents, data_type: int}
      - v: 2
        constraints:
          - {type: unique, columns: [id, price]}
        columns:
          - include: all
          - {name: Country Code, data_type: text, quote: true, data_tests: [not_null]}
          - {name: price, data_type: "decimal(9, 2)", constraints: [{type: check, expression: price > 0}]}
exposures:
  - {name: order_report, type: dashboard, depends_on: [ref('orders')], owner: {name: operations}}
  - {name: revenue_dashboard, type: dashboard, depends_on: [ref('revenue')], owner: {email: finance@example.com}}
""",
}
