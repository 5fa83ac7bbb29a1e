"""Give each process one private temporary folder, and explain errors that mean the disk or the memory ran out.

The folder may hold users' data, so one that a killed process left behind is removed by the next process that makes one.
"""

from __future__ import annotations

import atexit
import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from contract_ops.common.atomic_files import is_disk_full
from contract_ops.common.errors import ResourceExhaustedError

_ROOT_PREFIX = "contract-ops-scratch-"
_ROOT_GLOB = _ROOT_PREFIX + "[0-9a-f]" * 32

# By process id and system temporary folder. A forked process gets its own, as it must not remove its parent's.
_roots: dict[tuple[int, str], Path] = {}


def new_path() -> Path:
    """Return an unused path inside this process's temporary folder. Nothing is created at the path."""
    with translate_resource_errors():
        return _get_process_root() / uuid.uuid4().hex


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Create an empty private folder, and remove it with its contents when the block ends."""
    path = new_path()
    try:
        with translate_resource_errors():
            path.mkdir(0o700)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def as_resource_error(error: BaseException) -> ResourceExhaustedError | None:
    """Return an error with a remedy if `error` means that the disk or the memory ran out, and otherwise None.

    Use it only for work that writes nowhere but the temporary folder, as a full disk is blamed on that folder. DuckDB
    gives its reason only as text.
    """
    first_line = str(error).partition("\n")[0]
    failed_to_spill = first_line.startswith("Out of Memory") and "failed to offload" in first_line
    if is_disk_full(error) or failed_to_spill:
        return ResourceExhaustedError(
            f"the temporary folder {tempfile.gettempdir()} is full; free some space there, or set TMPDIR to another"
        )
    if first_line.startswith(("Out of Memory", "TransactionContext Error: Failed to commit: could not allocate")):
        return ResourceExhaustedError("the work needs more memory than it may use; raise the setting memory_limit")
    return None


@contextmanager
def translate_resource_errors() -> Iterator[None]:
    """Raise ResourceExhaustedError in place of an OSError from the block that means the temporary folder is full."""
    try:
        yield
    except OSError as error:
        raise as_resource_error(error) or error from None


def _get_process_root() -> Path:
    """Return this process's temporary folder, creating it on first use or if it has been removed."""
    process_id = os.getpid()
    parent = tempfile.gettempdir()
    key = (process_id, parent)
    if key not in _roots or not _roots[key].is_dir():
        _remove_abandoned_roots(Path(parent))
        _roots[key] = _create_locked_root(Path(parent))
        # Registered here and not on import, as a forked worker forgets earlier handlers.
        atexit.register(_remove_own_root, process_id, _roots[key])
    return _roots[key]


def _create_locked_root(parent: Path) -> Path:
    """Create a private folder in `parent`, and hold a lock on it until the process ends.

    The lock shows that the folder's owner is alive. A process id would not: containers that share a folder reuse them.
    """
    while True:
        root = parent / f"{_ROOT_PREFIX}{uuid.uuid4().hex}"
        root.mkdir(0o700)
        with suppress(FileNotFoundError):  # until it is locked, another process may remove it as abandoned
            descriptor = os.open(root, os.O_RDONLY)  # stays open, to keep the lock
            with suppress(OSError):  # where the file system has no locks, no folder is removed as abandoned either
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            if root.is_dir():
                return root
            os.close(descriptor)


def _remove_abandoned_roots(parent: Path) -> None:
    """Remove this user's process folders in `parent` on which no living process holds a lock."""
    for root in parent.glob(_ROOT_GLOB):
        with suppress(OSError):  # it is in use, another user's, or gone
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(root)
            finally:
                os.close(descriptor)


def _remove_own_root(owner_process_id: int, root: Path) -> None:
    """Remove a process's folder at exit, unless this is a fork that only inherited the handler."""
    if owner_process_id == os.getpid():
        shutil.rmtree(root, ignore_errors=True)
