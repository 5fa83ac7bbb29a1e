"""The names that a contract and its checks have in Dagster, and links to them."""

from __future__ import annotations

import keyword
import re
import unicodedata
import zlib
from urllib.parse import quote

from contract_ops.contracts.model import Contract
from contract_ops.model.results import AGE_RULES, Result

AUDIT_ASSET = "contract_audit"
HEALTH_ASSET, BOARD_CHECK = "contract_health", "board"

_SCHEMA_RULES = ("source", "wellFormed", "undeclared", "present")
_SLO_RULES = (*AGE_RULES, "rowCount", "nullValues", "missingValues", "errorBudget", "rejectionRate")
_DRIFT_RULES = ("drift", "distance")
_MAX_NAME_CHARS = 80
_RESERVED_NAMES = "arg_dict bool conf config context dict float input int meta output str type".split()  # by Dagster


def to_identifier(text: str, keep: str = "") -> str:
    """ASCII letters, digits and underscores. A name that loses more than punctuation gains a checksum."""
    plain = re.sub(
        f"[^A-Za-z0-9{keep}]+", "_", unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    ).strip("_")
    whole = plain and text.isascii() and len(plain) <= _MAX_NAME_CHARS
    return plain if whole else f"{plain[:_MAX_NAME_CHARS]}_{zlib.crc32(text.encode()):08x}".lstrip("_")


def asset_name(contract: Contract) -> str:
    name = to_identifier(contract.id, keep="_-")
    if (
        name != contract.id or keyword.iskeyword(name) or name in (*_RESERVED_NAMES, HEALTH_ASSET, AUDIT_ASSET)
    ):  # `a.b` and `a_b` are different contracts
        name = f"{name}_{zlib.crc32(contract.id.encode()) % 0x10000:04x}"
    return name if contract.major == 1 else f"{name}_v{contract.major}"


def check_name(result: Result, several_objects: bool) -> str:
    """Results share checks, as each check costs Dagster time and storage: the schema, each SLO, each field."""
    own = result.id.removeprefix(f"{result.object}.")
    if result.rule in _SCHEMA_RULES:
        name = "schema"
    elif result.rule in _DRIFT_RULES:
        name = f"drift_{result.field or 'rows'}"
    elif result.rule in _SLO_RULES:
        name = f"slo_{own}"
    else:
        name = f"field_{result.field}" if result.field else f"rule_{own}"
    return to_identifier(f"{result.object}_{name}" if several_objects and result.object else name)


def asset_url(ui_url: str, name: str) -> str:
    return f"{ui_url.rstrip('/')}/assets/{quote(name)}"


def check_url(ui_url: str, asset: str, check: str) -> str:
    return f"{asset_url(ui_url, asset)}?view=checks&checkDetail={check}"


def is_web_url(url: str) -> bool:
    """Whether it is safe to make a link of."""
    return re.fullmatch(r"https?://[^\s<>\x00-\x1f]{1,1000}", url, re.IGNORECASE) is not None
