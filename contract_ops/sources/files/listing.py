"""List a table's files, on this machine or in a bucket, and hand them to the reader for their format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.duckdb_file import read_duckdb
from contract_ops.sources.files.content import Content
from contract_ops.sources.files.csv import read_csv
from contract_ops.sources.files.glob import (
    LAKEHOUSE_FORMATS,
    SUFFIXES_BY_FORMAT,
    WILDCARD,
    DeltaFolderError,
    find_files,
    format_from_suffix,
)
from contract_ops.sources.files.json import read_json
from contract_ops.sources.files.parquet import read_parquet
from contract_ops.sources.files.partition_pruning import PartitionPruner
from contract_ops.sources.files.text import file_content
from contract_ops.sources.locations import MASKED_PARTITION, Location, mask_private_partitions, server_setting
from contract_ops.sources.model import FileListing, Source, SourceFile


def locate_table(candidates: list[Location], table: Table, timeout: float) -> FileListing | Location:
    """List the files at the first location that has any. Raises SourceError if none has.

    For a Delta or Iceberg table, whose own log says which files count, its location is returned instead.
    """
    for location in candidates:
        if location.format in LAKEHOUSE_FORMATS:
            return location
        try:
            files = _find_files_at(location, [field.column for field in table.fields], timeout)
        except DeltaFolderError:
            if location.format is None and not WILDCARD.search(location.path):
                return replace(location, format="delta")
            raise SourceError(
                f"{location.origin} is a Delta table, whose files may hold deleted rows; name it with 'format: delta'"
            ) from None
        if files:
            return _make_listing(location, table, files)
    raise _no_files_error(candidates[-1])


def read_listing(source: Source, table: Table, listing: FileListing, server: Server | None) -> None:
    """Add the listed files to the source, leaving out early partitions where that is safe."""
    source.origin = listing.origin
    source.format = listing.format
    if listing.format != "duckdb":  # its rows may also be in its log, or be a view of other files
        # A label whose folder is masked may stand for other rows tomorrow.
        source.versions = {file.label: file.version for file in listing.files if MASKED_PARTITION not in file.label}
    if listing.format != "parquet":  # which is pruned by its footers
        pruner = PartitionPruner(source, table, listing.files)
        if pruned_count := len(listing.files) - len(pruner.kept_files):
            _read_files(source, table, listing, pruner.kept_files, server)
            if pruner.was_safe(source):
                source.origin += f" ({pluralize(pruned_count, 'file')} of earlier partitions not read)"
                source.has_uncounted_rows = True
                return
            source.discard_rows()
    _read_files(source, table, listing, listing.files, server)


def _find_files_at(location: Location, declared_columns: list[str], timeout: float) -> list[SourceFile]:
    """Return the local files or the objects in a bucket that a location matches."""
    if not location.bucket:
        return find_files(location.path, location.base_folders, location.format, declared_columns)
    from contract_ops.sources.s3.client import S3Client
    from contract_ops.sources.s3.keys import find_objects

    with S3Client(location.bucket, location.origin, timeout) as client:
        return find_objects(client, location.key, location.format, declared_columns)


def _make_listing(location: Location, table: Table, files: list[SourceFile]) -> FileListing:
    """Return the listing of a location's files, with private values masked in their labels."""
    files = [replace(file, label=mask_private_partitions(file.label, table)) for file in files]
    origin = f"{pluralize(len(files), 'file')} of {location.origin}" if len(files) > 1 else location.origin
    return FileListing(origin, location.format or _common_format(origin, files), tuple(files), location.bucket)


def _common_format(origin: str, files: list[SourceFile]) -> str:
    """Return the format that all the files' extensions show. Raises SourceError if they do not agree on one."""
    formats = {format_from_suffix(file.path) for file in files}
    if len(formats) > 1 or None in formats:
        known = join_limited((suffixes[0] for suffixes in SUFFIXES_BY_FORMAT.values()), len(SUFFIXES_BY_FORMAT))
        raise SourceError(f"the format of {origin} cannot be told; name files that all end in one of: {known}")
    return str(formats.pop())


def _no_files_error(location: Location) -> SourceError:
    """Return the error for a location that matches nothing. For a relative path it names the folders searched."""
    folders = dict.fromkeys(str(base.resolve()) for base in location.base_folders)
    where = "" if location.bucket or Path(location.origin).is_absolute() else f" in {' or '.join(folders)}"
    return SourceError(f"no file matches {location.origin}{where}; check the path, and that the data was delivered")


def _read_files(
    source: Source, table: Table, listing: FileListing, wanted: Sequence[SourceFile], server: Server | None
) -> None:
    """Fetch the wanted files if they are in a bucket, and read them with the reader for the listing's format."""
    files = list(wanted)
    if listing.bucket:
        from contract_ops.sources.s3.fetching import fetch_files

        files = fetch_files(source, table, listing.bucket, files)
    source.files = files
    match listing.format:
        case "parquet":
            with _name_other_content(files, Content.PARQUET):
                read_parquet(source, files)
        case "csv" | "excel":
            _read_tables(source, files, table.physical_name)
        case "json":
            read_json(source, files)
        case "avro":
            from contract_ops.sources.files.avro import read_avro

            with _name_other_content(files, Content.AVRO):
                read_avro(source, files)
        case _:
            for file in files:
                read_duckdb(source, file.path, server_setting(server, "schema"), table.physical_name)


def _read_tables(source: Source, files: list[SourceFile], object_name: str) -> None:
    """Read files that are named as CSV or as spreadsheets, each as what it is. Raises SourceError if all are empty."""
    text_files = []
    for file in files:
        match file_content(file):
            case Content.TEXT | Content.UNKNOWN:
                text_files.append(file)
            case Content.WORKBOOK:
                from contract_ops.sources.files.excel import read_workbook

                read_workbook(source, file, object_name)
            case Content.HTML if source.format == "excel":  # in place of a CSV file, it is a server's error page
                from contract_ops.sources.files.excel import read_web_page

                read_web_page(source, file)
            case other:
                raise other.error(file)
    read_csv(source, text_files)
    if not source.parts:
        raise SourceError(f"{source.origin} is empty, without even a header; check the job that writes it")


@contextmanager
def _name_other_content(files: list[SourceFile], expected: Content) -> Iterator[None]:
    """If the block cannot read the files because one is in another format, raise a SourceError that says which."""
    try:
        yield
    except (SourceError, duckdb.Error):
        for file in files:
            if file.fetched_columns is None and (content := file_content(file)) not in (expected, Content.UNKNOWN):
                raise content.error(file) from None
        raise
