"""Small SVG charts. Their mid-tones read on white and on near-black, and shapes say all that colours do."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from html import escape

from contract_ops.common.formatting import truncate
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import escape_control_chars

WIDTH, HEIGHT = 380, 128
INK, LINE, BAD, GOOD, DOUBTFUL = "#7b8494", "#4f83e3", "#e5484d", "#30a46c", "#d99a00"

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, WIDTH - 18, 22, HEIGHT - 18
_WIDE = 30  # positive values that span more than this factor get a log scale
_BARS: dict[Health, tuple[str, int]] = {
    "pass": (GOOD, 5),
    "warn": (DOUBTFUL, 10),
    "fail": (BAD, 16),
    "error": (BAD, 16),
}


def abbreviate_number(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size * 10 <= abs(value) < size * 1000 or (size > 1e3 and size <= abs(value) < size * 1000):
            return f"{value / size:.3g}{letter}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e4 else f"{value:.3g}"


def history_chart(
    title: str,
    points: Sequence[tuple[datetime, float, bool]],
    limits: Sequence[float] = (),
    usual: tuple[float, float] | None = None,
) -> str:
    """A line over time, with a cross at each failure; and dashed limits, or the usual range as a band."""
    every = [max(min(value, 1e300), -1e300) for value in (*(value for _, value, _ in points), *limits, *(usual or ()))]
    low, high = min(every), max(every)
    wide = usual is not None and low > 0 and high / low > _WIDE
    y = _scale(low if usual else min(low, 0), high, _BOTTOM - 5, _TOP + 5, wide)
    first, last = points[0][0], points[-1][0]
    x = _scale(first.timestamp(), last.timestamp(), _LEFT + 5, _RIGHT - 5)
    parts = [
        _text(_LEFT - 5, y(value) + 4, abbreviate_number(value), "end")
        for value in {low if usual else min(low, 0), high}
    ]
    if usual:
        top, bottom = y(usual[1]) - 2, y(usual[0]) + 2
        parts.append(f'<path d="M{_LEFT} {top}H{_RIGHT}V{bottom}H{_LEFT}z" fill="{INK}" opacity=".25"/>')
    parts += [f'<path d="M{_LEFT} {y(limit)}H{_RIGHT}" stroke="{INK}" stroke-dasharray="5 3"/>' for limit in limits]
    parts += [
        _text(_LEFT - 5, y(v) + 4, abbreviate_number(v), "end") for v in limits if _TOP + 16 < y(v) < _BOTTOM - 16
    ]
    places = [(x(at.timestamp()), y(value), failed) for at, value, failed in points]
    line = "".join(f"{'L' if i else 'M'}{a} {b}" for i, (a, b, _) in enumerate(places)) + "h.1"
    parts.append(f'<path d="{line}" fill="none" stroke="{LINE}" stroke-width="1.6" stroke-linecap="round"/>')
    crosses = "".join(f"M{a - 3} {b - 3}l6 6m0-6l-6 6" for a, b, failed in places if failed)
    parts.append(f'<path d="{crosses}" stroke="{BAD}" stroke-width="2"/>' if crosses else "")
    hours = " %H:%M" if last - first < timedelta(days=3) else ""
    ends = {first: (_LEFT, "start"), last: (_RIGHT, "end")}
    parts += [_text(place, HEIGHT - 4, f"{at.day} {at:%b{hours}}", anchor) for at, (place, anchor) in ends.items()]
    key = ["\u00d7 failing"] * bool(crosses) + ["- - limit"] * bool(limits) + ["band: usual"] * bool(usual)
    return _chart(title + ", log scale" * wide, "   ".join(key), parts)


def comparison_chart(title: str, names: Sequence[str | float], usual: Sequence[float], now: Sequence[float]) -> str:
    """Filled bars for the usual shares, and outlined ones for the present."""
    most, step = max(*usual, *now), (_RIGHT - _LEFT) / len(names)
    y, gap = _scale(0, most, _BOTTOM, _TOP + 2), step / 12

    def bars(shares: Sequence[float], offset: float) -> str:
        return "".join(
            f"M{_LEFT + index * step + offset:.1f} {_BOTTOM}V{y(share)}h{step / 2 - gap:.1f}V{_BOTTOM}"
            for index, share in enumerate(shares)
            if share > most / 200
        )

    parts = [
        _text(_LEFT - 5, _TOP + 8, f"{100 * most:.0f}%", "end"),
        f'<path d="{bars(usual, gap / 2)}" fill="{INK}" opacity=".6"/>',
        f'<path d="{bars(now, step / 2)}" fill="none" stroke="{BAD}" stroke-width="1.4"/>',
    ]
    every = math.ceil(len(names) / 8) + (len(names) > 8)
    for index, name in list(enumerate(names))[::every]:
        label = truncate(name, max(int(step * every / 6.2), 3)) if isinstance(name, str) else abbreviate_number(name)
        parts.append(_text(round(_LEFT + (index + 0.5) * step), HEIGHT - 4, label, "middle"))
    return _chart(title, "filled: usual   outlined: now", parts)


def status_strip(days: Mapping[date, Health], length: int) -> str:
    """A bar for each day up to the last: low for a pass, middling for a warning, tall for a failure."""
    last, paths = max(days, default=date.max), dict.fromkeys([(INK, 1), *_BARS.values()], "")
    for index in range(length):
        status = days.get(last - timedelta(days=length - 1 - index))
        colour, height = _BARS[status] if status else (INK, 1)
        paths[colour, height] += f"M{4 * index + 1.5} 16v-{height}"
    drawn = "".join(
        f'<path d="{path}" stroke="{colour}" stroke-width="3"/>' for (colour, _), path in paths.items() if path
    )
    return _svg(4 * length, 16, status_strip_label(days), drawn)


def status_strip_label(days: Mapping[date, Health]) -> str:
    return f"failed on {sum(status in ('fail', 'error') for status in days.values())} of {len(days)} days"


def _scale(low: float, high: float, start: int, end: int, log: bool = False) -> Callable[[float], int]:
    def place(value: float) -> int:
        a, b, v = (math.log(each) if log else each for each in (low, high, max(min(value, high), low)))
        return round(start + (end - start) * ((v - a) / (b - a) if b > a else 0.5))

    return place


def _text(x: int, y: int, words: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{escape(escape_control_chars(words))}</text>'


def _chart(title: str, key: str, parts: Sequence[str]) -> str:
    head = _text(0, 12, truncate(title, 34), more=' font-weight="600"') + _text(
        _RIGHT, 12, key, "end", ' xml:space="preserve"'
    )
    axis = f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="{INK}" opacity=".5"/>'
    group = f'<g font-family="system-ui,sans-serif" font-size="11" fill="{INK}">{head}{axis}{"".join(parts)}</g>'
    return _svg(WIDTH, HEIGHT, title, group)


def _svg(width: int, height: int, label: str, body: str) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" aria-label="{escape(escape_control_chars(label))}">{body}</svg>'
