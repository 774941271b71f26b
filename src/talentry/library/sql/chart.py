"""A query's rows as a bar or line chart in SVG."""

import math
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from html import escape
from typing import Any, Literal, TypeAlias

from talentry._support import printable, shortened
from talentry.errors import ToolError
from talentry.library.sql.database import Rows

ChartKind: TypeAlias = Literal["bar", "line"]

MAX_POINTS = 1_000
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 780, 70, 380
_MAX_LABELS = 30


def svg_chart(data: Rows, kind: ChartKind, title: str) -> str:
    """Draw the rows as SVG. The first column is the horizontal axis, and each other column a series."""
    if not 2 <= len(data.columns) <= len(_COLORS) + 1 or not 1 <= len(data.rows) <= MAX_POINTS:
        raise ToolError(f"A chart needs 1 to {MAX_POINTS} rows, with a label and 1 to {len(_COLORS)} numbers in each.")
    labels = [row[0] for row in data.rows]
    series = [[_number(row[at], name) for row in data.rows] for at, name in enumerate(data.columns) if at]
    ticks = _ticks([value for values in series for value in values if value is not None])
    xs = _positions(labels, to_scale=kind == "line")

    def y(value: float) -> float:
        return round(_BOTTOM - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (_BOTTOM - _TOP), 1)

    shapes = ['<rect width="800" height="480" fill="white"/>', _text(_LEFT, 28, title, 'font-size="18"', 70)]
    for tick in ticks:
        shapes.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="{"#ddd" if tick else "#444"}"/>')
        shapes.append(_text(_LEFT - 8, y(tick) + 4, f"{tick:,.12g}", 'text-anchor="end"'))
    width = 0.8 * (_RIGHT - _LEFT) / len(xs) / len(series)
    for at, (values, color) in enumerate(zip(series, _COLORS, strict=False)):
        shapes.append(_text(_LEFT + 115 * at, 52, f"■ {data.columns[at + 1]}", f'fill="{color}"'))
        points = [(x, None if value is None else y(value)) for x, value in zip(xs, values, strict=True)]
        drawn = _line(points, color) if kind == "line" else _bars(points, y(0), (at - len(series) / 2) * width, width)
        shapes.append(f'<g fill="{color}">{"".join(drawn)}</g>')
    shapes += _labels(xs, labels)
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 480" font-family="sans-serif" font-size="12"'
    return "\n".join([f"<svg {frame}>", *shapes, "</svg>"])


def _number(value: Any, column: str) -> float | None:
    if value is not None and not (isinstance(value, int | float | Decimal) and math.isfinite(value)):
        raise ToolError(f"The column {column} has to hold numbers, not {shortened(repr(value), 40)}.")
    return None if value is None else float(value)


def _ticks(values: list[float]) -> list[float]:
    """Return round numbers that span the values and zero."""
    low, high = min([0, *values]), max([0, *values])
    rough = (high - low) / 6 or 1
    step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    return [step * count for count in range(math.floor(low / step), max(math.ceil(high / step), low == 0) + 1)]


def _positions(labels: Sequence[Any], to_scale: bool) -> list[float]:
    """Return each label's x position: evenly spaced, or with `to_scale` by the value of numbers and dates."""
    places = [float(at) for at in range(len(labels))]
    if to_scale and len(measured := [it for it in map(_measure, labels) if it is not None]) == len(labels):
        places = measured
    margin, first = (_RIGHT - _LEFT) / len(labels) / 2, min(places)
    scale = (_RIGHT - _LEFT - 2 * margin) / (max(places) - first or 1)
    return [round(_LEFT + margin + (place - first) * scale, 1) for place in places]


def _measure(label: Any) -> float | None:
    if isinstance(label, int | float | Decimal):
        return float(label) if math.isfinite(label) else None
    try:
        return datetime.fromisoformat(str(label)).timestamp() if isinstance(label, date | str) else None
    except ValueError:
        return None


def _bars(points: list[tuple[float, float | None]], zero: float, shift: float, width: float) -> Iterator[str]:
    for x, y in points:
        if y is not None:
            yield f'<rect x="{x + shift:.1f}" y="{min(y, zero)}" width="{width:.2f}" height="{abs(y - zero):.1f}"/>'


def _line(points: list[tuple[float, float | None]], color: str) -> Iterator[str]:
    """Yield the SVG of one line and its points. A NULL leaves a gap."""
    path, pen = "", "M"
    for x, y in sorted(points, key=lambda point: point[0]):
        if y is not None:
            path += f"{pen}{x} {y}"
            yield f'<circle cx="{x}" cy="{y}" r="2.5"/>'
        pen = "M" if y is None else "L"
    yield f'<path d="{path}" fill="none" stroke="{color}" stroke-width="2"/>'


def _labels(xs: list[float], labels: Sequence[Any]) -> Iterator[str]:
    last = -math.inf
    for x, label in sorted(zip(xs, map(str, labels), strict=True)):
        if x - last >= (_RIGHT - _LEFT) / _MAX_LABELS - 0.2:
            last = x
            yield _text(x, _BOTTOM + 16, label, f'text-anchor="end" transform="rotate(-40 {x} {_BOTTOM + 16})"')


def _text(x: float, y: float, words: str, style: str, limit: int = 19) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(shortened(words, limit)))}</text>'
