"""Put a whole draft contract together from observed data, as YAML with the evidence for each guess in a comment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.common import progress
from contract_ops.common.errors import ContractError, ContractOpsError, SourceError
from contract_ops.common.formatting import format_duration, format_time, pluralize, quote_value
from contract_ops.common.settings import load_settings
from contract_ops.contracts.durations import to_largest_unit
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.model import NUMERIC_TYPES, Contract, Field
from contract_ops.contracts.servers import S3_SCHEMES
from contract_ops.contracts.standard import API_VERSION
from contract_ops.contracts.yaml_reader import ParseError, parse_document, to_yaml_node
from contract_ops.contracts.yaml_writer import CommentedValue, to_yaml
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.governance.infer.bounds import propose_bounds
from contract_ops.governance.infer.cadence import (
    MIN_WINDOWS,
    Cadence,
    find_cadence,
    find_updated_column,
    propose_freshness_limit,
)
from contract_ops.governance.infer.columns import OdcsProperty, infer_column_types, infer_null_spellings
from contract_ops.governance.infer.date_formats import DateFormat, find_date_formats
from contract_ops.governance.infer.headroom import GROWTH_FACTOR, VOLATILE_GROWTH_FACTOR, is_growing, round_limit_up
from contract_ops.governance.infer.keys import InferredKeys, infer_keys, is_named_like_identifier
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.governance.infer.rules import propose_null_rule, propose_text_rules
from contract_ops.governance.infer.running_totals import find_running_totals
from contract_ops.governance.infer.segments import find_label_fields, propose_segments
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files.header import UnclearHeaderError
from contract_ops.sources.model import Source
from contract_ops.sources.registry import detect_source_changes, open_table, unreadable_source_error
from contract_ops.sources.retry import retry_once_if_changed

HEADING = """\
Inferred from {origin}. Each comment gives the evidence for a guess: review them all.
To be alerted, add a team, a Slack channel and a runbook ('contract-ops lint' shows how), and make the status active."""
NO_CADENCE_NOTE = (
    f"\nNo column dates the rows over {MIN_WINDOWS} windows or more, so there is no window, volume or freshness rule."
)
DRAFT_STATUS = CommentedValue("draft", "a draft is evaluated and recorded, but never alerts")
_MIN_ROWS_TO_RULE_OUT_EMPTY = 5  # in every window; where the count varies below that, one may be empty by chance


def draft_contract(data: str, folder: Path, name: str | None, settings: list[str]) -> str:
    """Return the YAML of a contract inferred from the data at a path or address.

    `folder` is where the contract will be saved. `name` is its object's, and comes from the path if it is not given.
    `settings` are reader options, each as KEY=VALUE. If a file changes while it is read, it is read once more.
    """
    with progress.step(data):
        return retry_once_if_changed(
            lambda: _read_and_infer(data, folder, name or _name_from_path(data), _parse_reader_options(settings))
        )


def _read_and_infer(data: str, folder: Path, name: str, reader_options: dict[str, Any]) -> str:
    """Open the data, a second time if it turns out to have its own words for null, and infer its contract."""
    opened: list[Source] = []
    settings = load_settings()
    with (
        SourceContext(connect(settings.memory_limit), settings.source_timeout) as context,
        detect_source_changes(lambda: opened),
    ):

        def open_source() -> Source:
            contract = provisional_contract(name, [], reader_options)
            opened.append(open_table(context, contract, contract.tables[0], contract.servers[0], data))
            return opened[-1]

        try:
            with progress.step("reading"):
                source = open_source()
                if "nullValues" not in reader_options:
                    _require_well_formed(source)
                    if null_spellings := infer_null_spellings(source):
                        reader_options["nullValues"] = null_spellings
                        source = open_source()
            with progress.step("inferring rules"):
                _require_well_formed(source)
                return _infer_yaml(source, name, _server_entry(source, data, folder), reader_options)
        except UnclearHeaderError as error:  # its remedy is for a contract, and here there is none yet
            remedy = f"add --reader header=false if there is no header, or --reader header={error.number} if that is it"
            raise SourceError(f"{error.problem}; {remedy}") from None
        except duckdb.Error as error:
            raise unreadable_source_error(data, error) from None


def _name_from_path(data: str) -> str:
    """Return an object's name from the last part of a path that is neither a glob nor a partition."""
    parts = Path(os.path.abspath(data)).parts  # noqa: PTH100 (resolve() would follow links)
    last_plain_part = [part for part in parts if not re.search(r"[*?\[=]", part)][-1]
    return re.sub(r"\W+", "_", last_plain_part.split(".")[0]).strip("_") or "data"


