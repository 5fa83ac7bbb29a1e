"""Put Arrow tables into each kind of source. Each function gives the server entry that finds them."""

import re
import sys
import tomllib
from pathlib import Path

import pyarrow as pa

from contract_ops_tests.building import ROOT, text


def delta(tables, folder="delta", **options):
    from deltalake import write_deltalake

    for name, rows in tables.items():
        write_deltalake(f"{folder}/{name}", rows, **options)
    return {"type": "local", "path": folder + "/{object}", "format": "delta"}


def iceberg_catalog(s3=None):
    from pyiceberg.catalog.sql import SqlCatalog

    place = {"warehouse": Path("warehouse").absolute().as_uri()}
    if s3:
        place = {"warehouse": s3.new_folder(), "s3.endpoint": s3.endpoint, "s3.region": s3.REGION}
        place |= {"s3.access-key-id": s3.KEY, "s3.secret-access-key": s3.SECRET}
    catalog = SqlCatalog("lake", uri=f"sqlite:///{Path('catalog.db').absolute()}", **place)
    catalog.create_namespace_if_not_exists("shop")
    return catalog


def iceberg(tables, catalog):
    for name, rows in tables.items():
        catalog.create_table(f"shop.{name}", rows.schema).append(rows)
    return {"type": "iceberg", "catalog": "lake", "catalogUrl": "sqlite:///catalog.db", "namespace": "shop"}


def postgres(tables, server):
    from adbc_driver_postgresql import dbapi

    database = server.new_database()
    with dbapi.connect(server.url(database), autocommit=True) as connection, connection.cursor() as cursor:
        for name, rows in tables.items():
            cursor.adbc_ingest(name, rows)
    return {"type": "postgres", "host": "127.0.0.1", "port": server.port, "database": database, "schema": "public"}


def install(monkeypatch, name, target, code):
    """A package with one source, as pip would leave it."""
    module = target.partition(":")[0]
    text(f"site/{module}.py", code)
    text(f"site/{module}-1.dist-info/METADATA", f"Name: {module}\nVersion: 1\n")
    text(f"site/{module}-1.dist-info/entry_points.txt", f"[contract_ops.sources]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(Path("site").absolute())
    sys.modules.pop(module, None)


def documented_plugin(tables, monkeypatch):
    """The example in the manual, as it stands there."""
    import yaml

    section = (ROOT / "docs/guides/remote-sources.md").read_text().partition("## Your own source")[2]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    ((name, target),) = tomllib.loads(blocks["toml"])["project"]["entry-points"]["contract_ops.sources"].items()
    install(monkeypatch, name, target, blocks["python"])
    for table, rows in tables.items():
        with pa.ipc.new_file(f"{table}.feather", rows.schema) as file:
            file.write_table(rows, max_chunksize=100)
    return yaml.safe_load(blocks["yaml"])["servers"][0] | {"path": "."}
