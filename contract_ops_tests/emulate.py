"""Start a warehouse emulator on loopback: `python emulate.py NAME PORT...`, with the Python of its environment.

Both are DuckDB underneath, which must not download extensions.
Each has one answer completed, as the real service gives it.
"""

import sys
from importlib import import_module

import duckdb

_connect = duckdb.connect


def connect_offline(*arguments, config=None, **options):
    return _connect(*arguments, config={**(config or {}), "autoinstall_known_extensions": False}, **options)


def fakesnow(port):
    import uvicorn

    server = import_module("fakesnow.server")  # the package has a function of that name

    respond = server.JSONResponse

    def with_session(content, **options):
        """Add what Snowflake's answer to a login has, and version 5 of the connector requires."""
        if "token" in (content.get("data") or {}):
            lifetimes = {"validityInSeconds": 3600, "masterValidityInSeconds": 14400}
            content["data"] |= {"masterToken": content["data"]["token"], "sessionId": 1, **lifetimes}
        return respond(content, **options)

    server.JSONResponse = with_session
    uvicorn.run(server.app, host="127.0.0.1", port=int(port), log_level="warning")


def bqemulator(port, grpc_port):
    from bqemulator.api.routes import tables
    from bqemulator.cli import main
    from bqemulator.storage.engine import DuckDBEngine

    parse, describe = tables._parse_schema_fields, tables._field_to_rest

    def parse_with_sizes(fields):
        """BigQuery keeps the size of a `NUMERIC(12, 2)`, and the emulator would drop it."""
        sizes = ({name: int(field[name]) for name in ("precision", "scale") if name in field} for field in fields)
        return tuple(parsed.model_copy(update=size) for parsed, size in zip(parse(fields), sizes, strict=True))

    def describe_with_sizes(field):
        sizes = {"precision": str(field.precision), "scale": str(field.scale)} if field.precision else {}
        return describe(field) | sizes

    tables._parse_schema_fields, tables._field_to_rest = parse_with_sizes, describe_with_sizes
    DuckDBEngine._load_spatial = DuckDBEngine._load_format_extensions = lambda _: None
    hosts = ["--rest-host=127.0.0.1", "--grpc-host=127.0.0.1"]
    main(["start", "--ephemeral", *hosts, f"--rest-port={port}", f"--grpc-port={grpc_port}", "--log-level=warning"])


if __name__ == "__main__":
    duckdb.connect = connect_offline
    {"fakesnow": fakesnow, "bqemulator": bqemulator}[sys.argv[1]](*sys.argv[2:])