def _parse_reader_options(settings: list[str]) -> dict[str, Any]:
    """Return KEY=VALUE settings as the `reader` property of a server. `nullValues` may be repeated."""
    options: dict[str, Any] = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if key == "nullValues":
            options.setdefault(key, []).append(value)
        elif key in ("dayFirst", "header", "sheet"):  # a boolean or a number, as YAML reads it
            try:
                options[key] = parse_document(f"value: {value}")["value"]
            except ParseError:
                options[key] = value
        else:
            options[key] = value.replace("\\t", "\t")
    return options


def document_header(name: str) -> dict[str, Any]:
    """Return the keys with which the contract begins."""
    return {"apiVersion": API_VERSION, "kind": "DataContract", "id": name, "name": name, "version": "1.0.0"}


def provisional_contract(name: str, properties: list[OdcsProperty], reader_options: dict[str, Any]) -> Contract:
    """Load the least contract with which the data can be read. An error in it is reported as one in --reader."""
    reader = {"property": "reader", "value": reader_options, "vendor": VENDOR}
    server = {"server": "data", "type": "custom", "customProperties": [reader]}
    document = document_header(name) | {"servers": [server], "schema": [{"name": name, "properties": properties}]}
    try:
        return load_document(to_yaml_node(document, 0), Path("--reader"))
    except ContractError as error:
        raise ContractOpsError(str(error)) from None


def _require_well_formed(source: Source) -> None:
    """Raise if any row of the source cannot be read."""
    if source.malformed_count:
        rows = pluralize(source.malformed_count, "row")
        location = source.malformed_samples[0].place
        remedy = "mend the data and infer again"
        if source.reader.header is None and (header_line := source.parts[0].header_line):
            remedy += f", or if line {header_line} is not the header, give the right one as --reader header=LINE"
        raise SourceError(f"{rows} cannot be read, first at {location}; {remedy}")


def _server_entry(source: Source, data: str, folder: Path) -> dict[str, Any]:
    """Return the contract's entry in `servers`. A relative path is made relative to the contract's folder."""
    path = data if Path(data).is_absolute() else Path(os.path.relpath(data, folder)).as_posix()
    server: dict[str, Any] = {"server": "data"}
    if data.startswith(S3_SCHEMES):
        server |= {"type": "s3", "format": source.format, "location": data}
    elif source.format == "duckdb":
        server |= {"type": "duckdb", "database": path}
    else:
        server |= {"type": "local", "format": source.format, "path": path}
    return server


def _reader_property(reader_options: dict[str, Any], date_formats: Iterable[DateFormat]) -> dict[str, Any]:
    """Return the server's reader settings, if any. They pin the order of day and month where no format does."""
    options = dict(reader_options)
    if "nullValues" in options:
        options["nullValues"] = CommentedValue(options["nullValues"], "null in every column, text included")
    orders = {found.day_first for found in date_formats if not found.pattern} - {None}
    if len(orders) == 1:
        options.setdefault("dayFirst", CommentedValue(orders.pop(), "as the dates that have no one format were read"))
    return {"customProperties": [{"property": "reader", "value": options}]} if options else {}


