"""A varied key as an axis: numbers on a linear or logarithmic scale, or else named categories."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from firma_net.results.records import Run
from firma_net.studies.verdict import identity
from firma_net.units import Dimension, read_numbers

# A mapping with one of these keys is labelled by its values alone, as in `dirichlet 0.5`.
_NAMING = {"kind", "name", "source", "preset"}


@dataclass(frozen=True)
class Axis:
    """Numbers are in rising order, and categories in the order in which they were given."""

    key: str
    values: tuple[Any, ...]  # as in `Run.varied`
    names: tuple[str, ...]  # short, and all different
    numbers: tuple[float, ...] | None = None  # in seconds, bit/s and so on; None for categories
    dimension: Dimension | None = None  # None for plain numbers
    log: bool = False

    def index(self, value: object) -> int:
        return list(map(identity, self.values)).index(identity(value))

    def name(self, value: object) -> str:
        return self.names[self.index(value)]

    def write(self, number: float) -> str:
        """Formats any number on a numeric axis to three digits."""
        return self.dimension.write(number, 3) if self.dimension else f"{float(f'{number:.3g}'):g}"


def axis(key: str, values: Iterable[Any]) -> Axis:
    distinct = list({identity(value): value for value in values}.values())
    if not (read := read_numbers(distinct)):
        return Axis(key, tuple(distinct), _short_names(distinct))
    amounts, dimension = read
    order = sorted(range(len(distinct)), key=lambda index: amounts[index])
    numbers = tuple(amounts[index] for index in order)
    ordered = tuple(distinct[index] for index in order)
    return Axis(
        key=key,
        values=ordered,
        names=tuple(map(str, ordered)),
        numbers=numbers,
        dimension=dimension,
        log=_looks_logarithmic(numbers),
    )


def axes_of(runs: Sequence[Run]) -> list[Axis]:
    """An axis for each varied key."""
    keys = dict.fromkeys(key for run in runs for key in run.varied)
    return [axis(key, (run.varied[key] for run in runs if key in run.varied)) for key in keys]


def _looks_logarithmic(numbers: Sequence[float]) -> bool:
    """Whether the steps are more even as ratios than as differences."""
    if numbers[0] <= 0 or len(set(numbers)) < max(len(numbers), 2):
        return False
    if len(numbers) == 2:
        return numbers[1] >= 10 * numbers[0]
    return _unevenness([math.log(number) for number in numbers]) < _unevenness(numbers)


def _unevenness(places: Sequence[float]) -> float:
    return sum(((b - a) / (places[-1] - places[0])) ** 2 for a, b in pairwise(places))


def _short_names(values: Sequence[Any]) -> tuple[str, ...]:
    mappings = [value for value in values if isinstance(value, Mapping)]

    def distinguishing(value: Any) -> Any:
        """Drops the entries that all the mappings share."""
        if not isinstance(value, Mapping) or len(mappings) < 2:
            return value
        return {k: v for k, v in value.items() if k in _NAMING or any(m.get(k) != v for m in mappings)}

    for with_keys in (False, True):
        names = tuple(_describe(distinguishing(value), with_keys) for value in values)
        if len(set(names)) == len(names):
            return names
    return tuple(map(identity, values))


def _describe(value: object, with_keys: bool) -> str:
    if isinstance(value, Mapping):
        named = value.keys() & _NAMING
        parts = [
            _describe(entry, with_keys) if named and not with_keys else f"{key}={_describe(entry, with_keys)}"
            for key, entry in value.items()
            if with_keys or key != "folder"
        ]
        return " ".join(parts) or "{}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_describe(entry, with_keys) for entry in value) + "]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)
