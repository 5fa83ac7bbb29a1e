"""Give each rule the id under which its results are stored, muted and linked to."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.contracts.model import Sla
from contract_ops.rules.rule import Rule

_HASH_CHARACTERS = 6


def assign_ids(rules: list[Rule]) -> list[Rule]:
    """Return the rules with unique ids, such as `orders.quantity.minimum`.

    Rules that would share an id get their content ids, which reordering leaves alone.
    """
    sharing = Counter(map(base_id, rules))
    content_ids = iter(list_content_ids([rule for rule in rules if sharing[base_id(rule)] > 1]))
    return [replace(rule, id=next(content_ids) if sharing[base_id(rule)] > 1 else base_id(rule)) for rule in rules]


def keep_stored_ids(rules: Sequence[Rule], stored: Mapping[str, str]) -> list[Rule]:
    """Return the rules with the ids that a history knows them by. `stored` is the last run's `ids_by_content`.

    A rule whose content is unchanged keeps its id, however many similar rules come or go. A rule that was edited keeps
    an id without a hash, if it is the only candidate for it. An id with a hash never passes to other content.
    """
    content_ids = list_content_ids(rules)
    kept_ids = {stored[content_id] for content_id in content_ids if content_id in stored}
    vacated_ids = set(stored.values()) - kept_ids
    known_bases = {content_id.rpartition(".")[0] for content_id in stored}
    candidates = Counter(base_id(rule) for rule, key in zip(rules, content_ids, strict=True) if key not in stored)

    def choose_id(rule: Rule, content_id: str) -> str:
        base = base_id(rule)
        if content_id in stored:
            return stored[content_id]
        if base not in known_bases:
            return rule.id
        return base if base in vacated_ids and candidates[base] == 1 else content_id

    chosen_ids = map(choose_id, rules, content_ids)
    return [
        rule if chosen == rule.id else replace(rule, id=chosen, planned_id=rule.id)
        for rule, chosen in zip(rules, chosen_ids, strict=True)
    ]


def ids_by_content(rules: Sequence[Rule]) -> dict[str, str]:
    """Return each rule's id by its content id."""
    return {content_id: rule.id for rule, content_id in zip(rules, list_content_ids(rules), strict=True)}


def list_content_ids(rules: Sequence[Rule]) -> list[str]:
    """Return for each rule its base id with a hash of its content. Rules that are the same in both are numbered."""
    times_used = Counter[str]()
    content_ids = []
    for rule in rules:
        content_id = f"{base_id(rule)}.{content_hash(rule)}"
        times_used[content_id] += 1
        content_ids.append(content_id if times_used[content_id] == 1 else f"{content_id}-{times_used[content_id]}")
    return content_ids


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
