"""Pass the usual value without a call for each rule.

The fields of an object become one generated function. For each it has a condition under which the value surely breaks
nothing, and any other value is judged in full. The source holds only fixed text and numbered names: whatever comes
from the contract is passed as a value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contract_ops.engines.python.casting import Cell

# The values that are their own typed value.
_USUAL = {
    "string": "type(v) is str and v.isascii()",
    "integer": f"type(v) is int and {-(2**63)} <= v <= {2**63 - 1}",
    "number": f"(type(v) is float and {-(2.0**53)} < v < {2.0**53} or type(v) is int and {-(2**53)} < v < {2**53})",
    "boolean": "type(v) is bool",
}


@dataclass(frozen=True)
class Inlined:
    """A test, and an expression of a usual value `v` that is true only if it passes. Each `{}` is a constant."""

    breaks: Callable[[Any, Any], bool]
    passes: str
    constants: tuple[Any, ...] = ()


def compiled(cells: Sequence[Cell]) -> Callable[[dict[Any, Any], list[int]], None]:
    names: dict[str, Any] = {}

    def named(constant: Any) -> str:
        names[name := f"c{len(names)}"] = constant
        return name

    lines = ["def judge(record, broken):", "    get = record.get"]
    for cell in cells:
        in_full = f"{named(cell.judge)}(v, broken)"
        lines.append(f"    v = get({named(cell.field.column)})")
        if cell.field.type in _USUAL and not cell.nulls:
            passes = [test.passes.format(*map(named, test.constants)) for test in cell.inlined]
            lines.append(f"    if not ({' and '.join([_USUAL[cell.field.type], *passes])}): {in_full}")
        else:
            lines.append(f"    {in_full}")
    exec(compile("\n".join(lines), "<record shortcuts>", "exec"), names)
    return names["judge"]  # type: ignore[no-any-return]
