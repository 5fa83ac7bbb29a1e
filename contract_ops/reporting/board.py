"""The text of the status board's cells, which Dagster and the HTML report share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from contract_ops.common.formatting import pluralize
from contract_ops.model.results import WORST_FIRST, Result
from contract_ops.model.status import ContractStatus

_STATUS_WORDS = {"error": "not measured", "fail": "failing", "warn": "with warnings", "pass": "passing"}


def format_headline(contracts: Sequence[ContractStatus]) -> str:
    """Count the contracts by status: "3 contracts: 1 failing, 2 passing"."""
    counts = Counter(contract.status for contract in contracts)
    parts = ", ".join(f"{counts[status]:,} {_STATUS_WORDS[status]}" for status in WORST_FIRST if counts[status])
    return f"{pluralize(len(contracts), 'contract')}: {parts}" if parts else "No contract has been evaluated"


def display_names(contracts: Sequence[ContractStatus]) -> list[str]:
    """Return each contract's id, with its major version and its server where the id alone is ambiguous."""
    keys = [contract.history_key for contract in contracts]
    id_counts = Counter(key.contract for key in keys)
    return [
        key.contract if id_counts[key.contract] == 1 else f"{key.contract}@{key.major} {key.server}".strip()
        for key in keys
    ]


def format_failure(result: Result, several_objects: bool = False) -> str:
    """Say in a few words what fails: "price: scale", "email: absent". Of several objects, a field's is named."""
    if result.rule == "drift" and result.cause:
        problem = result.cause.replace("_", " ")
    elif result.rule == "present":
        problem = "absent"
    else:
        problem = result.rule
    subject = result.subject if several_objects else result.field or result.object
    return f"{subject or 'contract'}: {problem}"


def format_budget_left(contract: ContractStatus) -> str:
    """Say how much is left of the contract's lowest error budget. The text is empty if it has none."""
    budget = contract.lowest_budget
    if not budget or budget.value is None:
        return ""
    return f"{int(budget.value)}% left" if budget.value > 0 else "spent"