def _infer_yaml(source: Source, name: str, server: dict[str, Any], reader_options: dict[str, Any]) -> str:
    """Infer the types, the cadence, the keys and the rules of an open source, and return the contract's YAML."""
    properties = [{"name": column, **column_type} for column, column_type in infer_column_types(source).items()]
    relation = Relation(source, provisional_contract(name, properties, {}).tables[0])
    fields = relation.table.fields
    cadence = find_cadence(relation)
    observed = ObservedData(relation, cadence)
    if not observed.recent_row_count:
        raise SourceError(f"{source.origin} has no rows to infer a contract from; use data that has some")
    name_evidence = _repeated_name_evidence(source)
    date_formats = find_date_formats(source, fields)
    properties_by_field = dict(zip(fields, properties, strict=True))
    for field, odcs_property in properties_by_field.items():
        odcs_property |= type_evidence(field) | name_evidence.get(field.name, {})
    table_keys = add_rules(observed, cadence, properties_by_field, infer_keys(observed))
    for field, date_format in date_formats.items():
        merge_rules(properties_by_field[field], date_format_declaration(field, date_format))

    table: dict[str, Any] = {"name": name, "logicalType": "object", "properties": properties, **table_keys}
    document = document_header(name) | {
        "status": DRAFT_STATUS,
        "servers": [server | _reader_property(reader_options, date_formats.values())],
        "schema": [table],
    }
    heading = HEADING.format(origin=source.origin) + _header_note(source)
    if not cadence:
        return to_yaml(document, heading + NO_CADENCE_NOTE)
    time_column = f"{name}.{cadence.time_column.name}"
    table["quality"] = volume_rules(cadence)
    document["slaProperties"] = [freshness_sla(cadence, time_column)]
    document["customProperties"] = [window_property(cadence, name, find_updated_column(relation, cadence.time_column))]
    return to_yaml(document, heading)


def add_rules(
    data: ObservedData, cadence: Cadence | None, properties: dict[Field, OdcsProperty], keys: InferredKeys
) -> dict[str, Any]:
    """Add its key and its rules to each field's property, and return the object's keys that declare its segments."""
    key_fields = {*keys.primary_key, *keys.unique}
    for field, odcs_property in properties.items():
        is_essential = field in key_fields or bool(cadence and field is cadence.time_column)
        odcs_property.update(_key_declaration(field, keys) | propose_null_rule(data, field, is_essential))
        merge_rules(odcs_property, propose_text_rules(data, field))

    classified = [field for field, odcs_property in properties.items() if "classification" in odcs_property]
    label_fields = find_label_fields(data, excluded=classified)
    running_totals = find_running_totals(data, [found.path for found in label_fields])
    for field, odcs_property in properties.items():
        if field.type in NUMERIC_TYPES and field not in key_fields and not is_named_like_identifier(field):
            merge_rules(odcs_property, propose_bounds(data, field, running_totals.get(field)))
    segments = propose_segments(data, label_fields)
    return {"customProperties": [{"property": "drift", "value": {"segmentBy": segments}}]} if segments else {}


def merge_rules(odcs_property: OdcsProperty, rules: OdcsProperty) -> None:
    """Add keys to a field's property, keeping the `quality` rules that it has. Those come last."""
    quality = [*odcs_property.pop("quality", ()), *rules.get("quality", ())]
    odcs_property.update(rules | ({"quality": quality} if quality else {}))


def date_format_declaration(field: Field, date_format: DateFormat) -> OdcsProperty:
    """Return what pins the format of a date that is stored as text, or else its type with a comment on why not."""
    if date_format.pattern:
        return {"logicalTypeOptions": {"format": CommentedValue(date_format.pattern, date_format.evidence)}}
    return {"logicalType": CommentedValue(field.type, f"every value is of this type; {date_format.evidence}")}


