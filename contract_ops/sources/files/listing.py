"""List a table's files, on this machine or in a bucket, and then read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.duckdb_file import read_duckdb
from contract_ops.sources.files.csv import read_csv
from contract_ops.sources.files.excel import read_excel
from contract_ops.sources.files.glob import (
    SUFFIXES,
    TABLE_FORMATS,
    WILDCARD,
    DeltaFolderError,
    find_files,
    format_from_suffix,
    mask_secret_partitions,
)
from contract_ops.sources.files.json import read_json
from contract_ops.sources.files.parquet import read_parquet
from contract_ops.sources.files.partition_pruning import PartitionPruner
from contract_ops.sources.locations import Location, secret_columns, server_setting
from contract_ops.sources.model import FileListing, Source, SourceFile


def locate_table(candidates: list[Location], table: Table) -> FileListing | Location:
    """The files of the first place that has any, or the place of a table whose own log says which files count."""
    for place in candidates:
        if place.format in TABLE_FORMATS:
            return place
        try:
            files = _files_at(place, [field.column for field in table.fields])
        except DeltaFolderError:
            if place.format is None and not WILDCARD.search(place.path):
                return replace(place, format="delta")
            raise SourceError(
                f"{place.origin} is a Delta table, whose files may hold deleted rows; name it with 'format: delta'"
            ) from None
        if files:
            secrets = secret_columns(table)
            files = [replace(file, label=mask_secret_partitions(file.label, secrets)) for file in files]
            origin = f"{pluralize(len(files), 'file')} of {place.origin}" if len(files) > 1 else place.origin
            return FileListing(origin, place.format or _format_shown(origin, files), tuple(files), place.bucket)
    folders = dict.fromkeys(str(base.resolve()) for base in place.base_folders)
    where = "" if place.bucket or Path(place.origin).is_absolute() else f" in {' or '.join(folders)}"
    raise SourceError(f"no file matches {place.origin}{where}; check the path, and that the data was delivered")


def _files_at(place: Location, declared: list[str]) -> list[SourceFile]:
    if not place.bucket:
        return find_files(place.path, place.base_folders, place.format, declared)
    from contract_ops.sources.s3.client import S3Client
    from contract_ops.sources.s3.keys import find_objects

    with S3Client(place.bucket, place.origin) as client:
        return find_objects(client, place.key, place.format, declared)


def _format_shown(origin: str, files: list[SourceFile]) -> str:
    forms = {format_from_suffix(file.path) for file in files}
    if len(forms) > 1 or None in forms:
        known = join_limited((suffixes[0] for suffixes in SUFFIXES.values()), len(SUFFIXES))
        raise SourceError(f"the format of {origin} cannot be told; name files that all end in one of: {known}")
    return str(forms.pop())


def read_listing(source: Source, table: Table, listing: FileListing, server: Server | None) -> None:
    source.origin, source.format = listing.origin, listing.format
    if listing.format != "duckdb":  # its rows may also be in its log, or be a view of other files
        # A label whose folder is masked may stand for other rows tomorrow.
        source.versions = {file.label: file.version for file in listing.files if "=*/" not in file.label}
    if listing.format != "parquet":
        pruning = PartitionPruner(source, table, listing.files)
        if left_out := len(listing.files) - len(pruning.kept):
            _read(source, table, listing, pruning.kept, server)
            if pruning.was_sound(source):
                source.origin += f" ({pluralize(left_out, 'file')} of earlier partitions not read)"
                return
            source.discard_rows()
    _read(source, table, listing, listing.files, server)


def _read(
    source: Source, table: Table, listing: FileListing, wanted: Sequence[SourceFile], server: Server | None
) -> None:
    files = list(wanted)
    if listing.bucket:
        from contract_ops.sources.s3.fetching import fetch_files

        files = fetch_files(source, table, listing.bucket, files)
    source.files = files
    match listing.format:
        case "parquet":
            read_parquet(source, files)
        case "csv":
            read_csv(source, files)
        case "json":
            read_json(source, files)
        case "excel":
            read_excel(source, files, table.physical_name)
        case "avro":
            from contract_ops.sources.files.avro import read_avro

            read_avro(source, files)
        case _:
            for file in files:
                read_duckdb(source, file.path, server_setting(server, "schema"), table.physical_name)
