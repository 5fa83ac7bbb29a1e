"""Apply an audit's first phase to the contract's file, with its comments kept."""

from __future__ import annotations

import io
import json
import shutil
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from contract_ops.common.atomic_files import atomic_write
from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Consumer, Contract
from contract_ops.contracts.thresholds import NONE_ALLOWED, OPERATORS
from contract_ops.governance.audit.findings import Audit, Recommendation
from contract_ops.governance.gate import policy
from contract_ops.rules.rule import MeasureKind


def apply(audit: Audit, today: date, observed: Sequence[Consumer]) -> policy.GateResult | None:
    """Returns the gate's verdict on what was written, or None if the first phase is empty."""

    contract, first = audit.contract, [each for each in audit.recommendations if each.phase == 1]
    if not first:
        return None
    content = contract.path.read_bytes()
    text = content.decode(detect_encoding(content)).lstrip("\ufeff")
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.brace_single_entry_mapping_in_flow_sequence = True  # or [{value: a}] would be written as [value: a]
    _, indent, offset = load_yaml_guess_indent(text)
    yaml.indent(mapping=2, sequence=indent or 4, offset=offset or 0)
    document = yaml.load(text.replace("\r\n", "\n"))
    if "apiVersion" not in document:
        raise ContractOpsError(f"{contract.path} is in the short form; rewrite it with 'import' first")
    edits = [(proposal, *_nodes(document, contract, proposal)) for proposal in first]  # before any list is changed
    for proposal, node, siblings in edits:
        _edit(proposal, node, siblings, today, contract.change_policy.notice_period)

    def judged(partial: Path) -> policy.GateResult:
        written = io.StringIO()
        if contract.path.suffix.lower() == ".json":
            print(json.dumps(document, indent=2, ensure_ascii=False), file=written)
        else:
            yaml.dump(document, written)
        partial.write_text(written.getvalue(), encoding="utf-8", newline="\r\n" if "\r\n" in text else "\n")
        try:
            return policy.ContractChange(contract, load(partial), today, observed_consumers=observed).evaluate()
        except ContractError as error:
            raise ContractOpsError(
                f"{contract.path} would no longer load ({error.problems[0].message}); make the changes by hand"
            ) from None

    with atomic_write(contract.path) as partial:
        document["version"] = policy.bump_version(contract.version, judged(partial).bump)
        verdict = judged(partial)
        _refuse_side_effects(verdict, first)
        shutil.copymode(contract.path, partial)
    return verdict


def _refuse_side_effects(verdict: policy.GateResult, proposals: Sequence[Recommendation]) -> None:
    """An edit to a YAML anchor changes every place that refers to it."""
    meant = {(each.object, each.field) for each in proposals}
    for finding in verdict.changes:
        if finding.change.field and (finding.change.object, finding.change.field) not in meant:
            raise ContractOpsError(
                f"{verdict.contract.id}: {finding.subject} would change too, by a YAML anchor; edit it by hand"
            )


def _nodes(document: Any, contract: Contract, proposal: Recommendation) -> tuple[Any, Any]:
    """The mapping to change, and the list that it is in."""
    rule = proposal.rule
    if rule and rule.kind is MeasureKind.FRESHNESS:
        return document["slaProperties"][next(i for i, each in enumerate(contract.slas) if each is rule.argument)], None
    table = contract.table(proposal.object or "")
    node, siblings, above = document["schema"][contract.tables.index(table)], None, None
    for field in (table.find(proposal.field) or ()) if proposal.field else ():
        if above and above.type != "object":
            node = node["map"][("key", "value")[above.members.index(field)]] if above.type == "map" else node["items"]
        else:
            siblings = node["properties"]
            node = siblings[(above.members if above else table.fields).index(field)]
        above = field
    if rule and rule.name != "required":
        own = (above or table).quality
        alike = (
            (q.kind, q.id, q.line, q.limit or NONE_ALLOWED) == (rule.name, rule.declared_id, rule.line, rule.limit)
            for q in own
        )
        node = node["quality"][list(alike).index(True)]
    return node, siblings


def _edit(proposal: Recommendation, node: Any, siblings: Any, today: date, notice: timedelta) -> None:
    rule, limit = proposal.rule, [int(each) if each == int(each) else each for each in proposal.limit]
    if rule is None:
        if proposal.action == "remove":
            del siblings[next(index for index, each in enumerate(siblings) if each is node)]
            return
        if proposal.action == "promote" or "required" in node:
            _put(node, "required", proposal.action == "promote")
        if proposal.action == "demote":
            dates = {"deprecatedOn": today, "sunsetOn": today + timedelta(days=-(-notice // timedelta(days=1)))}
            life = {"stage": "deprecated", **{key: DoubleQuotedScalarString(str(day)) for key, day in dates.items()}}
            others = [each for each in node.get("customProperties", ()) if each.get("property") != "lifecycle"]
            _put(node, "customProperties", [*others, {"property": "lifecycle", "value": life}])
    elif proposal.action == "demote":
        _put(node, "severity", "warning")
    elif rule.kind is MeasureKind.FRESHNESS:
        hours, minutes = divmod(int(limit[0]) // 60, 60)
        _put(node, "value", hours * 60 + minutes if minutes else hours)
        _put(node, "unit", "min" if minutes else "h")
    elif rule.name == "required":
        node["required"] = False
        _put(
            node,
            "quality",
            [*node.get("quality", ()), {"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": limit[0]}],
        )
    else:
        operator, bound = (
            ("mustBeBetween", limit) if rule.kind is MeasureKind.ROW_COUNT else ("mustBeLessOrEqualTo", limit[0])
        )
        _put(node, operator, bound)
        for other in OPERATORS.keys() - {operator}:
            node.pop(other, None)
        if rule.kind is not MeasureKind.ROW_COUNT:
            _put(node, "unit", "percent")


def _put(node: Any, key: str, value: Any) -> None:
    """A new key goes second: after the last, it would follow the comment that begins the next section."""
    if key in node:
        node[key] = value
    else:
        node.insert(1, key, value)
