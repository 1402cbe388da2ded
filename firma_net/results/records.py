"""The record of one protocol's run. Scores are by name, and absent where nothing was trained."""

import math
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, Self

from firma_net.results.score_kinds import SCORE_KINDS
from firma_net.results.scores import mean_by_name, unsteadiness

TopologyName = Literal["ring", "star", "graph", "none"]
WARM_UP = "warm-up"
CLOCK = "clock"  # the phase of a point at which a run with no common rounds was evaluated
MAX_EMPTY = 0.1


@dataclass(frozen=True)
class Round:
    """Where a run stood at the end of a round, or at a time of evaluation. Traffic is cumulative."""

    round: int  # from 1
    phase: str
    simulated_seconds: float
    messages: int
    message_bytes: int
    wire_bytes: int
    participants: int  # the clients that trained and had a peer's weights in time, or whose update was used
    metrics: dict[str, float] = field(default_factory=dict)  # each is the mean over the clients that have it
    worst_accuracy: float | None = None
    gini: float | None = None
    clients_scored: int = 0
    cross_region_bytes: int | None = None  # on the wire; None without regions
    cost: float | None = None  # in dollars; None without prices
    consensus_distance: float | None = None  # None with a server

    @property
    def accuracy(self) -> float | None:
        return self.metrics.get("accuracy")


@dataclass(frozen=True)
class NodeRecord:
    """One client, or the server. The four times add up to the run's; bytes are those on the wire."""

    node: str
    train_samples: int
    test_samples: int
    compute_seconds: float
    transfer_seconds: float
    waiting_seconds: float
    offline_seconds: float
    sent_bytes: int
    received_bytes: int
    rounds_trained: int
    metrics: dict[str, float] = field(default_factory=dict)  # empty if it was not scored at the end
    pooled_metrics: dict[str, float] = field(default_factory=dict)
    majority_accuracy: float | None = None  # of always answering the commonest class of its training data
    dropped_messages: int = 0  # by its mailbox, which was full
    region: str | None = None

    @property
    def accuracy(self) -> float | None:
        return self.metrics.get("accuracy")

    @property
    def pooled_accuracy(self) -> float | None:
        return self.pooled_metrics.get("accuracy")

    @property
    def moved_bytes(self) -> int:
        return self.sent_bytes + self.received_bytes


@dataclass(frozen=True)
class Outage:
    """A node that was offline, or a cut in the network. `end` is None if it outlasted the run."""

    what: str  # the node's name, or the cut's description
    kind: Literal["offline", "cut"]
    start: float
    end: float | None = None


@dataclass(frozen=True)
class Divergence:
    """A training that left non-finite weights and was undone, or a model whose outputs were not finite."""

    client: str
    round: int
    kind: Literal["training", "outputs"] = "training"


@dataclass(frozen=True)
class RecordedValue:
    """What a protocol gave to `node.record`. A value that was not finite is None."""

    node: str
    round: int
    simulated_seconds: float
    name: str
    value: float | None


@dataclass(frozen=True)
class Tuning:
    """How `tune` chose a protocol's settings."""

    goal: str  # the name of the metric
    settings: dict[str, Any]
    at_edge: tuple[str, ...]  # the settings whose value is the lowest or the highest that was tried
    keeps_head_private: bool
    missed_target: bool = False  # no finalist reached it on the validation rows, so the best score chose


@dataclass(frozen=True)
class RunInfo:
    """What is known of a run before it starts."""

    label: str
    protocol: str
    topology: TopologyName
    seed: int
    planned_rounds: int | None  # None if only a duration is given
    target: float | None  # for `target_metric`
    server_uplink: float | None  # bit/s; None on a real network
    server_downlink: float | None
    _: KW_ONLY
    trained: bool = False
    codec: str | None = None
    learning_rate: float | None = None
    private_head: tuple[str, ...] = ()  # the layers of a user's model that were taken as the head
    task: str = "classification"
    metric: str = "accuracy"  # the score that is ranked
    target_metric: str = "accuracy"
    # What a model scores that ignores its input, and so answers the commonest class or the mean.
    baseline_metrics: dict[str, float] = field(default_factory=dict)
    pooled_baseline_metrics: dict[str, float] = field(default_factory=dict)
    test_is_central: bool = False  # every client is scored on all the test rows
    notes: tuple[str, ...] = ()  # on how the data were read
    duration: float | None = None
    price_per_gigabyte: float | None = None
    price_per_hour: float | None = None  # of all its nodes together
    ring_order: tuple[str, ...] = ()  # where the scenario lists it, or the network decides it

    @property
    def target_accuracy(self) -> float | None:
        return self.target if self.target_metric == "accuracy" else None

    @property
    def pooled_majority_accuracy(self) -> float | None:
        return self.pooled_baseline_metrics.get("accuracy")

    def meets_target(self, score: float | None) -> bool:
        if score is None or self.target is None:
            return False
        # A mean of fractions that is the target on paper can fall short of it in the last bit.
        is_fraction = SCORE_KINDS[self.target_metric].unit == "fraction"
        return score >= self.target - 1e-12 if is_fraction else score <= self.target

    def rent(self, seconds: float) -> float:
        return (self.price_per_hour or 0) * seconds / 3600

    def cost_of(self, seconds: float, billed_bytes: int) -> float | None:
        if self.price_per_gigabyte is None and self.price_per_hour is None:
            return None
        return self.rent(seconds) + (self.price_per_gigabyte or 0) * billed_bytes / 1e9

    @property
    def has_server(self) -> bool:
        return self.topology == "star"

    @property
    def communicates(self) -> bool:
        return self.topology != "none"


