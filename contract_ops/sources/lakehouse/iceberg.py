"""Read the current snapshot of an Iceberg table, through its catalog or from its metadata file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.lakehouse.common import bucket_access, local_path, read_with_retry
from contract_ops.sources.locations import Location, server_setting
from contract_ops.sources.model import Source
from contract_ops.sources.retry import longest_wait
from contract_ops.sources.spool import TimeFilter, spool_selected

with require_extra("Iceberg", "iceberg"):
    from pyiceberg.catalog import Catalog, load_catalog
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
    from pyiceberg.expressions import AlwaysTrue, GreaterThanOrEqual, IsNull, LessThan, Or, Reference
    from pyiceberg.expressions.literals import literal
    from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
    from pyiceberg.table import StaticTable
    from pyiceberg.utils.config import Config

_SQLITE = "sqlite:///"
_WEB = ("http://", "https://")


def read_iceberg(source: Source, contract: Contract, table: Table, server: Server) -> None:
    name = ".".join(filter(None, [server.settings.get("namespace"), table.physical_name]))
    source.origin = f"{name} in the catalog {quote_value(server.settings['catalog'])}"

    def read() -> None:
        identifier = ".".join(filter(None, [server_setting(server, "namespace"), table.physical_name]))
        with _catalog(contract, server) as catalog:
            try:
                found = catalog.load_table(identifier)
            except (NoSuchTableError, NoSuchNamespaceError):
                remedy = "check the server's 'namespace' and the object's 'physicalName'"
                raise SourceError(f"there is no table {source.origin}; {remedy}") from None
            _spool(source, table, found)

    read_with_retry(source, table, server, read)


def read_iceberg_files(source: Source, table: Table, place: Location, server: Server | None) -> None:
    def read() -> None:
        location, properties = place.path, _storage({})
        if place.bucket:
            properties |= {f"s3.{name.replace('_', '-')}": value for name, value in bucket_access(place).items()}
        else:
            location = str(local_path(place))
        try:
            found = StaticTable.from_metadata(location, properties)
        except FileNotFoundError:
            # The newest metadata file may be that of a commit that failed, so it is not guessed at.
            remedy = "name a .metadata.json file, or a folder with metadata/version-hint.text, or use its catalog"
            raise SourceError(f"there is no Iceberg table at {place.origin}; {remedy}") from None
        _spool(source, table, found)

    read_with_retry(source, table, server, read)


def _catalog(contract: Contract, server: Server) -> Catalog:
    """What PyIceberg's own configuration says of a catalog wins, so that no contract can send its token elsewhere."""
    name, url = str(server_setting(server, "catalog")), str(server_setting(server, "catalogUrl"))
    configured: dict[str, Any] = dict(Config().get_catalog_config(name) or {})
    own_url = str(configured.get("uri", ""))
    if own_url.startswith(_WEB) and own_url.rstrip("/") != url.rstrip("/"):
        raise SourceError(
            f"the server {quote_value(server.name)} gives another 'catalogUrl' than PyIceberg's configuration of "
            f"{quote_value(server.settings['catalog'])}; correct one"
        )
    if url.startswith(_SQLITE) and not own_url:  # opening a file that is not there would make one
        place = Location(
            str(server.settings["catalogUrl"]), url.removeprefix(_SQLITE), None, (contract.path.parent, Path())
        )
        url = f"{_SQLITE}{local_path(place)}"
    stated = {"uri": url, "warehouse": server_setting(server, "warehouse"), "init_catalog_tables": "false"}
    return load_catalog(
        name, **{key: value for key, value in stated.items() if value} | _storage(configured) | configured
    )


def _storage(configured: dict[str, Any]) -> dict[str, str]:
    """The AWS variables that PyIceberg does not read. With no region it would ask AWS, even about another store."""
    endpoint = configured.get("s3.endpoint") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    region = configured.get("client.region") or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    wait = str(longest_wait())
    other_store = {"s3.endpoint": str(endpoint), "s3.region": region or "us-east-1"} if endpoint else {}
    return other_store | {"s3.connect-timeout": wait, "s3.request-timeout": wait}


def _spool(source: Source, table: Table, found: Any) -> None:
    def scan(columns: list[str], cut: TimeFilter | None) -> Iterator[Any]:
        planned = found.scan(_filter(cut), tuple(columns))
        reader = ArrowScan(found.metadata, found.io, planned.projection(), planned.row_filter)
        for task in planned.plan_files():  # given them all, it would read them all into memory at once
            yield from reader.to_record_batches([task])

    spool_selected(source, table.physical_name, schema_to_pyarrow(found.schema(), include_field_ids=False), scan)
    metadata = found.metadata
    source.versions = {
        table.physical_name: f"{metadata.table_uuid}:{metadata.current_snapshot_id}:{metadata.current_schema_id}"
    }


def _filter(cut: TimeFilter | None) -> Any:
    if cut is None:
        return AlwaysTrue()
    term, edge = Reference(cut.column), literal(cut.boundary.isoformat())
    return (
        LessThan(term=term, value=edge)
        if cut.early
        else Or(GreaterThanOrEqual(term=term, value=edge), IsNull(term=term))
    )
