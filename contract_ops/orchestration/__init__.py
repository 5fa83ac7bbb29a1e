"""Run contracts as Dagster assets, checks and schedules. This is the only package that imports Dagster.

A docstring on a function that Dagster decorates becomes its description in the UI, so most of those have none.
"""

from contract_ops.orchestration.attach import contract_checks, with_contract_checks
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.component import ContractsComponent

__all__ = ["ContractsComponent", "build_definitions", "contract_checks", "with_contract_checks"]
