"""Write a file whole or not at all."""

from __future__ import annotations

import glob
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contract_ops.errors import ContractOpsError


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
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
    finally:
        partial.unlink(missing_ok=True)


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
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
