"""Read contract files as they were at a git commit, without touching the working tree."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value, truncate
from contract_ops.contracts.loader import is_contract_file

_MAX_ERROR_CHARACTERS = 300
_MAX_REFS_SHOWN = 8


def find_repository_root() -> Path:
    """Return the top folder of the git repository that holds the current folder."""
    return Path(_run_git("rev-parse", "--show-toplevel").decode().strip()).resolve()


def resolve_commit(ref: str) -> str:
    """Return the id of the commit that a ref names. If git lacks the ref, the error says how to get it."""
    is_shallow = _run_git("rev-parse", "--is-shallow-repository").strip() == b"true"
    try:
        return _run_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except ContractOpsError:
        if is_shallow:
            message = f"this shallow clone lacks {quote_value(ref)}; get it with: {_fetch_command(ref)}"
        else:
            refs = _run_git("for-each-ref", "--format=%(refname:short)").decode(errors="replace").split()
            choices = join_limited(refs, _MAX_REFS_SHOWN)
            message = f"git knows no {quote_value(ref)}; fetch it, or use one of: {choices}"
        raise ContractOpsError(message) from None


def list_contract_blobs(commit: str, root: Path, path: Path) -> dict[Path, str]:
    """Return the blob id of each contract file at or under a path in a commit, by its path from the root."""
    _require_inside_repository(root, path)
    relative = path.resolve().relative_to(root)
    listing = _run_git("--literal-pathspecs", "ls-tree", "-r", "-z", "--full-tree", commit, "--", str(relative))
    blob_ids = {}
    for entry in listing.split(b"\0")[:-1]:
        header, _, name = entry.decode(errors="surrogateescape").partition("\t")
        _mode, object_type, object_id = header.split()
        file = Path(name)
        if object_type == "blob" and (file == relative or is_contract_file(file.relative_to(relative))):
            blob_ids[file] = object_id
    return blob_ids


def list_working_files() -> list[Path]:
    """Return the working tree's files that may hold a contract, whether or not they are tracked yet."""
    root = find_repository_root()
    listing = _run_git("-C", str(root), "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    files = map(Path, listing.decode(errors="surrogateescape").split("\0")[:-1])
    return [root / file for file in files if is_contract_file(file)]


def read_blobs(blob_ids: Sequence[str]) -> Iterator[bytes]:
    """Yield the content of each blob, from one call to git."""
    output = _run_git("cat-file", "--batch", stdin="".join(f"{blob_id}\n" for blob_id in blob_ids).encode())
    position = 0
    for _ in blob_ids:
        # Each blob comes as a line "ID TYPE SIZE", its content, and a newline.
        start = output.index(b"\n", position) + 1
        size = int(output[position:start].split()[2])
        yield output[start : start + size]
        position = start + size + 1


def _require_inside_repository(root: Path, path: Path) -> None:
    """Raise if a path is outside the repository or in a nested one, where its history would seem empty."""
    resolved = path.resolve()
    if not resolved.is_relative_to(root):
        raise ContractOpsError(f"{path} is outside this git repository; pass OLD and NEW instead")
    for folder in (resolved, *resolved.parents):
        if root in folder.parents and (folder / ".git").exists():
            raise ContractOpsError(f"{folder} is a git repository of its own; run the gate in it, or pass OLD and NEW")


def _fetch_command(ref: str) -> str:
    """Return the command that brings a ref into a shallow clone."""
    is_plain_name = re.sub("[-/._]", "", ref).isalnum()  # and not an expression such as HEAD~1
    if not is_plain_name:
        return "git fetch --unshallow"
    branch = ref.removeprefix("origin/")
    destination = ref if branch == ref else f"refs/remotes/{ref}"
    return f"git fetch --depth=1 origin {branch}:{destination}"


def _run_git(*arguments: str, stdin: bytes = b"") -> bytes:
    """Run git and return its output. Raise `ContractOpsError` if it fails, or is not installed."""
    try:
        process = subprocess.run(["git", *arguments], input=stdin, capture_output=True, check=False)
    except FileNotFoundError:
        raise ContractOpsError("--against needs git, which is not installed; install it, or pass OLD and NEW") from None
    if process.returncode:
        reason = truncate(process.stderr.decode(errors="replace").strip(), _MAX_ERROR_CHARACTERS)
        raise ContractOpsError(f"git {arguments[0]} failed: {reason}")
    return process.stdout
