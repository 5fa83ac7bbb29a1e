"""Find contract files, and load each one into a `Contract`.

Loading has five steps: parse the YAML (`yaml_reader`), expand the short form if the file uses it (`short_form`),
upgrade older ODCS (`upgrade`), validate against the standard's schema (`validation`), and build the model (`builder`).
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from contract_ops.common.errors import ContractError, ContractOpsError, ContractProblem
from contract_ops.contracts.builder import build_contract
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.model import Contract
from contract_ops.contracts.short_form import from_short_form
from contract_ops.contracts.standard import allows_unknown_key, schema_for
from contract_ops.contracts.upgrade import upgrade
from contract_ops.contracts.validation import UnknownKeyError, coerce_and_validate
from contract_ops.contracts.yaml_reader import YamlMap, read_document, to_yaml_node

ContractLike = Contract | str | os.PathLike[str]  # a contract, or the path of its file

DEFAULT_FOLDERS = (Path("data/contracts"), Path("contracts"))  # the first that exists is used if no path is given
DCS_VERSION_KEY = "dataContractSpecification"  # marks a file in the older Data Contract Specification


@dataclass(frozen=True)
class LoadedContracts:
    """The contracts that loaded from some files and folders, and an error for each file that did not."""

    contracts: tuple[Contract, ...]
    errors: tuple[ContractError, ...]


def load(path: str | os.PathLike[str]) -> Contract:
    """Load one contract from a file in ODCS or in the short form.

    Raise ContractError with the file and line of each error.
    """
    return load_document(read_document(Path(path)), Path(path))


def as_contract(contract: ContractLike) -> Contract:
    """Return a contract as it is, or load it if it is given as a path."""
    return contract if isinstance(contract, Contract) else load(contract)


def load_document(document: YamlMap, path: Path) -> Contract:
    """Load a contract from parsed YAML, which may be changed in place. `path` is the file that errors name."""
    if is_dcs(document):
        remedy = "convert it with 'contract-ops import FILE -o NEW.odcs.yaml'"
        message = f"is in the Data Contract Specification (datacontract.com), not in ODCS; {remedy}"
        raise ContractError([ContractProblem(str(path), document.line_of(DCS_VERSION_KEY), message)])
    document = expand_short_form(document, path)
    collector = ErrorCollector()
    _reject_odcs_2(document, collector)
    collector.raise_if_errors(path)
    upgrade(document, collector)
    _validate_against_odcs(document, collector)
    collector.raise_if_errors(path)
    contract = build_contract(document, path, collector)
    collector.raise_if_errors(path)
    return contract


def is_dcs(document: YamlMap) -> bool:
    """Tell whether a document is in the Data Contract Specification, which only `import` reads."""
    return DCS_VERSION_KEY in document and "apiVersion" not in document


def expand_short_form(document: YamlMap, path: Path) -> YamlMap:
    """Return the ODCS that a short-form document stands for. Any other document is returned as it is."""
    if "contract" not in document or "apiVersion" in document:
        return document
    collector = ErrorCollector()
    odcs = from_short_form(document, path.name.split(".")[0], collector)
    collector.raise_if_errors(path)
    return odcs


def _reject_odcs_2(document: YamlMap, collector: ErrorCollector) -> None:
    """Report a document of ODCS 2 in one error, as nearly every key of it would get its own."""
    if str(document.get("apiVersion")).startswith("v2."):
        remedy = "rewrite it in version 3, where 'dataset' is 'schema', 'columns' is 'properties' and 'uuid' is 'id'"
        collector.error(document.line_of("apiVersion"), f"ODCS 2 is not supported; {remedy}")


def _validate_against_odcs(document: YamlMap, collector: ErrorCollector) -> None:
    """Report every place where the document departs from the schema of its version of the standard."""
    root = to_yaml_node({"contract": document}, document.line)
    api_version = document.get("apiVersion")
    for error in coerce_and_validate(root, "contract", schema_for(api_version)):
        if isinstance(error, UnknownKeyError) and allows_unknown_key(api_version, error.path):
            collector.warnings.append(error)
        else:
            collector.errors.append(error)


def load_all(paths: Iterable[str | os.PathLike[str]]) -> LoadedContracts:
    """Load every contract in these files and folders. One broken file does not keep the others from loading.

    A file with the same id and major version as an earlier one counts as broken.
    """
    contracts: dict[tuple[str, int], Contract] = {}
    errors = []
    for path in find_contract_files(paths):
        try:
            contract = _load_or_blame_file(path)
        except ContractError as error:
            errors.append(error)
            continue
        first = contracts.setdefault((contract.id, contract.major), contract)
        if first is not contract:
            message = f"has the same id and major version as {first.path}; change one, or they would share a history"
            errors.append(ContractError([ContractProblem(str(path), None, message)]))
    return LoadedContracts(tuple(contracts.values()), tuple(errors))


def _load_or_blame_file(path: Path) -> Contract:
    """Load a contract, and raise even an unforeseen exception as a ContractError that names its file."""
    try:
        return load(path)
    except ContractError:
        raise
    except Exception as error:
        message = f"cannot be loaded ({type(error).__name__}); this is a bug in contract-ops, so please report it"
        raise ContractError([ContractProblem(str(path), None, message)]) from error


def find_contract_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return the named files and the contract files under the named folders, each once.

    With no paths, search the default folder. Raise ContractOpsError if there is none, or a folder holds no contract.
    """
    roots = [Path(path) for path in paths] or [_find_default_folder()]
    by_real_path: dict[str, Path] = {}
    for root in roots:
        files = _list_folder(root) if root.is_dir() else [root]
        by_real_path |= {os.path.realpath(file): file for file in files}  # `resolve` raises for a loop of links
    return list(by_real_path.values())


def is_contract_file(inside: Path) -> bool:
    """Tell whether a path, relative to a folder of contracts, is that of a contract and is not hidden."""
    is_hidden = any(part.startswith(".") for part in inside.parts)
    return not is_hidden and inside.name.lower().endswith((".yaml", ".yml", ".odcs.json"))


def iter_contract_files(folder: Path) -> Iterator[Path]:
    """Yield the paths at any depth under a folder that are named like contracts, in no order."""
    return (file for file in folder.rglob("*") if is_contract_file(file.relative_to(folder)))


def _find_default_folder() -> Path:
    """Return the first of the default folders that exists, or raise ContractOpsError."""
    for folder in DEFAULT_FOLDERS:
        if folder.is_dir():
            return folder
    raise ContractOpsError("there is no data/contracts or contracts folder here; name a contract file or folder")


def _list_folder(folder: Path) -> list[Path]:
    """Return the contract files at any depth under a folder, sorted. Raise ContractOpsError if it has none."""
    files = sorted(iter_contract_files(folder))
    if not files:
        raise ContractOpsError(f"{folder} holds no contract; a contract's file name ends in .yaml or .yml")
    return files
