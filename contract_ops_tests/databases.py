"""An empty database on each kind of SQL server, behind one interface."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pytest

from contract_ops_tests.warehouses import new_name


class SqlDatabase:
    """A subclass takes pytest's `request`, sets `entry` and the environment, and has `execute(statement)`."""

    group = "conformance"  # of xdist, so that one worker starts the server
    summarises = True  # whether the server counts, hashes and compares rows
    quote_mark = '"'
    types: ClassVar = {}  # by the name of an Arrow type, where the server's is not the usual one
    _USUAL_TYPES: ClassVar = {
        "int16": "SMALLINT",
        "int32": "INTEGER",
        "int64": "BIGINT",
        "float": "REAL",
        "double": "DOUBLE PRECISION",
        "bool": "BOOLEAN",
        "string": "VARCHAR",
        "date32[day]": "DATE",
        "time64[us]": "TIME(6)",
        "timestamp[us]": "TIMESTAMP(6)",
        "timestamp[us, tz=UTC]": "TIMESTAMP(6) WITH TIME ZONE",
    }

    @property
    def servers(self):
        return [{"server": "db", **self.entry}]

    def quote(self, name):
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    def table(self, name):
        """As SQL."""
        return self.quote(name)

    def type_of(self, arrow_type):
        if pa.types.is_decimal(arrow_type):
            return f"DECIMAL({arrow_type.precision}, {arrow_type.scale})"
        return (self._USUAL_TYPES | self.types)[str(arrow_type)]

    def literal(self, value):
        if value is None:
            return "NULL"
        if isinstance(value, date | time):
            return f"{'TIMESTAMP' if isinstance(value, datetime) else type(value).__name__.upper()} '{value}'"
        return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)

    def store(self, tables):
        """Create or replace some tables, from Arrow."""
        for name, rows in tables.items():
            columns = ", ".join(f"{self.quote(column.name)} {self.type_of(column.type)}" for column in rows.schema)
            self.execute(f"DROP TABLE IF EXISTS {self.table(name)}")
            self.execute(f"CREATE TABLE {self.table(name)} ({columns})")
            self.insert(name, [row.values() for row in rows.to_pylist()])
        return self

    def insert(self, name, rows):
        if values := ", ".join(f"({', '.join(map(self.literal, row))})" for row in rows):
            self.execute(f"INSERT INTO {self.table(name)} VALUES {values}")


class PostgresDatabase(SqlDatabase):
    group = "postgres"

    def __init__(self, request):
        request.getfixturevalue("monkeypatch").setenv("PGUSER", "postgres")
        self.server, self.name = request.getfixturevalue("postgres"), new_name()
        address = {"host": "127.0.0.1", "port": self.server.port, "database": "postgres"}
        self.entry = {"type": "postgres", **address, "schema": self.name}
        self.server.execute(f"CREATE SCHEMA {self.name}")

    def literal(self, value):
        return f"'{value}'" if isinstance(value, date | time) else super().literal(value)

    def execute(self, statement):
        self.server.execute(f"SET search_path = {self.name}; SET TimeZone = 'UTC'; {statement}")


class MariaDatabase(SqlDatabase):
    group = "mariadb"
    quote_mark = "`"
    types: ClassVar = {
        "float": "FLOAT",
        "string": "VARCHAR(200)",
        "timestamp[us]": "DATETIME(6)",
        "timestamp[us, tz=UTC]": "DATETIME(6)",  # as its TIMESTAMP ends in 2038
    }

    def __init__(self, request):
        request.getfixturevalue("monkeypatch").setenv("MYSQL_USER", "root")
        request.getfixturevalue("monkeypatch").setenv("HOME", str(Path.cwd()))
        self.server = request.getfixturevalue("mariadb")
        self.name = self.server.new_database()
        self.entry = {"type": "mysql", "host": "127.0.0.1", "port": self.server.port, "database": self.name}

    def literal(self, value):
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        return super().literal(value).replace("\\", "\\\\")

    def execute(self, statement):
        return self.server.execute(statement, self.name)


class SqliteDatabase(SqlDatabase):
    types: ClassVar = {"timestamp[us, tz=UTC]": "DATETIME"}

    def __init__(self, request=None):
        self.entry = {"type": "custom", "format": "sqlite", "path": "shop.db"}
        self.execute("PRAGMA journal_mode = WAL")

    def literal(self, value):
        return f"'{value}'" if isinstance(value, date | time) else super().literal(value)

    def execute(self, statement):
        with closing(sqlite3.connect("shop.db")) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {statement}")


