"""Bandwidth traces: Mahimahi's, and logs of seconds and Mbit/s. Both loop."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import ceil
from pathlib import Path

from firma_net.errors import InputError
from firma_net.network.rows import NumberedRow, is_number, read_number, read_rows

MAHIMAHI_PACKET = 1500


class BandwidthTrace:
    """The cumulative bytes that a link can carry from time zero on. The curve repeats."""

    def __init__(self, periods: Iterable[tuple[float, float]]) -> None:
        """`periods` are consecutive (seconds, bytes that can be carried in them)."""
        seconds, offered = zip(*periods, strict=True)
        self._times = [0.0, *accumulate(seconds)]
        self._bytes = [0.0, *accumulate(offered)]
        self.mean_bit_rate: float = 8 * self._bytes[-1] / self._times[-1]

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

    def rate_for(self, now: float, size: float) -> float:
        """The mean bytes a second of a transfer that starts now and has the link to itself."""
        return size / max(self.time_of(self.bytes_by(now) + size) - now, 1e-9)


def _interpolate(xs: list[float], ys: list[float], after: int, x: float) -> float:
    return ys[after - 1] + (ys[after] - ys[after - 1]) * (x - xs[after - 1]) / (xs[after] - xs[after - 1])


def read_bandwidth(path: Path) -> BandwidthTrace:
    rows = [(line, [cell for cell in cells if cell]) for line, cells in read_rows(path)]
    first = next((index for index, (_, cells) in enumerate(rows) if any(map(is_number, cells))), None)
    formats = "expected one column (Mahimahi's milliseconds) or two (seconds and Mbit/s)"
    if first is None:
        raise InputError(f"{path} holds no numbers; {formats}")
    heading, rows = " ".join(rows[first - 1][1]) if first else "", rows[first:]
    width = len(rows[0][1])
    for line, cells in rows:
        if len(cells) != width or width > 2:
            unlike = f", and line {rows[0][0]} has {width}" if len(cells) != width else ""
            raise InputError(f"{path}, line {line}: has {len(cells)} column(s){unlike}; {formats}")
    if width == 2 and (
        unit := re.search(r"(?i:[kg]b(it|ps|/s)|byte|(?<![a-z])(ms|bps)\b)|MB(?!PS|IT)", heading)
    ):
        raise InputError(f"{path}: its heading says '{unit[0]}', but a log must be in seconds and Mbit/s")
    times = [read_number(cells[0], path, f"line {line}") for line, cells in rows]
    for (line, _), (before, time) in zip(rows[1:], pairwise(times), strict=True):
        if time < before:
            raise InputError(f"{path}, line {line}: time goes back, from {before:g} to {time:g}")
    periods = _mahimahi(path, rows, times) if width == 1 else _log(path, rows, times)
    if not any(offered for _, offered in periods):
        raise InputError(f"{path} never offers any bandwidth, so nothing could be sent")
    return BandwidthTrace(periods)


def _mahimahi(path: Path, rows: list[NumberedRow], times: list[float]) -> list[tuple[float, float]]:
    for (line, _), time in zip(rows, times, strict=True):
        if not time.is_integer():
            raise InputError(f"{path}, line {line}: a Mahimahi trace holds whole milliseconds, not {time:g}")
    periods, before = [], 0.0
    for time, packets in Counter(max(time, 1.0) for time in times).items():
        if time - before > 1:
            periods.append(((time - before - 1) / 1000, 0.0))
        periods.append((0.001, packets * MAHIMAHI_PACKET))
        before = time
    return periods


def _log(path: Path, rows: list[NumberedRow], times: list[float]) -> list[tuple[float, float]]:
    """Each rate holds until the next line's time. The last one holds as long as the one before it."""
    rates = [read_number(cells[1], path, f"line {line}") * 1e6 / 8 for line, cells in rows]
    lengths = [after - before for before, after in pairwise(times)]
    lengths.append(next((length for length in reversed(lengths) if length), 1.0))
    return [(length, length * rate) for length, rate in zip(lengths, rates, strict=True) if length]
