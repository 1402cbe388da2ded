"""The FIBFL family: θ gossiped on a ring with Fibonacci weights, and heads that never leave.

FIBFL, FIBFL+ and FIBFL++ are presets of one function, so each ingredient can be switched on its own.
"""

import math
from dataclasses import replace
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from firma_net.actors.allreduce import all_reduce
from firma_net.actors.config import RunConfig
from firma_net.actors.node import Node
from firma_net.actors.ring import Ring
from firma_net.actors.validator import MessageSchema
from firma_net.learning.trainer import Training
from firma_net.protocols.mixing import FIBONACCI, UNIFORM, Mixing, Shares, blend, compare_weights, gated
from firma_net.protocols.options import Retention, RingOptions, ShareOptions, TwoPhaseOptions, ring_order
from firma_net.protocols.ordering import HISTOGRAMS, are_histograms, arrange
from firma_net.results.records import WARM_UP
from firma_net.settings import Count, word_for_none
from firma_net.units import FRACTION, Fraction
from firma_net.wire.message import CHUNK, EMPTY, WEIGHTS

PERMUTATIONS = 3  # each more mixes faster, and costs two more connections with their codec state
_NAMED_SHARES = {"fibonacci": FIBONACCI, "uniform": UNIFORM}


def _read_shares(value: object) -> Shares:
    if isinstance(value, str) and value.lower() in _NAMED_SHARES:
        return _NAMED_SHARES[value.lower()]
    if isinstance(value, list | tuple) and len(value) == 2:
        left, right = map(FRACTION.parse, value)
        if math.isclose(left + right, 1):
            return left, right
    raise ValueError("expected fibonacci, uniform, or [left, right] adding up to 1")


def _write_shares(shares: Shares) -> str | list[float]:
    return next((name for name, named in _NAMED_SHARES.items() if named == shares), list(shares))


Prior = Annotated[
    Shares,
    BeforeValidator(_read_shares),
    PlainSerializer(_write_shares),
    WithJsonSchema(
        {"anyOf": [{"enum": list(_NAMED_SHARES)}, {"type": "array", "minItems": 2, "maxItems": 2}]}
    ),
    Field(description="The neighbours' prior weights: fibonacci, uniform or [left, right]."),
]
AnnealTo = Annotated[
    Fraction | None, *word_for_none("off"), Field(description="Where γ ends, along a half cosine; or off.")
]
Gate = Annotated[
    Fraction | None,
    *word_for_none("off"),
    Field(description="τ: weigh neighbours by training accuracy, counted as 0 below this; or off."),
]
Order = Annotated[
    str | tuple[str, ...],
    *ring_order(
        "identity",
        "nearest",
        "2-opt",
        "rotating",
        description="identity; nearest, by region and latency; 2-opt, which pairs unlike data; "
        "rotating, through three seeded orders; or a list.",
    ),
]
Passes = Annotated[
    Annotated[Count, Field(ge=1)] | None,
    *word_for_none("auto"),
    Field(description="K: exchanges in a round; auto is half the clients, rounded up."),
]
WarmUp = Annotated[
    Annotated[Count, Field(ge=0)] | None,
    *word_for_none("auto"),
    Field(description="W: first rounds of joint training and an exact mean; auto is a sixth of the rounds."),
]


