"""The values of a varied key, as people type them: lists, and ranges such as `1 Mbit/s..100 Mbit/s:8:log`."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from firma_net.errors import InputError
from firma_net.scenario.document import parse_value
from firma_net.units import read_numbers

MAX_POINTS = 10_000
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = rf"({_NUMBER})\s*((?:%|(?:\$|[^\W\d])[\w/]*)?)"
_RANGE = re.compile(
    rf"{_QUANTITY}\s*\.\.\s*{_QUANTITY}(?:\s+by\s+{_QUANTITY}|\s*:\s*(\d{{1,9}})(?:\s*:\s*(\w+))?)?"
)
_FORMS = "expected a range such as 1..5, 10..50 by 10, 0%..5%:6 or 1..100 Mbit/s:8:log"

IsCount = Callable[[int], bool]  # whether the key takes this number, but no fraction


def read_values(given: object, where: str, is_count: IsCount = lambda number: False) -> list[Any]:
    """Expands `given`, a list or comma-separated text in which each entry is a value or a range."""
    if isinstance(given, str):
        given = parse_value(f"[{given}\n]", where)
    try:
        if isinstance(given, Mapping):
            raise ValueError("expected a list or a range; write a key in full, such as network.loss")
        if given is None:
            given = []
        entries = given if isinstance(given, Iterable) else [given]
        values: list[Any] = []
        for entry in entries:
            values += _expand(json.loads(json.dumps(entry, default=_plain, allow_nan=False)), is_count)
            if len(values) > MAX_POINTS:
                raise ValueError(f"has more than {MAX_POINTS:,} values")
        if not values:
            raise ValueError("has no values; expected a list or a range")
        _check_units(values)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise InputError(f"{where}: {error}") from None
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not value.ndim:
        return value.tolist()
    raise ValueError(f"a value must be one that a scenario file could hold, not a {type(value).__name__}")


def _check_units(values: list[Any]) -> None:
    """Refuses bare numbers beside percentages: in `0.5,1,2%` the first two would mean 50% and 100%."""
    bare = [value for value in values if type(value) in (int, float) and value]
    if bare and any(isinstance(value, str) and value.endswith("%") for value in values):
        raise ValueError(f"{bare[0]} stands beside percentages without a %; give each value its unit")


def _expand(entry: Any, is_count: IsCount) -> list[Any]:
    if not isinstance(entry, str) or not re.match(rf"\s*{_QUANTITY}\s*\.\.", entry):
        return [entry]
    if not (match := _RANGE.fullmatch(entry.strip())):
        raise ValueError(f"'{entry}' cannot be read; {_FORMS}")
    start, start_unit, end, end_unit, step, step_unit, count, scale = match.groups()
    unit, scale = end_unit or start_unit, (scale or "linear").lower()
    if start_unit and not end_unit and float(end):
        raise ValueError(f"'{entry}' needs a unit at its end")
    typed = [f"{start} {start_unit or unit}", f"{end} {unit}", f"{step or 1} {step_unit or unit}"]
    if not (read := read_numbers(typed)):
        raise ValueError(f"'{entry}' needs finite numbers, in known units of one kind")
    (low, high, stride), dimension = read
    if low == high:
        raise ValueError(f"'{entry}' starts where it ends")
    if count:
        numbers = _spread(low, high, int(count), scale)
    elif step or (start_unit in ("", unit) and float(start).is_integer() and float(end).is_integer()):
        numbers = _stepped(low, high, stride)
    else:
        raise ValueError(f"'{entry}' does not say how many values; write {entry}:5, or {entry}:5:log")
    if dimension:
        return [dimension.write(number) for number in numbers]
    if low.is_integer() and high.is_integer() and count and is_count(int(min(low, high))):
        unrounded = _spread(low, high, int(count), scale, digits=15)
        return list(dict.fromkeys(map(round, unrounded)))
    return [int(number) if number.is_integer() else number for number in numbers]


def _stepped(low: float, high: float, step: float) -> list[float]:
    if step <= 0:
        raise ValueError("a step must be more than zero")
    start, end, stride = (Decimal(repr(n)) for n in (low, high, math.copysign(step, high - low)))
    steps = min(int((end - start) / stride), MAX_POINTS)
    return [float(start + place * stride) for place in range(steps + 1)]


def _spread(low: float, high: float, count: int, scale: str, digits: int | None = None) -> list[float]:
    """`count` values from `low` to `high`. Inner values are rounded, by at most 2% of a step."""
    if not 2 <= count <= MAX_POINTS:
        raise ValueError(f"a range has from 2 to {MAX_POINTS:,} values, not {count:,}")
    if scale not in ("linear", "log"):
        raise ValueError(f"there is no scale '{scale}'; valid: linear, log")
    if scale == "log" and min(low, high) <= 0:
        raise ValueError("a log range cannot reach zero; list 0 on its own, as in 0,0.1%..10%:5:log")
    shares = [place / (count - 1) for place in range(count)]
    exact = [low * (high / low) ** s if scale == "log" else low + (high - low) * s for s in shares]

    def rounded(place: int) -> float:
        number, step = exact[place], abs(exact[place + 1] - exact[place])
        tries = (float(f"{number:.{n}g}") for n in range(digits or (3 if scale == "log" else 4), 18))
        return next(near for near in tries if abs(near - number) <= step / 50)

    return [low, *map(rounded, range(1, count - 1)), high]
