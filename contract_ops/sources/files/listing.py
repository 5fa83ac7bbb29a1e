"""List a table's files, on this machine or in a bucket, and then read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import counted, listed
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.duckdb_file import read_duckdb
from contract_ops.sources.files.csv import read_csv
from contract_ops.sources.files.excel import read_excel
from contract_ops.sources.files.glob import (
    SUFFIXES,
    TABLE_FORMATS,
    WILDCARD,
    DeltaFolder,
    find_files,
    format_of,
    masked,
)
from contract_ops.sources.files.json import read_json
from contract_ops.sources.files.parquet import read_parquet
from contract_ops.sources.files.partition_pruning import Pruning
from contract_ops.sources.locations import Place, secret_columns, setting
from contract_ops.sources.model import File, Listing, Source


def survey(candidates: list[Place], table: Table) -> Listing | Place:
    """The files of the first place that has any, or the place of a table whose own log says which files count."""
    for place in candidates:
        if place.format in TABLE_FORMATS:
            return place
        try:
            files = _files_at(place, [field.column for field in table.fields])
        except DeltaFolder:
            if place.format is None and not WILDCARD.search(place.path):
                return replace(place, format="delta")
            raise SourceError(
                f"{place.origin} is a Delta table, whose files may hold deleted rows; name it with 'format: delta'"
            ) from None
        if files:
            secrets = secret_columns(table)
            files = [replace(file, label=masked(file.label, secrets)) for file in files]
            origin = f"{counted(len(files), 'file')} of {place.origin}" if len(files) > 1 else place.origin
            return Listing(origin, place.format or _format_shown(origin, files), tuple(files), place.bucket)
    folders = dict.fromkeys(str(base.resolve()) for base in place.bases)
    where = "" if place.bucket or Path(place.origin).is_absolute() else f" in {' or '.join(folders)}"
    raise SourceError(f"no file matches {place.origin}{where}; check the path, and that the data was delivered")


def _files_at(place: Place, declared: list[str]) -> list[File]:
    if not place.bucket:
        return find_files(place.path, place.bases, place.format, declared)
    from contract_ops.sources.s3.client import Client
    from contract_ops.sources.s3.keys import find_objects

    with Client(place.bucket, place.origin) as client:
        return find_objects(client, place.key, place.format, declared)


def _format_shown(origin: str, files: list[File]) -> str:
    forms = {format_of(file.path) for file in files}
    if len(forms) > 1 or None in forms:
        known = listed((suffixes[0] for suffixes in SUFFIXES.values()), len(SUFFIXES))
        raise SourceError(f"the format of {origin} cannot be told; name files that all end in one of: {known}")
    return str(forms.pop())


def read_listing(source: Source, table: Table, listing: Listing, server: Server | None) -> None:
    source.origin, source.format = listing.origin, listing.format
    if listing.format != "duckdb":  # its rows may also be in its log, or be a view of other files
        # A label whose folder is masked may stand for other rows tomorrow.
        source.stamps = {file.label: file.stamp for file in listing.files if "=*/" not in file.label}
    if listing.format != "parquet":
        pruning = Pruning(source, table, listing.files)
        if left_out := len(listing.files) - len(pruning.kept):
            _read(source, table, listing, pruning.kept, server)
            if pruning.was_sound(source):
                source.origin += f" ({counted(left_out, 'file')} of earlier partitions not read)"
                return
            source.forget_rows()
    _read(source, table, listing, listing.files, server)


def _read(source: Source, table: Table, listing: Listing, wanted: Sequence[File], server: Server | None) -> None:
    files = list(wanted)
    if listing.bucket:
        from contract_ops.sources.s3.fetching import fetch

        files = fetch(source, table, listing.bucket, files)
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
                read_duckdb(source, file.path, setting(server, "schema"), table.physical_name)
