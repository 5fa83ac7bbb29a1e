"""Find the contracts that a contract depends on: by its foreign keys, its reconciliations and its `upstream`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

from contract_ops.common.errors import ContractError
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Contract
from contract_ops.contracts.reconciliation import list_reconcile_rules


def referenced_files(contract: Contract) -> Iterator[Path]:
    """Yield the absolute path of each contract file that a foreign key or a reconciliation refers to."""
    targets = [target for table in contract.tables for key in table.foreign_keys for target in key.targets]
    targets += [rule.arguments["against"] for _, rule in list_reconcile_rules(contract)]
    return filter(None, (file_of_reference(contract, target) for target in targets))


def file_of_reference(contract: Contract, reference: str) -> Path | None:
    """Return the absolute path of the file in `file#name`, or None if the reference names no possible file."""
    if file := reference.rpartition("#")[0].removeprefix("file://"):
        with suppress(OSError, ValueError, RuntimeError):  # no file can have that path, as the rule will say
            return (contract.path.parent / file).resolve()
    return None


def load_referenced(contract: Contract) -> dict[Path, Contract]:
    """Load the other contracts that a contract refers to, by file. One that does not load is left out."""
    referenced = {}
    for file in dict.fromkeys(referenced_files(contract)):
        with suppress(ContractError):  # the rule that refers to it reports that
            referenced[file] = load(file)
    return {file: other for file, other in referenced.items() if other.id != contract.id}


def group_by_id(contracts: Iterable[Contract]) -> dict[str, list[Contract]]:
    """Return the major versions of each contract, by its id."""
    versions: dict[str, list[Contract]] = {}
    for contract in contracts:
        versions.setdefault(contract.id, []).append(contract)
    return versions


def find_upstream_contracts(contracts: Collection[Contract]) -> dict[Contract, set[Contract]]:
    """Return, for each contract, those of the others that it depends on directly.

    An id in `upstream` stands for all of its major versions. The edge that would close a cycle is left out.
    """
    contract_by_file = {contract.path.resolve(): contract for contract in contracts}
    contracts_by_id = group_by_id(contracts)
    parents: dict[Contract, set[Contract]] = {contract: set() for contract in contracts}
    for contract in contracts:
        by_file = (contract_by_file.get(file) for file in referenced_files(contract))
        by_id = (parent for name in contract.upstream for parent in contracts_by_id.get(name, ()))
        for parent in (*by_file, *by_id):
            if parent and contract not in _self_and_ancestors(parent, parents):
                parents[contract].add(parent)
    return parents


def sort_upstream_first(contracts: Collection[Contract]) -> list[Contract]:
    """Return the contracts with each after those that it depends on. Those of one depth keep their order."""
    parents = find_upstream_contracts(contracts)
    depths: dict[Contract, int] = {}
    for contract in TopologicalSorter(parents).static_order():
        depths[contract] = max((depths[parent] + 1 for parent in parents[contract]), default=0)
    return sorted(contracts, key=depths.__getitem__)


def _self_and_ancestors(contract: Contract, parents: Mapping[Contract, set[Contract]]) -> set[Contract]:
    """Return a contract and every contract that is upstream of it, directly or not."""
    found = {contract}
    to_visit = [contract]
    while to_visit:
        new_parents = parents[to_visit.pop()] - found
        found |= new_parents
        to_visit += new_parents
    return found
