"""Enforce data contracts. The names in `__all__`, and those of `contract_ops.orchestration`, are the public ones."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contract_ops.boundary.split import split
    from contract_ops.common.errors import ContractError, ContractOpsError
    from contract_ops.contracts.loader import load
    from contract_ops.contracts.model import Contract
    from contract_ops.engines.python.validator import RecordValidator
    from contract_ops.model.results import Report, Result
    from contract_ops.monitor.evaluation import check
    from contract_ops.monitor.runner import Monitor

__all__ = [
    "Contract",
    "ContractError",
    "ContractOpsError",
    "Monitor",
    "RecordValidator",
    "Report",
    "Result",
    "check",
    "load",
    "split",
]

# Each name is imported when it is first used, so that loading a contract does not import DuckDB.
_HOMES = {
    "Contract": "contracts.model",
    "ContractError": "common.errors",
    "ContractOpsError": "common.errors",
    "Monitor": "monitor.runner",
    "RecordValidator": "engines.python.validator",
    "Report": "model.results",
    "Result": "model.results",
    "check": "monitor.evaluation",
    "load": "contracts.loader",
    "split": "boundary.split",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'contract_ops' has no attribute {name!r}")
    return getattr(import_module(f"contract_ops.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