class DatabaseAtUrl(PostgresDatabase):
    """A type of server that has no module, read through SQLAlchemy's dialect alone."""

    summarises = False

    def __init__(self, request):
        super().__init__(request)
        self.entry["type"] = "cloudsql"
        urls = dict.fromkeys(("db", "prod"), self.server.url().replace("postgresql:", "postgresql+psycopg:"))
        request.getfixturevalue("monkeypatch").setenv("CONTRACT_OPS_DATABASE_URLS", json.dumps(urls))


class Warehouse(SqlDatabase):
    """A schema of its own on the server that the fixture called `group` starts."""

    def __init__(self, request):
        self.server = request.getfixturevalue(self.group)
        self.entry = self.server.new_schema()

    def table(self, name):
        return f"{self.entry['schema']}.{self.quote(name)}"

    def execute(self, statement):
        return self.server.execute(statement)


class TrinoDatabase(Warehouse):
    group = "trino"

    def literal(self, value):
        return f"DOUBLE '{value}'" if isinstance(value, float) else super().literal(value)

    def execute(self, statement):
        """The memory connector cannot change rows, so this rewrites the table for a simple UPDATE or DELETE."""
        change = re.fullmatch(r"(?:UPDATE (\S+) SET (\w+) = (.+)|DELETE FROM (\S+)) WHERE (.+)", statement)
        if change is None:
            return self.server.execute(statement)
        table, column, value, where = change[1] or change[4], change[2], change[3], change[5]
        names = [self.quote(row[0]) for row in self.execute(f"DESCRIBE {table}")]
        values = [f"IF({where}, {value}, {name}) {name}" if name == f'"{column}"' else name for name in names]
        rows = f"SELECT {', '.join(values)} FROM {table}" + (
            "" if column else f" WHERE ({where}) IS DISTINCT FROM TRUE"
        )
        self.execute(f"CREATE TABLE {self.table('changed')} AS {rows}")
        self.execute(f"DROP TABLE {table}")
        return self.execute(f"ALTER TABLE {self.table('changed')} RENAME TO {table}")


class SnowflakeDatabase(Warehouse):
    """A plain name is stored in upper case, as when it is written without quotes."""

    group = "snowflake"
    types: ClassVar = {"timestamp[us]": "TIMESTAMP_NTZ", "timestamp[us, tz=UTC]": "TIMESTAMP_TZ", "time64[us]": "TIME"}

    def quote(self, name):
        return super().quote(name.upper() if re.fullmatch("[a-z_]+", name) else name)

    def literal(self, value):
        return f"'{value}'" if isinstance(value, date | time | float) else super().literal(value)


class BigQueryDatabase(Warehouse):
    group = "bigquery"
    quote_mark = "`"
    types: ClassVar = {
        **dict.fromkeys(("int16", "int32", "int64"), "INT64"),
        "double": "FLOAT64",
        "bool": "BOOL",
        "string": "STRING",
        "time64[us]": "TIME",
        "timestamp[us]": "DATETIME",
        "timestamp[us, tz=UTC]": "TIMESTAMP",
    }

    def table(self, name):
        return f"{self.entry['dataset']}.{self.quote(name)}"

    def literal(self, value):
        if isinstance(value, datetime) and not value.tzinfo:
            return f"DATETIME '{value}'"
        if isinstance(value, float | Decimal):
            return f"CAST('{value}' AS {'FLOAT64' if isinstance(value, float) else 'NUMERIC(38, 9)'})"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else super().literal(value)

    def store(self, tables):
        """Through the API, as the emulator forgets the sizes of the types in a CREATE TABLE."""
        from google.cloud.bigquery import SchemaField, Table

        def describe(column):
            if pa.types.is_decimal(column.type):
                return SchemaField(column.name, "NUMERIC", precision=column.type.precision, scale=column.type.scale)
            return SchemaField(column.name, self.type_of(column.type))

        for name, rows in tables.items():
            table = Table(f"{self.entry['project']}.{self.entry['dataset']}.{name}", list(map(describe, rows.schema)))
            self.server.client.delete_table(table, not_found_ok=True)
            self.server.client.create_table(table)
            self.insert(name, [row.values() for row in rows.to_pylist()])
        return self


DATABASES = {"postgres": PostgresDatabase, "mariadb": MariaDatabase, "sqlite": SqliteDatabase, "url": DatabaseAtUrl}
DATABASES |= {"trino": TrinoDatabase, "snowflake": SnowflakeDatabase, "bigquery": BigQueryDatabase}


def on_databases(*names):
    """Run a test once for each kind of server, which it gets as the fixture `database`."""
    cases = [pytest.param(name, marks=pytest.mark.xdist_group(DATABASES[name].group)) for name in names]
    return pytest.mark.parametrize("database", cases, indirect=True)
