"""Give each rule the id under which its results are stored, muted and linked to."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace

from contract_ops.contracts.model import Sla
from contract_ops.rules.rule import Rule

_HASH_CHARACTERS = 6


def assign_ids(rules: list[Rule]) -> list[Rule]:
    """Return the rules with unique ids, such as `orders.quantity.minimum`.

    Rules that would share an id are told apart by a hash of their content, which reordering leaves alone. Rules whose
    content is the same too are numbered.
    """
    sharing = Counter(map(base_id, rules))
    times_used = Counter[str]()
    identified = []
    for rule in rules:
        rule_id = base_id(rule)
        if sharing[rule_id] > 1:
            rule_id += f".{content_hash(rule)}"
        times_used[rule_id] += 1
        if times_used[rule_id] > 1:
            rule_id += f"-{times_used[rule_id]}"
        identified.append(replace(rule, id=rule_id))
    return identified


def base_id(rule: Rule) -> str:
    """Return `object.field.rule.declared_id`, without the parts that the rule lacks."""
    parts = (rule.table and rule.table.name, rule.field and rule.field.path, rule.name, rule.declared_id)
    return ".".join(part for part in parts if part)


def content_hash(rule: Rule) -> str:
    """Return a short hash of what the rule asks. Stored ids hold it, so the `repr` of these values must not change."""
    if isinstance(rule.argument, Sla):
        sla = rule.argument
        content = repr((sla.stated, rule.limit, rule.severity, sla.server, list(sla.elements)))
    else:
        key_fields = [field_path[-1].path for field_path in rule.key_paths]
        content = repr((rule.argument, rule.limit, rule.severity, rule.description, key_fields))
    return hashlib.sha256(content.encode()).hexdigest()[:_HASH_CHARACTERS]
