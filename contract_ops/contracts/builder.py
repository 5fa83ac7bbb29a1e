"""Build a `Contract` from an ODCS document that has passed validation against the standard's schema.

This module reads the top level of the document. `tables`, `quality` and `slas` read the larger parts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.cron import parse_cron
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.extensions import (
    as_tuple,
    normalize_encoding,
    read_extensions,
    to_model_arguments,
)
from contract_ops.contracts.model import (
    HOURLY_CRON,
    Alerting,
    ChangePolicy,
    Consumer,
    Contract,
    DeadLetterPolicy,
    ReaderOptions,
    ResolvedField,
    Schedule,
    Server,
    Table,
    WindowSpec,
    list_references,
    resolve_reference,
)
from contract_ops.contracts.quality import read_runbook
from contract_ops.contracts.slas import read_slas
from contract_ops.contracts.tables import TableReader
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings

_SLACK_URL = re.compile(r"https://([\w-]+\.)*slack\.com(/|$)")


def build_contract(document: YamlMap, path: Path, collector: ErrorCollector) -> Contract:
    """Return the contract that a document declares. It is complete only if the collector has no errors afterwards."""
    extensions = read_extensions(document, "contract", collector)
    alerting = Alerting(**to_model_arguments(extensions.get("alerting"), collector))
    tables = _read_tables(document, collector, private=not alerting.samples)
    if not document["id"].strip():
        collector.error(document.line_of("id"), "'id' is empty; give the contract one")
    team = document.get("team", [])
    return Contract(
        id=document["id"],
        version=document["version"],
        path=path,
        name=document.get("name"),
        status=document.get("status", "active").lower(),
        domain=document.get("domain"),
        purpose=document.get("description", {}).get("purpose"),
        team=team.get("name") if isinstance(team, YamlMap) else None,
        owners=_read_owners(team),
        channel=_read_slack_channel(document),
        runbook=read_runbook(document) or read_runbook(document.get("description")),
        tables=tables,
        servers=_read_servers(document, collector),
        slas=read_slas(document, collector),
        schedule=_read_schedule(document, extensions.get("schedule"), collector),
        window=_read_window(extensions.get("window"), tables, collector),
        upstream=tuple(dict.fromkeys(as_tuple(extensions.get("upstream", [])))),
        upstream_line=_line_of_property(document, "upstream"),
        consumers=tuple(
            Consumer(**to_model_arguments(node, collector), line=node.line) for node in extensions.get("consumers", ())
        ),
        change_policy=ChangePolicy(**to_model_arguments(extensions.get("changePolicy"), collector)),
        alerting=alerting,
        dead_letter=_read_dead_letter_policy(extensions.get("deadLetter"), collector),
        engine=extensions.get("checkEngine", "duckdb"),
        warnings=collector.list_warnings(path),  # last, once every part has been read
    )


def _line_of_property(document: YamlMap, name: str) -> int:
    """Return the line of a custom property, or 0 if there is none."""
    entries = iter_mappings(document, "customProperties")
    return next((entry.line for entry in entries if entry.get("property") == name), 0)


def _read_tables(document: YamlMap, collector: ErrorCollector, private: bool) -> tuple[Table, ...]:
    """Read the objects of `schema`, whose names must differ."""
    api_version = document["apiVersion"]
    nodes = iter_mappings(document, "schema")
    tables = tuple(TableReader(node, api_version, collector, private).read() for node in nodes)
    collector.require_unique("object", [(table.name, table.line) for table in tables])
    return tables


def _read_owners(team: YamlMap | list[YamlMap]) -> tuple[str, ...]:
    """Return the usernames of the team's present members who have an owner's role, or of all of them if none has.

    In ODCS 3.0 the team is only the list of its members, who may have a name and no username, or neither.
    """
    members = team.get("members", []) if isinstance(team, YamlMap) else team
    present = [member for member in members if "dateOut" not in member and member.keys() & {"username", "name"}]
    owners = [member for member in present if "owner" in member.get("role", "").lower()]
    return tuple(member.get("username") or member.get("name", "") for member in owners or present)


def _read_slack_channel(document: YamlMap) -> str | None:
    """Return the first Slack channel under `support` that is for notifications, else the first of any scope.

    An entry that names its `tool` goes before one that only looks like Slack's.
    """
    entries = [entry for entry in iter_mappings(document, "support") if _is_slack_channel(entry)]
    entries.sort(key=lambda entry: ("tool" not in entry, entry.get("scope") != "notifications"))
    return entries[0]["channel"] if entries else None


def _is_slack_channel(entry: YamlMap) -> bool:
    """Tell whether a `support` entry is for Slack: by its `tool`, else by its `url`, else by a `#` before its name."""
    if "tool" in entry:
        return bool(entry["tool"].lower() == "slack")
    if "url" in entry:
        return bool(_SLACK_URL.match(entry["url"]))
    return bool(entry["channel"].startswith("#"))


def _read_servers(document: YamlMap, collector: ErrorCollector) -> tuple[Server, ...]:
    """Read the entries of `servers`."""
    nodes = list(iter_mappings(document, "servers"))
    collector.advise_unique("server", [(node["server"], node.line) for node in nodes])
    return tuple(_read_server(node, collector) for node in nodes)


def _read_server(node: YamlMap, collector: ErrorCollector) -> Server:
    """Read one entry of `servers`. An encoding in the `reader` extension wins over the entry's own."""
    extensions = read_extensions(node, "server", collector)
    reader_options = to_model_arguments(extensions.pop("reader", None), collector)
    if "encoding" in node:
        with suppress(ValueError):  # `unusable_reason` reports it, so that it costs only this server
            reader_options.setdefault("encoding", normalize_encoding(str(node["encoding"])))
    settings = {key: value for key, value in node.items() if isinstance(value, str | int)}
    return Server(
        name=node["server"],
        type=node["type"],
        environment=node.get("environment"),
        settings=MappingProxyType(settings | extensions),
        reader=ReaderOptions(**reader_options),
        line=node.line,
    )


