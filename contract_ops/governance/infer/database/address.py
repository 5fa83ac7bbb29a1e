"""Turn a database's URL into a server entry, which holds no login."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from sqlalchemy import URL

from contract_ops.common.errors import SourceError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Server
from contract_ops.sources.databases.connecting import database_of_url
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.registry import ANY_DATABASE, POSTGRES, kind_of_url

_TAG = "infer"  # in place of a contract's id, in the server's log
_SERVER_NAME = "database"
_SEARCH_PATH = re.compile(r"search_path=\"?([^,\s\"]+)")
_LOGIN_NOTES = {
    "postgres": "PGUSER and PGPASSWORD, or ~/.pgpass",
    "mysql": "MYSQL_USER and MYSQL_PWD, or ~/.my.cnf",
    "trino": "TRINO_USER, with TRINO_PASSWORD or TRINO_ACCESS_TOKEN",
    "snowflake": "the SNOWFLAKE_* variables, or connections.toml",
    "bigquery": "Google's application default credentials",
    "databricks": "the DATABRICKS_* variables, or ~/.databrickscfg",
}


@dataclass(frozen=True)
class Address:
    """A database, the entry of `servers` that stands for it, and what else a monitor needs to reach it."""

    database: Database
    entry: dict[str, Any]
    login_note: str | None


def read_address(url: str, folder: Path, settings: Settings) -> Address:
    """Return the address of a URL, for contracts in a folder. Raises SourceError, which never quotes the URL."""
    kind = kind_of_url(url)
    if url.partition("?")[0].count("@") > 1 and kind.name != "SQLite":  # errors would show the password's end
        raise SourceError("the database's URL has more than one @; write one in a user's name or a password as %40")
    database = database_of_url(url, _TAG, settings, settings.sql_timeout)
    parsed = database.url()
    entry = {"server": _SERVER_NAME} | {key: value for key, value in _to_entry(parsed, folder).items() if value}
    if kind is POSTGRES:  # which takes its schema from an entry, and has no such parameter
        server = Server(name=_SERVER_NAME, type="postgres", settings=entry)
        without_schema = parsed.difference_update_query(["schema"]).render_as_string(hide_password=False)
        database = type(database)(replace(database.target, server=server, url=without_schema))
    if kind is ANY_DATABASE:
        return Address(database, entry, f"give the URL in the setting database_urls, under the name '{_SERVER_NAME}'")
    login = _LOGIN_NOTES.get(entry["type"])
    return Address(database, entry, login and f"the contracts hold no login; it is read from {login}")


def _to_entry(url: URL, folder: Path) -> dict[str, Any]:
    """Return the keys of a URL's server entry. Only parts that are known to hold no secret are copied."""
    options = {name: values[0] for name, values in url.normalized_query.items()}
    first, _, second = (url.database or "").partition("/")
    host = url.host or options.get("host")
    port = url.port or (int(options["port"]) if options.get("port", "").isdecimal() else None)
    match backend := url.get_backend_name():
        case "sqlite":
            return {"type": "custom", "format": "sqlite", "path": _path_from(folder, url.database)}
        case "postgresql" | "postgres":
            return _to_postgres_entry(url, options, host, port)
        case "mysql" | "mariadb":
            _require(url.database, "mysql://user@host/database")
            return {"type": "mysql", "host": host or "localhost", "port": port or 3306, "database": url.database}
        case "trino":
            _require(second, "trino://user@host:port/catalog/schema")
            host = f"https://{host}" if options.get("http_scheme") == "https" else host
            names = {"catalog": unquote_plus(first), "schema": unquote_plus(second)}
            return {"type": "trino", "host": host, "port": port or 8080, **names}
        case "snowflake":
            _require(second, "snowflake://user@account/database/schema")
            place = {"database": first, "schema": second, "warehouse": options.get("warehouse")}
            return {"type": "snowflake", **_locate_account(options, host, port), **place}
        case "bigquery":
            _require(host and first, "bigquery://project/dataset")
            return {"type": "bigquery", "project": host, "dataset": first}
        case "databricks":
            _require(options.get("catalog") and options.get("schema"), "databricks://host?catalog=NAME&schema=NAME")
            return {"type": "databricks", "host": host, "catalog": options["catalog"], "schema": options["schema"]}
    return {"type": "custom", "format": backend}  # its other parts may mean anything, and the settings will have them


def _locate_account(options: dict[str, str], host: str | None, port: int | None) -> dict[str, Any]:
    """Return a Snowflake account, which is the URL's host unless a parameter names it, and any host of its own."""
    if "account" in options:
        return {"account": options["account"], "host": host, "port": port}
    return {"account": host, "host": options.get("host"), "port": port}


def _to_postgres_entry(url: URL, options: dict[str, str], host: str | None, port: int | None) -> dict[str, Any]:
    """Return the keys of a PostgreSQL server's entry, with libpq's defaults for what the URL lacks."""
    database = url.database or options.get("dbname") or os.environ.get("PGDATABASE")
    _require(database, "postgresql://user@host/database")
    search_path = _SEARCH_PATH.search(options.get("options", ""))
    default_port = os.environ.get("PGPORT", "")
    return {
        "type": "postgres",
        "host": host or os.environ.get("PGHOST") or "localhost",
        "port": port or (int(default_port) if default_port.isdecimal() else 5432),
        "database": database,
        "schema": options.get("schema") or (search_path[1] if search_path else "public"),
    }


def _path_from(folder: Path, database: str | None) -> str:
    """Return a SQLite file's path. A relative one is made relative to the contracts' folder."""
    _require(database and database != ":memory:", "sqlite:///relative.db or sqlite:////absolute.db")
    path = Path(str(database).removeprefix("file:"))
    return (path if path.is_absolute() else Path(os.path.relpath(path.absolute(), folder.resolve()))).as_posix()


def _require(part: object, form: str) -> None:
    """Raise SourceError if a URL lacks a part."""
    if not part:
        raise SourceError(f"the URL does not say where the tables are; write it as {form}")
