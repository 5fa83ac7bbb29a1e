"""Producers' own schemas: Avro, JSON Schema, Protobuf and SQL DDL, in files or in a registry."""

from __future__ import annotations

from contract_ops.contracts.model import Contract
from contract_ops.schemas.reading import is_schema, read_schema

__all__ = ["is_schema", "overlay"]


def overlay(
    old: Contract, source: str, object_name: str | None = None, dialect: str | None = None
) -> tuple[Contract, list[str]]:
    """`old` with all that the schema's format can express taken from the schema, and notes on what was not."""
    from contract_ops.schemas.merge import merged  # most runs of the gate have no schema

    return merged(old, read_schema(source, dialect), object_name)
