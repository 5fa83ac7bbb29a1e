"""Write a file whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contract_ops.common.errors import ContractOpsError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SAYS_FULL = re.compile(rf"Could not (?:write|open|create|truncate|fsync) .*: (?:{'|'.join(map(os.strerror, _FULL))})")


def is_disk_full(error: BaseException) -> bool:
    """DuckDB gives the system's reason only as text."""
    return error.errno in _FULL if isinstance(error, OSError) else bool(_SAYS_FULL.search(str(error)))


def disk_full_error(path: Path) -> ContractOpsError:
    return ContractOpsError(f"{path} was not written, as its disk is full; free some space, and run it again")


@contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[Path]:
    """Gives a place to write, which takes the file's place only if the block ends well."""
    if path.is_dir():
        raise ContractOpsError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep(path)
    partial = path.with_name(f".{path.name[:150]}.{os.getpid()}.{uuid.uuid4().hex[:8]}.partial")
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
    """Held from reading a file to replacing it, so that processes take turns and none undoes another's change."""
    if not path.is_file():
        yield
        return
    path = path.resolve()
    lock = path.with_name(f".{path.name[:150]}.lock")
    while True:
        with lock.open("a") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if _still_there(held.fileno(), lock):  # or its last holder has removed it, and there may be another
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return


def _still_there(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _sweep(path: Path) -> None:
    """Remove what a killed process left of this file."""
    for left in path.parent.glob(f".{glob.escape(path.name[:150])}.*.partial"):
        try:
            os.kill(int(left.name.split(".")[-3]), 0)  # which only asks whether it lives
        except ProcessLookupError:
            left.unlink(missing_ok=True)
        except (ValueError, OSError):
            continue


def write_text(text: str, path: Path | None) -> None:
    """To standard output if there is no path."""
    if path is None:
        print(text, end="")
        return
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
