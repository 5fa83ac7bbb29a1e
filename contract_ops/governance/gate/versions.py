"""Load the old and the new contracts, from files or from git, and evaluate each against its earlier version.

Several major versions of one contract may be in service at once, so contracts are paired by id and major version.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.loader import DEFAULT_FOLDERS, iter_contract_files, load_all
from contract_ops.contracts.model import Consumer, Contract
from contract_ops.contracts.upstream import group_by_id
from contract_ops.governance.gate import git, references
from contract_ops.governance.gate.change_types import Change
from contract_ops.governance.gate.policy import ContractChange, GateResult, evaluate_new_contract
from contract_ops.governance.gate.policy_changes import INACTIVE_STATUSES

# Gives the readers of a contract that audits have seen, but that it does not register.
ObservedConsumerLookup = Callable[[Contract], Sequence[Consumer]]


def load_from_files(paths: Sequence[Path]) -> list[Contract]:
    """Load the contracts in these files and folders, and raise `ContractError` if any is invalid.

    A folder with no contracts is not an error, as all of them may have been added or removed.
    """
    paths = [path for path in paths if not path.is_dir() or any(iter_contract_files(path))]
    if not paths:
        return []
    loaded = load_all(paths)
    if loaded.errors:
        raise ContractError(problem for error in loaded.errors for problem in error.problems)
    return list(loaded.contracts)


def load_from_git(ref: str, given: Sequence[Path]) -> tuple[list[Contract], list[Contract]]:
    """Return the contracts under these paths at a git ref, and those in the working tree.

    A path need exist in only one of the two. With no paths, the default folder of each is used.
    """
    commit = git.resolve_commit(ref)
    root = git.find_repository_root()
    paths = list(dict.fromkeys(given or _find_default_folders(commit, root)))
    blob_ids = _list_blobs_under(paths, ref, commit, root)
    old = _load_blobs(ref, root, blob_ids)
    new = load_from_files([path for path in paths if path.exists()])

    # A contract that looks new may only have been moved here, from a file that is gone.
    if new_ids := {contract.id for contract in new} - {contract.id for contract in old}:
        deleted = _load_deleted_contracts(ref, commit, root, already_loaded=blob_ids)
        old += [contract for contract in deleted if contract.id in new_ids]
    return old, new


def _find_default_folders(commit: str, root: Path) -> list[Path]:
    """Return the default contracts folder at a commit and that of the working tree, or raise if neither has one."""
    at_commit = [folder for folder in DEFAULT_FOLDERS if git.list_contract_blobs(commit, root, folder)]
    in_working_tree = [folder for folder in DEFAULT_FOLDERS if folder.is_dir()]
    if not at_commit and not in_working_tree:
        raise ContractOpsError("there is no data/contracts or contracts folder here; name a contract file or folder")
    return at_commit[:1] + in_working_tree[:1]


def _list_blobs_under(paths: Sequence[Path], ref: str, commit: str, root: Path) -> dict[Path, str]:
    """Return the blob ids of a commit's contract files under these paths. Raise if a path exists on neither side."""
    blob_ids: dict[Path, str] = {}
    for path in paths:
        blob_ids_under_path = git.list_contract_blobs(commit, root, path)
        if not blob_ids_under_path and not path.exists():
            raise ContractOpsError(f"{path} exists neither here nor at {quote_value(ref)}; check the path")
        blob_ids |= blob_ids_under_path
    return blob_ids


def _load_deleted_contracts(ref: str, commit: str, root: Path, already_loaded: dict[Path, str]) -> Iterator[Contract]:
    """Yield the contracts of a commit, anywhere in the repository, whose files are gone from the working tree."""
    for file, blob_id in git.list_contract_blobs(commit, root, root).items():
        if file not in already_loaded and not (root / file).exists():
            with suppress(ContractError):  # most YAML is no contract
                yield from _load_blobs(ref, root, {file: blob_id})


