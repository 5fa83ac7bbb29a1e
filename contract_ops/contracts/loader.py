"""Find contract files, and load each into the model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from contract_ops.common.errors import ContractError, ContractOpsError, Problem
from contract_ops.common.formatting import quoted, suggestion
from contract_ops.contracts import model
from contract_ops.contracts.extensions import Faults, converted, cron, encoding, extensions
from contract_ops.contracts.model import Contract, Table, Windowing
from contract_ops.contracts.quality import runbook_of
from contract_ops.contracts.short_form import from_short_form
from contract_ops.contracts.slas import read_promises
from contract_ops.contracts.tables import TableReader
from contract_ops.contracts.upgrade import upgrade
from contract_ops.contracts.validation import UnknownKey, mistakes, odcs_schema
from contract_ops.contracts.yaml_reader import Map, Mistake, entries, located, read_document

ContractLike = Contract | str | os.PathLike[str]

DEFAULT_FOLDERS = (Path("data/contracts"), Path("contracts"))


def as_contract(contract: ContractLike) -> Contract:
    return contract if isinstance(contract, Contract) else load(contract)


def load(path: str | os.PathLike[str]) -> Contract:
    """Load one contract, in ODCS or in the short form. Raises ContractError with the file and line of each fault."""
    return from_document(read_document(Path(path)), Path(path))


def as_odcs(document: Map, path: Path) -> Map:
    """The document itself, or the ODCS that its short form stands for."""
    if "contract" not in document or "apiVersion" in document:
        return document
    faults = Faults()
    odcs = from_short_form(document, path.name.split(".")[0], faults)
    _raise_any(faults, path)
    return odcs


def from_document(document: Map, path: Path) -> Contract:
    document, faults = as_odcs(document, path), Faults()
    upgrade(document)
    for mistake in mistakes(located({"contract": document}, document.line), "contract", odcs_schema()):
        # Other tools keep their own settings on a server entry.
        foreign = isinstance(mistake, UnknownKey) and mistake.path[0] == "servers" and len(mistake.path) == 3
        (faults.warnings if foreign else faults.errors).append(mistake)
    _raise_any(faults, path)
    contract = _contract(document, path, faults)
    _raise_any(faults, path)
    return contract


@dataclass(frozen=True)
class Loaded:
    """The contracts of some files and folders. One broken file does not keep the others from loading."""

    contracts: tuple[Contract, ...]
    broken: tuple[ContractError, ...]


def load_all(paths: Iterable[str | os.PathLike[str]]) -> Loaded:
    contracts: dict[tuple[str, int], Contract] = {}
    broken = []
    for path in contract_files(paths):
        try:
            contract = load(path)
            first = contracts.setdefault((contract.id, contract.major), contract)
            if first is not contract:
                message = (
                    f"has the same id and major version as {first.path}; change one, or they would share a history"
                )
                raise ContractError([Problem(str(path), None, message)])
        except ContractError as error:
            broken.append(error)
    return Loaded(tuple(contracts.values()), tuple(broken))


def contract_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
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


def _problems(found: list[Mistake], path: Path) -> tuple[Problem, ...]:
    return tuple(dict.fromkeys(Problem(str(path), mistake.line, mistake.message) for mistake in found))


def _raise_any(faults: Faults, path: Path) -> None:
    if faults.errors:
        raise ContractError(_problems(faults.errors, path))


def _contract(document: Map, path: Path, faults: Faults) -> Contract:
    ours = extensions(document, "contract", faults)
    tables = tuple(TableReader(node, document["apiVersion"], faults).read() for node in entries(document, "schema"))
    faults.distinct("object", [(table.name, table.line) for table in tables])
    faults.distinct("server", [(node["server"], node.line) for node in entries(document, "servers")])
    if not document["id"].strip():
        faults.error(document.line_of("id"), "'id' is empty; give the contract one")
    team = document.get("team", [])
    members = [m for m in (team.get("members", []) if isinstance(team, Map) else team) if "dateOut" not in m]
    owners = [m for m in members if "owner" in m.get("role", "").lower()] or members
    slack = [entry for entry in entries(document, "support") if entry.get("tool", "").lower() == "slack"]
    slack.sort(key=lambda entry: entry.get("scope") != "notifications")
    return Contract(
        id=document["id"],
        version=document["version"],
        path=path,
        name=document.get("name"),
        status=document.get("status", "active").lower(),
        domain=document.get("domain"),
        purpose=document.get("description", {}).get("purpose"),
        team=team.get("name") if isinstance(team, Map) else None,
        owners=tuple(member["username"] for member in owners),
        channel=slack[0]["channel"] if slack else None,
        runbook=runbook_of(document) or runbook_of(document.get("description")),
        tables=tables,
        servers=tuple(_server(node, faults) for node in entries(document, "servers")),
        promises=read_promises(document, faults),
        schedule=_schedule(document, ours.get("schedule"), faults),
        window=_window(ours["window"], tables, faults) if "window" in ours else None,
        consumers=tuple(
            model.Consumer(**converted(each, faults), line=each.line) for each in ours.get("consumers", ())
        ),
        change_policy=model.ChangePolicy(**converted(ours.get("changePolicy"), faults)),
        alerting=model.Alerting(**converted(ours.get("alerting"), faults)),
        dead_letter=model.DeadLetter(**converted(ours["deadLetter"], faults)) if "deadLetter" in ours else None,
        engine=ours.get("checkEngine", "duckdb"),
        warnings=_problems(faults.warnings, path),
    )


def _server(node: Map, faults: Faults) -> model.Server:
    ours = extensions(node, "server", faults)
    reader = converted(ours.pop("reader", None), faults)
    if "encoding" in node:
        with faults.at(node.line_of("encoding")):
            reader.setdefault("encoding", encoding(str(node["encoding"])))
    return model.Server(
        name=node["server"],
        type=node["type"],
        environment=node.get("environment"),
        settings=MappingProxyType({key: value for key, value in node.items() if isinstance(value, str | int)} | ours),
        reader=model.Reader(**reader),
    )


def _schedule(document: Map, given: Map | None, faults: Faults) -> model.Schedule:
    own = converted(given, faults)
    crons = [own.get("cron", model.HOURLY)]
    for node in _scheduled(document):
        with faults.at(node.line_of("schedule")):
            crons.append(cron(node["schedule"]))
    return model.Schedule(crons=tuple(dict.fromkeys(crons)), timezone=own.get("timezone", "UTC"))


def _scheduled(node: object) -> Iterator[Map]:
    """Every rule and SLA that has a cron schedule of its own."""
    if isinstance(node, Map):
        for entry in (*entries(node, "quality"), *entries(node, "slaProperties")):
            if "schedule" in entry and entry.get("scheduler", "cron").lower() == "cron":
                yield entry
        for child in (*entries(node, "schema"), *entries(node, "properties"), node.get("items")):
            yield from _scheduled(child)


def _window(given: Map, tables: tuple[Table, ...], faults: Faults) -> Windowing | None:
    settings, columns, line = converted(given, faults), [], given.line_of("column")
    for name in settings.pop("column"):
        column = model.resolve(tables, name)
        if column is None:
            faults.error(line, f"unknown window column {quoted(name)}; {suggestion(name, model.references(tables))}")
        elif column.field.type not in ("date", "timestamp") or any(f.type != "object" for f in column.chain[:-1]):
            faults.error(line, f"the window column {quoted(name)} must be a date or timestamp, one for each row")
        else:
            columns.append(column)
    faults.distinct("window of the object", [(column.table.name, line) for column in columns])
    return Windowing(columns=tuple(columns), **settings) if "every" in settings else None
