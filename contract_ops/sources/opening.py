"""Open a table's data: from its server, or from a batch that stands in for it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.contracts.model import Contract, Reader, Server, Table
from contract_ops.contracts.variables import expand
from contract_ops.errors import SourceError
from contract_ops.phrases import clipped, counted, listed, quoted
from contract_ops.sources.database import read_duckdb
from contract_ops.sources.delimited import read_csv
from contract_ops.sources.excel import read_excel
from contract_ops.sources.jsonfile import read_json
from contract_ops.sources.locate import SUFFIXES, find_files, format_named, format_of, masked
from contract_ops.sources.parquet import read_parquet
from contract_ops.sources.parts import File, Selection, Source, folded


def open_table(
    connection: duckdb.DuckDBPyConnection,
    contract: Contract,
    table: Table,
    server: Server | None,
    data: Any = None,
    with_rejects: bool = False,
    selection: Selection | None = None,
) -> Source:
    """With `data`, the server lends only its reader settings. Raises SourceError."""
    declared = tuple(field.column for field in table.fields)
    source = Source(
        connection, "a data frame", server.reader if server else Reader(), declared, selection or Selection()
    )
    source.rejects = [] if with_rejects else None
    try:
        if isinstance(data, str | os.PathLike):
            _read_path(source, table, os.fspath(data), [Path()], None, server)
        elif data is not None:
            from contract_ops.sources.frames import read_frame

            read_frame(source, data)
        else:
            assert server
            _read_server(source, contract, table, server)
    except OSError as error:
        raise SourceError(f"{error.filename or source.origin} cannot be read: {error.strerror or error}") from None
    except duckdb.Error as error:
        raise unreadable(source.origin, error) from None
    return source


def unreadable(origin: str, error: duckdb.Error) -> SourceError:
    cause = clipped(str(error).splitlines()[0].partition("Error: ")[2] or str(error), 300)
    remedy = (
        "close the program that is writing it"
        if "lock" in cause.split()
        else "check that it is whole and in the stated format"
    )
    return SourceError(f"{origin} cannot be read ({cause}); {remedy}")


def _read_server(source: Source, contract: Contract, table: Table, server: Server) -> None:
    bases = [contract.path.parent, Path()]
    if server.type == "local":
        _read_path(
            source, table, server.settings["path"], bases, format_named(_setting(server, "format") or ""), server
        )
    elif server.type == "duckdb":
        _read_path(source, table, server.settings["database"], bases, "duckdb", server)
    else:
        raise SourceError(
            f"the server {quoted(server.name)} is of type '{server.type}', which cannot be read; "
            "use a 'local', 'duckdb' or 'kafka' server, or pass --data"
        )


def _setting(server: Server | None, key: str) -> str | None:
    return _expanded(str(server.settings[key])) if server and key in server.settings else None


def _expanded(text: str) -> str:
    try:
        return expand(text, os.environ, any_variable=True)
    except ValueError as error:
        raise SourceError(str(error)) from None


def _read_path(
    source: Source, table: Table, pattern: str, bases: list[Path], form: str | None, server: Server | None
) -> None:
    from_contract, files = form is not None, []
    for name in dict.fromkeys([table.physical_name, table.name]):
        source.origin = pattern.replace("{model}", name).replace("{object}", name)
        # Messages keep a variable's name and never show its value.
        if files := find_files(
            _expanded(source.origin) if from_contract else source.origin, bases, form, source.declared
        ):
            break
    else:
        folders = dict.fromkeys(str(base.resolve()) for base in bases)
        where = "" if Path(source.origin).is_absolute() else f" in {' or '.join(folders)}"
        raise SourceError(f"no file matches {source.origin}{where}; check the path, and that the data was delivered")
    if len(files) > 1:
        source.origin = f"{counted(len(files), 'file')} of {source.origin}"
    secrets = {folded(field.column) for field in table.fields if field.secret}
    source.files = files = [replace(file, label=masked(file.label, secrets)) for file in files]
    _read_files(source, table, files, form or _format_shown(source, files), server)


def _format_shown(source: Source, files: list[File]) -> str:
    forms = {format_of(file.path) for file in files}
    if len(forms) > 1 or None in forms:
        known = listed((suffixes[0] for suffixes in SUFFIXES.values()), len(SUFFIXES))
        raise SourceError(f"the format of {source.origin} cannot be told; name files that all end in one of: {known}")
    return str(forms.pop())


def _read_files(source: Source, table: Table, files: list[File], form: str, server: Server | None) -> None:
    match form:
        case "parquet":
            read_parquet(source, files)
        case "csv":
            read_csv(source, files)
        case "json":
            read_json(source, files)
        case "excel":
            read_excel(source, files, table.physical_name)
        case "avro":
            from contract_ops.sources.avro import read_avro

            read_avro(source, files)
        case _:
            for file in files:
                read_duckdb(source, file.path, _setting(server, "schema"), table.physical_name)
