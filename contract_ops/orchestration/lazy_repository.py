"""Load only as much of the code location as a run needs.

Dagster loads the location again for every run. Loading a thousand contracts costs ten times what checking one does, so
a run loads only its own contracts and those that they depend on.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from collections.abc import Set as AbstractSet
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import find_contract_files, load_all
from contract_ops.contracts.upstream import referenced_files
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.dagster_internals import DEFAULT_REPOSITORY_NAME, IMPLICIT_ASSET_JOB, is_loading_for_run
from contract_ops.orchestration.evaluator import ContractEvaluator, contract_key, plan_evaluators
from contract_ops.orchestration.shared_run import SHARED_JOB, build_shared_job
from contract_ops.reporting.dagster_names import (
    AUDIT_ASSET,
    CHECK_JOB_ROLE,
    HEALTH_ASSET,
    WINDOWS_SUFFIX,
    to_identifier,
)

# Only a guess at what a file's id may be. A wrong one costs time, as the job is then looked for among them all.
_POSSIBLE_ID = re.compile(r"""\b(?:id|name)["']?\s*:\s*["']?([^"'\r\n,#}]+)""")
_NAME_SUFFIXES = re.compile(r"(_v\d+|_[0-9a-f]{4}|_[0-9a-f]{8})*")  # a major version, and checksums
_WINDOWS_SUFFIX = re.compile(rf"{WINDOWS_SUFFIX}(_\d+)?$")


def code_location(paths: Sequence[str]) -> dg.Definitions | dg.RepositoryDefinition:
    """Return the definitions of these contracts or, in a run's own process, a repository that builds jobs on demand."""
    if is_loading_for_run():
        return _LazyRepository(paths)
    return build_definitions(*paths)


class _LazyRepository(dg.RepositoryDefinition):
    """A repository that builds no more than the job, or the assets, of one run."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(DEFAULT_REPOSITORY_NAME, repository_data=_LazyRepositoryData(paths))
        self._paths = paths

    def get_maybe_subset_job_def(
        self,
        job_name: str,
        op_selection: Iterable[str] | None = None,
        asset_selection: AbstractSet[dg.AssetKey] | None = None,
        asset_check_selection: AbstractSet[dg.AssetCheckKey] | None = None,
    ) -> Any:
        """Return a run's job. One that materializes chosen assets is built from their contracts, if those are found."""
        selections = (op_selection, asset_selection, asset_check_selection)
        if job_name == IMPLICIT_ASSET_JOB and asset_selection:
            keys = {*asset_selection, *(check.asset_key for check in asset_check_selection or ())}
            names = {to_identifier(_WINDOWS_SUFFIX.sub("", key.path[-1])) for key in keys}
            if files := _files_needed_by(names, find_contract_files(self._paths)):
                repository = build_definitions(*files).get_repository_def()
                if keys <= repository.asset_graph.materializable_asset_keys and _are_of_contracts(keys):
                    return repository.get_maybe_subset_job_def(job_name, *selections)
        return super().get_maybe_subset_job_def(job_name, *selections)


class _LazyRepositoryData(dg.RepositoryData):
    """A repository's contents that are built only when Dagster asks for them."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._jobs: dict[str, dg.JobDefinition] = {}

    def get_job(self, job_name: str) -> dg.JobDefinition:
        """Return a job, built from only the files that it needs if those can be found, and else from all."""
        if job_name == SHARED_JOB:
            settings = load_settings().with_absolute_paths()
            return build_shared_job(partial(_load_evaluators, self._paths, settings), settings)
        if job_name not in self._jobs:
            role, _, name = job_name.partition("_")
            files = _files_needed_by([name], find_contract_files(self._paths)) if role == CHECK_JOB_ROLE else []
            repository = build_definitions(*files).get_repository_def() if files else None
            if not repository or not repository.has_job(job_name):
                repository = self._build_whole_repository()
            if role == CHECK_JOB_ROLE and not repository.has_job(job_name):
                raise dg.Failure(_explain_lost_job(files))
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


def _explain_lost_job(files: Sequence[Path]) -> str:
    """Say why a contract's job, which Dagster still shows, cannot be built from the files that may define it."""
    if files and (errors := load_all(files).errors):
        return f"The contract no longer loads: {errors[0]}"
    return "The contract's file has been changed or removed. Press Reload definitions in Dagster."


def _load_evaluators(paths: Sequence[str], settings: Settings, names: Sequence[str]) -> dict[str, ContractEvaluator]:
    """Return evaluators by their assets' names, from only the files that these need if those can be found."""
    all_files = find_contract_files(paths)
    for files in (_files_needed_by(list(map(to_identifier, names)), all_files), all_files):
        contracts = load_all(files).contracts if files else ()
        keys = {contract: contract_key(contract, None) for contract in contracts}
        evaluators = {evaluator.name: evaluator for evaluator in reversed(plan_evaluators(keys, settings))}
        if evaluators.keys() >= set(names):
            break
    return evaluators


def _are_of_contracts(keys: Iterable[dg.AssetKey]) -> bool:
    """Return whether none of these assets is about all the contracts."""
    return all(key.path[-1] not in (HEALTH_ASSET, AUDIT_ASSET) for key in keys)


def _files_needed_by(names: Collection[str], files: Sequence[Path]) -> list[Path]:
    """Return the files that may define the contracts with these names in Dagster, and all that they depend on.

    They keep their order, which settles a repeated id and a cycle as in the whole location.
    """
    file_by_absolute_path = {Path(os.path.realpath(file)): file for file in files}
    needed: set[Path] = set()
    ids_by_path = {path: _guess_ids(path) for path in file_by_absolute_path}
    stems = {stem for name in names for stem in _list_stems(name)}
    to_load = {path for path, ids in ids_by_path.items() if _may_have_stem(ids, stems)}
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


def _list_stems(name: str) -> list[str]:
    """Return the identifiers from which a name in Dagster may have been made."""
    return [name[:end] for end in range(1, len(name) + 1) if _NAME_SUFFIXES.fullmatch(name, end)]


def _may_have_stem(ids: set[str], stems: set[str]) -> bool:
    """Return whether any of these ids seems to be that of a contract whose name has one of the stems.

    So does `orders_windows` for the stem `orders`, as it decides what that contract's windows asset is called.
    """
    identifiers = set(map(to_identifier, ids))
    return not stems.isdisjoint(identifiers | {_WINDOWS_SUFFIX.sub("", identifier) for identifier in identifiers})
