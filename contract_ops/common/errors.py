"""Mistakes that a user can mend. The command line prints them without a traceback."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class ContractOpsError(Exception):
    """Base of every error that names its own remedy."""


@dataclass(frozen=True, order=True)
class ContractProblem:
    """Something wrong at one place in a contract file."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}"


class ContractError(ContractOpsError):
    """A contract could not be loaded. `file` and `line` are those of the first problem."""

    def __init__(self, problems: Iterable[ContractProblem]) -> None:
        self.problems = tuple(sorted(set(problems), key=lambda p: (p.file, p.line or 0, p.message)))
        self.file, self.line = self.problems[0].file, self.problems[0].line
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class SourceError(ContractOpsError):
    """The data could not be reached or read."""


class ResourceExhaustedError(SourceError):
    """The machine lacks the memory or the disk space to read the data, which may be sound."""


class StoreError(ContractOpsError):
    """The history store could not be opened or written."""


@contextmanager
def require_extra(system: str, extra: str, error: type[ContractOpsError] = SourceError) -> Iterator[None]:
    """Around the imports of an optional dependency, so that its absence gives the command that installs it."""
    try:
        yield
    except ImportError:
        raise error(f"{system} needs the extra contract-ops[{extra}]; run: pip install {_packages(extra)}") from None


def _packages(extra: str) -> str:
    """The extra's own requirements, which install alike wherever contract-ops itself came from."""
    from importlib.metadata import requires

    entries = (each.partition(";") for each in requires("contract-ops") or ())
    return shlex.join(name.strip() for name, _, marker in entries if f"'{extra}'" in marker.replace('"', "'"))