def _read_schedule(document: YamlMap, declared: YamlMap | None, collector: ErrorCollector) -> Schedule:
    """Return the `schedule` extension, together with the cron schedules that single rules and SLAs ask for.

    ODCS takes any text for the latter, so one that cannot be run gets only a warning.
    """
    arguments = to_model_arguments(declared, collector)
    crons = [arguments.get("cron", HOURLY_CRON)]
    for entry in _iter_scheduled_entries(document):
        try:
            crons.append(parse_cron(entry["schedule"]))
        except ValueError as error:
            collector.warn(entry.line_of("schedule"), f"this schedule is ignored, and adds no run: {error}")
    return Schedule(crons=tuple(dict.fromkeys(crons)), timezone=arguments.get("timezone", "UTC"))


def _iter_scheduled_entries(node: object) -> Iterator[YamlMap]:
    """Yield every quality rule and SLA at or under a node that has a cron schedule of its own."""
    if not isinstance(node, YamlMap):
        return
    for entry in (*iter_mappings(node, "quality"), *iter_mappings(node, "slaProperties")):
        if "schedule" in entry and entry.get("scheduler", "cron").lower() == "cron":
            yield entry
    for child in (*iter_mappings(node, "schema"), *iter_mappings(node, "properties"), node.get("items")):
        yield from _iter_scheduled_entries(child)


def _read_window(declared: YamlMap | None, tables: tuple[Table, ...], collector: ErrorCollector) -> WindowSpec | None:
    """Read the `window` extension, which names at most one time column and one `updatedColumn` for each object."""
    if declared is None:
        return None
    arguments = to_model_arguments(declared, collector)
    references = arguments.pop("column")
    line = declared.line_of("column")
    columns = _resolve_time_columns(references, "window column", tables, line, collector)
    collector.require_unique("window of the object", [(column.table.name, line) for column in columns])
    if updated_references := arguments.pop("updated_column", None):
        line = declared.line_of("updatedColumn")
        updated_columns = _resolve_time_columns(updated_references, "updatedColumn", tables, line, collector)
        collector.require_unique(
            "updatedColumn of the object", [(column.table.name, line) for column in updated_columns]
        )
        if len(columns) == len(references):  # or else a time column was wrong, and has been reported
            _require_windows(updated_columns, columns, line, collector)
        arguments["updated_columns"] = updated_columns
    if "every" not in arguments:  # it was wrong, and has been reported
        return None
    return WindowSpec(columns=columns, **arguments)


def _resolve_time_columns(
    references: Sequence[str], noun: str, tables: tuple[Table, ...], line: int, collector: ErrorCollector
) -> tuple[ResolvedField, ...]:
    """Return the named fields that give each row one date or time, and report the others, calling them `noun`."""
    columns = []
    for reference in references:
        column = resolve_reference(tables, reference)
        if column is None:
            remedy = suggest_alternative(reference, list_references(tables))
            collector.error(line, f"unknown {noun} {quote_value(reference)}; {remedy}")
            continue
        is_in_collection = any(parent.type != "object" for parent in column.field_path[:-1])
        if column.field.type not in ("date", "timestamp") or is_in_collection:
            collector.error(line, f"the {noun} {quote_value(reference)} must be a date or timestamp, one for each row")
        else:
            columns.append(column)
    return tuple(columns)


def _require_windows(
    updated_columns: Sequence[ResolvedField],
    time_columns: Sequence[ResolvedField],
    line: int,
    collector: ErrorCollector,
) -> None:
    """Report each `updatedColumn` of an object that has no time column."""
    windowed_tables = {column.table for column in time_columns}
    for column in updated_columns:
        if column.table not in windowed_tables:
            problem = f"the updatedColumn {quote_value(str(column))} is in an object that has no windows"
            collector.error(line, f"{problem}; add that object's time column to 'column', or remove it")


def _read_dead_letter_policy(declared: YamlMap | None, collector: ErrorCollector) -> DeadLetterPolicy | None:
    """Read the `deadLetter` extension. An empty one gives a policy with the defaults, and an absent one gives None."""
    return None if declared is None else DeadLetterPolicy(**to_model_arguments(declared, collector))
