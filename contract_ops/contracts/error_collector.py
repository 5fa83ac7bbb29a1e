"""Gather the errors and warnings of a contract's file while it is loaded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.validation import Schema, coerce_and_validate
from contract_ops.contracts.yaml_reader import ParseError, YamlMap


class ErrorCollector:
    """Gathers the errors and warnings of one contract file, so that one load reports them all."""

    def __init__(self) -> None:
        self.errors: list[ParseError] = []
        self.warnings: list[ParseError] = []

    def error(self, line: int, message: str) -> None:
        """Record an error, which keeps the contract from loading."""
        self.errors.append(ParseError(line, message))

    def warn(self, line: int, message: str) -> None:
        """Record a warning, which the loaded contract carries."""
        self.warnings.append(ParseError(line, message))

    @contextmanager
    def catch_at(self, line: int) -> Iterator[None]:
        """Record a ValueError from the block as an error on this line, and carry on after the block."""
        try:
            yield
        except ValueError as error:
            self.error(line, str(error))

    def validate(self, parent: YamlMap, key: str, schema: Schema, name: str | None = None) -> bool:
        """Record the errors of `parent[key]` against a schema, and return whether it is valid."""
        errors = coerce_and_validate(parent, key, schema, name)
        self.errors += errors
        return not errors

    def require_unique(self, noun: str, names_and_lines: list[tuple[str | None, int]]) -> None:
        """Record an error for each name that repeats an earlier one. `noun` says what is named, and None is no name."""
        self.errors += _find_repeats(noun, names_and_lines, "keep one")

    def advise_unique(self, noun: str, names_and_lines: list[tuple[str | None, int]]) -> None:
        """Record a warning for each name that repeats an earlier one, where that keeps no rule from being enforced."""
        self.warnings += _find_repeats(noun, names_and_lines, "change one")

    def raise_if_errors(self, path: Path) -> None:
        """Raise ContractError with every error so far, as problems of the file at `path`, if there is any."""
        if self.errors:
            raise ContractError(_to_problems(self.errors, path))

    def list_warnings(self, path: Path) -> tuple[ContractProblem, ...]:
        """Return the warnings so far, as problems of the file at `path`."""
        return _to_problems(self.warnings, path)


def _find_repeats(noun: str, names_and_lines: list[tuple[str | None, int]], remedy: str) -> Iterator[ParseError]:
    """Yield a problem for each name that repeats an earlier one."""
    first_lines: dict[str, int] = {}
    for name, line in names_and_lines:
        if name in first_lines:
            where = f"first on line {first_lines[name]}"
            yield ParseError(line, f"the {noun} {quote_value(name)} is declared twice ({where}); {remedy}")
        elif name is not None:
            first_lines[name] = line


def _to_problems(errors: list[ParseError], path: Path) -> tuple[ContractProblem, ...]:
    """Attach a file to each error, keeping their order and dropping repeats."""
    return tuple(dict.fromkeys(ContractProblem(str(path), error.line, error.message) for error in errors))
