"""Contracts as Dagster assets, checks and schedules."""

from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.checks import contract_checks

__all__ = ["build_definitions", "contract_checks"]
