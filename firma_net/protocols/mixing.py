"""How a client blends its weights with its two neighbours', and how fast that spreads around a ring."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from firma_net.learning.trainer import Vector
from firma_net.wire.message import WEIGHTS, Message

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
Shares = tuple[float, float]  # the left neighbour's and the right's
FIBONACCI: Shares = (1 / GOLDEN_RATIO, 1 / GOLDEN_RATIO**2)
UNIFORM: Shares = (0.5, 0.5)


def gated(prior: Shares, left: Message | None, right: Message | None, threshold: float) -> Shares:
    """Half by the prior and half by training accuracy, of which too low a one counts as none."""
    left_merit, right_merit = (
        m["accuracy"] if m and m["accuracy"] >= threshold else 0.0 for m in (left, right)
    )
    merit = left_merit + right_merit
    if not merit:
        return 0.0, 0.0
    return (prior[0] + left_merit / merit) / 2, (prior[1] + right_merit / merit) / 2


def blend(
    own: Vector, left: Message | None, right: Message | None, retention: float, shares: Shares = FIBONACCI
) -> Vector:
    """A side with no value leaves its share to the other. With no value or no share, `own` stays."""
    left, right = left or right, right or left
    if left is None or right is None or shares == (0, 0):
        return own
    mixed = own * retention
    mixed += left[WEIGHTS] * ((1 - retention) * shares[0])
    mixed += right[WEIGHTS] * ((1 - retention) * shares[1])
    return mixed


@dataclass(frozen=True)
class Spectrum:
    second_modulus: float  # of one pass: disagreement shrinks by this factor, so lower is faster
    far_weight: float  # of the client across the ring, after a round's passes
    true_retention: float  # of the client's own weights, after a round's passes


def spectrum(clients: int, retention: float, passes: int, shares: Shares) -> Spectrum:
    """What a round of ungated `blend`s does, each with `retention ** (1 / passes)`."""
    keep = retention ** (1 / passes)

    def one_pass(weights: Vector) -> Vector:
        left, right = (Message(WEIGHTS, 0, 0, {WEIGHTS: np.roll(weights, by)}) for by in (1, -1))
        return blend(weights, left, right, keep, shares)

    influence = np.eye(1, clients)[0]  # of client 0 on each client
    moduli = np.sort(np.abs(np.fft.fft(one_pass(influence))))
    for _ in range(passes):
        influence = one_pass(influence)
    return Spectrum(
        float(moduli[-2]) if clients > 1 else 0.0, float(influence[clients // 2]), float(influence[0])
    )


@dataclass(frozen=True)
class Mixing:
    """One round of blends, with no gate."""

    round: int | None  # None for the last one of a run that has only a duration
    retention: float
    passes: int
    weights: str
    in_use: bool
    spectrum: Spectrum


def compare_weights(
    clients: int, retentions: Mapping[int | None, float], passes: int, own: Shares
) -> list[Mixing]:
    """For some rounds and their retentions: the protocol's own shares, beside Fibonacci and uniform ones."""
    named = {own: f"{own[0]:.3g}, {own[1]:.3g}"} | {FIBONACCI: "fibonacci", UNIFORM: "uniform"}
    return [
        Mixing(round, retention, passes, name, shares == own, spectrum(clients, retention, passes, shares))
        for round, retention in retentions.items()
        for shares, name in named.items()
        if clients > 1
    ]
