"""Read the current snapshot of an Iceberg table, through its catalog or from its metadata file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.lakehouse.common import bucket_access_options, find_local_path, read_with_retry
from contract_ops.sources.locations import Location, server_setting
from contract_ops.sources.model import Source
from contract_ops.sources.retry import request_timeout
from contract_ops.sources.spool import TimeFilter, spool_selected

with require_extra("Iceberg", "iceberg"):
    from pyiceberg.catalog import Catalog, load_catalog
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
    from pyiceberg.expressions import AlwaysTrue, And, GreaterThanOrEqual, IsNull, LessThan, Or, Reference
    from pyiceberg.expressions.literals import literal
    from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
    from pyiceberg.table import StaticTable
    from pyiceberg.utils.config import Config

_SQLITE_SCHEME = "sqlite:///"
_HTTP_SCHEMES = ("http://", "https://")


def read_iceberg_catalog(source: Source, contract: Contract, table: Table, server: Server) -> None:
    """Add the selected rows of a table in the server's Iceberg catalog to the source."""
    shown_name = ".".join(filter(None, [server.settings.get("namespace"), table.physical_name]))
    source.origin = f"{shown_name} in the catalog {quote_value(server.settings['catalog'])}"

    def read() -> None:
        identifier = ".".join(filter(None, [server_setting(server, "namespace"), table.physical_name]))
        with _open_catalog(contract, server, source.context.timeout) as catalog:
            try:
                iceberg_table = catalog.load_table(identifier)
            except (NoSuchTableError, NoSuchNamespaceError):
                remedy = "check the server's 'namespace' and the object's 'physicalName'"
                raise SourceError(f"there is no table {source.origin}; {remedy}") from None
            _spool_snapshot(source, table, iceberg_table)

    read_with_retry(source, table, server, read)


def read_iceberg_files(source: Source, table: Table, location: Location, server: Server | None) -> None:
    """Add the selected rows of an Iceberg table that has no catalog to the source, given its metadata's location."""

    def read() -> None:
        properties = _storage_properties({}, source.context.timeout)
        if location.bucket:
            options = bucket_access_options(location, source.context.timeout)
            properties |= {f"s3.{name.replace('_', '-')}": value for name, value in options.items()}
        path = location.path if location.bucket else str(find_local_path(location))
        try:
            iceberg_table = StaticTable.from_metadata(path, properties)
        except FileNotFoundError:
            # The newest metadata file may be that of a commit that failed, so it is not guessed at.
            remedy = "name a .metadata.json file, or a folder with metadata/version-hint.text, or use its catalog"
            raise SourceError(f"there is no Iceberg table at {location.origin}; {remedy}") from None
        _spool_snapshot(source, table, iceberg_table)

    read_with_retry(source, table, server, read)


def _open_catalog(contract: Contract, server: Server, timeout: float) -> Catalog:
    """Open the catalog that a server entry names.

    PyIceberg's own configuration of that catalog wins, so that no contract can send its token elsewhere.
    """
    name = str(server_setting(server, "catalog"))
    url = str(server_setting(server, "catalogUrl"))
    configured: dict[str, Any] = dict(Config().get_catalog_config(name) or {})
    configured_url = str(configured.get("uri", ""))
    if configured_url.startswith(_HTTP_SCHEMES) and configured_url.rstrip("/") != url.rstrip("/"):
        raise SourceError(
            f"the server {quote_value(server.name)} gives another 'catalogUrl' than PyIceberg's configuration of "
            f"{quote_value(server.settings['catalog'])}; correct one"
        )
    if url.startswith(_SQLITE_SCHEME) and not configured_url:  # opening a file that is not there would make one
        origin = str(server.settings["catalogUrl"])
        database = Location(origin, url.removeprefix(_SQLITE_SCHEME), None, (contract.path.parent, Path()))
        url = f"{_SQLITE_SCHEME}{find_local_path(database)}"
    stated = {"uri": url, "warehouse": server_setting(server, "warehouse"), "init_catalog_tables": "false"}
    properties = {key: value for key, value in stated.items() if value}
    return load_catalog(name, **(properties | _storage_properties(configured, timeout) | configured))


def _storage_properties(configured: dict[str, Any], timeout: float) -> dict[str, str]:
    """Return PyIceberg's S3 properties for our timeouts and for the AWS variables that it does not read itself."""
    endpoint = configured.get("s3.endpoint") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    region = configured.get("client.region") or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    seconds = str(request_timeout(timeout))
    properties = {"s3.connect-timeout": seconds, "s3.request-timeout": seconds}
    if endpoint:  # with no region, PyIceberg would ask AWS for it, even about another store
        properties |= {"s3.endpoint": str(endpoint), "s3.region": region or "us-east-1"}
    return properties


def _spool_snapshot(source: Source, table: Table, iceberg_table: Any) -> None:
    """Spool the selected rows of the current snapshot, and record which snapshot and schema that was."""
    metadata = iceberg_table.metadata

    def scan(columns: list[str], time_filter: TimeFilter | None) -> Iterator[Any]:
        planned = iceberg_table.scan(_filter_expression(time_filter), tuple(columns))
        reader = ArrowScan(metadata, iceberg_table.io, planned.projection(), planned.row_filter)
        for task in planned.plan_files():  # given all the files, it would read them all into memory at once
            yield from reader.to_record_batches([task])

    schema = schema_to_pyarrow(iceberg_table.schema(), include_field_ids=False)
    spool_selected(source, table.physical_name, schema, scan)
    version = f"{metadata.table_uuid}:{metadata.current_snapshot_id}:{metadata.current_schema_id}"
    source.versions = {table.physical_name: version}


def _filter_expression(time_filter: TimeFilter | None) -> Any:
    """Return a time filter as a PyIceberg expression. A row without a time is not early."""
    if time_filter is None:
        return AlwaysTrue()
    column = Reference(time_filter.column)
    boundary = literal(time_filter.boundary.isoformat())
    floor = literal(time_filter.floor.isoformat())
    if time_filter.early:
        return And(GreaterThanOrEqual(term=column, value=floor), LessThan(term=column, value=boundary))
    return Or(LessThan(term=column, value=floor), GreaterThanOrEqual(term=column, value=boundary), IsNull(term=column))
