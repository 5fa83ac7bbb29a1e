"""Load the two sides of a change, from files or from git, and pair their contracts."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value, truncate
from contract_ops.contracts.loader import DEFAULT_FOLDERS, is_contract_file, load_all
from contract_ops.contracts.model import Consumer, Contract
from contract_ops.governance.gate.policy import ContractChange, GateResult, added
from contract_ops.governance.gate.policy_changes import UNWATCHED

ObservedConsumerLookup = Callable[[Contract], Sequence[Consumer]]


def load_from_files(paths: Sequence[Path]) -> list[Contract]:
    """An empty folder is a side with no contracts."""
    holding = [p for p in paths if not p.is_dir() or any(is_contract_file(f.relative_to(p)) for f in p.rglob("*"))]
    found = load_all(holding) if holding else None
    if found and found.errors:
        raise ContractError(problem for error in found.errors for problem in error.problems)
    return list(found.contracts) if found else []


def load_from_git(ref: str, given: Sequence[Path]) -> tuple[list[Contract], list[Contract]]:
    """The contracts under these paths at a ref, and in the working tree. A path may be on one side only."""
    commit, top = _commit(ref), Path(_git("rev-parse", "--show-toplevel").decode().strip()).resolve()
    then = list(given) or [folder for folder in DEFAULT_FOLDERS if _listing(commit, top, folder)][:1]
    now = list(given) or [folder for folder in DEFAULT_FOLDERS if folder.is_dir()][:1]
    if not then and not now:
        raise ContractOpsError("there is no data/contracts or contracts folder here; name a contract file or folder")
    files: dict[Path, str] = {}
    for path in dict.fromkeys([*then, *now]):
        listing = _listing(commit, top, path)
        if not listing and not path.exists():
            raise ContractOpsError(f"{path} exists neither here nor at {quote_value(ref)}; check the path")
        files |= listing
    old, new = _at(ref, files), load_from_files([path for path in dict.fromkeys([*then, *now]) if path.exists()])
    # A contract that looks new may only have been moved here, from a file that is gone.
    if unseen := {each.id for each in new} - {each.id for each in old}:
        for name, blob in _listing(commit, top, top).items():
            if name not in files and not (top / name).exists():
                with suppress(ContractError):  # most YAML is no contract
                    old += [each for each in _at(ref, {name: blob}) if each.id in unseen]
    return old, new


def _at(ref: str, files: dict[Path, str]) -> list[Contract]:
    with tempdirs.temporary_folder() as folder:
        for name, content in zip(files, _blobs(list(files.values())), strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        try:
            found = load_from_files([folder / name for name in files])
        except ContractError as error:
            raise ContractError(
                replace(each, file=each.file.replace(f"{folder}/", f"{ref}:")) for each in error.problems
            ) from None
        return [replace(each, path=each.path.relative_to(folder)) for each in found]


def evaluate_all(
    old: Sequence[Contract], new: Sequence[Contract], today: date, mode: str | None, observed: ObservedConsumerLookup
) -> list[GateResult]:
    if not old and not new:
        raise ContractOpsError("neither side holds a contract; a contract's file name ends in .yaml or .yml")
    verdicts = []
    for name in sorted({each.id for each in (*old, *new)}):
        before, after = ({each.major: each for each in side if each.id == name} for side in (old, new))
        fresh = sorted(after.keys() - before.keys())
        standing = [approval for each in before.values() for approval in each.change_policy.approvals]
        judging = partial(ContractChange, today=today, compatibility=mode, standing=standing)
        for major, contract in sorted(before.items(), reverse=True):
            following = major if major in after else min(fresh, key=lambda each: (each < major, each), default=None)
            fresh = [each for each in fresh if each != following]
            changed, successor = None if following is None else after[following], after[max(after)] if after else None
            verdicts.append(
                judging(contract, changed, successor=successor, observed_consumers=observed(contract)).evaluate()
            )
        for major in fresh:
            if (base := max((each for each in before if each < major), default=None)) is None:
                verdicts.append(added(after[major]))
                continue
            beside = base in after and after[base].status not in UNWATCHED
            verdicts.append(
                judging(before[base], after[major], beside=beside, observed_consumers=observed(before[base])).evaluate()
            )
    return verdicts


def _git(*arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], input=given, capture_output=True, check=False)
    except FileNotFoundError:
        raise ContractOpsError("--against needs git, which is not installed; install it, or pass OLD and NEW") from None
    if done.returncode:
        raise ContractOpsError(
            f"git {arguments[0]} failed: {truncate(done.stderr.decode(errors='replace').strip(), 300)}"
        )
    return done.stdout


def _commit(ref: str) -> str:
    shallow = _git("rev-parse", "--is-shallow-repository").strip() == b"true"
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except ContractOpsError:
        branch = ref.removeprefix("origin/")
        fetch = f"git fetch --depth=1 origin {branch}:{'refs/remotes/' if branch != ref else ''}{ref}"
        if shallow:
            command = (
                fetch
                if ref.replace("/", "").replace("-", "").replace(".", "").replace("_", "").isalnum()
                else "git fetch --unshallow"
            )
            raise ContractOpsError(f"this shallow clone lacks {quote_value(ref)}; get it with: {command}") from None
        known = _git("for-each-ref", "--format=%(refname:short)").decode(errors="replace").split()
        raise ContractOpsError(
            f"git knows no {quote_value(ref)}; fetch it, or use one of: {join_limited(known, 8)}"
        ) from None


def _listing(commit: str, top: Path, path: Path) -> dict[Path, str]:
    """The contract files at or under a path, from the top of the repository, with their blobs."""
    if not path.resolve().is_relative_to(top):
        raise ContractOpsError(f"{path} is outside this git repository; pass OLD and NEW instead")
    above = (path.resolve(), *path.resolve().parents)
    if nested := next((each for each in above if top in each.parents and (each / ".git").exists()), None):
        raise ContractOpsError(f"{nested} is a git repository of its own; run the gate in it, or pass OLD and NEW")
    inside, found = path.resolve().relative_to(top), {}
    for entry in _git("--literal-pathspecs", "ls-tree", "-r", "-z", "--full-tree", commit, "--", str(inside)).split(
        b"\0"
    )[:-1]:
        head, _, name = entry.decode(errors="surrogateescape").partition("\t")
        if head.split()[1] == "blob" and (Path(name) == inside or is_contract_file(Path(name).relative_to(inside))):
            found[Path(name)] = head.split()[2]
    return found


def _blobs(ids: Sequence[str]) -> Iterator[bytes]:
    output, position = _git("cat-file", "--batch", given="".join(f"{each}\n" for each in ids).encode()), 0
    for _ in ids:
        start = output.index(b"\n", position) + 1
        end = start + int(output[position:start].split()[2])
        yield output[start:end]
        position = end + 1
