"""Where the marks of a chart go. The page's template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT, LEFT, RIM, BOTTOM = 400, 260, 40, 14, 42
Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    series: Mapping[int, Sequence[Point]]
    """The chart's lines, by the number of their colour."""
    x_ticks: Mapping[float, str]
    y_ticks: Mapping[float, str]


def chart(
    title: str, x_name: str, series: Mapping[int, Sequence[Point]], *, whole: bool = False
) -> Chart:
    """Lay out a line chart. With `whole`, x is a count."""
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    across = _ticks(min(xs), max(xs), 1) if whole else _ticks(0, max(xs), 0)
    up = _ticks(min(ys), max(ys), 1)

    def x_of(value: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIM) * _share(value, across), 1)

    def y_of(value: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - BOTTOM - RIM) * _share(value, up), 1)

    placed = {key: [(x_of(x), y_of(y)) for x, y in points] for key, points in series.items()}
    return Chart(
        title, x_name, placed, {x_of(x): f"{x:g}" for x in across}, {y_of(y): f"{y:g}" for y in up}
    )


def _ticks(low: float, high: float, finest: float) -> list[float]:
    """About five round values that enclose `low` and `high`."""
    rough = max((high - low) / 6, finest) or 1
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _share(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])
