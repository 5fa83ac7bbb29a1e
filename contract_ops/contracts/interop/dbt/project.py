"""A dbt project together with its contracts: which node has one, under which id, and in which file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.outputs import Outputs
from contract_ops.contracts.interop.dbt.record import ImportedFile, Origin

_SUFFIX = ".odcs.yaml"
_MAX_NAME_CHARACTERS = 150  # file systems allow 255 bytes


@dataclass(frozen=True)
class Placement:
    """The id and the file of a node's contract, and what an earlier import left there."""

    contract_id: str
    path: Path
    existing: ImportedFile | None = None


class Project:
    """The tables of a manifest, and the contracts that they have or are about to get."""

    def __init__(self, manifest: Manifest, files: Iterable[ImportedFile], settings: Mapping[str, str]) -> None:
        """`files` are the contracts of earlier imports, and `settings` are keys for each server entry."""
        self.manifest = manifest
        self.outputs = Outputs(manifest)
        self.dialect = self.outputs.dialect
        self.server_settings = settings
        self.placements: dict[str, Placement] = {}
        self.nodes_by_file: dict[Path, Node] = {}
        self.orphans: list[ImportedFile] = []  # the project's contracts whose tables it no longer has
        own_files = [file for file in files if file.origin.project == manifest.project]
        for file in sorted(own_files, key=lambda file: file.origin.node not in manifest.nodes):
            if node := self._find_node(file.origin.node):
                self.nodes_by_file[file.path] = node
                self.placements.setdefault(node.id, Placement(str(file.document.get("id")), file.path, file))
            else:
                self.orphans.append(file)

    def _find_node(self, node_id: str) -> Node | None:
        """Return a contract's table. A model that has since got versions goes on as the first of them."""
        if node := self.manifest.nodes.get(node_id):
            return node if node.is_table else None
        versions = self._versions.get(node_id, ())
        first = min(versions, key=lambda node: (len(str(node.version)), str(node.version)), default=None)
        return first if first and first.is_table and first.id not in self.placements else None

    @cached_property
    def _versions(self) -> dict[str, list[Node]]:
        """The versions of each model that has any, by the id that it would have without them."""
        versions: dict[str, list[Node]] = {}
        for node in self.manifest.nodes.values():
            if node.id.endswith(suffix := f".v{node.version}"):
                versions.setdefault(node.id.removesuffix(suffix), []).append(node)
        return versions

    def place(self, nodes: Iterable[Node], folder: Path) -> None:
        """Give an id and a file to each node without a contract. The project's own models choose first."""
        taken = {placement.path.name.lower() for placement in self.placements.values()}
        for node in sorted(nodes, key=lambda node: (node.kind == "source", node.package != self.manifest.project)):
            if node.id in self.placements:
                continue
            version = "" if node.version == "" else to_name(f"_v{node.version}")
            name = next(name for name in _propose_names(node) if f"{name}{version}{_SUFFIX}".lower() not in taken)
            path = folder / f"{name}{version}{_SUFFIX}"
            taken.add(path.name.lower())
            is_major = str(node.version).isdecimal()  # any other version needs an id of its own
            self.placements[node.id] = Placement(name if is_major else name + version, path)

    def origin_of(self, node: Node) -> Origin:
        """Return what a node's contract records of it."""
        hides_columns = node.kind != "source" and self.outputs.of(node).obstacle
        code = self.outputs.digest_of(node) if hides_columns else None
        schema, database = (node.read_location(part) or None for part in ("schema", "database"))
        return Origin(self.manifest.project, node.id, code, schema, database)

    def relative_path(self, path: Path, node: Node) -> str:
        """Return a path as a node's contract has to write it."""
        return Path(os.path.relpath(path, self.placements[node.id].path.parent)).as_posix()


def _propose_names(node: Node) -> Iterator[str]:
    """Yield names for a node's contract without end, the plainest first."""
    name = to_name(f"{node.source_name}_{node.name}" if node.source_name else node.name)
    yield name
    yield to_name(f"{node.package}_{name}")
    yield from (f"{name}_{number}" for number in count(2))


def to_name(text: str) -> str:
    """Return a text with only the characters that suit a file's name, an id and a name in SQL."""
    return re.sub(r"\W", "_", text)[:_MAX_NAME_CHARACTERS]
