"""Lossy ways to write a float32 vector. Each one's size follows from the vector's length alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_serializer, model_validator

from firma_net.settings import Caseless, Settings
from firma_net.units import FRACTION, Fraction
from firma_net.wire.message import Vector

Parts = dict[str, NDArray[Any]]
Layout = dict[str, tuple[int, str]]  # each part's length and dtype
BLOCK = 256


class Codec(Protocol):
    @property
    def operations(self) -> float:
        """What encoding and decoding one value costs in simulated compute."""

    def layout(self, size: int) -> Layout: ...

    def encode(self, vector: Vector) -> Parts: ...

    def decode(self, parts: Parts, size: int) -> Vector: ...


class Half:
    operations = 6.0

    def layout(self, size: int) -> Layout:
        return {"values": (size, "<f2")}

    def encode(self, vector: Vector) -> Parts:
        largest = float(np.finfo(np.float16).max)
        return {"values": vector.clip(-largest, largest).astype(np.float16)}

    def decode(self, parts: Parts, size: int) -> Vector:
        return parts["values"].astype(np.float32)


@dataclass(frozen=True)
class Quantiser:
    """Evenly spaced levels around zero, scaled to the largest magnitude in each block of 256 values."""

    bits: int
    operations = 12.0

    def layout(self, size: int) -> Layout:
        return {"scales": (math.ceil(size / BLOCK), "<f4"), "codes": (math.ceil(size * self.bits / 8), "|u1")}

    def encode(self, vector: Vector) -> Parts:
        size, layout = len(vector), self.layout(len(vector))
        blocks = np.empty((layout["scales"][0], BLOCK), np.float32)
        blocks.ravel()[:size], blocks.ravel()[size:] = vector, 0
        counts = np.full(len(blocks), BLOCK, np.float32)
        counts[-1:] = size % BLOCK or BLOCK
        scales, levels = self._quantise(blocks, counts)
        length = layout["codes"][0]
        lanes = levels.astype(np.uint8).ravel()[: length * 8 // self.bits].reshape(8 // self.bits, length)
        return {"scales": scales, "codes": np.bitwise_or.reduce(lanes * self._lane_factors)}

    def decode(self, parts: Parts, size: int) -> Vector:
        codes, scales = parts["codes"], parts["scales"]
        levels = np.zeros(len(scales) * BLOCK, np.uint8)
        lanes = levels[: len(codes) * 8 // self.bits].reshape(8 // self.bits, len(codes))
        np.floor_divide(codes, self._lane_factors, out=lanes)
        levels &= (1 << self.bits) - 1
        values = self._values(levels)
        values.reshape(-1, BLOCK)[:] *= scales[:, None]
        return values[:size]

    @cached_property
    def _lane_factors(self) -> NDArray[np.uint8]:
        """A byte holds one value from each lane. numpy multiplies and divides bytes faster than it shifts."""
        return np.array([[1 << shift] for shift in range(0, 8, self.bits)], np.uint8)

    def _quantise(self, blocks: Vector, counts: Vector) -> tuple[Vector, NDArray[Any]]:
        """Each block's scale, and each value's level. `counts` leaves out the last block's padding."""
        top = (1 << self.bits - 1) - 1
        scales = np.abs(blocks).max(axis=1) / top
        blocks /= np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
        blocks += top + 0.5  # so that the cast to whole numbers rounds to the nearest level
        return scales, blocks

    def _values(self, levels: NDArray[np.uint8]) -> Vector:
        return np.subtract(levels, (1 << self.bits - 1) - 1, dtype=np.float32)


@dataclass(frozen=True)
class TwoBits(Quantiser):
    """The four levels that are best for normal values (Lloyd-Max), scaled to a block's root mean square."""

    bits: int = 2
    _LEVELS, _SPLIT = np.array([-1.51, -0.453, 0.453, 1.51], np.float32), 0.98

    def _quantise(self, blocks: Vector, counts: Vector) -> tuple[Vector, NDArray[Any]]:
        scales = np.sqrt(np.einsum("ij,ij->i", blocks, blocks, dtype=np.float64) / counts).astype(np.float32)
        split = scales[:, None] * self._SPLIT
        return scales, (blocks >= 0).view(np.uint8) + (blocks >= split) + (blocks >= -split)

    def _values(self, levels: NDArray[np.uint8]) -> Vector:
        return self._LEVELS.take(levels)


@dataclass(frozen=True)
class Sign(Quantiser):
    """Each value's sign, and each block's mean magnitude."""

    bits: int = 1

    def _quantise(self, blocks: Vector, counts: Vector) -> tuple[Vector, NDArray[Any]]:
        return np.abs(blocks).sum(axis=1) / counts, blocks >= 0

    def _values(self, levels: NDArray[np.uint8]) -> Vector:
        return np.subtract(levels * 2, 1, dtype=np.float32)


@dataclass(frozen=True)
class TopK:
    """The values of the largest magnitude, and their places."""

    keep: float
    operations = 16.0

    def layout(self, size: int) -> Layout:
        count = math.ceil(round(size * self.keep, 6))
        return {"places": (count, "<u4" if size <= 2**32 else "<u8"), "values": (count, "<f4")}

    def encode(self, vector: Vector) -> Parts:
        count, dtype = self.layout(len(vector))["places"]
        places = np.argpartition(np.abs(vector), -count)[-count:] if count else np.zeros(0, dtype)
        return {"places": places.astype(dtype), "values": vector[places]}

    def decode(self, parts: Parts, size: int) -> Vector:
        values = np.zeros(size, np.float32)
        values[parts["places"]] = parts["values"]
        return values


class CodecSettings(Settings):
    """Written as its kind alone, or as `{kind: top-k, keep: 1%}`."""

    kind: Annotated[Literal["float32", "float16", "int8", "int4", "int2", "sign", "top-k"], Caseless] = Field(
        "float32", description="How weights are written on the wire."
    )
    keep: Fraction = Field(0.1, gt=0, description="For top-k: the share of the values that is sent.")

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keep_is_for_top_k(self) -> Self:
        if "keep" in self.model_fields_set and self.kind != "top-k":
            raise ValueError(f"`keep` is for top-k, and does nothing for {self.kind}")
        return self

    @model_serializer
    def _write(self) -> str | dict[str, str]:
        return {"kind": self.kind, "keep": FRACTION.write(self.keep)} if self.kind == "top-k" else self.kind

    @property
    def name(self) -> str:
        return f"top-k {FRACTION.write(self.keep)}" if self.kind == "top-k" else self.kind

    def build(self) -> Codec | None:
        """None for float32, which needs no codec."""
        codecs: dict[str, Codec] = {"float16": Half(), "int8": Quantiser(8), "int4": Quantiser(4)}
        codecs |= {"int2": TwoBits(), "sign": Sign()}
        return TopK(self.keep) if self.kind == "top-k" else codecs.get(self.kind)
