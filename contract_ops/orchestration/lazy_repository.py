"""The code location as a run's own process sees it.

Dagster loads the location again for every run. Loading a thousand contracts costs ten times what checking one does, so
a contract's run loads only that contract and those that it refers to.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import dagster as dg
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from contract_ops.contracts.loader import find_contract_files, load_all
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.lineage import referred_files
from contract_ops.reporting.dagster_names import to_identifier

# Only a guess at what a file's id may be. A wrong one costs time, as the job is then looked for among them all.
_ID = re.compile(r"""\b(?:id|name)["']?\s*:\s*["']?([^"'\r\n,#}]+)""")
_ENDINGS = re.compile(r"(_v\d+|_[0-9a-f]{4}|_[0-9a-f]{8})*")  # a major version, and the checksums of odd names


def code_location(paths: Sequence[str]) -> dg.Definitions | dg.RepositoryDefinition:
    if DefinitionsLoadContext.get().load_type is not DefinitionsLoadType.RECONSTRUCTION:
        return build_definitions(*paths)
    return dg.RepositoryDefinition("__repository__", repository_data=_OnDemand(paths))


class _OnDemand(dg.RepositoryData):
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._jobs: dict[str, dg.JobDefinition] = {}

    def get_job(self, job_name: str) -> dg.JobDefinition:
        if job_name not in self._jobs:
            files = _needed(find_contract_files(self._paths), job_name)
            part = build_definitions(*files).get_repository_def() if files else None
            found = part if part and part.has_job(job_name) else self._whole()
            self._jobs[job_name] = found.get_job(job_name)
        return self._jobs[job_name]

    def get_all_jobs(self) -> Sequence[dg.JobDefinition]:
        return self._whole().get_all_jobs()

    def get_top_level_resources(self) -> dict[str, dg.ResourceDefinition]:
        return {}

    def get_env_vars_by_top_level_resource(self) -> dict[str, set[str]]:
        return {}

    def _whole(self) -> dg.RepositoryDefinition:
        return build_definitions(*self._paths).get_repository_def()


def _needed(files: Sequence[Path], job_name: str) -> list[Path]:
    """In their first order, which settles a repeated id and a cycle of foreign keys as in the whole location."""
    if not job_name.startswith("check_"):
        return []
    known = {file.resolve(): file for file in files}
    needed: set[Path] = set()
    new = {place for place in known if _may_define(place, job_name)}
    while new:
        needed |= new
        referred = {place for contract in load_all(new).contracts for place in referred_files(contract)}
        new = (referred & known.keys()) - needed
    return [file for place, file in known.items() if place in needed]


def _may_define(file: Path, job_name: str) -> bool:
    with suppress(OSError):
        ids = _ID.findall(file.read_text(encoding="utf-8", errors="replace"))
        stems = (f"check_{to_identifier(each.strip())}" for each in ids)
        return any(job_name.startswith(stem) and _ENDINGS.fullmatch(job_name, len(stem)) for stem in stems)
    return False
