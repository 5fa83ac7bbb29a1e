"""Write files atomically, so that a reader sees the old content or the new, and never part of either."""

from __future__ import annotations

import errno
import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contract_ops.common.errors import ContractOpsError

_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DISK_FULL_REASONS = "|".join(map(os.strerror, _DISK_FULL_CODES))
_DUCKDB_DISK_FULL = re.compile(rf"Could not (?:write|open|create|truncate|fsync) .*: (?:{_DISK_FULL_REASONS})")
_MAX_NAME_CHARACTERS = 150  # of a file's name in the names made from it, which the file system must still accept


def is_disk_full(error: BaseException) -> bool:
    """Return whether an error was caused by a full disk, a quota or a limit on file size."""
    if isinstance(error, OSError):
        return error.errno in _DISK_FULL_CODES
    return bool(_DUCKDB_DISK_FULL.search(str(error)))  # DuckDB gives the system's reason only as text


def disk_full_error(path: Path) -> ContractOpsError:
    """Return the error to raise when a file could not be written for lack of space."""
    return ContractOpsError(f"{path} was not written, as its disk is full; free some space, and run it again")


@contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary file to write, and move it to `path` if the block succeeds.

    With `private`, only its owner may read the file. A device such as /dev/stdout must not be replaced, so it is
    yielded itself.
    """
    if path.is_dir():
        raise ContractOpsError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_partials(path)
    partial = path.with_name(f"{_hidden_name(path)}.{os.getpid()}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise disk_full_error(path) if is_disk_full(error) else error from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def lock_for_update(path: Path) -> Iterator[None]:
    """Lock a file from reading it to replacing it, so that no process undoes another's change.

    A file that does not exist yet is not locked.
    """
    if not path.is_file():
        yield
        return
    from filelock import FileLock  # slow to import, and most commands lock nothing

    path = path.resolve()
    lock_path = path.with_name(f"{_hidden_name(path)}.lock")
    with FileLock(lock_path):
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)  # safe while held: a waiter sees that its file is gone, and makes another


def write_text(text: str, path: Path | None) -> None:
    """Write text to a file atomically, or to standard output if there is no path."""
    if path is None:
        print(text, end="")
        return
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def _hidden_name(path: Path) -> str:
    """Return the start of the names of the lock and the temporary files that are kept beside a file."""
    return f".{path.name[:_MAX_NAME_CHARACTERS]}"


def _remove_abandoned_partials(path: Path) -> None:
    """Remove the temporary files that killed processes left while they wrote this file."""
    for partial in path.parent.glob(f"{glob.escape(_hidden_name(path))}.*.partial"):
        try:
            process_id = int(partial.name.split(".")[-3])
            os.kill(process_id, 0)  # signal 0 only asks whether the process exists
        except ProcessLookupError:
            partial.unlink(missing_ok=True)
        except (ValueError, OSError):
            continue
