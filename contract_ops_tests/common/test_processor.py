"""NumPy loses AVX-512 only on the processors that sort slowly with it."""

import os

import pytest

from contract_ops.common.processor import avoid_slow_instructions

DISABLED, ENABLED = "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"


@pytest.mark.parametrize(
    ("vendor", "family", "flags", "chosen", "expected"),
    [
        ("AuthenticAMD", 25, "avx2 avx512f", {}, "X86_V4"),
        ("AuthenticAMD", 25, "avx2", {}, None),
        ("AuthenticAMD", 26, "avx2 avx512f", {}, None),
        ("GenuineIntel", 25, "avx2 avx512f", {}, None),
        ("AuthenticAMD", 25, "avx2 avx512f", {DISABLED: ""}, ""),
        ("AuthenticAMD", 25, "avx2 avx512f", {ENABLED: "X86_V4"}, None),
    ],
)
def test_avx_512_is_turned_off_on_zen_4_unless_the_user_chose(
    monkeypatch, tmp_path, vendor, family, flags, chosen, expected
):
    cpu_info = tmp_path / "cpuinfo"
    cpu_info.write_text(f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nflags\t\t: {flags}\n\n")
    monkeypatch.setattr(os, "environ", dict(chosen))
    avoid_slow_instructions(cpu_info)
    assert os.environ.get(DISABLED) == expected


def test_a_system_that_does_not_describe_its_processor_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {})
    avoid_slow_instructions(tmp_path / "absent")
    assert os.environ == {}