@dataclass(frozen=True)
class Run(RunInfo):
    simulated_seconds: float
    messages: int
    message_bytes: int
    wire_bytes: int
    history: tuple[Round, ...]
    nodes: tuple[NodeRecord, ...]  # the clients, and then the server if there is one
    outages: tuple[Outage, ...] = ()
    divergences: tuple[Divergence, ...] = ()
    stopped: str | None = None  # why it ended before its last round
    varied: dict[str, Any] = field(default_factory=dict)
    recorded: tuple[RecordedValue, ...] = ()
    cross_region_bytes: int | None = None
    cost: float | None = None
    # Of the final scores, by the test set's size.
    standard_errors: dict[str, float] = field(default_factory=dict)
    pooled_standard_errors: dict[str, float] = field(default_factory=dict)
    tuning: Tuning | None = None
    too_many_to_log: bool = False  # so messages.csv has none of its messages
    longest_latency: float | None = None  # one way, of the simulated paths that it used

    @property
    def by_clock(self) -> bool:
        """Whether `history` holds times of evaluation, since the protocol has no common rounds."""
        return bool(self.history) and self.history[0].phase == CLOCK

    @property
    def used_duration(self) -> bool:
        """Whether the run ended because its time budget was over."""
        if self.stopped or not self.duration:
            return False
        return self.simulated_seconds >= self.duration * (1 - 1e-9)  # a sum of times has rounding errors

    @property
    def finished_no_round(self) -> bool:
        return self.used_duration and not self.history

    @property
    def clients(self) -> tuple[NodeRecord, ...]:
        return self.nodes[:-1] if self.nodes[-1].node == "server" else self.nodes

    @property
    def scored_clients(self) -> tuple[NodeRecord, ...]:
        return tuple(client for client in self.clients if client.metrics)

    @property
    def has_named_sites(self) -> bool:
        return not all(client.node.isdecimal() for client in self.clients)

    @property
    def metrics(self) -> dict[str, float]:
        return self.history[-1].metrics if self.history else {}

    @cached_property
    def pooled_metrics(self) -> dict[str, float]:
        return mean_by_name(client.pooled_metrics for client in self.clients)

    @property
    def accuracy(self) -> float | None:
        return self.metrics.get("accuracy")

    @property
    def pooled_accuracy(self) -> float | None:
        return self.pooled_metrics.get("accuracy")

    @property
    def majority_accuracy(self) -> float | None:
        """What the scored clients would get by always answering their commonest class."""
        return _mean(client.majority_accuracy for client in self.scored_clients)

    @property
    def empty_rounds(self) -> int:
        """Those in which no client took part: all were away, past the deadline, or diverged."""
        if self.by_clock and any(point.participants for point in self.history):
            return 0  # a slow protocol may well have nothing to show between two evaluations
        return sum(not round.participants for round in self.history)

    @property
    def too_many_empty_rounds(self) -> bool:
        """If so, its time and bytes do not compare with those of a run in which clients took part."""
        return self.empty_rounds > MAX_EMPTY * len(self.history)

    @property
    def busiest_node(self) -> NodeRecord:
        return max(self.nodes, key=lambda node: node.moved_bytes)

    @property
    def target_round(self) -> Round | None:
        """The first round whose score reached the target.

        A few clients can score well by chance, or on a model fitted to them alone. So a round that scored
        under half of `most_clients_scored` counts only if the target then holds until that many are scored.
        """
        enough, first = self.most_clients_scored / 2, None
        for round in self.history:
            if not self.meets_target(round.metrics.get(self.target_metric)):
                first = None
                continue
            first = first or round
            if round.clients_scored >= enough:
                break
        return first

    @property
    def most_clients_scored(self) -> int:
        return max((round.clients_scored for round in self.history), default=0)

    def summary(self) -> dict[str, Any]:
        """This run's entry in `summary.json`."""
        last = self.history[-1] if self.history else None
        target = self.target_round
        return {
            "label": self.label,
            "protocol": self.protocol,
            "topology": self.topology,
            "seed": self.seed,
            "varied": self.varied,
            "tuning": self.tuning and asdict(self.tuning) | {"at_edge": list(self.tuning.at_edge)},
            "trained": self.trained,
            "codec": self.codec,
            "learning_rate": self.learning_rate,
            "private_head": list(self.private_head),
            "rounds": len(self.history),
            "planned_rounds": self.planned_rounds,
            "duration": self.duration,
            "by_clock": self.by_clock,
            "empty_rounds": self.empty_rounds,
            "partial": self.stopped is not None,
            "stopped": self.stopped,
            "task": self.task,
            "metric": self.metric,
            "metrics": self.metrics,
            "pooled_metrics": self.pooled_metrics,
            "metrics_by_site": {c.node: c.metrics for c in self.clients} if self.has_named_sites else {},
            **{name: getattr(self, name) for name in _SCORE_CONTEXT},
            "test_is_central": self.test_is_central,
            "notes": list(self.notes),
            "accuracy": self.accuracy,
            **{name: getattr(last, name, None) for name in _ROUND_SCORES},
            "unsteadiness": unsteadiness([r.accuracy for r in self.history if r.accuracy is not None]),
            "pooled_accuracy": self.pooled_accuracy,
            "majority_accuracy": self.majority_accuracy,
            "pooled_majority_accuracy": self.pooled_majority_accuracy,
            "simulated_seconds": self.simulated_seconds,
            **{name: fmean(getattr(node, name) for node in self.clients or self.nodes) for name in _TIMES},
            "messages": self.messages,
            "too_many_to_log": self.too_many_to_log,
            "dropped_messages": sum(node.dropped_messages for node in self.nodes),
            "message_bytes": self.message_bytes,
            "wire_bytes": self.wire_bytes,
            "cross_region_bytes": self.cross_region_bytes,
            "cost": self.cost,
            "price_per_gigabyte": self.price_per_gigabyte,
            "price_per_hour": self.price_per_hour,
            "ring_order": list(self.ring_order),
            "busiest_node": self.busiest_node.node if self.wire_bytes else None,
            "busiest_node_bytes": self.busiest_node.moved_bytes,
            "server_uplink": self.server_uplink,
            "server_downlink": self.server_downlink,
            "longest_latency": self.longest_latency,
            "target_metric": self.target_metric,
            "target": self.target,
            "target_accuracy": self.target_accuracy,
            "round_to_target": target and target.round,
            "target_in_warm_up": target and target.phase == WARM_UP,
            "seconds_to_target": target and target.simulated_seconds,
            "bytes_to_target": target and target.message_bytes,
            "wire_bytes_to_target": target and target.wire_bytes,
            "cross_region_bytes_to_target": target and target.cross_region_bytes,
            "cost_to_target": target and target.cost,
            "recorded": self.recorded_summary(),
            "outages": [asdict(outage) for outage in self.outages],
            "divergences": [asdict(divergence) for divergence in self.divergences],
        }

    def recorded_summary(self) -> dict[str, dict[str, float | None]]:
        """For each name given to `node.record`: how many values it has, their mean, and the last one."""
        by_name: dict[str, list[float | None]] = {}
        for entry in self.recorded:
            by_name.setdefault(entry.name, []).append(entry.value)
        return {
            name: {"count": len(values), "mean": _mean(values), "last": values[-1]}
            for name, values in by_name.items()
        }

    def scored_on(self, clients: Collection[str]) -> Self:
        """With final scores that count only `clients`, who must be among those scored."""
        if len(clients) == len(self.scored_clients):
            return self
        # Only a sample of the clients has a pooled score, and perhaps none of these.
        any_pooled = any(node.pooled_metrics for node in self.nodes if node.node in clients)
        nodes = tuple(
            node
            if node.node in clients
            else replace(node, metrics={}, pooled_metrics={} if any_pooled else node.pooled_metrics)
            for node in self.nodes
        )
        metrics = mean_by_name(node.metrics for node in nodes)
        last = replace(self.history[-1], metrics=metrics, clients_scored=len(clients))
        growth = 1 if self.test_is_central else math.sqrt(len(self.scored_clients) / max(len(clients), 1))
        errors = {name: error * growth for name, error in self.standard_errors.items()}
        return replace(self, nodes=nodes, history=(*self.history[:-1], last), standard_errors=errors)

    def with_scores_of(self, trained: "Run") -> Self:
        """This estimate's times and bytes, beside the scores of the same training on another network."""
        history = _take(("metrics", *_ROUND_SCORES), self.history, trained.history)
        nodes = _take(("metrics", "pooled_metrics", "majority_accuracy"), self.nodes, trained.nodes)
        (run,) = _take(("trained", "divergences", *_SCORE_CONTEXT), (self,), (trained,))
        return replace(run, history=history, nodes=nodes)  # type: ignore[no-any-return]


_SCORE_CONTEXT = ("standard_errors", "pooled_standard_errors", "baseline_metrics", "pooled_baseline_metrics")
_ROUND_SCORES = ("worst_accuracy", "gini", "clients_scored", "consensus_distance")
_TIMES = ("compute_seconds", "transfer_seconds", "waiting_seconds", "offline_seconds")


def _mean(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None


def _take(names: tuple[str, ...], records: tuple[Any, ...], donors: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        replace(record, **{name: getattr(donor, name) for name in names})
        for record, donor in zip(records, donors, strict=True)
    )
