"""Bandwidth traces: Mahimahi's, and logs of times and rates. Both loop."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import ceil
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firma_net.errors import InputError
from firma_net.files import version_of
from firma_net.network.parameters import TraceFile
from firma_net.network.rows import (
    column_unit,
    is_number,
    read_number,
    read_rows,
    read_text,
    split_heading,
)
from firma_net.units import RATE, TIME

MAHIMAHI_PACKET = 1500
NumberedLines = tuple[Sequence[int], NDArray[np.float64]]  # each row of numbers, and its line in the file
_TIME_NAMES, _RATE_NAMES = "timestamp|time|t", "rate|bandwidth|throughput|uplink|downlink"


class BandwidthTrace:
    """The cumulative bytes that a link can carry from time zero on. The curve repeats."""

    def __init__(self, periods: ArrayLike) -> None:
        """`periods` are consecutive (seconds, bytes that can be carried in them)."""
        seconds, offered = np.asarray(periods, np.float64).T
        # As compact as numpy's arrays, and as quick to index as lists.
        self._times, self._bytes = (
            array("d", np.append(0, each.cumsum()).tobytes()) for each in (seconds, offered)
        )
        self.mean_rate: float = self._bytes[-1] / self._times[-1]  # bytes a second, as are all rates here
        self.peak_rate: float = float((offered / seconds).max())

    def bytes_by(self, time: float) -> float:
        loops, rest = divmod(time, self._times[-1])
        after = bisect_right(self._times, rest)
        return loops * self._bytes[-1] + _interpolate(self._times, self._bytes, after, rest)

    def time_of(self, offered: float) -> float:
        """The inverse of `bytes_by`: the first time by which the link can carry `offered` bytes."""
        offered *= 1 - 1e-14  # rounding must not push the last byte past a period with no bandwidth
        loops = ceil(offered / self._bytes[-1]) - 1
        rest = min(offered - loops * self._bytes[-1], self._bytes[-1])
        after = bisect_left(self._bytes, rest)
        return loops * self._times[-1] + (
            _interpolate(self._bytes, self._times, after, rest) if after else 0.0
        )

    def step(self, now: float, shortest: float) -> tuple[float, float]:
        """The rate from `now` on, and when it ends. Periods under `shortest` seconds are averaged."""
        rest = (now * (1 + 1e-12)) % self._times[-1]  # rounding must not leave it in the period before
        after = bisect_right(self._times, rest)
        length = self._times[after] - self._times[after - 1]
        if length >= shortest * 0.999:
            ends = now * (1 + 1e-12) + self._times[after] - rest
            return (self._bytes[after] - self._bytes[after - 1]) / length, ends
        return (self.bytes_by(now + shortest) - self.bytes_by(now)) / shortest, now + shortest


def _interpolate(xs: Sequence[float], ys: Sequence[float], after: int, x: float) -> float:
    return ys[after - 1] + (ys[after] - ys[after - 1]) * (x - xs[after - 1]) / (xs[after] - xs[after - 1])


def read_bandwidth(file: TraceFile) -> BandwidthTrace:
    """A file is parsed once, however many runs use it, until it changes."""
    try:
        version = version_of(file.path)
    except OSError as error:
        raise InputError(f"cannot read {file.path}: {error.strerror}") from None
    return _read_version(file, version)


@lru_cache(maxsize=256)
def _read_version(file: TraceFile, version: object) -> BandwidthTrace:
    path, text = file.path, read_text(file.path)
    lines, numbers = _plain_numbers(path, text) or _checked_numbers(path)
    heading = _heading(text, lines[0], numbers.shape[1])
    if numbers.shape[1] == 1:
        periods = _mahimahi(file, heading, lines, numbers[:, 0])
    else:
        periods = _log(file, heading, *numbers.T)
    if not periods[:, 1].any():
        raise InputError(f"{path} never offers any bandwidth, so nothing could be sent")
    return BandwidthTrace(periods)


def _plain_numbers(path: Path, text: str) -> NumberedLines | None:
    """Real traces have millions of lines. None unless all is in order, below one heading at most."""
    start = re.match(
        r"(?:[A-Za-z#][^\d\n]*\n)?(?=\d[\d.]*(?:(?:([,;])|[ \t]+)\d[\d.]*)?$)", text, re.MULTILINE
    )
    if not start:
        return None
    above = start[0].count("\n")
    try:
        numbers = np.loadtxt(
            path, delimiter=start[1], comments=None, skiprows=above, ndmin=2, encoding="utf-8-sig"
        )
    except ValueError:
        return None
    times = numbers[:, 0]
    in_order = np.isfinite(numbers).all() and numbers.min() >= 0 and (times[:-1] <= times[1:]).all()
    if not in_order or (numbers.shape[1] == 1 and (times % 1).any()):
        return None
    return range(above + 1, above + 1 + len(numbers)), numbers


def _checked_numbers(path: Path) -> NumberedLines:
    """Row by row, which allows for much more, and names the line of a mistake."""
    rows = [(line, [cell for cell in cells if cell]) for line, cells in read_rows(path)]
    first = next((index for index, (_, cells) in enumerate(rows) if any(map(is_number, cells))), None)
    formats = "expected one column (Mahimahi's milliseconds) or two (a time and a rate)"
    if first is None:
        raise InputError(f"{path} holds no numbers; {formats}")
    rows = rows[first:]
    width = Counter(len(cells) for _, cells in rows[:9]).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) != width or width > 2:
            unlike = f", and others have {width}" if len(cells) != width else ""
            raise InputError(f"{path}, line {line}: has {len(cells)} column(s){unlike}; {formats}")
    times = [read_number(cells[0], path, f"line {line}") for line, cells in rows]
    for (line, _), (before, time) in zip(rows[1:], pairwise(times), strict=True):
        if time < before:
            raise InputError(f"{path}, line {line}: time goes back, from {before:g} to {time:g}")
    rates = [[read_number(cells[1], path, f"line {line}") for line, cells in rows]] if width == 2 else []
    return [line for line, _ in rows], np.column_stack([times, *rates])


def _heading(text: str, first_line: int, width: int) -> list[str] | None:
    """The cells of the line above the numbers. A comment counts only if a column's unit can be read in it."""
    above = [line.strip(' \t,;"') for line in text.split("\n", first_line - 1)[:-1]]
    above = [line for line in above if line]
    line = next((line for line in reversed(above) if not line.startswith("#")), above[-1] if above else "#")
    cells = [cell.strip(' "#') for cell in re.split(r"[\t,;|]+", line)]
    if len(cells) != width:
        cells = re.findall(r"[^\s#]+(?: *[(\[].*?[)\]])?", line)
    if line.startswith("#"):
        kinds = zip(cells, (_TIME_NAMES, _RATE_NAMES), (TIME, RATE), strict=False)
        return cells if len(cells) == width and any(split_heading(*kind)[1] for kind in kinds) else None
    return cells if len(cells) == width else [line] * width


