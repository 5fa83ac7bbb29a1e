"""The errors that a user can fix. Each names its remedy, and the command line prints it without a traceback."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class ContractOpsError(Exception):
    """The base of every error whose message names its remedy."""


@dataclass(frozen=True, order=True)
class ContractProblem:
    """An error or a warning about one place in a contract file. `line` is None if it concerns the whole file."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}"


class ContractError(ContractOpsError):
    """A contract could not be loaded.

    `problems` holds every error, in the order of their lines. `file` and `line` are those of the first.
    """

    def __init__(self, problems: Iterable[ContractProblem]) -> None:
        self.problems = tuple(
            sorted(set(problems), key=lambda problem: (problem.file, problem.line or 0, problem.message))
        )
        self.file = self.problems[0].file
        self.line = self.problems[0].line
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
    """Wrap the imports of an optional dependency, and raise `error` with the install command if it is missing.

    `system` names what needs the dependency, and `extra` is the extra of contract-ops that provides it.
    """
    try:
        yield
    except ImportError:
        remedy = f"run: pip install {_list_requirements(extra)}"
        raise error(f"{system} needs the extra contract-ops[{extra}]; {remedy}") from None


def _list_requirements(extra: str) -> str:
    """Return an extra's own requirements as shell words.

    Unlike `contract-ops[extra]`, they install the same way wherever contract-ops itself came from.
    """
    from importlib.metadata import requires

    packages = []
    for requirement in requires("contract-ops") or ():
        package, _, marker = requirement.partition(";")
        if f"'{extra}'" in marker.replace('"', "'"):
            packages.append(package.strip())
    return shlex.join(packages)