def _load_blobs(ref: str, root: Path, blob_ids: dict[Path, str]) -> list[Contract]:
    """Load contracts from git blobs, by way of a temporary folder. Errors name their file as `REF:PATH`."""
    with tempdirs.temporary_folder() as folder:
        for file, content in zip(blob_ids, git.read_blobs(list(blob_ids.values())), strict=True):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
        try:
            contracts = load_from_files([folder / file for file in blob_ids])
        except ContractError as error:
            raise ContractError(
                replace(problem, file=problem.file.replace(f"{folder}/", f"{ref}:")) for problem in error.problems
            ) from None
        root_from_here = Path(os.path.relpath(root))  # so that these paths compare with those of the working tree
        return [replace(contract, path=root_from_here / contract.path.relative_to(folder)) for contract in contracts]


def evaluate_all(
    old: Sequence[Contract],
    new: Sequence[Contract],
    today: date,
    compatibility: str | None,
    find_observed: ObservedConsumerLookup,
    neighbours: Iterable[Path] = (),
) -> list[GateResult]:
    """Return the gate's result for each major version of each old or new contract, in the order of their ids.

    `neighbours` are other files, which may hold contracts whose foreign keys refer to these.
    """
    if not old and not new:
        raise ContractOpsError("neither side holds a contract; a contract's file name ends in .yaml or .yml")
    broken = references.find_broken_references(old, new, references.load_referrers(neighbours, [*old, *new]))
    results: list[GateResult] = []
    old_by_id, new_by_id = group_by_id(old), group_by_id(new)
    for contract_id in sorted(old_by_id | new_by_id):
        old_by_major = {contract.major: contract for contract in old_by_id.get(contract_id, ())}
        new_by_major = {contract.major: contract for contract in new_by_id.get(contract_id, ())}
        results += _evaluate_major_versions(old_by_major, new_by_major, today, compatibility, find_observed, broken)
    return results


def _evaluate_major_versions(
    old: dict[int, Contract],
    new: dict[int, Contract],
    today: date,
    compatibility: str | None,
    find_observed: ObservedConsumerLookup,
    broken_references: Mapping[Contract, Sequence[Change]],
) -> Iterator[GateResult]:
    """Yield a result for each old major version of one contract, and then for each that was added beside them."""
    approvals = [approval for contract in old.values() for approval in contract.change_policy.approvals]
    propose = partial(ContractChange, today=today, compatibility=compatibility, existing_approvals=approvals)
    latest = new[max(new)] if new else None
    replacements, added_majors = _match_major_versions(old, new)
    for major, replacement in replacements.items():
        observed = find_observed(old[major])
        broken = broken_references.get(old[major], ())
        change = propose(old[major], replacement, successor=latest, observed_consumers=observed)
        yield replace(change, broken_references=broken).evaluate()
    for major in added_majors:
        previous = max((old_major for old_major in old if old_major < major), default=None)
        if previous is None:
            yield evaluate_new_contract(new[major])
            continue
        stays = previous in new and new[previous].status not in INACTIVE_STATUSES
        observed = find_observed(old[previous])
        yield propose(old[previous], new[major], keeps_old_version=stays, observed_consumers=observed).evaluate()


def _match_major_versions(
    old: dict[int, Contract], new: dict[int, Contract]
) -> tuple[dict[int, Contract | None], list[int]]:
    """Return what replaces each old major version, the highest first, and the new major versions that replace none.

    A major version that is gone is replaced by the next higher new one, or failing that by the lowest. If there is
    none, it was removed, and its replacement is None.
    """
    unmatched = sorted(new.keys() - old.keys())
    replacements: dict[int, Contract | None] = {}
    for major in sorted(old, reverse=True):
        if major in new or not unmatched:
            replacements[major] = new.get(major)
            continue
        new_major = next((candidate for candidate in unmatched if candidate > major), unmatched[0])
        unmatched.remove(new_major)
        replacements[major] = new[new_major]
    return replacements, unmatched
