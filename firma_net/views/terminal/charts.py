"""Draws curves on a canvas. Time and bytes have log scales, since protocols differ a thousandfold in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rich.cells import cell_len

from firma_net.units import FRACTION
from firma_net.views.terminal.canvas import Canvas, Position
from firma_net.views.terminal.output import shorten

Tick = tuple[float, str]
Ticks = Sequence[Sequence[Tick]]  # in ranks, the roundest first; later ranks fill the room that is left


def _ticks(units: Sequence[tuple[str, float, int]], digits: Sequence[int]) -> list[Tick]:
    """Returns ticks at digit × 10ⁿ of each unit, up to its limit. A unit is given as (name, size, limit)."""
    numbers = [digit * 10**power for power in range(6) for digit in digits]
    return [(n * size, f"{n} {unit}") for unit, size, limit in units for n in numbers if n < limit]


_TIMES = [
    ("us", 1e-6, 1000),
    ("ms", 1e-3, 1000),
    ("s", 1, 60),
    ("min", 60, 60),
    ("h", 3600, 24),
    ("d", 86400, 10**6),
]
_SIZES = [(f"{prefix}B", 1000**power, 1000) for power, prefix in enumerate(["", *"kMGTPE"])]
_RANKS = [1], [3], [2, 5]
SECONDS: Ticks = [_ticks(_TIMES, digits) for digits in _RANKS]
BYTES: Ticks = [_ticks(_SIZES, digits) for digits in _RANKS]
_PERCENT_STEPS = (1, 2, 5, 10, 20, 25, 30, 40, 50, 100)


@dataclass(frozen=True)
class ChartAxis:
    low: float
    high: float
    ticks: Ticks
    logarithmic: bool = True

    @classmethod
    def of_amounts(cls, values: Sequence[float], ticks: Ticks) -> Self:
        """Makes a log axis that spans at least a factor of ten, so that it always has a tick."""
        low = min(values) / 1.1
        return cls(low, max(max(values) * 1.1, low * 10), ticks)

    @classmethod
    def of_accuracies(cls, values: Sequence[float], rows: int) -> Self:
        """Makes an axis up to 100%, on the finest scale at which round percentages fall exactly on rows."""
        span = 100 * (1 - min(values)) - 1e-9
        _, step, apart = min(
            (step / apart * (1 + apart / 20), step, apart)  # the first term slightly favours more labels
            for step in _PERCENT_STEPS
            for apart in range(2 if rows > 4 else 1, min(rows, 6))
            if step / apart * (rows - 1) >= span
        )
        ticks = [(number / 100, f"{number}%") for number in range(100, -1, -step)]
        return cls(1 - step / apart * (rows - 1) / 100 - 1e-9, 1, [ticks], logarithmic=False)

    @classmethod
    def of_numbers(cls, values: Sequence[float]) -> Self:
        """Makes a linear axis over the values, with ticks at round numbers."""
        low, high = min(values), max(*values, min(values) + 0.01 * abs(min(values)) + 1e-9)
        power = 10.0 ** math.floor(math.log10((high - low) / 2))
        ranks = [
            [
                (n * step, f"{n * step:.4g}" if 1e-3 < abs(n * step) < 1e4 or not n else f"{n * step:.0e}")
                for n in range(math.ceil(low / step), math.floor(high / step) + 1)
            ]
            for step in (5 * power, power)
        ]
        return cls(low, high, ranks, logarithmic=False)

    def share(self, value: float) -> float:
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def visible(self, room: int, spacing: float) -> list[Tick]:
        """Returns the ticks that are at least `spacing` cells apart on an axis of `room` cells."""
        chosen: list[Tick] = []
        for rank in self.ticks:
            if len(chosen) > 3:
                break
            for tick in rank:
                if self.low <= tick[0] <= self.high and all(
                    abs(self.share(tick[0]) - self.share(other)) * room >= spacing for other, _ in chosen
                ):
                    chosen.append(tick)
        return chosen


@dataclass(frozen=True)
class Curve:
    label: str
    letter: str
    colour: str
    points: Sequence[Position]
    pen: str = ""  # for a terminal with no braille or no colour


def draw_chart(
    canvas: Canvas, curves: Sequence[Curve], x_ticks: Ticks, *, y_unit: str, target: float | None = None
) -> None:
    """Draws from row 1, under the caller's heading. y is in `bytes`, or is a score's `fraction` or `number`.

    A curve with no x above zero, such as `local` against bytes, is a horizontal line at its last score.
    """
    rows, is_fraction = canvas.height - 2, y_unit == "fraction"
    xs = [x for curve in curves for x, _ in curve.points if x > 0]
    ys = [y for curve in curves for _, y in curve.points if y > 0 or is_fraction]
    if not ys:
        canvas.write(2, 1 + rows // 2, "nothing to draw yet", "dim")
        return
    across = ChartAxis.of_amounts(xs or [1], x_ticks)
    # Curves differ most near the top, so the axis need not cover the first tenth of each.
    later = [y for curve in curves for _, y in curve.points[len(curve.points) // 10 :]]
    if is_fraction:
        up = ChartAxis.of_accuracies([*later, target or 1], rows)
    elif y_unit == "bytes":
        up = ChartAxis.of_amounts(ys, BYTES)
    else:
        up = ChartAxis.of_numbers([*later, *filter(None, [target])])
    margin = 5 if is_fraction else 7
    plot = Canvas(canvas.width - margin, rows)
    columns = plot.width - 2  # the last is for a curve's letter

    def place(x: float, y: float) -> Position:
        return across.share(x) * columns, (1 - up.share(y)) * (rows - 1)

    def draw_level(y: float, dash: float, style: str, pen: str) -> Position:
        start = place(across.low, y)
        for column in range(0, plot.width, 2):
            plot.line([(column - dash, start[1]), (column + dash, start[1])], style, pen)
        return start

    if target is not None:
        target_pen = "·" if any(curve.pen for curve in curves) else ""
        target_row = round(draw_level(target, 0, "dim", target_pen)[1])
    ends = []
    for curve in sorted(curves, key=lambda curve: any(x for x, _ in curve.points)):  # level lines go behind
        if points := [place(x, y) for x, y in curve.points if x > 0 and (y > 0 or is_fraction)]:
            ends.append((curve, points[-1], curve.label))
            plot.line(points, curve.colour, curve.pen)
        elif curve.points and y_unit != "bytes":
            start = draw_level(curve.points[-1][1], 0.25, curve.colour, curve.pen)
            ends.append((curve, start, f"{curve.label}, 0 B"))
    _name_ends(plot, ends)
    if target is not None:
        label = f" target {FRACTION.write(target) if is_fraction else f'{target:g}'} "
        for column in (0, plot.width - len(label), plot.width // 2):
            if plot.write_if_free(column, target_row, label, "dim"):
                break
    canvas.paste(margin, 1, plot)
    for row in range(rows):
        canvas.write(margin - 1, 1 + row, "│", "dim")
    for value, label in up.visible(rows - 1, 0 if is_fraction else 1.4):
        canvas.write(0, 1 + round(place(across.low, value)[1]), f"{label:>{margin - 1}}┤")
    canvas.write(margin - 1, rows + 1, "└" + "─" * plot.width, "dim")
    for value, label in across.visible(columns, 8) if xs else ():
        column = margin + round(across.share(value) * columns)
        if not canvas.write_if_free(column, rows + 1, f"┴{label} ", "none"):
            canvas.write_if_free(column - len(label) - 1, rows + 1, f" {label}┴", "none")


def _name_ends(plot: Canvas, ends: Sequence[tuple[Curve, Position, str]]) -> None:
    """Writes each curve's letter at its end, and its label beside that where there is room."""
    taken: list[tuple[int, int]] = []
    for curve, (x, y), _ in ends:
        spots = [(round(x) + shift, round(y)) for shift in (0, 1, -1, -2, -3, -4, -5, -6, -7)]
        taken.append(next((spot for spot in spots if spot not in taken and spot[0] >= 0), spots[0]))
        plot.write(*taken[-1], curve.letter, f"bold reverse {curve.colour}")
    for (curve, _, label), (x, y) in zip(ends, taken, strict=True):
        label = f" {shorten(label, 16)} "
        before = min(x + 2, plot.width) - cell_len(label)
        for spot in ((x + 1, y), (before, y - 1), (x, y - 1), (x, y + 1), (before, y + 1)):
            if plot.write_if_free(*spot, label, curve.colour):
                break
