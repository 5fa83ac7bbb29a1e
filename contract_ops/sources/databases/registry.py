"""Say which module reads a server or a URL. Nothing here imports SQLAlchemy or a driver."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Server

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings
    from contract_ops.sources.databases.database import Database

PLUGIN_GROUP = "contract_ops.sources"
OTHER_SERVER_TYPES = ("duckdb", "iceberg", "kafka", "local", "s3")  # built in, but not read with SQL over a connection


@dataclass(frozen=True)
class DatabaseKind:
    """A kind of server, and where its `Database` class is."""

    name: str  # as messages spell it
    target: str  # `module:Class`, within this package
    extra: str  # of contract-ops, which installs the driver
    packages: tuple[str, ...]  # the modules that the extra provides
    schemes: tuple[str, ...] = ()  # of its SQLAlchemy URLs, without the driver's name
    hashes_rows: bool = True  # whether its class has a `row_hash_sql`

    def load(self) -> type[Database]:
        """Import the kind's class. Raises SourceError if its extra is not installed."""
        self.require_packages()
        with require_extra(self.name, self.extra):
            database_class: type[Database] = resolve_name(f"{__package__}.{self.target}")
        return database_class

    def require_packages(self) -> None:
        """Raise SourceError, with the command that installs them, unless the kind's packages are installed."""
        with require_extra(self.name, self.extra):
            if not all(map(find_spec, self.packages)):
                raise ImportError


POSTGRES = DatabaseKind(
    "PostgreSQL", "postgres.database:Postgres", "postgres", ("adbc_driver_postgresql",), ("postgresql", "postgres")
)
ANY_DATABASE = DatabaseKind("SQLAlchemy", "database:Database", "sqlite", ("sqlalchemy",), hashes_rows=False)
# By the server's `type`, or by the `format` of a `custom` server.
KINDS = {
    "postgres": POSTGRES,
    "postgresql": POSTGRES,
    "mysql": DatabaseKind("MySQL", "mysql:MySql", "mysql", ("sqlalchemy", "pymysql"), ("mysql", "mariadb")),
    "sqlite": DatabaseKind("SQLite", "sqlite:Sqlite", "sqlite", ("sqlalchemy",), ("sqlite",)),
    "trino": DatabaseKind("Trino", "trino:Trino", "trino", ("sqlalchemy", "trino"), ("trino",)),
    "snowflake": DatabaseKind(
        "Snowflake", "snowflake:Snowflake", "snowflake", ("snowflake.sqlalchemy",), ("snowflake",)
    ),
    "bigquery": DatabaseKind("BigQuery", "bigquery:BigQuery", "bigquery", ("sqlalchemy_bigquery",), ("bigquery",)),
    "databricks": DatabaseKind(
        "Databricks",
        "databricks:Databricks",
        "databricks",
        ("databricks.sqlalchemy", "databricks.sdk"),
        ("databricks",),
    ),
}


def type_name(server: Server) -> str:
    """Return the name by which a server's reader is known. ODCS's list of types is closed, so `custom` has a format."""
    return str(server.settings.get("format", "custom")) if server.type == "custom" else server.type


def find_kind(contract: Contract, server: Server, settings: Settings) -> DatabaseKind | None:
    """Return the kind of database that a server is read as, or None if it is not read as one.

    A URL in the settings goes first, then an installed plug-in, and then the module for the server's type.
    """
    own_kind = KINDS.get(type_name(server))
    if own_kind is POSTGRES:
        return own_kind
    if url := find_url(contract, server, settings):
        kind = kind_of_url(url)
        return ANY_DATABASE if kind is POSTGRES else kind  # Redshift speaks its protocol, but lacks its functions
    return own_kind if own_kind and not has_plugin(server) else None


def find_url(contract: Contract, server: Server, settings: Settings) -> str | None:
    """Return the URL that the setting `database_urls` gives for a server, if it gives one.

    Many contracts call their server `prod`, so a bare name does not send one kind of server to another kind's URL.
    """
    own_kind = KINDS.get(type_name(server))
    if server.type in OTHER_SERVER_TYPES or own_kind is POSTGRES:
        return None
    if qualified := settings.database_urls.get(f"{contract.id}/{server.name}"):
        return qualified.get_secret_value()
    if (bare := settings.database_urls.get(server.name)) and not has_plugin(server):
        url = bare.get_secret_value()
        return url if own_kind in (None, kind_of_url(url)) else None
    return None


def kind_of_url(url: str) -> DatabaseKind:
    """Return the kind of database that a SQLAlchemy URL names."""
    scheme = re.split("[+:]", url)[0].lower()
    return next((kind for kind in KINDS.values() if scheme in kind.schemes), ANY_DATABASE)


def has_plugin(server: Server) -> bool:
    """Return whether an installed package reads servers of this type."""
    from importlib.metadata import entry_points

    return type_name(server) in entry_points(group=PLUGIN_GROUP).names


def unreadable_reason(contract: Contract, server: Server, settings: Settings) -> str | None:
    """Return why nothing that is installed can read a server, with the remedy, or None if something can."""
    if kind := find_kind(contract, server, settings):
        try:
            kind.require_packages()
        except SourceError as error:
            return f"the server {quote_value(server.name)} cannot be read: {error}"
    elif server.type not in OTHER_SERVER_TYPES and not has_plugin(server):
        return describe_unknown_type(server)
    return None


def describe_unknown_type(server: Server) -> str:
    """Return the message for a server that neither a module nor a plug-in reads."""
    from importlib.metadata import entry_points

    types = ", ".join(sorted({*OTHER_SERVER_TYPES, *KINDS, *entry_points(group=PLUGIN_GROUP).names} - {"postgresql"}))
    return (
        f"the server {quote_value(server.name)} is of type {quote_value(type_name(server))}, which cannot be read; "
        "give its SQLAlchemy URL in the setting database_urls, install a source plug-in for it, pass --data, "
        f"or use one of: {types}"
    )
