"""Write a file whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contract_ops.errors import ContractOpsError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write, which takes the file's place only if the block ends well."""
    if path.is_dir():
        raise ContractOpsError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(text: str, path: Path | None) -> None:
    """To standard output if there is no path."""
    if path is None:
        print(text, end="")
        return
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
