"""Parses quantities into seconds, bytes, bit/s, FLOP/s, prices and fractions, and formats them.

Ambiguous input is refused with the reason: a bare number, `mb/s`, or a comma.
"""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

_QUANTITY = re.compile(r"\s*([-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*?)\s*")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_TIMES = {
    spelling: Decimal(factor)
    for factor, spellings in {
        "0.000001": "us µs μs microsecond microseconds",
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}

Factor = Decimal | int | None


def _time_factor(unit: str) -> Factor:
    return _TIMES.get(unit.lower())


def _size_factor(unit: str) -> Factor:
    match = re.fullmatch(r"([kmgt]i?|)(bytes?|b)", unit, re.IGNORECASE)
    if match and match[2] == "b":
        raise ValueError(f"'{unit}' could be bits or bytes; write {match[1].upper()}B for bytes")
    return _PREFIXES[match[1].lower()] if match else None


def _rate_factor(unit: str) -> Factor:
    match = re.fullmatch(r"([kmgt]i?|)(bits?|bytes?|b)(/s|/sec|ps)", unit, re.IGNORECASE)
    if not match:
        return None
    prefix, word, per = match.groups()
    # A lone b or B means bits or bytes only if the rest of the unit shows that letter case was intended.
    careless = (word == "b" and per != "ps" and prefix in ("m", "g", "t")) or (word == "B" and per.isupper())
    if careless:
        upper = prefix.upper()
        raise ValueError(f"'{unit}' could be bits or bytes; write {upper}bit/s or {upper}B/s")
    is_bytes = word == "B" or word.lower().startswith("byte")
    return _PREFIXES[prefix.lower()] * (8 if is_bytes else 1)


def _speed_factor(unit: str) -> Factor:
    match = re.fullmatch(r"([kmgtp]?)flop(?:s|s?/s)", unit.lower())
    return _PREFIXES[match[1]] if match else None


def _price_factor(per: Callable[[str], Factor], base: int) -> Callable[[str], Factor]:
    """For dollars for each `base` of what `per` measures."""

    def factor(unit: str) -> Factor:
        match = re.fullmatch(r"(?:\$|usd)/(.+)", unit, re.IGNORECASE)
        amount = per(match[1]) if match else None
        return Decimal(base) / amount if amount else None

    return factor


def _fraction_factor(unit: str) -> Factor:
    return {"": Decimal(1), "%": Decimal("0.01")}.get(unit)


@dataclass(frozen=True)
class Dimension:
    """One kind of quantity. `factor` parses its units, and `written_in` lists output units, largest first."""

    name: str
    example: str
    factor: Callable[[str], Factor]
    written_in: tuple[str, ...]

    @property
    def base(self) -> str:
        """The unit of parsed values."""
        return next((unit for unit in self.written_in if self.factor(unit) == 1), "fraction")

    def parse(self, value: object) -> float:
        valid = f"expected {self.name}, such as {self.example}"
        text = re.sub(r"^\s*\$([^/]+)/", r"\1 $/", str(value))  # $0.09/GB
        match = _QUANTITY.fullmatch(text) if isinstance(value, str | int | float) else None
        if not match or match[1].count(".") > 1:
            raise ValueError(valid)
        number, unit = match.groups()
        if "," in number:
            raise ValueError("a comma could mark decimals or thousands; write decimals with a point")
        factor = self.factor(unit.replace(" ", ""))
        if factor is None and (unit or Decimal(number)):  # zero is the same in every unit
            raise ValueError(f"unknown unit '{unit}'; {valid}" if unit else f"the unit is missing; {valid}")
        amount = float(Decimal(number) * (factor or 1))
        if not 0 <= amount < math.inf:
            raise ValueError(f"must be {'zero or more' if amount < 0 else 'finite'}; {valid}")
        if self.factor is _fraction_factor and amount > 1:
            raise ValueError(f"is more than 100%; {valid}")
        return amount

    def read_unit(self, unit: object) -> str:
        """`unit`, if it is one of this dimension's."""
        if not isinstance(unit, str) or self.factor(unit.replace(" ", "")) is None:
            raise ValueError(
                f"'{unit}' is no unit of {self.name}, such as {' or '.join(self.written_in[:2])}"
            )
        return unit

    def write(self, amount: float, digits: int | None = None) -> str:
        """`amount` in its handiest unit: to `digits` significant digits, or so that it reads back exactly."""
        exact = Decimal(repr(float(amount)))
        for unit in self.written_in:
            number = exact / (self.factor(unit) or 1)
            if number >= 1 and (digits or number == round(number, 6)):
                break
        if digits:
            number = Decimal(f"{number:.{digits}g}")
        return f"{number.normalize():f}{'' if unit == '%' else ' '}{unit}"


TIME = Dimension("a time", "20 ms, 5 s or 1 min", _time_factor, ("s", "ms"))
RATE = Dimension("a rate", "20 Mbit/s or 2.5 MB/s", _rate_factor, ("Gbit/s", "Mbit/s", "kbit/s", "bit/s"))
SPEED = Dimension("a speed", "10 GFLOP/s", _speed_factor, ("TFLOP/s", "GFLOP/s", "MFLOP/s", "FLOP/s"))
FRACTION = Dimension("a fraction", "1% or 0.01", _fraction_factor, ("%",))
SIZE = Dimension("a size", "2.8 MB or 64 KiB", _size_factor, ("GB", "MB", "kB", "B"))
TRAFFIC_PRICE = Dimension("a price of traffic", "0.09 $/GB", _price_factor(_size_factor, 10**9), ("$/GB",))
HOURLY_PRICE = Dimension("a price of time", "1.20 $/h", _price_factor(_time_factor, 3600), ("$/h",))
DIMENSIONS = (TIME, RATE, SPEED, FRACTION, SIZE, TRAFFIC_PRICE, HOURLY_PRICE)


def _quantity(dimension: Dimension) -> tuple[object, ...]:
    schema = {"type": ["string", "number"], "title": dimension.name}
    return BeforeValidator(dimension.parse), PlainSerializer(dimension.write), WithJsonSchema(schema)


Seconds = Annotated[float, *_quantity(TIME)]
Fraction = Annotated[float, *_quantity(FRACTION)]
DollarsPerGigabyte = Annotated[float, *_quantity(TRAFFIC_PRICE)]
DollarsPerHour = Annotated[float, *_quantity(HOURLY_PRICE)]


def quantity_or(word: str, dimension: Dimension) -> tuple[object, ...]:
    """Annotations for a quantity above zero, or `word` in its place."""

    def read(value: object) -> float | str:
        if str(value).strip().lower().replace("-", "_") == word:
            return word
        try:
            if amount := dimension.parse(value):
                return amount
            raise ValueError("must be above zero")
        except ValueError as error:
            raise ValueError(f"{error}, or {word}") from None

    def write(value: float | str) -> str:
        return value if isinstance(value, str) else dimension.write(value)

    schema = {"type": "string", "title": f"{dimension.name}, or {word}"}
    return PlainValidator(read), PlainSerializer(write), WithJsonSchema(schema)


def read_numbers(values: Sequence[object]) -> tuple[list[float], Dimension | None] | None:
    """The values in base units, if they are all plain numbers or all quantities of one kind."""
    if any(isinstance(value, bool) or not isinstance(value, str | int | float) for value in values):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        numbers = [float(str(value)) for value in values]
        return (numbers, None) if all(map(math.isfinite, numbers)) else None
    for dimension in DIMENSIONS:
        with contextlib.suppress(ValueError):
            return [dimension.parse(value) for value in values], dimension
    return None


def format_seconds(seconds: float) -> str:
    for unit, size, above in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 10), ("s", 1, 1)):
        if seconds >= size * above:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1000)} ms" if seconds else "0 s"


def format_bytes(count: float) -> str:
    for unit, size in (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size * 0.9995:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_number(number: float) -> str:
    """To four significant digits."""
    return f"{number:,.0f}" if 1000 <= number < 1e9 else f"{number:#.4g}"


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 or not dollars else f"${Decimal(f'{dollars:#.3g}'):f}"


def _three_digits(number: float) -> str:
    if number < 9.995:
        return f"{number:.2f}"
    return f"{number:.1f}" if number < 99.95 else f"{number:.0f}"