def _mahimahi(
    file: TraceFile, heading: list[str] | None, lines: Sequence[int], times: NDArray[np.float64]
) -> NDArray[np.float64]:
    path, meaning = file.path, "has one column, so it is read as Mahimahi's milliseconds"
    if file.unit or file.time_unit:
        raise InputError(f"{path} {meaning}; leave out its units, or add a column of times")
    if heading and split_heading(heading[0], _TIME_NAMES, TIME) not in ((True, None), (True, 0.001)):
        raise InputError(f"{path} {meaning}, but its heading is '{heading[0][:60]}'")
    if (fractional := np.flatnonzero(times % 1)).size:
        row = fractional[0]
        raise InputError(
            f"{path}, line {lines[row]}: a Mahimahi trace holds whole milliseconds, not {times[row]:g}"
        )
    return _packet_periods(times)


def _packet_periods(milliseconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each millisecond with packets is a period, and so is the pause before it."""
    times, packets = np.unique(milliseconds.clip(1), return_counts=True)
    periods = np.zeros((len(times), 2, 2))
    periods[:, 0, 0] = (np.diff(times, prepend=0) - 1) / 1000
    periods[:, 1, 0], periods[:, 1, 1] = 0.001, packets * MAHIMAHI_PACKET
    return periods[periods[:, :, 0] > 0]


def _log(
    file: TraceFile, heading: list[str] | None, times: NDArray[np.float64], rates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each rate holds until the next line's time. The last one holds as long as the one before it."""
    path = file.path
    time, rate = heading or (file.time_unit or "s", file.unit or "Mbit/s")
    if split_heading(time, _RATE_NAMES, RATE)[1]:
        raise InputError(
            f"{path}: its first column is '{time[:60]}'; expected the time first, and then the rate"
        )
    stated = (
        1.0 if time.lower() == "time" and not file.time_unit else split_heading(time, _TIME_NAMES, TIME)[1]
    )
    bits = column_unit(path, rate, split_heading(rate, _RATE_NAMES, RATE)[1], "unit", file.unit, RATE)
    seconds = column_unit(path, time, stated, "time_unit", file.time_unit, TIME)
    lengths = np.diff(times) * seconds
    lengths = np.append(lengths, lengths[lengths > 0][-1] if lengths.any() else 1.0)
    return np.column_stack([lengths, lengths * (rates * bits / 8)])[lengths > 0]
