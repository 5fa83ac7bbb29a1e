"""Start a warehouse emulator on loopback: `python emulate.py NAME PORT`, with the Python of the emulator's environment.

Both are DuckDB underneath, which must not download extensions.
"""

import sys

import duckdb

_connect = duckdb.connect


def connect_offline(*arguments, config=None, **options):
    return _connect(*arguments, config={**(config or {}), "autoinstall_known_extensions": False}, **options)


def fakesnow(port):
    import uvicorn

    uvicorn.run("fakesnow.server:app", host="127.0.0.1", port=int(port), log_level="warning")


def bqemulator(port):
    from bqemulator.cli import main
    from bqemulator.storage.engine import DuckDBEngine

    DuckDBEngine._load_spatial = DuckDBEngine._load_format_extensions = lambda _: None
    hosts = ["--rest-host=127.0.0.1", "--grpc-host=127.0.0.1"]
    main(["start", "--ephemeral", *hosts, f"--rest-port={port}", "--grpc-port=0", "--log-level=warning"])


if __name__ == "__main__":
    duckdb.connect = connect_offline
    {"fakesnow": fakesnow, "bqemulator": bqemulator}[sys.argv[1]](sys.argv[2])
