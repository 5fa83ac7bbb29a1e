"""Put a whole contract together from observed data."""

from __future__ import annotations

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.common import progress
from contract_ops.common.errors import ContractError, ContractOpsError, SourceError
from contract_ops.common.formatting import format_duration, format_time, pluralize
from contract_ops.common.settings import load_settings
from contract_ops.contracts.durations import to_largest_unit
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.model import Contract
from contract_ops.contracts.servers import S3_SCHEMES
from contract_ops.contracts.short_form import API_VERSION
from contract_ops.contracts.yaml_reader import ParseError, parse_document, to_yaml_node
from contract_ops.contracts.yaml_writer import CommentedValue, to_yaml
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.governance.infer.cadence import (
    HEADROOM,
    MIN_WINDOWS,
    Cadence,
    find_rhythm,
    freshness_limit,
    rounded_out,
)
from contract_ops.governance.infer.columns import Property, column_types, null_spellings
from contract_ops.governance.infer.rules import Evidence
from contract_ops.sources.model import Source
from contract_ops.sources.registry import detect_source_changes, open_table, unreadable_source_error
from contract_ops.sources.retry import retry_once_if_changed

_HEADING = """\
Inferred from {origin}. Each comment gives the evidence for a guess: review them all.
To be alerted, add a team, a Slack channel and a runbook ('contract-ops lint' shows how), and make the status active."""
_NO_RHYTHM = (
    f"\nNo column dates the rows over {MIN_WINDOWS} windows or more, so there is no window, volume or freshness rule."
)


def draft_contract(data: str, folder: Path, name: str | None, settings: list[str]) -> str:
    """The YAML of a contract that will be saved in `folder`. `settings` are the reader's, each as KEY=VALUE."""
    with progress.step(data):
        return retry_once_if_changed(lambda: _draft(data, folder, name or _name_of(data), _reader(settings)))


def _draft(data: str, folder: Path, name: str, reader: dict[str, Any]) -> str:
    opened: list[Source] = []
    with closing(connect(load_settings().memory_limit)) as connection, detect_source_changes(lambda: opened):
        try:
            with progress.step("reading"):
                opened.append(_opened(connection, data, name, reader))
                if "nullValues" not in reader and (words := null_spellings(_well_formed(opened[-1]))):
                    reader["nullValues"] = words
                    opened.append(_opened(connection, data, name, reader))
            with progress.step("inferring rules"):
                return _written(_well_formed(opened[-1]), name, _server(opened[-1], data, folder, reader))
        except duckdb.Error as error:
            raise unreadable_source_error(data, error) from None


def _name_of(data: str) -> str:
    plain = [part for part in Path(os.path.abspath(data)).parts if not re.search(r"[*?\[=]", part)]  # noqa: PTH100 (keeps links)
    return re.sub(r"\W+", "_", plain[-1].split(".")[0]).strip("_") or "data"


def _reader(settings: list[str]) -> dict[str, Any]:
    reader: dict[str, Any] = {}
    for key, _, value in (setting.partition("=") for setting in settings):
        if key == "nullValues":
            reader.setdefault(key, []).append(value)
        elif key in ("dayFirst", "sheet"):
            try:
                reader[key] = parse_document(f"value: {value}")["value"]
            except ParseError:
                reader[key] = value
        else:
            reader[key] = value.replace("\\t", "\t")
    return reader


def _head(name: str) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": "DataContract", "id": name, "name": name, "version": "1.0.0"}


def _loaded(name: str, properties: list[Property], reader: dict[str, Any]) -> Contract:
    server = {"server": "data", "type": "custom", "customProperties": [{"property": "reader", "value": reader}]}
    document = _head(name) | {"servers": [server], "schema": [{"name": name, "properties": properties}]}
    try:
        return load_document(to_yaml_node(document, 0), Path("--reader"))
    except ContractError as error:
        raise ContractOpsError(str(error)) from None


def _opened(connection: duckdb.DuckDBPyConnection, data: str, name: str, reader: dict[str, Any]) -> Source:
    empty = _loaded(name, [], reader)
    return open_table(connection, empty, empty.tables[0], empty.servers[0], data)


