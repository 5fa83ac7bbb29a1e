"""Build a code location that loads, whatever any one contract holds.

Dagster refuses a whole location for one bad definition. So a contract is set aside, and shown as a file that does not
load, if its definitions cannot be built, if it wants a name that an earlier contract has, or if the location is valid
only without it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

import dagster as dg

from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.common.settings import Settings
from contract_ops.contracts.loader import LoadedContracts
from contract_ops.contracts.model import Contract
from contract_ops.orchestration.checked_assets import (
    BuiltContract,
    CheckedAsset,
    DagsterName,
    build_broken_file,
    build_contract,
)
from contract_ops.orchestration.evaluator import contract_key, plan_evaluators

_MAX_CAUSE_CHARS = 500

BrokenFiles = Mapping[ContractError, CheckedAsset]
Assemble = Callable[[Sequence[BuiltContract], BrokenFiles], dg.Definitions]  # adds what is about all contracts
_Refusals = dict[Contract, ContractError]


def build_isolated(
    loaded: LoadedContracts, key_prefix: str | None, settings: Settings, assemble: Assemble
) -> dg.Definitions:
    """Return valid definitions, in which each contract has either its own asset or a failing one that says why not."""
    refusals: _Refusals = {}
    while True:  # each round sets a contract aside, and builds the others again without their edges to it
        contracts = [contract for contract in loaded.contracts if contract not in refusals]
        built, new_refusals = _build_each(contracts, key_prefix, settings)
        if not new_refusals:
            broken = _build_broken_files([*loaded.errors, *refusals.values()], built)
            try:
                return _assemble_and_validate(assemble, built, broken)
            except Exception as error:
                new_refusals = _find_first_invalid(assemble, built, broken, error)
        refusals |= new_refusals


def _build_each(
    contracts: Sequence[Contract], key_prefix: str | None, settings: Settings
) -> tuple[list[BuiltContract], _Refusals]:
    """Return the contracts whose definitions can be built under names of their own, and an error for each other one."""
    refusals: _Refusals = {}
    keys = {}
    for contract in contracts:
        with _refusing(contract, refusals):
            keys[contract] = contract_key(contract, key_prefix)
    built = []
    holder_by_name: dict[DagsterName, Contract] = {}
    for evaluator in plan_evaluators(keys, settings):
        with _refusing(evaluator.contract, refusals):
            candidate = build_contract(evaluator)
            _take_names(candidate, holder_by_name)
            built.append(candidate)
    return built, refusals


@contextmanager
def _refusing(contract: Contract, refusals: _Refusals) -> Iterator[None]:
    """Record any exception of the block as a contract's error."""
    try:
        yield
    except ContractError as error:
        refusals[contract] = error
    except Exception as error:
        refusals[contract] = _refused_by_dagster(contract, error)


def _take_names(built: BuiltContract, holder_by_name: dict[DagsterName, Contract]) -> None:
    """Record a contract as the holder of its names, or raise `ContractError` if another holds one of them."""
    for wanted in built.checked.names:
        if holder := holder_by_name.get(wanted):
            clash = f"its Dagster {wanted.kind} {quote_value(wanted.name)} is also that of {holder.path}"
            message = f"{clash}; change the id of one of them"
            raise ContractError([ContractProblem(str(built.contract.path), None, message)])
    holder_by_name |= dict.fromkeys(built.checked.names, built.contract)


def _build_broken_files(errors: Sequence[ContractError], built: Sequence[BuiltContract]) -> BrokenFiles:
    """Build the failing asset of each file that does not load, under the first of its names that is free."""
    taken_names = {name for each in built for name in each.checked.names}
    broken = {}
    for error in errors:
        candidates = (build_broken_file(error, attempt) for attempt in count(1))
        broken[error] = next(candidate for candidate in candidates if taken_names.isdisjoint(candidate.names))
        taken_names.update(broken[error].names)
    return broken


def _assemble_and_validate(assemble: Assemble, built: Sequence[BuiltContract], broken: BrokenFiles) -> dg.Definitions:
    """Return the whole location, or raise what Dagster would raise on loading it. Dagster keeps what it resolves."""
    definitions = assemble(built, broken)
    dg.Definitions.validate_loadable(definitions)
    return definitions


def _find_first_invalid(
    assemble: Assemble, built: Sequence[BuiltContract], broken: BrokenFiles, error: Exception
) -> _Refusals:
    """Find by bisection the first contract that makes the location invalid. Raise `error` if none is to blame."""
    error_by_length = {len(built): error}

    def is_invalid(length: int) -> bool:
        try:
            _assemble_and_validate(assemble, built[:length], broken)
        except Exception as cause:
            error_by_length[length] = cause
        return length in error_by_length

    length = bisect_left(range(len(built)), True, key=is_invalid)
    if not length:
        raise error
    contract = built[length - 1].contract
    return {contract: _refused_by_dagster(contract, error_by_length[length])}


def _refused_by_dagster(contract: Contract, error: Exception) -> ContractError:
    """Return the error of a contract for an exception that its definitions caused."""
    cause = truncate(f"{type(error).__name__}: {error}", _MAX_CAUSE_CHARS)
    return ContractError([ContractProblem(str(contract.path), None, f"Dagster refuses it ({cause})")])
