"""Find contract files, and load each into the model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from contract_ops.common.errors import ContractError, ContractOpsError, ContractProblem
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts import model
from contract_ops.contracts.extensions import (
    ErrorCollector,
    normalize_encoding,
    parse_cron,
    read_extensions,
    to_model_arguments,
)
from contract_ops.contracts.model import Contract, Table, WindowSpec
from contract_ops.contracts.quality import read_runbook
from contract_ops.contracts.short_form import from_short_form
from contract_ops.contracts.slas import read_slas
from contract_ops.contracts.tables import TableReader
from contract_ops.contracts.upgrade import upgrade
from contract_ops.contracts.validation import UnknownKeyError, find_schema_errors, odcs_schema
from contract_ops.contracts.yaml_reader import ParseError, YamlMap, iter_mappings, read_document, to_yaml_node

ContractLike = Contract | str | os.PathLike[str]

DEFAULT_FOLDERS = (Path("data/contracts"), Path("contracts"))


def as_contract(contract: ContractLike) -> Contract:
    return contract if isinstance(contract, Contract) else load(contract)


def load(path: str | os.PathLike[str]) -> Contract:
    """Load one contract, in ODCS or in the short form. Raises ContractError with the file and line of each fault."""
    return load_document(read_document(Path(path)), Path(path))


def expand_short_form(document: YamlMap, path: Path) -> YamlMap:
    """The document itself, or the ODCS that its short form stands for."""
    if "contract" not in document or "apiVersion" in document:
        return document
    faults = ErrorCollector()
    odcs = from_short_form(document, path.name.split(".")[0], faults)
    _raise_any(faults, path)
    return odcs


def load_document(document: YamlMap, path: Path) -> Contract:
    document, faults = expand_short_form(document, path), ErrorCollector()
    upgrade(document)
    for mistake in find_schema_errors(to_yaml_node({"contract": document}, document.line), "contract", odcs_schema()):
        # Other tools keep their own settings on a server entry.
        foreign = isinstance(mistake, UnknownKeyError) and mistake.path[0] == "servers" and len(mistake.path) == 3
        (faults.warnings if foreign else faults.errors).append(mistake)
    _raise_any(faults, path)
    contract = _contract(document, path, faults)
    _raise_any(faults, path)
    return contract


@dataclass(frozen=True)
class LoadedContracts:
    """The contracts of some files and folders. One broken file does not keep the others from loading."""

    contracts: tuple[Contract, ...]
    errors: tuple[ContractError, ...]


def load_all(paths: Iterable[str | os.PathLike[str]]) -> LoadedContracts:
    contracts: dict[tuple[str, int], Contract] = {}
    broken = []
    for path in find_contract_files(paths):
        try:
            contract = load(path)
            first = contracts.setdefault((contract.id, contract.major), contract)
            if first is not contract:
                message = (
                    f"has the same id and major version as {first.path}; change one, or they would share a history"
                )
                raise ContractError([ContractProblem(str(path), None, message)])
        except ContractError as error:
            broken.append(error)
    return LoadedContracts(tuple(contracts.values()), tuple(broken))


def find_contract_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    given = [Path(path) for path in paths] or [folder for folder in DEFAULT_FOLDERS if folder.is_dir()][:1]
    if not given:
        raise ContractOpsError("there is no data/contracts or contracts folder here; name a contract file or folder")
    files: dict[Path, Path] = {}
    for path in given:
        found = sorted(_yaml_files(path)) if path.is_dir() else [path]
        if not found:
            raise ContractOpsError(f"{path} holds no contract; a contract's file name ends in .yaml or .yml")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def is_contract_file(inside: Path) -> bool:
    """By its path within a folder of contracts."""
    hidden = any(part.startswith(".") for part in inside.parts)
    return not hidden and inside.name.lower().endswith((".yaml", ".yml", ".odcs.json"))


def _yaml_files(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if is_contract_file(file.relative_to(folder)))


def _problems(found: list[ParseError], path: Path) -> tuple[ContractProblem, ...]:
    return tuple(dict.fromkeys(ContractProblem(str(path), mistake.line, mistake.message) for mistake in found))


def _raise_any(faults: ErrorCollector, path: Path) -> None:
    if faults.errors:
        raise ContractError(_problems(faults.errors, path))


def _contract(document: YamlMap, path: Path, faults: ErrorCollector) -> Contract:
    ours = read_extensions(document, "contract", faults)
    tables = tuple(
        TableReader(node, document["apiVersion"], faults).read() for node in iter_mappings(document, "schema")
    )
    faults.require_unique("object", [(table.name, table.line) for table in tables])
    faults.require_unique("server", [(node["server"], node.line) for node in iter_mappings(document, "servers")])
    if not document["id"].strip():
        faults.error(document.line_of("id"), "'id' is empty; give the contract one")
    team = document.get("team", [])
    members = [m for m in (team.get("members", []) if isinstance(team, YamlMap) else team) if "dateOut" not in m]
    owners = [m for m in members if "owner" in m.get("role", "").lower()] or members
    slack = [entry for entry in iter_mappings(document, "support") if entry.get("tool", "").lower() == "slack"]
    slack.sort(key=lambda entry: entry.get("scope") != "notifications")
    return Contract(
        id=document["id"],
        version=document["version"],
        path=path,
        name=document.get("name"),
        status=document.get("status", "active").lower(),
        domain=document.get("domain"),
        purpose=document.get("description", {}).get("purpose"),
        team=team.get("name") if isinstance(team, YamlMap) else None,
        owners=tuple(member["username"] for member in owners),
        channel=slack[0]["channel"] if slack else None,
        runbook=read_runbook(document) or read_runbook(document.get("description")),
        tables=tables,
        servers=tuple(_server(node, faults) for node in iter_mappings(document, "servers")),
        slas=read_slas(document, faults),
        schedule=_schedule(document, ours.get("schedule"), faults),
        window=_window(ours["window"], tables, faults) if "window" in ours else None,
        consumers=tuple(
            model.Consumer(**to_model_arguments(each, faults), line=each.line) for each in ours.get("consumers", ())
        ),
        change_policy=model.ChangePolicy(**to_model_arguments(ours.get("changePolicy"), faults)),
        alerting=model.Alerting(**to_model_arguments(ours.get("alerting"), faults)),
        dead_letter=model.DeadLetterPolicy(**to_model_arguments(ours["deadLetter"], faults))
        if "deadLetter" in ours
        else None,
        engine=ours.get("checkEngine", "duckdb"),
        warnings=_problems(faults.warnings, path),
    )


def _server(node: YamlMap, faults: ErrorCollector) -> model.Server:
    ours = read_extensions(node, "server", faults)
    reader = to_model_arguments(ours.pop("reader", None), faults)
    if "encoding" in node:
        with faults.catch_at(node.line_of("encoding")):
            reader.setdefault("encoding", normalize_encoding(str(node["encoding"])))
    return model.Server(
        name=node["server"],
        type=node["type"],
        environment=node.get("environment"),
        settings=MappingProxyType({key: value for key, value in node.items() if isinstance(value, str | int)} | ours),
        reader=model.ReaderOptions(**reader),
    )


def _schedule(document: YamlMap, given: YamlMap | None, faults: ErrorCollector) -> model.Schedule:
    own = to_model_arguments(given, faults)
    crons = [own.get("cron", model.HOURLY_CRON)]
    for node in _scheduled(document):
        with faults.catch_at(node.line_of("schedule")):
            crons.append(parse_cron(node["schedule"]))
    return model.Schedule(crons=tuple(dict.fromkeys(crons)), timezone=own.get("timezone", "UTC"))


def _scheduled(node: object) -> Iterator[YamlMap]:
    """Every rule and SLA that has a cron schedule of its own."""
    if isinstance(node, YamlMap):
        for entry in (*iter_mappings(node, "quality"), *iter_mappings(node, "slaProperties")):
            if "schedule" in entry and entry.get("scheduler", "cron").lower() == "cron":
                yield entry
        for child in (*iter_mappings(node, "schema"), *iter_mappings(node, "properties"), node.get("items")):
            yield from _scheduled(child)


def _window(given: YamlMap, tables: tuple[Table, ...], faults: ErrorCollector) -> WindowSpec | None:
    settings, columns, line = to_model_arguments(given, faults), [], given.line_of("column")
    for name in settings.pop("column"):
        column = model.resolve_reference(tables, name)
        if column is None:
            faults.error(
                line,
                f"unknown window column {quote_value(name)}; {suggest_alternative(name, model.list_references(tables))}",
            )
        elif column.field.type not in ("date", "timestamp") or any(f.type != "object" for f in column.field_path[:-1]):
            faults.error(line, f"the window column {quote_value(name)} must be a date or timestamp, one for each row")
        else:
            columns.append(column)
    faults.require_unique("window of the object", [(column.table.name, line) for column in columns])
    return WindowSpec(columns=tuple(columns), **settings) if "every" in settings else None
