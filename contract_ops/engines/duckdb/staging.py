"""Compute and store a part's typed columns, a few at a time if their SQL is long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from contract_ops.sources.model import Source, SourcePart

_MAX_STEP_CHARACTERS = 30_000  # of SQL; DuckDB sets aside a few kilobytes for each, however few the rows


def stage_columns(source: Source, part: SourcePart, columns: Sequence[str]) -> str:
    """Store a part's rows with the columns of a SELECT list in a temporary table, and return its name."""
    steps = list(_split_into_steps(columns)) if part.is_staged_text else [columns]  # a view's rows have no fixed order
    tables = [source.stage(f"SELECT {', '.join(step)} FROM {part.relation}") for step in steps]
    if len(tables) == 1:
        return tables[0]
    joined = source.stage(f"FROM {' POSITIONAL JOIN '.join(tables)}")
    for table in tables:
        source.connection.execute(f"DROP TABLE {table}")
    return joined


def _split_into_steps(columns: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the columns in groups whose SQL is short enough for one statement."""
    step: list[str] = []
    characters = 0
    for column in columns:
        if step and characters + len(column) > _MAX_STEP_CHARACTERS:
            yield step
            step, characters = [], 0
        step.append(column)
        characters += len(column)
    yield step
