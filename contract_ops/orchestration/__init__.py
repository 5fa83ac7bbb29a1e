"""Contracts as Dagster assets, checks and schedules."""

from contract_ops.orchestration.location import build_definitions

__all__ = ["build_definitions"]
