"""The names that a contract and its checks have in Dagster, and links to them."""

from __future__ import annotations

import hashlib
import keyword
import re
import unicodedata
import zlib
from collections.abc import Iterable
from urllib.parse import quote

from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import CheckGroup, spec_of
from contract_ops.model.results import UNREPAIRED, Result

AUDIT_ASSET = "contract_audit"
HEALTH_ASSET = "contract_health"
BOARD_CHECK = "board"
WINDOWS_SUFFIX = "_windows"  # of the asset that has a partition for each of a contract's windows
STATUS_CHECK = "_status"  # of a contract or a consumer. The UI sorts it first, and no rule's check can have its name
CHECK_JOB_ROLE = "check"  # the job of a contract, or of a file that does not load, is named "check_..."

_MAX_NAME_CHARS = 80
_RESERVED_NAMES = "arg_dict bool conf config context dict float input int meta output str type".split()  # by Dagster
# The ops and jobs that are about all contracts. Dagster lets no contract's op share a name with one.
_MONITORS_OWN_NAME = re.compile("contract_(health|audit|(acknowledge|mute|accept|dismiss|resolve)(_op)?)")


def to_identifier(text: str, keep: str = "") -> str:
    """Turn text into a name of ASCII letters, digits, underscores and the characters in `keep`.

    A name that loses more than punctuation gains a checksum, so that it stays distinct.
    """
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(f"[^A-Za-z0-9{keep}]+", "_", ascii_text).strip("_")
    if name and text.isascii() and len(name) <= _MAX_NAME_CHARS:
        return name
    return f"{name[:_MAX_NAME_CHARS]}_{zlib.crc32(text.encode()):08x}".lstrip("_")


def asset_name(contract: Contract) -> str:
    """Return the name of a contract's Dagster asset. From major version 2 on, it ends in the version."""
    name = to_identifier(contract.id, keep="_-")
    is_taken = keyword.iskeyword(name) or name in (*_RESERVED_NAMES, HEALTH_ASSET, AUDIT_ASSET)
    if is_taken or name != contract.id:  # `a.b` and `a_b` are different contracts
        name = f"{name}_{short_checksum(contract.id)}"
    return name if contract.major == 1 else f"{name}_v{contract.major}"


def definition_name(asset_name: str, role: str) -> str:
    """Return the name of an asset's op, job or schedule, which starts with its `role`.

    These names take no hyphen, so a name with an underscore gains a checksum that keeps `a-b` and `a_b` apart. So
    does a name that the monitor uses itself.
    """
    name = f"{role}_{asset_name.replace('-', '_')}"
    return f"{name}_{short_checksum(asset_name)}" if "_" in asset_name or _MONITORS_OWN_NAME.fullmatch(name) else name


def short_checksum(text: str) -> str:
    """Return four hexadecimal digits that tell similar names apart."""
    return f"{zlib.crc32(text.encode()) % 0x10000:04x}"


def short_digest(value: object) -> str:
    """Return a short hash of a value's `repr`, by which what Dagster shows is known to be current."""
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]


def check_name(result: Result, several_objects: bool) -> str:
    """Return the name of the asset check that shows a result.

    Each check costs Dagster time and storage, so results share them: one for the schema, each SLO and each field. An
    `unrepaired` warning goes with the rule that it is about.
    """
    id_in_object = (result.planned_id or result.rule_id).removeprefix(f"{result.object}.")
    match spec_of(result.rule_name).group:
        case CheckGroup.SCHEMA:
            name = "schema"
        case CheckGroup.DRIFT:
            name = f"drift_{result.field or 'rows'}"
        case CheckGroup.SLO:
            name = f"slo_{id_in_object}"
        case CheckGroup.FIELD:
            name = f"field_{result.field}" if result.field else f"rule_{id_in_object}"
    return to_identifier(f"{result.object}_{name}" if several_objects and result.object else name)


def rule_ids_by_check(results: Iterable[Result], several_objects: bool) -> dict[str, set[str]]:
    """Return the ids of the rules that each asset check shows, by the check's name."""
    rule_ids: dict[str, set[str]] = {}
    for result in results:
        rule_ids.setdefault(check_name(result, several_objects), set()).add(result.rule_id)
    return rule_ids


def is_slo(result: Result) -> bool:
    """Return whether a result is that of an SLO, which has an asset check of its own."""
    return result.rule != UNREPAIRED and spec_of(result.rule).group is CheckGroup.SLO


def asset_url(ui_url: str, name: str) -> str:
    """Return the address of an asset's page in the Dagster UI."""
    return f"{ui_url.rstrip('/')}/assets/{quote(name)}"


def check_url(ui_url: str, asset: str, check: str) -> str:
    """Return the address of an asset check's page in the Dagster UI."""
    return f"{asset_url(ui_url, asset)}?view=checks&checkDetail={check}"


def is_web_url(url: str) -> bool:
    """Return whether the text is an http or https address that is safe to make a link of."""
    return re.fullmatch(r"https?://[^\s<>\x00-\x1f]{1,1000}", url, re.IGNORECASE) is not None
