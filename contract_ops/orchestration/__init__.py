"""Contracts as Dagster assets, checks and schedules."""

from contract_ops.orchestration.checks import contract_checks
from contract_ops.orchestration.location import build_definitions

__all__ = ["build_definitions", "contract_checks"]
