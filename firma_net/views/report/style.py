"""Sets the style of every figure: sizes, fonts, each protocol's marks, and axes with units."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from firma_net.results.records import Run
from firma_net.text import plain
from firma_net.views.palette import BUILT_IN, SPARE, colours

COLUMN, PAGE = 3.3, 6.8  # inches: one column of a paper, and both
INK = "#222222"
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
_FONT = "DejaVu Sans"  # comes with matplotlib, so that figures are the same on every machine
Marker = str | tuple[int, int, int]
_MARKERS: tuple[Marker, ...] = (*"oPXvd*s^pDh<>", (4, 1, 0))  # the last is a star with four points
_DASHES = ((), (4, 1.5), (5, 1.2, 1, 1.2), (1.2, 1.2), (8, 2))
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a label may hold $
    "pdf.fonttype": 42,
    "figure.dpi": 300,
    "text.hinting": "no_hinting",  # so that one layout fits both the PDF and the PNG
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "legend.handlelength": 2.4,
    "hatch.linewidth": 0.5,
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    **{f"{axis}tick.major.{key}": size for axis in "xy" for key, size in (("width", 0.6), ("size", 2.5))},
    **{f"{axis}tick.minor.{key}": size for axis in "xy" for key, size in (("width", 0.4), ("size", 1.5))},
}

Units = Sequence[tuple[str, float]]  # each unit's name and size, from the smallest
SECONDS: Units = (("ms", 1e-3), ("s", 1), ("min", 60), ("h", 3600))
BYTES: Units = (("B", 1), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12))
DOLLARS: Units = (("US$", 1),)
PERCENT: Units = (("%", 0.01),)
COUNT: Units = (("", 1),)
UNITS = {"fraction": PERCENT, "number": COUNT, "seconds": SECONDS, "bytes": BYTES, "dollars": DOLLARS}


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    caption: str
    figure: Figure


@dataclass(frozen=True)
class ProtocolStyle:
    """How one protocol is drawn."""

    name: str
    colour: str
    marker: Marker
    dashes: tuple[float, ...]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": (0, self.dashes)}

    @property
    def level(self) -> dict[str, Any]:
        """For a line with no place along the axis, where a marker would suggest one."""
        return self.line | {"marker": ""}

    @property
    def mark(self) -> dict[str, Any]:
        return self.line | {"linestyle": "none"}


ProtocolStyles = Mapping[str, ProtocolStyle]
LegendEntry = tuple[Artist, str]


def styles_of(runs: Sequence[Run]) -> ProtocolStyles:
    chosen = colours([(run.label, run.protocol) for run in runs])
    names = [short(label, 32) for label in chosen]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, start=1)]
    # Marks go with colours, so that a built-in protocol has the same ones in every report.
    known = [*BUILT_IN.values(), *SPARE]
    styles: dict[str, ProtocolStyle] = {}
    for name, (label, colour) in zip(names, chosen.items(), strict=True):
        place = known.index(colour) + sum(
            protocol_style.colour == colour for protocol_style in styles.values()
        )
        styles[label] = ProtocolStyle(
            name, colour, _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]
        )
    return styles


def mark_stopped(styles: ProtocolStyles, runs: Iterable[Run]) -> ProtocolStyles:
    """Adds a note to the names of the protocols that stopped early."""
    stopped = {run.label for run in runs if run.stopped}
    return {
        label: replace(own, name=f"{own.name} (stopped early)") if label in stopped else own
        for label, own in styles.items()
    }


def short(text: str, most: int) -> str:
    """Cuts the text in the middle, since labels and keys often differ only at their ends."""
    text = plain(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


@contextlib.contextmanager
def paper_style(text: str) -> Iterator[str]:
    """Replaces the user's matplotlib settings and picks fonts for `text`. Gives the characters none has."""
    families, lacking = [_FONT], _lacking(font_manager.findfont(_FONT), set(text))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if lacking and font.weight == 400 and "Last Resort" not in font.name:
            with contextlib.suppress(OSError):  # matplotlib's list outlives fonts that were removed
                if (still := _lacking(font.fname, lacking)) != lacking:
                    families, lacking = [*families, font.name], still
    with (
        matplotlib.style.context(["default", _SETTINGS | {"font.family": families}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield "".join(sorted(lacking))


def _lacking(font_file: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_file)
    return {c for c in characters if c.isprintable() and not font.get_char_index(ord(c))}


def panels(
    width: float, height: float, count: int = 1, across: int = 1, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Makes a figure of `count` panels, each `height` inches high."""
    across = min(across, count)
    rows = -(-count // across)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, across, squeeze=False, **shared).flat)
    for place in range(count, len(grid)):
        grid[place].remove()
        grid[place - across].tick_params(labelbottom=True)
    return figure, grid[:count]


def add_legend(figure: Figure, entries: Sequence[LegendEntry]) -> None:
    """Adds a legend under the panels, in as many columns as fit. The figure grows to make room."""
    width, height = figure.get_size_inches()
    handles, names = zip(*entries, strict=True)
    for rows in range(1, len(entries) + 1):
        legend = figure.legend(handles, names, loc="outside lower center", ncols=-(-len(entries) // rows))
        box = legend.get_window_extent()
        if box.width < (width - 0.1) * figure.dpi or rows == len(entries):
            figure.set_size_inches(width, height + box.height / figure.dpi)
            return
        legend.remove()


def legend_entries(styles: Iterable[ProtocolStyle], *, lines: bool = True) -> list[LegendEntry]:
    return [
        (Line2D([], [], **(protocol_style.line if lines else protocol_style.mark)), protocol_style.name)
        for protocol_style in styles
    ]


def facets(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    """Makes panels that share their axes. A single one is a column wide, and several fill the page."""
    across = 2 if len(titles) in (2, 4) else 3
    size = (PAGE, height - 0.35 + 0.1 * titles[0].count("\n")) if len(titles) > 1 else (COLUMN, height)
    figure, grid = panels(*size, len(titles), across, sharex=True, sharey=True)
    for place, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        axes.set_title(title, size=7)
        axes.yaxis.label.set_visible(place % across == 0)
        axes.xaxis.label.set_visible(place + across >= len(grid))
    return figure, grid


def side_by_side(place: int, count: int) -> float:
    """Returns the offset from a category's centre for one of `count` protocols."""
    return 0.6 * ((place + 0.5) / count - 0.5)


def unit_for(units: Units, typical: float) -> tuple[str, float]:
    """Returns the largest unit in which `typical` is at least 1, or at least 3 for minutes and hours."""
    fitting = [(name, size) for name, size in units if typical >= size * (3 if name in ("min", "h") else 1)]
    return fitting[-1] if fitting else units[0]


def label_axis(
    axis: Axis,
    title: str,
    units: Units,
    values: Iterable[float],
    *,
    logs: bool | None = False,
    whole: bool = False,
) -> None:
    """Labels the axis and its ticks in one unit. If `logs` is None, a wide range gets a log scale."""
    numbers = np.fromiter(values, float)
    positive = numbers[numbers > 0]
    least, most = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    logs = most > 25 * least if logs is None else logs and most > 3 * least
    unit, size = unit_for(units, max(np.sqrt(least * most), most / 10) if logs else most / 1.5)
    lowest = 10 ** np.floor(np.log10(least / size)) * size
    if logs:
        assert isinstance(axis.axes, Axes)
        set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
        has_zero = (numbers == 0).any()
        if has_zero:
            set_scale("symlog", linthresh=lowest, linscale=0.6)
        else:
            set_scale("log")
        powers = lowest * 10.0 ** np.arange(0 if has_zero else -1, np.log10(most / lowest) + 2)
        axis.set_major_locator(_Powers(powers))
        between = np.outer(powers, range(2, 10)).ravel()
        axis.set_minor_locator(
            ticker.FixedLocator(list(between[(between > least / 3) & (between < most * 3)]))
        )
        axis.set_minor_formatter(ticker.NullFormatter())
    else:
        axis.set_major_locator(_Steps(size, whole))
    axis.set_major_formatter(lambda value, _: f"{value / size:,.10g}")
    axis.set_label_text(f"{title} ({unit})" if unit else title)


class _Steps(ticker.MaxNLocator):
    """Ticks that are round in the axis's unit, such as minutes, though the data are in seconds."""

    def __init__(self, size: float, whole: bool) -> None:
        super().__init__("auto", steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 3)
        self._size = size

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        return [tick * self._size for tick in super().tick_values(vmin / self._size, vmax / self._size)]


class _Powers(ticker.Locator):
    """Ticks for a log axis, at 1, 2 and 5 times each power of ten, or fewer where room is short."""

    def __init__(self, powers: NDArray[np.float64]) -> None:
        self._powers = powers

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = self.axis.get_view_interval()
        for stride, steps in ((1, [1, 2, 5]), (1, [1, 3]), (1, [1]), (2, [1]), (4, [1])):
            ticks = [t for t in [0, *np.outer(self._powers[::stride], steps).ravel()] if low <= t <= high]
            if len(ticks) <= max(min(self.axis.get_tick_space() * 0.8, 8), 4):
                break
        return ticks
