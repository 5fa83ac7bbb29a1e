"""Choose the engine that measures an evaluation."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from contract_ops.contracts.model import Contract
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.interface import Engine

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

# Each engine's class, which is built from the settings. Only the chosen one is imported.
ENGINES = {
    "duckdb": "contract_ops.engines.duckdb.measure:DuckDBEngine",
    "spark": "contract_ops.engines.spark.driver:SparkEngine",
}
_LOCAL_ENGINE = "duckdb"


def choose_engine(contract: Contract, location: DataLocation, settings: Settings) -> Engine:
    """Return the engine that is to measure a contract's data."""
    engine_class: Callable[[Settings], Engine] = resolve_name(ENGINES[_engine_name(contract, location, settings)])
    return engine_class(settings)


def _engine_name(contract: Contract, location: DataLocation, settings: Settings) -> str:
    """Return the name of the engine to use: the setting's, else the contract's, unless the data must stay local."""
    if location.is_in_memory:
        return _LOCAL_ENGINE
    if settings.engine:
        return settings.engine
    if location.batches is not None:  # a batch is checked where it is, so that a producer's CI needs no cluster
        return _LOCAL_ENGINE
    return contract.engine
