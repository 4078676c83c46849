"""Lay out the trade-off's plots, which the page draws as SVG."""

import math
from dataclasses import dataclass

from litebd.evaluation.reporting.trade_off import Setting

_ACROSS, _UP = (52, 300), (196, 24)  # the axes' ends, in a picture of 340 by 240
_TICKS = 4


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    text: str  # empty where it would cover another
    present: bool


@dataclass(frozen=True)
class Plot:
    x_title: str
    y_title: str
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    dots: list[Dot]


def plots(settings: list[Setting]) -> list[Plot]:
    """Against the attack's success, or against the setting itself where there was no attack."""
    if len(settings) < 2:
        return []
    xs = [each.asr.value if each.asr else each.false_alarms or each.changed.value for each in settings]
    x_title = "Attack success rate" if settings[0].asr else "false_alarms"
    series = {
        "Clean answers changed": [each.changed.value for each in settings],
        "Clean accuracy": [each.accuracy.value for each in settings if each.accuracy],
    }
    return [_plot(x_title, title, xs, ys, settings) for title, ys in series.items() if ys]


def _plot(x_title: str, y_title: str, xs: list[float], ys: list[float], settings: list[Setting]) -> Plot:
    (x_ticks, xs), (y_ticks, ys) = _axis(xs, *_ACROSS), _axis(ys, *_UP)
    named = [(x, y) for x, y, each in zip(xs, ys, settings, strict=True) if each.present]
    dots = []
    for x, y, each in zip(xs, ys, settings, strict=True):
        if clear := all(abs(x - other_x) > 38 or abs(y - other_y) > 13 for other_x, other_y in named):
            named.append((x, y))
        dots.append(Dot(x, y, "now" if each.present else each.name * clear, each.present))
    return Plot(x_title, y_title, x_ticks, y_ticks, dots)


def _axis(values: list[float], start: float, end: float) -> tuple[dict[str, float], list[float]]:
    """Round percentages that cover the values, with their places, and the values' places."""
    step = next(each for each in (1, 2, 5, 10, 20, 25) if each * _TICKS >= 100 * (max(values) - min(values)))
    low = min(math.floor(100 * min(values) / step) * step, 100 - step)
    high = max(math.ceil(100 * max(values) / step) * step, low + step)

    def place(percent: float) -> float:
        return round(start + (end - start) * (percent - low) / (high - low), 1)

    return {f"{tick}%": place(tick) for tick in range(low, high + 1, step)}, [place(100 * value) for value in values]
