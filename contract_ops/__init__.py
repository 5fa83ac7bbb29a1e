"""Enforce data contracts: check data against them, monitor it over time, and keep bad rows out.

The public interface is the names in `__all__` and those of `contract_ops.orchestration`. Everything else is private.
"""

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
    from contract_ops.monitor.check import check
    from contract_ops.monitor.monitor import Monitor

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
_MODULE_BY_NAME = {
    "Contract": "contracts.model",
    "ContractError": "common.errors",
    "ContractOpsError": "common.errors",
    "Monitor": "monitor.monitor",
    "RecordValidator": "engines.python.validator",
    "Report": "model.results",
    "Result": "model.results",
    "check": "monitor.check",
    "load": "contracts.loader",
    "split": "boundary.split",
}


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is first used."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'contract_ops' has no attribute {name!r}")
    return getattr(import_module(f"contract_ops.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