def _well_formed(source: Source) -> Source:
    if source.malformed_count:
        first = source.malformed_samples[0].place
        raise SourceError(
            f"{pluralize(source.malformed_count, 'row')} cannot be read, first at {first}; mend the data and infer again"
        )
    return source


def _server(source: Source, data: str, folder: Path, reader: dict[str, Any]) -> dict[str, Any]:
    path = data if Path(data).is_absolute() else Path(os.path.relpath(data, folder)).as_posix()
    if data.startswith(S3_SCHEMES):
        place = {"type": "s3", "format": source.format, "location": data}
    elif source.format == "duckdb":
        place = {"type": "duckdb", "database": path}
    else:
        place = {"type": "local", "format": source.format, "path": path}
    noted = {
        key: CommentedValue(value, "null in every column, text included") if key == "nullValues" else value
        for key, value in reader.items()
    }
    return {"server": "data", **place} | (
        {"customProperties": [{"property": "reader", "value": noted}]} if reader else {}
    )


def _written(source: Source, name: str, server: dict[str, Any]) -> str:
    properties = [{"name": column, **kind} for column, kind in column_types(source).items()]
    relation = Relation(source, _loaded(name, properties, {}).tables[0])
    rhythm = find_rhythm(relation)
    evidence = Evidence(relation, rhythm)
    if not evidence.rows:
        raise SourceError(f"{source.origin} has no rows to infer a contract from; use data that has some")
    key, unique, key_evidence = evidence.keys()
    for declared, field in zip(properties, relation.table.fields, strict=True):
        if field.type:
            declared["logicalType"] = CommentedValue(field.type, "every value is of this type")
        else:
            declared["name"] = CommentedValue(field.name, "its values are all null, or of mixed types")
        if field in key:
            declared["primaryKey"] = CommentedValue(True, key_evidence)
            declared |= {"primaryKeyPosition": key.index(field) + 1} if len(key) > 1 else {}
        elif field in unique:
            declared["unique"] = CommentedValue(True, key_evidence)
        declared |= evidence.rules(field, field in key or field in unique)
    table: dict[str, Any] = {"name": name, "logicalType": "object", "properties": properties}
    document = _head(name) | {
        "status": CommentedValue("draft", "a draft is evaluated and recorded, but never alerts"),
        "servers": [server],
        "schema": [table],
    }
    if rhythm:
        table["quality"] = [_volume(rhythm)]
        document |= _timing(rhythm, f"{name}.{rhythm.field.name}")
    return to_yaml(document, _HEADING.format(origin=source.origin) + ("" if rhythm else _NO_RHYTHM))


def _volume(rhythm: Cadence) -> dict[str, Any]:
    fewest, most = min(rhythm.rows), max(rhythm.rows)
    floor, ceiling = (
        int(rounded_out(fewest / HEADROOM, upward=False)),
        int(rounded_out(most * HEADROOM + 1, upward=True)),
    )
    evidence = f"from {fewest:,} to {most:,} rows in each of {len(rhythm.rows)} windows"
    limit = (
        {"mustBeBetween": CommentedValue([floor, ceiling], evidence)}
        if fewest
        else {"mustBeLessThan": CommentedValue(ceiling, evidence)}
    )
    return {"id": "volume", "metric": "rowCount", **limit}


def _timing(rhythm: Cadence, column: str) -> dict[str, Any]:
    amount, unit = to_largest_unit(freshness_limit(rhythm))
    gap = f"the longest gap between rows was {format_duration(rhythm.longest_gap)}; one window is added for loading"
    filled = f"{sum(map(bool, rhythm.rows))} of the {len(rhythm.rows)} windows to {format_time(rhythm.windows[-1].end)} have rows"
    return {
        "slaProperties": [
            {"property": "latency", "value": CommentedValue(amount, gap), "unit": unit, "element": column}
        ],
        "customProperties": [
            {"property": "window", "value": {"column": column, "every": CommentedValue(rhythm.every, filled)}}
        ],
    }