class FibflOptions(ShareOptions, RingOptions, TwoPhaseOptions):
    lock_step = scales = True

    weights: Prior = FIBONACCI
    retention: Retention = 0.5
    anneal_to: AnnealTo = None
    gate: Gate = None
    order: Order = "identity"
    passes: Passes = 1
    warm_up: WarmUp = 0

    @property
    def permutations(self) -> int:
        return PERMUTATIONS if self.order == "rotating" else 1

    @property
    def wire_copies(self) -> int:
        """With a codec, the neighbours in each order know other weights."""
        return super().wire_copies + (self.permutations - 1 if self.codec.build() else 0)

    def pass_count(self, clients: int) -> int:
        return self.passes or math.ceil(clients / 2)

    def warm_up_rounds(self, rounds: int | None) -> int:
        """With only a duration, nodes cannot know how many rounds there will be, and `auto` is one."""
        if self.warm_up is None:
            return max(1, (rounds or 0) // 6)
        return min(self.warm_up, rounds or self.warm_up)

    def retention_at(self, progress: float) -> float:
        """`progress` goes from 0 to 1 over the annealing."""
        if self.anneal_to is None:
            return self.retention
        return self.anneal_to + (self.retention - self.anneal_to) * (1 + math.cos(math.pi * progress)) / 2

    def retention_in(self, round: int, rounds: int) -> float:
        warm_up = self.warm_up_rounds(rounds)
        return self.retention_at((round - 1 - warm_up) / max(rounds - warm_up - 1, 1))

    @property
    def warm_up_training(self) -> Training:
        return Training((self._phase("whole", max(self.head_epochs, self.extractor_epochs)),))

    def planned_messages(self, clients: int, rounds: int) -> int:
        warm_up = self.warm_up_rounds(rounds)
        exchanges = warm_up * 2 * (clients - 1) + (rounds - warm_up) * self.pass_count(clients)
        if self.reorders_ring:
            exchanges += clients // 2
        return exchanges * clients * min(2, clients - 1)

    def message_schema(self, clients: int, classes: int) -> MessageSchema:
        gate = (
            {} if self.gate is None else {"accuracy": lambda value: type(value) is float and 0 <= value <= 1}
        )
        histograms = {HISTOGRAMS: lambda rows: are_histograms(rows, clients, classes)}
        kinds = {WEIGHTS: gate, CHUNK: {}, EMPTY: {}, HISTOGRAMS: histograms}
        return MessageSchema(kinds, steps=2 * clients + self.pass_count(clients))

    @property
    def reorders_ring(self) -> bool:
        return self.order == "2-opt"

    def sample_run(self, rounds: int | None) -> tuple[Self, int]:
        warm_up, sampled = min(self.warm_up_rounds(rounds), 1), 1 + self.permutations
        if rounds:
            sampled = min(sampled, warm_up + rounds - self.warm_up_rounds(rounds))
        return self.model_copy(update={"warm_up": warm_up}), sampled

    def mixing_rounds(self, config: RunConfig) -> list[Mixing]:
        """At the first round of blends and, where γ anneals, at the last."""
        clients, rounds = config.clients, config.rounds
        first = self.warm_up_rounds(rounds) + 1
        if rounds and first > rounds:
            return []
        retentions: dict[int | None, float] = {first: self.retention_at(0)}
        if self.anneal_to is not None:
            retentions[rounds] = self.retention_in(rounds, rounds) if rounds else self.anneal_to
        return compare_weights(clients, retentions, self.pass_count(clients), self.weights)


class FibflPlusOptions(FibflOptions):
    gate: Gate = 0.35


class FibflPlusPlusOptions(FibflPlusOptions):
    retention: Retention = 0.4
    anneal_to: AnnealTo = 0.05
    order: Order = "2-opt"
    passes: Passes = None
    warm_up: WarmUp = None


async def fibfl(node: Node, options: FibflOptions) -> None:
    ring = Ring(node, options.permutations)
    if options.reorders_ring:
        await arrange(ring)
    passes, warm_up = options.pass_count(node.clients), options.warm_up_rounds(node.total_rounds)
    gate, prior = options.gate, options.weights
    retention, anneals = options.retention ** (1 / passes), options.anneal_to is not None
    training = replace(options.training, measure_accuracy=gate is not None)
    async for round in node.rounds():
        if round <= warm_up:
            node.phase = WARM_UP
            await node.train(options.warm_up_training)
            if round == warm_up:
                node.free_optimizer("whole")
            node.shared = await all_reduce(ring, node.shared)
            continue
        outcome = await node.train(training)
        extra = {} if gate is None else {"accuracy": outcome.accuracy}
        if anneals and node.total_rounds:
            retention = options.retention_in(round, node.total_rounds) ** (1 / passes)
        elif anneals:
            retention = options.retention_at(node.time / (node.duration or math.inf)) ** (1 / passes)
        for _ in range(passes):
            left, right = await ring.exchange(node.shared, **extra)
            shares = prior if gate is None else gated(prior, left, right, gate)
            node.shared = blend(node.shared, left, right, retention, shares)
            del left, right  # or their frames outlive the next pass: a gigabyte at 1,000 clients
