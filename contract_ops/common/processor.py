"""Keep NumPy from using instructions that this machine's processor has, but runs slowly."""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_ZEN_3_AND_4 = ("AuthenticAMD", "25")  # the vendor and the family; only Zen 4 has AVX-512


def avoid_slow_instructions(cpu_info: Path = _CPU_INFO) -> None:
    """Turn off AVX-512 in NumPy on AMD's Zen 4, where it makes sorting five times slower than AVX2 does.

    This must come before NumPy is imported. It does nothing if the user has chosen NumPy's instructions.
    """
    processor = _describe_first_processor(cpu_info)
    is_in_family = (processor.get("vendor_id"), processor.get("cpu family")) == _ZEN_3_AND_4
    if is_in_family and "avx512f" in processor.get("flags", "") and "NPY_ENABLE_CPU_FEATURES" not in os.environ:
        os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", "X86_V4")


def _describe_first_processor(cpu_info: Path) -> dict[str, str]:
    """Return what Linux says about the first processor, and nothing on another system."""
    with suppress(OSError), cpu_info.open(errors="replace") as lines:
        entries = (line.partition(":") for line in takewhile(str.strip, lines))
        return {name.strip(): value.strip() for name, _, value in entries}
    return {}
