"""Room for work in progress: one private temporary folder for each process, and what to say when room runs out.

It may hold users' data, so a folder that a killed process left is removed by the next process that makes one.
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

_PREFIX = "contract-ops-scratch-"
_OURS = _PREFIX + "[0-9a-f]" * 32

_roots: dict[tuple[int, str], Path] = {}  # by process, as a fork must not remove its parent's


def new_path() -> Path:
    """A name that nothing has yet, inside this process's folder."""
    with translate_resource_errors():
        key = os.getpid(), tempfile.gettempdir()
        if key not in _roots or not _roots[key].is_dir():
            _sweep(Path(key[1]))
            _roots[key] = _claim(Path(key[1]))
            atexit.register(_leave, key[0], _roots[key])  # not on import, as a forked worker forgets earlier handlers
    return _roots[key] / uuid.uuid4().hex


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder, for the length of the block."""
    path = new_path()
    try:
        with translate_resource_errors():
            path.mkdir(0o700)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def as_resource_error(error: BaseException) -> ResourceExhaustedError | None:
    """For an error of work that writes only here, if the machine is at fault and not the data."""
    said = str(error).partition("\n")[0]
    if is_disk_full(error) or (said.startswith("Out of Memory") and "failed to offload" in said):
        return ResourceExhaustedError(
            f"the temporary folder {tempfile.gettempdir()} is full; free some space there, or set TMPDIR to another"
        )
    if said.startswith(("Out of Memory", "TransactionContext Error: Failed to commit: could not allocate")):
        return ResourceExhaustedError("the work needs more memory than it may use; raise the setting memory_limit")
    return None


@contextmanager
def translate_resource_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise as_resource_error(error) or error from None


def _claim(parent: Path) -> Path:
    """A lock shows that its owner lives. A process id would not: containers that share a folder reuse them."""
    while True:
        root = parent / f"{_PREFIX}{uuid.uuid4().hex}"
        root.mkdir(0o700)
        with suppress(FileNotFoundError):  # until it is locked, another process may sweep it
            descriptor = os.open(root, os.O_RDONLY)  # open until the process ends
            with suppress(OSError):  # where nothing can be locked, nothing is swept either
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            if root.is_dir():
                return root
            os.close(descriptor)


def _sweep(parent: Path) -> None:
    for left in parent.glob(_OURS):
        with suppress(OSError):  # it is in use, another user's, or gone
            descriptor = os.open(left, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(left)
            finally:
                os.close(descriptor)


def _leave(process: int, root: Path) -> None:
    if process == os.getpid():
        shutil.rmtree(root, ignore_errors=True)