def _header_note(source: Source) -> str:
    """Return a line for the heading on where the columns' names are from, unless that is the first line."""
    if source.reader.header is False:
        return "\nThe data has no header, so the fields are its columns in order. Rename them, and keep that order."
    header_line = max(part.header_line for part in source.parts)
    if source.reader.header is None and header_line > 1:
        return f"\nThe header was found on line {header_line}. The lines above it are not read."
    return ""


def _repeated_name_evidence(source: Source) -> dict[str, OdcsProperty]:
    """Return the name of each column that was given a number, with its comment, by that name."""
    return {
        column.name: {"name": CommentedValue(column.name, f"a further column named {quote_value(column.repeats)}")}
        for part in source.parts
        for column in part.columns
        if column.repeats
    }


def type_evidence(field: Field) -> OdcsProperty:
    """Return a field's type with its comment, or else its name with a comment on why it has no type."""
    if field.type:
        return {"logicalType": CommentedValue(field.type, "every value is of this type")}
    return {"name": CommentedValue(field.name, "its values are all null, or of mixed types")}


def _key_declaration(field: Field, keys: InferredKeys) -> OdcsProperty:
    """Return what declares a field part of the primary key, or unique, if it is either."""
    if field in keys.unique:
        return {"unique": CommentedValue(True, keys.evidence)}
    if field not in keys.primary_key:
        return {}
    declaration: OdcsProperty = {"primaryKey": CommentedValue(True, keys.evidence)}
    if len(keys.primary_key) > 1:
        declaration["primaryKeyPosition"] = keys.primary_key.index(field) + 1
    return declaration


def volume_rules(cadence: Cadence) -> list[dict[str, Any]]:
    """Return an error for an empty window, unless one may be ordinary, and a warning of far more rows than ever."""
    fewest = min(cadence.row_counts)
    most = max(cadence.row_counts)
    evidence = f"from {fewest:,} to {most:,} rows in each of {len(cadence.row_counts)} windows"
    factor = VOLATILE_GROWTH_FACTOR if is_growing(cadence.row_counts) else GROWTH_FACTOR
    ceiling = CommentedValue(int(round_limit_up(most * factor)), f"{evidence}, with room for growth")
    rules = [{"id": "volume_ceiling", "metric": "rowCount", "severity": "warning", "mustBeLessThan": ceiling}]
    if cadence.covers_a_week and fewest >= min(most, _MIN_ROWS_TO_RULE_OUT_EMPTY):
        rules.insert(0, {"id": "volume", "metric": "rowCount", "mustBeGreaterThan": CommentedValue(0, evidence)})
    return rules


def freshness_sla(cadence: Cadence, time_column: str) -> dict[str, Any]:
    """Return the entry of `slaProperties` that limits the age of the newest row."""
    amount, unit = to_largest_unit(propose_freshness_limit(cadence))
    gap = format_duration(cadence.longest_gap)
    evidence = f"the longest gap between rows was {gap}; one window is added for loading"
    if not cadence.covers_a_week:
        evidence += ", and two days for a weekend"
    sla = {"property": "latency", "value": CommentedValue(amount, evidence), "unit": unit}
    # An element is a list with commas and spaces between its names. With none, the window's column is meant.
    return sla if "," in time_column or time_column != time_column.strip() else sla | {"element": time_column}


def window_property(cadence: Cadence, table_name: str, updated_column: Field | None) -> dict[str, Any]:
    """Return the entry of `customProperties` that divides the rows into windows."""
    windows_with_rows = sum(map(bool, cadence.row_counts))
    end = format_time(cadence.windows[-1].end)
    evidence = f"{windows_with_rows} of the {len(cadence.row_counts)} windows to {end} have rows"
    time_column = cadence.time_column.name
    window = {"column": f"{table_name}.{time_column}", "every": CommentedValue(cadence.period, evidence)}
    if updated_column:
        evidence = f"named like the time of a change, and never before {time_column}"
        window["updatedColumn"] = CommentedValue(f"{table_name}.{updated_column.name}", evidence)
    return {"property": "window", "value": window}
