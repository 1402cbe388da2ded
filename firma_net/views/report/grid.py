"""Lays out a sweep's points in panels, and labels axes with its varied keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from matplotlib.axis import Axis as FigureAxis

from firma_net.studies.axes import Axis
from firma_net.studies.verdict import Point, identity
from firma_net.units import TIME
from firma_net.views.report import style

T = TypeVar("T")
MAX_PANELS = 9


@dataclass(frozen=True)
class Panel:
    """The points that differ only in the keys that are drawn."""

    title: str
    points: list[Point]


def panels_by(points: Sequence[Point], held: Sequence[Axis]) -> tuple[list[Panel], str]:
    """Returns a panel for each combination of the `held` keys, and a sentence if some are left out."""
    places = [{identity(value): place for place, value in enumerate(axis.values)} for axis in held]
    found: dict[tuple[int, ...], list[Point]] = {}
    for point in points:
        key = tuple(own[identity(point.varied[axis.key])] for axis, own in zip(held, places, strict=True))
        found.setdefault(key, []).append(point)
    shown = []
    for key in spread(sorted(found), MAX_PANELS):
        lines = (
            f"{style.short(a.key, 22)} = {style.short(a.names[i], 18)}"
            for a, i in zip(held, key, strict=True)
        )
        shown.append(Panel("\n".join(lines), found[key]))
    if len(shown) < len(found):
        return shown, f" Of {len(found):,} panels, {len(shown)} are shown, evenly spread."
    return shown, ""


def spread(items: Sequence[T], most: int) -> list[T]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def places_on(axis: Axis) -> Sequence[float]:
    return axis.numbers or range(len(axis.values))


def label_key(drawn: FigureAxis, axis: Axis) -> None:
    """Labels the axis of a key whose values lie at `places_on(axis)`."""
    if not axis.numbers:
        name_values(drawn, axis)
        return
    whole = not axis.dimension and all(number.is_integer() for number in axis.numbers)
    style.label_axis(
        drawn, style.short(axis.key, 36), _units(axis), axis.numbers, logs=axis.log or None, whole=whole
    )


def name_values(drawn: FigureAxis, axis: Axis, most: int = 7) -> None:
    """Labels the axis of a key whose values lie at 0, 1, 2 and so on."""
    count, title = len(axis.values), style.short(axis.key, 36)
    if axis.numbers:
        unit, size = style.unit_for(_units(axis), axis.numbers[count // 2] or axis.numbers[-1])
        ticks = range(0, count, -(-count // most))
        names = [f"{float(f'{axis.numbers[tick] / size:.3g}'):,.10g}" for tick in ticks]
        if len(set(names)) < len(names):
            names = [f"{axis.numbers[tick] / size:,.10g}" for tick in ticks]
        title += f" ({unit})" if unit else ""
    else:
        ticks = range(0, count, -(-count // 16))
        names = [style.short(axis.names[tick], 22) for tick in ticks]
    crowded = drawn.axis_name == "x" and max(map(len, names)) * len(names) > 5 * drawn.get_tick_space()  # type: ignore[attr-defined]
    drawn.set_ticks(ticks, names, **(style.SLANTED if crowded else {}))
    drawn.set_label_text(title)


def _units(axis: Axis) -> style.Units:
    if not (dimension := axis.dimension):
        return style.COUNT
    if dimension is TIME:
        return style.SECONDS
    return [(unit, float(dimension.factor(unit) or 1)) for unit in reversed(dimension.written_in)]
