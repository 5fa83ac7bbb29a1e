"""List the rules that monitoring would run for each version of a contract."""

from __future__ import annotations

from dataclasses import dataclass, replace

from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS
from contract_ops.governance.gate.servers import find_default_server
from contract_ops.model.measurements import Unmeasured
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule

_NOT_ON_SPARK = Unmeasured("a SQL rule cannot be distributed on Spark; write it as a condition", "error")
_AGGREGATE_NOT_ON_SPARK = Unmeasured("an aggregate in SQL cannot be distributed on Spark", "error")


@dataclass(frozen=True)
class Plans:
    """The rules of the old and of the new contract. One that would not be measured says why in `unmeasured`."""

    old: list[Rule]
    new: list[Rule]

    @classmethod
    def of(cls, old: Contract, new: Contract) -> Plans:
        """Plan each version on its default server. Where the two have the same, the SLAs of every server count."""
        old_server, new_server = _default_server_name(old), _default_server_name(new)
        if old_server == new_server:
            return cls(_plan(old, None), _plan(new, None))
        return cls(_plan(old, old_server), _plan(new, new_server))


def _default_server_name(contract: Contract) -> str | None:
    """Return the name of the server that is checked by default, if there is one."""
    server = find_default_server(contract)
    return server.name if server else None


def _plan(contract: Contract, server: str | None) -> list[Rule]:
    """Return a contract's rules, as its own engine would take them."""
    rules = plan_rules(contract, server, drift=True)
    if contract.engine == "spark":
        rules = [
            replace(rule, unmeasured=_AGGREGATE_NOT_ON_SPARK) if rule.kind in AGGREGATE_KINDS else rule
            for rule in rules
        ]
        return [replace(rule, unmeasured=_NOT_ON_SPARK) if rule.name == "sql" else rule for rule in rules]
    return rules
