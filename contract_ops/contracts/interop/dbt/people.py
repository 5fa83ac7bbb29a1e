"""Write who owns a dbt node, from its group and its `meta`, and who consumes it, from the project's exposures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.table_draft import Entry, without_blanks

_CHANNEL_KEYS = ("slack_channel", "slack", "channel")
OWNER_META_KEYS = ("owner", "owners", "team", *_CHANNEL_KEYS)


def describe_owners(manifest: Manifest, node: Node) -> Entry:
    """Return a contract's `team` and `support`. The node's own meta goes before its group."""
    group = manifest.groups.get(node.config.group)
    owners = _list_names(node.meta.get("owner") or node.meta.get("owners") or (group.owner if group else None))
    team = next(iter(_list_names(node.meta.get("team"))), node.config.group)
    channel = _find_channel(node.meta, node.meta.get("owner"), *([group.meta, group.owner] if group else []))
    members = [{"username": name, "role": "owner"} for name in owners]
    return {
        "team": without_blanks({"name": team, "members": members}),
        "support": [{"channel": channel, "tool": "slack"}] if channel else [],
    }


def describe_consumers(manifest: Manifest, node: Node) -> list[Entry]:
    """Return the exposures that read a table, directly or through ephemeral models and metrics, as consumers."""
    return [
        without_blanks(
            {
                "name": exposure.name,
                "team": next(iter(_list_names(exposure.owner.get("name") or exposure.owner)), None),
                "channel": _find_channel(exposure.meta, exposure.owner),
                "criticality": next(iter(_list_names(exposure.meta.get("criticality"))), None),
            }
        )
        for exposure in manifest.find_readers(node)
        if exposure.kind == "exposure"
    ]


def _list_names(value: Any) -> list[str]:
    """Return the names in a text, in a list, or in a mapping with an `email` or a `name`."""
    if isinstance(value, Mapping):
        return _list_names(value.get("email") or value.get("name"))
    if isinstance(value, list):
        return list(dict.fromkeys(name for item in value for name in _list_names(item)))
    return [value.strip()] if isinstance(value, str) and value.strip() else []


def _find_channel(*holders: Any) -> str | None:
    """Return the first Slack channel that these mappings name. A URL is none, and a webhook's is a credential."""
    values = (holder.get(key) for holder in holders if isinstance(holder, Mapping) for key in _CHANNEL_KEYS)
    return next((name for value in values for name in _list_names(value) if "/" not in name), None)
