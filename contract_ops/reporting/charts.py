"""Draw small SVG charts.

Their mid-tone colours can be read on white and on near-black, and shapes say everything that the colours do. Positions
are in pixels from the top left corner.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from html import escape
from itertools import pairwise

from contract_ops.common.formatting import truncate
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import escape_control_chars
from contract_ops.reporting.time_axis import choose_ticks

WIDTH, HEIGHT = 380, 128
GREY, BLUE, RED, GREEN, AMBER = "#7b8494", "#4f83e3", "#e5484d", "#30a46c", "#d99a00"

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, WIDTH - 12, 22, HEIGHT - 18  # the plot's edges, which leave room for labels
_PADDING = 5  # between those edges and the line, and between the axis and its labels
_FONT_SIZE = 11
_CROSS_SIZE = 6
_CHAR_WIDTH = 6.2  # on average
_MAX_TITLE_CHARS = 34  # leaves room for the legend
_MAX_BIN_LABELS = 8  # more would overlap
_MIN_BIN_LABEL_CHARS = 3
_MAX_BAR_HEIGHT_RATIO = 200  # a bar that is this many times lower than the tallest would not show, and is left out
_MAX_LINEAR_RANGE_FACTOR = 30  # positive values that span more than this factor get a log scale
_MAX_MAGNITUDE = 1e300  # the difference of two such values is still a float

_STRIP_HEIGHT, _STRIP_DAY_WIDTH = 16, 4
_STRIP_BARS: dict[Health | None, tuple[str, int]] = {  # a day's colour and height; None is a day without a run
    None: (GREY, 1),
    "pass": (GREEN, 5),
    "warn": (AMBER, 10),
    "fail": (RED, _STRIP_HEIGHT),
    "error": (RED, _STRIP_HEIGHT),
}

_Point = tuple[datetime, float | None, bool]  # a time, its value, and whether it failed
_Scale = Callable[[float], int]  # from a value to a position


def history_chart(
    title: str,
    points: Sequence[_Point],
    limits: Sequence[float] = (),
    usual: tuple[float, float] | None = None,
    *,
    from_zero: bool = False,
) -> str:
    """Draw a line over time, with a cross at each failure, dashed limits, and the usual range as a band.

    At least one point must have a value. A failure without one is drawn on the time axis, whose dates are in the
    points' time zone.
    """
    low, high = _value_range(points, limits, usual)
    is_log_scale = usual is not None and low > 0 and high / low > _MAX_LINEAR_RANGE_FACTOR
    if from_zero:
        low, high = min(low, 0), max(high, 0)
    if low == high == 0:
        high = 1  # so that zero lies at the bottom
    first, last = points[0][0], points[-1][0]
    x = _make_scale(first.timestamp(), last.timestamp(), _LEFT + _PADDING, _RIGHT - _PADDING)
    y = _make_scale(low, high, _BOTTOM - _PADDING, _TOP + _PADDING, is_log_scale)

    elements = [_value_labels([*limits, high, low], y), _time_axis(first, last, x)]
    if usual:
        elements.append(_usual_band(usual, y))
    elements += [f'<path d="M{_LEFT} {y(limit)}H{_RIGHT}" stroke="{GREY}" stroke-dasharray="5 3"/>' for limit in limits]
    elements += [_line(points, x, y), _crosses(points, x, y)]
    if is_log_scale:
        title += ", log scale"
    return _frame_chart(title, _history_legend(points, limits, usual), elements)


def comparison_chart(title: str, bins: Sequence[str | float], usual: Sequence[float], current: Sequence[float]) -> str:
    """Draw two bars for each bin: a filled one for its usual share, and an outlined one for its current share."""
    largest = max(*usual, *current)
    bin_width = (_RIGHT - _LEFT) / len(bins)
    gap = bin_width / 12
    bar_width = bin_width / 2 - gap
    y = _make_scale(0, largest, _BOTTOM, _TOP + 2)

    def bars(shares: Sequence[float], offset: float) -> str:
        return "".join(
            f"M{_LEFT + index * bin_width + offset:.1f} {_BOTTOM}V{y(share)}h{bar_width:.1f}V{_BOTTOM}"
            for index, share in enumerate(shares)
            if share > largest / _MAX_BAR_HEIGHT_RATIO
        )

    elements = [
        _text(_LEFT - _PADDING, _TOP + 8, f"{100 * largest:.0f}%", "end"),
        f'<path d="{bars(usual, gap / 2)}" fill="{GREY}" opacity=".6"/>',
        f'<path d="{bars(current, bin_width / 2)}" fill="none" stroke="{RED}" stroke-width="1.4"/>',
        *_bin_labels(bins, bin_width),
    ]
    return _frame_chart(title, "filled: usual   outlined: now", elements)


def status_strip(days: Mapping[date, Health], length: int, today: date) -> str:
    """Draw a bar for each of `length` days up to today: low for a pass, middling for a warning, tall for a failure."""
    last_day = max([today, *days])
    path_by_bar = dict.fromkeys(_STRIP_BARS.values(), "")  # all bars of one look share a path, which keeps it small
    for index in range(length):
        day = last_day - timedelta(days=length - 1 - index)
        colour, height = _STRIP_BARS[days.get(day)]
        path_by_bar[colour, height] += f"M{_STRIP_DAY_WIDTH * index + 1.5} {_STRIP_HEIGHT}v-{height}"
    body = "".join(
        f'<path d="{path}" stroke="{colour}" stroke-width="3"/>' for (colour, _), path in path_by_bar.items() if path
    )
    return _svg(_STRIP_DAY_WIDTH * length, _STRIP_HEIGHT, status_strip_label(days), body)


def status_strip_label(days: Mapping[date, Health]) -> str:
    """Return the text that stands for a status strip where it cannot be seen."""
    failed_days = sum(status in ("fail", "error") for status in days.values())
    return f"failed on {failed_days} of {len(days)} days"


def abbreviate_number(value: float) -> str:
    """Format a number for an axis: "0.25", "1,500", "25k", "1.2M"."""
    magnitude = abs(value)
    if 1e9 <= magnitude < 1e12:
        return f"{value / 1e9:.3g}G"
    if 1e6 <= magnitude < 1e9:
        return f"{value / 1e6:.3g}M"
    if 1e4 <= magnitude < 1e6:
        return f"{value / 1e3:.3g}k"
    if 100 <= magnitude < 1e4:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def _value_range(
    points: Sequence[_Point], limits: Sequence[float], usual: tuple[float, float] | None
) -> tuple[float, float]:
    """Return the least and the greatest of all the values that a history chart shows."""
    values = [*(value for _, value, _ in points if value is not None), *limits, *(usual or ())]
    clamped = [max(min(value, _MAX_MAGNITUDE), -_MAX_MAGNITUDE) for value in values]
    return min(clamped), max(clamped)


def _value_labels(values: Sequence[float], y: _Scale) -> str:
    """Label the vertical axis with these values, leaving out any that would overlap an earlier one."""
    shown: list[float] = []
    for value in values:
        if all(abs(y(value) - y(other)) >= _FONT_SIZE for other in shown):
            shown.append(value)
    labels = [abbreviate_number(value) for value in shown]
    if len(set(labels)) < len(labels):  # the range is narrow
        labels = [f"{value:.6g}" for value in shown]
    return "".join(
        _text(_LEFT - _PADDING, y(value) + 4, label, "end") for value, label in zip(shown, labels, strict=True)
    )


def _usual_band(usual: tuple[float, float], y: _Scale) -> str:
    """Draw the usual range as a band, which is a little wider so that a range of one value shows too."""
    top = y(usual[1]) - 2
    bottom = y(usual[0]) + 2
    return f'<path d="M{_LEFT} {top}H{_RIGHT}V{bottom}H{_LEFT}z" fill="{GREY}" opacity=".25"/>'


def _line(points: Sequence[_Point], x: _Scale, y: _Scale) -> str:
    """Draw the line through the points that have values. A level stretch is one step, which keeps it small."""
    vertices = [(x(time.timestamp()), y(value)) for time, value, _ in points if value is not None]
    steps: list[list[int]] = []
    for (left, top), (next_left, next_top) in pairwise(vertices):
        if steps and top == next_top and steps[-1][1] == 0:
            steps[-1][0] += next_left - left
        else:
            steps.append([next_left - left, next_top - top])
    path = " ".join(f"{across} {down}" for across, down in steps).replace(" -", "-") or "0 0"
    width = 1.5 if steps else 5  # a single point shows as a dot
    style = f'fill="none" stroke="{BLUE}" stroke-width="{width}" stroke-linecap="round" stroke-linejoin="round"'
    return f'<path d="M{vertices[0][0]} {vertices[0][1]}l{path}" {style}/>'


def _crosses(points: Sequence[_Point], x: _Scale, y: _Scale) -> str:
    """Draw a cross at each failure, unless the one before all but covers it. The latest is always drawn."""
    centres: list[tuple[int, int]] = []
    for time, value, has_failed in reversed(points):
        centre = x(time.timestamp()), _BOTTOM if value is None else y(value)
        if has_failed and all(math.dist(centre, other) >= _CROSS_SIZE for other in centres[-4:]):
            centres.append(centre)
    path = "".join(f"M{left - 3} {top - 3}l6 6m0-6l-6 6" for left, top in centres)
    return f'<path d="{path}" stroke="{RED}" stroke-width="1.8"/>' if path else ""


def _time_axis(first: datetime, last: datetime, x: _Scale) -> str:
    """Draw a faint line at each of a few round dates, and its label unless that would overlap the one before."""
    lines, labels, taken_until = "", "", 0.0
    for time, label in choose_ticks(first, last):
        left, half_width = x(time.timestamp()), len(label) * _CHAR_WIDTH / 2
        lines += f"M{left} {_TOP}V{_BOTTOM + 3}"
        centre = round(min(max(left, half_width), WIDTH - half_width))
        if centre - half_width >= taken_until - 1:
            labels += _text(centre, HEIGHT - 3, label, "middle")
            taken_until = centre + half_width + _PADDING
    return f'<path d="{lines}" stroke="{GREY}" opacity=".25"/>{labels}'


def _history_legend(points: Sequence[_Point], limits: Sequence[float], usual: tuple[float, float] | None) -> str:
    """Return the legend of the marks that a history chart has."""
    entries = []
    if any(has_failed for _, _, has_failed in points):
        entries.append("\u00d7 failing")
    if limits:
        entries.append("- - limit")
    if usual:
        entries.append("band: usual")
    return "   ".join(entries)


def _bin_labels(bins: Sequence[str | float], bin_width: float) -> list[str]:
    """Draw a label under each bin or, if there are many, under evenly spaced ones."""
    stride = 1 if len(bins) <= _MAX_BIN_LABELS else math.ceil(len(bins) / _MAX_BIN_LABELS) + 1
    max_chars = max(int(bin_width * stride / _CHAR_WIDTH), _MIN_BIN_LABEL_CHARS)
    labels = []
    for index in range(0, len(bins), stride):
        name = bins[index]
        label = truncate(name, max_chars) if isinstance(name, str) else abbreviate_number(name)
        labels.append(_text(round(_LEFT + (index + 0.5) * bin_width), HEIGHT - 4, label, "middle"))
    return labels


def _make_scale(low: float, high: float, start: int, end: int, is_log: bool = False) -> _Scale:
    """Return a function that maps values from `low` to `high` onto positions from `start` to `end`.

    Values outside the range are placed at its ends. If the range is one value, that is placed in the middle.
    """

    def transform(value: float) -> float:
        return math.log(value) if is_log else value

    def position(value: float) -> int:
        span = transform(high) - transform(low)
        offset = transform(max(min(value, high), low)) - transform(low)
        fraction = offset / span if span > 0 else 0.5
        return round(start + (end - start) * fraction)

    return position


def _text(x: int, y: int, text: str, anchor: str = "start", attributes: str = "") -> str:
    """Draw a text, which is escaped. Further `attributes` must start with a space."""
    if anchor != "start":
        attributes += f' text-anchor="{anchor}"'
    return f'<text x="{x}" y="{y}"{attributes}>{escape(escape_control_chars(text))}</text>'


def _frame_chart(title: str, legend: str, elements: Sequence[str]) -> str:
    """Return a whole chart: these elements with a title, a legend and axes."""
    title_text = _text(0, 12, truncate(title, _MAX_TITLE_CHARS), attributes=' font-weight="600"')
    legend_text = _text(_RIGHT, 12, legend, "end", attributes=' xml:space="preserve"') if legend else ""
    axes = f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="{GREY}" opacity=".5"/>'
    content = "".join([title_text, legend_text, axes, *elements])
    body = f'<g font-family="system-ui,sans-serif" font-size="{_FONT_SIZE}" fill="{GREY}">{content}</g>'
    return _svg(WIDTH, HEIGHT, title, body)


def _svg(width: int, height: int, label: str, body: str) -> str:
    """Return an SVG image with a label for screen readers."""
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    aria_label = escape(escape_control_chars(label))
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" aria-label="{aria_label}">{body}</svg>'
