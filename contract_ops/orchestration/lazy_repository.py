"""Load only as much of the code location as a run needs.

Dagster loads the location again for every run. Loading a thousand contracts costs ten times what checking one does, so
a contract's run loads only that contract and those that it depends on.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from contract_ops.contracts.loader import find_contract_files, load_all
from contract_ops.contracts.upstream import referenced_files
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.checked_assets import CHECK_JOB_ROLE
from contract_ops.orchestration.dagster_internals import DEFAULT_REPOSITORY_NAME, is_loading_for_run
from contract_ops.reporting.dagster_names import to_identifier

# Only a guess at what a file's id may be. A wrong one costs time, as the job is then looked for among them all.
_POSSIBLE_ID = re.compile(r"""\b(?:id|name)["']?\s*:\s*["']?([^"'\r\n,#}]+)""")
_JOB_NAME_SUFFIXES = re.compile(r"(_v\d+|_[0-9a-f]{4}|_[0-9a-f]{8})*")  # a major version, and checksums


def code_location(paths: Sequence[str]) -> dg.Definitions | dg.RepositoryDefinition:
    """Return the definitions of these contracts or, in a run's own process, a repository that builds jobs on demand."""
    if is_loading_for_run():
        return dg.RepositoryDefinition(DEFAULT_REPOSITORY_NAME, repository_data=_LazyRepositoryData(paths))
    return build_definitions(*paths)


class _LazyRepositoryData(dg.RepositoryData):
    """A repository's contents that are built only when Dagster asks for them."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._jobs: dict[str, dg.JobDefinition] = {}

    def get_job(self, job_name: str) -> dg.JobDefinition:
        """Return a job, built from only the files that it needs if those can be found, and else from all."""
        if job_name not in self._jobs:
            files = _files_needed_by(job_name, find_contract_files(self._paths))
            repository = build_definitions(*files).get_repository_def() if files else None
            if not repository or not repository.has_job(job_name):
                repository = self._build_whole_repository()
            self._jobs[job_name] = repository.get_job(job_name)
        return self._jobs[job_name]

    def get_all_jobs(self) -> Sequence[dg.JobDefinition]:
        """Return every job, which loads every contract."""
        return self._build_whole_repository().get_all_jobs()

    def get_top_level_resources(self) -> dict[str, dg.ResourceDefinition]:
        """Return no resources, as the definitions use none."""
        return {}

    def get_env_vars_by_top_level_resource(self) -> dict[str, set[str]]:
        """Return no variables, as there are no resources."""
        return {}

    def _build_whole_repository(self) -> dg.RepositoryDefinition:
        """Build the repository of all the contracts."""
        return build_definitions(*self._paths).get_repository_def()


def _files_needed_by(job_name: str, files: Sequence[Path]) -> list[Path]:
    """Return the files that may define a contract's job, and all that they depend on. Any other job gets none.

    They keep their order, which settles a repeated id and a cycle as in the whole location.
    """
    if not job_name.startswith(f"{CHECK_JOB_ROLE}_"):
        return []
    file_by_absolute_path = {Path(os.path.realpath(file)): file for file in files}
    needed: set[Path] = set()
    ids_by_path = {path: _guess_ids(path) for path in file_by_absolute_path}
    to_load = {path for path, ids in ids_by_path.items() if _may_name_job(ids, job_name)}
    while to_load:
        needed |= to_load
        contracts = load_all(to_load).contracts
        upstream_ids = {name for contract in contracts for name in contract.upstream}
        referenced = {path for contract in contracts for path in referenced_files(contract)}
        referenced |= {path for path, ids in ids_by_path.items() if ids & upstream_ids}
        to_load = (referenced & file_by_absolute_path.keys()) - needed
    return [file for path, file in file_by_absolute_path.items() if path in needed]


def _guess_ids(file: Path) -> set[str]:
    """Return what may be the id of a file's contract, without parsing it."""
    try:
        text = file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return set()
    return {possible_id.strip() for possible_id in _POSSIBLE_ID.findall(text)}


def _may_name_job(ids: set[str], job_name: str) -> bool:
    """Return whether any of these ids seems to be that of the contract which this job checks."""
    stems = (f"{CHECK_JOB_ROLE}_{to_identifier(possible_id)}" for possible_id in ids)
    return any(job_name.startswith(stem) and _JOB_NAME_SUFFIXES.fullmatch(job_name, len(stem)) for stem in stems)
