"""Read the dbt nodes behind dagster-dbt's assets, and name them in dbt's selection syntax.

Everything comes from the assets' metadata, so neither dagster-dbt nor dbt is imported. The keys are not public, but
each release of dagster-dbt requires one version of Dagster, which `pyproject.toml` caps.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import dagster as dg

SELECT_TAG = "dagster_dbt/select"  # the tags of the op, which dagster-dbt passes to dbt
EXCLUDE_TAG = "dagster_dbt/exclude"
SELECTOR_TAG = "dagster_dbt/selector"

_MANIFEST = "dagster_dbt/manifest"
_TRANSLATOR = "dagster_dbt/dagster_dbt_translator"
_PROJECT = "dagster_dbt/project"
_UNIQUE_ID = "dagster_dbt/unique_id"


def is_dbt(asset: dg.AssetsDefinition | dg.AssetSpec) -> bool:
    """Return whether dagster-dbt has defined an asset."""
    specs = [asset] if isinstance(asset, dg.AssetSpec) else list(asset.specs)
    return bool(specs) and all({_MANIFEST, _TRANSLATOR, _UNIQUE_ID} <= spec.metadata.keys() for spec in specs)


class DbtNodes:
    """The manifest of one `@dbt_assets` definition. Nodes go by their unique ids."""

    def __init__(self, asset: dg.AssetsDefinition) -> None:
        self._asset = asset
        self._metadata = next(iter(asset.specs)).metadata
        self._manifest = self._metadata[_MANIFEST].manifest
        self.project_name: str = self._manifest["metadata"].get("project_name", "")
        self.nodes: dict[str, Mapping[str, Any]] = {**self._manifest["nodes"], **self._manifest["sources"]}
        self.models: dict[dg.AssetKey, str] = {key: asset.metadata_by_key[key][_UNIQUE_ID] for key in asset.keys}
        self.tests: dict[dg.AssetCheckKey, str] = {
            spec.key: spec.metadata[_UNIQUE_ID] for spec in asset.check_specs if _UNIQUE_ID in spec.metadata
        }

    @cached_property
    def sources(self) -> dict[str, dg.AssetKey]:
        """The key of each source that the models read, as the definition's translator gives it."""
        translator, project = self._metadata[_TRANSLATOR], self._metadata.get(_PROJECT)
        read_keys = set(self._asset.dependency_keys) - self._asset.keys
        keys = {
            node: translator.get_asset_spec(self._manifest, node, project).key for node in self._manifest["sources"]
        }
        return {node: key for node, key in keys.items() if key in read_keys}

    def parents(self, node: str) -> list[str]:
        """Return the nodes that a node reads."""
        return list(self.nodes[node].get("depends_on", {}).get("nodes", ()))

    def descendants(self, nodes: Iterable[str]) -> set[str]:
        """Return the models and tests that read any of these nodes, directly or not."""
        found: set[str] = set()
        unvisited = list(nodes)
        while unvisited:
            children = self._children.get(unvisited.pop(), set()) - found
            found |= children
            unvisited += children
        return found

    def downstream(self, nodes: Iterable[str]) -> set[str]:
        """Return the models that read any of these nodes, directly or not, with the tests that read those models."""
        models = {node for node in self.descendants(nodes) if self.nodes[node]["resource_type"] != "test"}
        return models | self.descendants(models)

    def is_ephemeral(self, node: str) -> bool:
        """Return whether a node is a model without a table, and so without an asset."""
        return bool(self.nodes[node].get("config", {}).get("materialized") == "ephemeral")

    def selector(self, node: str) -> str:
        """Return what selects a node: its qualified name, or its file if that name would also select a folder."""
        parts = tuple(self.nodes[node]["fqn"])
        if parts in self._folders:
            return f"file:{PureWindowsPath(self.nodes[node]['original_file_path']).name}"
        return "fqn:" + re.sub("[ ,]", "?", ".".join(parts))  # those are operators, and `?` matches any character

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        children = defaultdict(set)
        for node in self.nodes:
            for parent in self.parents(node):
                children[parent].add(node)
        return children

    @cached_property
    def _folders(self) -> set[tuple[str, ...]]:
        """Every proper prefix of a qualified name."""
        names = [node["fqn"] for node in self._manifest["nodes"].values()]
        return {tuple(name[:length]) for name in names for length in range(1, len(name))}
