"""Find the asset that a contract is about, among those of multi-assets and the dbt sources that they read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.dbt.record import ImportedFile, Origin
from contract_ops.contracts.model import Contract
from contract_ops.orchestration.dbt_nodes import DbtNodes, is_dbt


@dataclass(frozen=True)
class Target:
    """An asset that can get checks. `owner` is the definition that materializes it or, for a dbt source, reads it."""

    key: dg.AssetKey
    owner: dg.AssetsDefinition
    node: str | None = None  # dbt's unique id
    version: str | None = None  # of a dbt model that has versions

    @property
    def is_source(self) -> bool:
        """Whether the asset is a dbt source, which its owner only reads."""
        return self.key not in self.owner.keys


class AssetIndex:
    """The assets of some definitions, by their dbt nodes and by their names."""

    def __init__(self, assets: Sequence[dg.AssetsDefinition]) -> None:
        self._by_node: dict[tuple[str, str], Target] = {}  # by dbt's project and unique id
        self._by_name: dict[str, list[Target]] = defaultdict(list)
        for asset in assets:
            for target, names in self._list_dbt_targets(asset) if is_dbt(asset) else _list_targets(asset):
                for name in {name.casefold() for name in (*names, target.key.to_user_string(), target.key.path[-1])}:
                    self._by_name[name].append(target)

    def _list_dbt_targets(self, asset: dg.AssetsDefinition) -> Iterator[tuple[Target, list[str]]]:
        """Yield each model and each source that no earlier definition reads, with its names in dbt."""
        dbt = DbtNodes(asset)
        for node_id, key in ({node: key for key, node in dbt.models.items()} | dbt.sources).items():
            node = dbt.nodes[node_id]
            target = Target(key, asset, node_id, None if node.get("version") is None else str(node["version"]))
            if self._by_node.setdefault((dbt.project_name, node_id), target) is target:
                source = node.get("source_name")
                qualified = [f"{source}_{node['name']}", f"{source}.{node['name']}"] if source else []
                yield target, [node["name"], node.get("alias") or node["name"], *qualified]

    def find(self, contract: Contract) -> Target | None:
        """Return a contract's asset: that of the dbt node which its import recorded, or else the one of its name.

        Raises `ContractOpsError` if the name is that of several assets.
        """
        imported = ImportedFile.read(contract.path) if self._by_node and contract.path.is_file() else None
        return self._find_node(imported.origin, contract) if imported else self._find_name(contract)

    def _find_node(self, origin: Origin, contract: Contract) -> Target | None:
        """Return the asset of a recorded node. A model that has since got versions goes by the contract's major one."""
        as_version = f"{origin.node}.v{contract.major}"
        return self._by_node.get((origin.project, origin.node)) or self._by_node.get((origin.project, as_version))

    def _find_name(self, contract: Contract) -> Target | None:
        """Return the asset that is named like the contract's id, or else like its first object. A model comes first."""
        table_names = [name for table in contract.tables[:1] for name in (table.name, table.physical_name)]
        for name in (contract.id, *table_names):
            named = self._by_name.get(name.casefold(), [])
            if len({target.version for target in named} - {None}) > 1:
                named = [target for target in named if target.version == str(contract.major)]
            found = {target.key: target for target in [target for target in named if not target.is_source] or named}
            if len(found) > 1:
                keys = join_limited(sorted(key.to_user_string() for key in found))
                remedy = "pass this contract to contract_checks by itself, with the key of its asset"
                raise ContractOpsError(f"{contract.path}: {quote_value(name)} names several assets, {keys}; {remedy}")
            if found:
                return found.popitem()[1]
        return None


def _list_targets(asset: dg.AssetsDefinition) -> list[tuple[Target, list[str]]]:
    """Return each asset of a definition, with its key written as a contract's id may be."""
    return [(Target(key, asset), ["_".join(key.path), ".".join(key.path)]) for key in asset.keys]
