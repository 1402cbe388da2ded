"""A parameter of a link or a device: a quantity, a preset's name, a distribution, or bandwidth traces."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from firma_net.settings import nearest, resolve_path
from firma_net.streams import derive_seed
from firma_net.units import FRACTION, RATE, SPEED, TIME, Dimension

Presets = Mapping[str, Mapping[str, float]]

LINK_KEYS = ("uplink", "downlink", "latency", "jitter", "loss")
LINK_PRESETS: Presets = {
    name: dict(zip(LINK_KEYS, parameters, strict=True))
    for name, parameters in {
        "lan": (1e9, 1e9, 0.00025, 0.0, 0.0),
        "fibre": (300e6, 300e6, 0.005, 0.0005, 0.0),
        "cable": (20e6, 200e6, 0.012, 0.002, 0.0001),
        "lte": (10e6, 40e6, 0.035, 0.008, 0.001),
        "3g": (1e6, 4e6, 0.075, 0.02, 0.005),
        "satellite": (3e6, 25e6, 0.3, 0.015, 0.002),
    }.items()
}
DEVICE_PRESETS: Presets = {
    name: {"speed": speed}
    for name, speed in {
        "iot": 1e9,
        "phone": 10e9,
        "laptop": 100e9,
        "workstation": 500e9,
        "gpu": 10e12,
    }.items()
}
SHAPES = {
    "uniform": "[low, high]",
    "log_uniform": "[low, high]",
    "log_normal": "[median, sigma]",
    "choice": "[one, another, …]",
}
TRACE_UNITS = {"unit": RATE, "time_unit": TIME}
MAX_LOSS = 0.99
MAX_SIGMA = 5


def uniform_draw(seed: int, *purpose: str) -> float:
    """One uniform draw in (0, 1) from a named stream, without the cost of creating a generator."""
    return ((derive_seed(seed, *purpose) >> 11) + 0.5) / 2**52


@dataclass(frozen=True)
class Distribution:
    shape: str
    values: tuple[float, ...]

    def quantile(self, share: float) -> float:
        if self.shape == "choice":
            return self.values[int(share * len(self.values))]
        first, second = self.values
        if self.shape == "log_normal":
            return first * math.exp(second * NormalDist().inv_cdf(share))
        if self.shape == "log_uniform":
            return first * math.pow(second / first, share)
        return first + (second - first) * share


@dataclass(frozen=True)
class TraceFile:
    path: Path
    unit: str | None = None  # of a log's rates
    time_unit: str | None = None


@dataclass(frozen=True)
class TraceFiles:
    files: tuple[TraceFile, ...]  # all with the same units


LinkParameter = float | str | Distribution | TraceFiles


def preset_name(value: object, presets: Presets) -> str:
    name = str(value).strip().lower()
    if name not in presets:
        raise ValueError(f"there is no preset '{value}'; {nearest(name, presets)}")
    return name


@dataclass(frozen=True)
class ParameterFormat:
    """Parses and serialises the parameter called `key`."""

    key: str
    dimension: Dimension
    presets: Presets

    @property
    def kinds(self) -> list[str]:
        return [*SHAPES, "trace", *TRACE_UNITS] if self.dimension is RATE else [*SHAPES]

    def read(self, value: object, info: ValidationInfo) -> LinkParameter | None:
        if value is None or isinstance(value, Distribution | TraceFiles):
            return value
        if isinstance(value, str) and re.fullmatch(r"\s*([a-z]+|\dg)\s*", value, re.IGNORECASE):
            return preset_name(value, self.presets)
        if not isinstance(value, Mapping):
            return self._amount(value)
        given = {str(key).lower(): entry for key, entry in value.items()}
        for key in given:
            if key not in self.kinds:
                raise ValueError(f"unknown key '{key}'; {nearest(key, self.kinds)}")
        units = {key: TRACE_UNITS[key].read_unit(given.pop(key)) for key in TRACE_UNITS if key in given}
        if units and "trace" not in given:
            raise ValueError(f"`{next(iter(units))}` belongs beside a `trace`")
        if len(given) != 1:
            kinds = (kind for kind in self.kinds if kind not in TRACE_UNITS)
            raise ValueError(f"expected a mapping with one key, of: {', '.join(kinds)}")
        [(kind, entry)] = given.items()
        return self._traces(entry, units, info) if kind == "trace" else self._distribution(kind, entry)

    def write(self, parameter: LinkParameter | None) -> Any:
        if isinstance(parameter, TraceFiles):
            units = {key: unit for key in TRACE_UNITS if (unit := getattr(parameter.files[0], key))}
            return {"trace": [str(file.path) for file in parameter.files], **units}
        if isinstance(parameter, Distribution):
            values: list[object] = [self.dimension.write(value) for value in parameter.values]
            return {
                parameter.shape: [values[0], parameter.values[1]]
                if parameter.shape == "log_normal"
                else values
            }
        return self.dimension.write(parameter) if isinstance(parameter, float) else parameter

    def _amount(self, value: object) -> float:
        amount = self.dimension.parse(value)
        if self.dimension in (RATE, SPEED) and amount < 1:
            raise ValueError(f"must be at least {self.dimension.write(1)}")
        if self.dimension is FRACTION and amount > MAX_LOSS:
            raise ValueError("must be 99% at most, or nothing would arrive; to sever a link, use `cuts`")
        return amount

    def _distribution(self, shape: str, given: object) -> Distribution:
        if not isinstance(given, list | tuple) or not given or (shape != "choice" and len(given) != 2):
            raise ValueError(f"expected {shape}: {SHAPES[shape]}")
        if shape == "log_normal":
            median, sigma = given
            if isinstance(sigma, bool) or not isinstance(sigma, int | float) or not 0 <= sigma <= MAX_SIGMA:
                raise ValueError(f"sigma, the deviation of the logarithm, is a number from 0 to {MAX_SIGMA}")
            values: tuple[float, ...] = (self._amount(median), float(sigma))
        else:
            values = tuple(map(self._amount, given))
        if shape.endswith("uniform") and values[0] > values[1]:
            raise ValueError(f"expected {shape}: {SHAPES[shape]}, the lower first")
        if shape.startswith("log") and not values[0]:
            raise ValueError(f"the first value of {shape} must be above zero")
        return Distribution(shape, values)

    def _traces(self, given: object, units: dict[str, str], info: ValidationInfo) -> TraceFiles:
        files = []
        for name in given if isinstance(given, list | tuple) and given else [given]:
            if not isinstance(name, str | Path):
                raise ValueError("expected trace: a file, a folder, or a list of them")
            path = resolve_path(Path(name), info)
            found = sorted(filter(self._is_trace, path.iterdir())) if path.is_dir() else [path]
            if not found or not found[0].is_file():
                raise ValueError(f"there is no {self.key} trace at {path}")
            files += found
        return TraceFiles(tuple(TraceFile(file, **units) for file in files))

    def _is_trace(self, path: Path) -> bool:
        other_way = ".down" if self.key == "uplink" else ".up"
        is_note = re.match(r"\.|readme|licen[cs]e|copying|thumbs\.db|desktop\.ini", path.name, re.IGNORECASE)
        return path.is_file() and not is_note and path.suffix != other_way


def _parameter(key: str, dimension: Dimension, presets: Presets = LINK_PRESETS) -> tuple[object, ...]:
    parameter_format = ParameterFormat(key, dimension, presets)
    schema = {
        "type": ["string", "number", "object", "null"],
        "title": f"{dimension.name}, preset or distribution",
        "propertyNames": {"enum": parameter_format.kinds},
    }
    return (
        PlainValidator(parameter_format.read),
        PlainSerializer(parameter_format.write),
        WithJsonSchema(schema),
    )


def _preset(presets: Presets) -> tuple[object, ...]:
    def read(value: object) -> str | dict[str, float] | None:
        if not isinstance(value, Mapping):
            return None if value is None else preset_name(value, presets)
        shares = {preset_name(name, presets): FRACTION.parse(share) for name, share in value.items()}
        if abs(sum(shares.values()) - 1) > 0.0101:  # three shares of 33% are accepted
            raise ValueError(f"the shares add up to {FRACTION.write(sum(shares.values()), 4)}, not 100%")
        return shares

    def write(value: str | dict[str, float] | None) -> Any:
        if isinstance(value, dict):
            return {name: FRACTION.write(share) for name, share in value.items()}
        return value

    schema = {"type": ["string", "object", "null"], "title": "a preset, or presets with their shares"}
    return PlainValidator(read), PlainSerializer(write), WithJsonSchema(schema)


Uplink = Annotated[LinkParameter | None, *_parameter("uplink", RATE)]
Downlink = Annotated[LinkParameter | None, *_parameter("downlink", RATE)]
Delay = Annotated[LinkParameter | None, *_parameter("delay", TIME)]
PacketLoss = Annotated[LinkParameter | None, *_parameter("loss", FRACTION)]
Speed = Annotated[LinkParameter | None, *_parameter("speed", SPEED, DEVICE_PRESETS)]
LinkPreset = Annotated[str | dict[str, float] | None, *_preset(LINK_PRESETS)]
DevicePreset = Annotated[str | dict[str, float] | None, *_preset(DEVICE_PRESETS)]
