"""What a scenario comes to before anything is trained: shards, ring order, messages and mixing.

Every figure comes from the protocols' own code. Messages are those of a few rounds with shapes in place of
tensors, on a network with no faults.
"""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from firma_net.errors import InputError, RunError
from firma_net.network.faults import Faults
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.fibfl import FibflOptions
from firma_net.protocols.mixing import FIBONACCI, UNIFORM, Shares, Spectrum, spectrum
from firma_net.protocols.options import Options
from firma_net.protocols.ordering import ring_cost, two_opt
from firma_net.protocols.rdfl import RdflOptions
from firma_net.results.logs import Logs
from firma_net.results.records import WARM_UP
from firma_net.runtime.federation import Federation, prepare
from firma_net.runtime.sim.simulation import run_protocol
from firma_net.scenario.model import Scenario
from firma_net.settings import SERVER

FORMAT = 1  # of the JSON
MOST_MESSAGES = 30_000  # about a second's work. Past it, one round is scaled up from fewer clients
FEWER_CLIENTS = 20
MOST_CLIENTS = 20_000  # 2-opt takes time with their square
MOST_COUNTS = 10_000_000
SET_UP, ROUND = "set-up", "round"


@dataclass(frozen=True)
class Client:
    name: str
    train_samples: int
    test_samples: int
    class_counts: list[int]  # of its training samples


@dataclass(frozen=True)
class RingOrder:
    order: list[int]
    cost: float
    similarities: list[float]  # of each client in the order and the next


@dataclass(frozen=True)
class Traffic:
    """The set-up, the first warm-up round, or one ordinary round. Bytes are those of the frames."""

    stage: str
    frame_bytes: int  # the largest
    messages: int
    message_bytes: int
    busiest_node_bytes: int  # sent and received


@dataclass(frozen=True)
class Mixing:
    """One round of blends, with no gate."""

    round: int
    retention: float
    passes: int
    weights: str
    in_use: bool
    spectrum: Spectrum


@dataclass(frozen=True)
class Protocol:
    label: str
    protocol: str
    topology: str
    shared_values: int
    reorders: bool
    traffic: list[Traffic]
    scaled_from_clients: int | None
    mixing: list[Mixing]


@dataclass(frozen=True)
class Inspection:
    seed: int
    rounds: int
    extractor_values: int
    head_values: int
    head_layers: tuple[str, ...]  # of a user's model
    server_uplink: float | None
    server_downlink: float | None
    classes: tuple[str, ...]
    clients: list[Client]
    ring_before: RingOrder
    ring_after: RingOrder
    ring_saving: float
    protocols: list[Protocol]

    def summary(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def inspect_scenario(scenario: Scenario) -> Inspection:
    federation = prepare(scenario, training=False)
    shards, sizes = federation.shards, federation.profile
    if scenario.clients > MOST_CLIENTS or scenario.clients * len(shards.classes) > MOST_COUNTS:
        raise InputError(
            f"{scenario.clients:,} clients with {len(shards.classes):,} classes are too many to inspect; "
            f"the limits are {MOST_CLIENTS:,} clients and {MOST_COUNTS:,} for clients times classes"
        )
    counts = np.array([shards.class_counts(client) for client in range(scenario.clients)])
    clients = [
        Client(name, len(train), len(test), own)
        for name, train, test, own in zip(
            shards.names, shards.train.rows, shards.test.rows, counts.tolist(), strict=True
        )
    ]

    def ring(order: list[int]) -> RingOrder:
        pairs = zip(order, order[1:] + order[:1], strict=True)
        return RingOrder(
            order, ring_cost(counts, order), [ring_cost(counts[[*pair]], [0, 1]) / 2 for pair in pairs]
        )

    before, after = ring(list(range(scenario.clients))), ring(two_opt(counts))
    saving = max(1 - after.cost / before.cost, 0) if before.cost else 0.0
    model = sizes.extractor_size, sizes.head_size, sizes.head_layers
    plan = scenario.seed, scenario.rounds, *model, *federation.server_rates
    protocols = [_protocol(federation, options) for options in scenario.protocols]
    return Inspection(*plan, shards.classes, clients, before, after, saving, protocols)


def _protocol(federation: Federation, options: Options) -> Protocol:
    reorders = isinstance(options, FibflOptions) and options.order == "2-opt"
    heading = options.label, options.name, options.topology, federation.shared_size(options), reorders
    return Protocol(*heading, *_traffic(federation, options), _mixing(federation.scenario, options))


def _traffic(federation: Federation, options: Options) -> tuple[list[Traffic], int | None]:
    clients, rounds = federation.scenario.clients, federation.scenario.rounds
    options, warm_up = options.model_copy(update={"deadline": None}), 0
    if isinstance(options, FibflOptions):
        warm_up, rounds = min(options.warm_up_rounds(rounds), 1), rounds - options.warm_up_rounds(rounds)
        options = options.model_copy(update={"warm_up": warm_up})
    # An ordinary round has no new connection, whose first message also carries what is said only once.
    rounds = min(warm_up + rounds, 1 + (options.permutations if isinstance(options, FibflOptions) else 1))
    if options.planned_messages(clients, rounds) <= MOST_MESSAGES or options.name not in BUILT_IN:
        return _measure(federation, options, clients, rounds), None
    measured = _measure(federation, options, FEWER_CLIENTS, rounds)
    messages = options.planned_messages(clients, rounds) - options.planned_messages(clients, rounds - 1)
    scaled = []
    for traffic in measured:
        if traffic.stage == ROUND:
            size = traffic.message_bytes * messages // traffic.messages
            # A ring's clients share the traffic evenly, and a star's server has it all.
            busiest = size if options.topology == "star" else 2 * size // clients
            scaled.append(Traffic(ROUND, traffic.frame_bytes, messages, size, busiest))
    return scaled, FEWER_CLIENTS


def _measure(federation: Federation, options: Options, clients: int, rounds: int) -> list[Traffic]:
    shards, names = federation.shards, federation.shards.names[:clients]
    train, test = (replace(split, rows=split.rows[:clients]) for split in (shards.train, shards.test))
    calm = replace(
        federation,
        scenario=Scenario(seed=federation.scenario.seed).model_copy(
            update={"clients": clients, "rounds": rounds}
        ),
        shards=replace(shards, names=names, train=train, test=test),
        faults=Faults((), None, (), None, (*names, SERVER), 0),
    )
    log = io.StringIO()
    run = run_protocol(calm, options, None, logs=Logs(log, io.StringIO()))
    if run.stopped:
        raise RunError(f"{options.label} stopped on a network with no faults: {run.stopped}")
    log.seek(0)
    rows = defaultdict(list)
    for row in csv.DictReader(log):
        rows[int(row["round"])].append(row)
    stages = {SET_UP: 0} | {WARM_UP if r.phase == WARM_UP else ROUND: r.round for r in run.history}
    return [_total(stage, rows[round]) for stage, round in stages.items() if rows[round] or stage == ROUND]


def _total(stage: str, rows: list[dict[str, str]]) -> Traffic:
    sizes = [int(row["message_bytes"]) for row in rows]
    loads: Counter[str] = Counter()
    for row, size in zip(rows, sizes, strict=True):
        loads[row["source"]] += size
        loads[row["target"]] += size
    return Traffic(stage, max(sizes, default=0), len(sizes), sum(sizes), max(loads.values(), default=0))


def _mixing(scenario: Scenario, options: Options) -> list[Mixing]:
    """At the first round of blends and, where γ anneals, at the last."""
    clients, rounds = scenario.clients, scenario.rounds
    own: Shares
    if isinstance(options, FibflOptions):
        first, own, passes = options.warm_up_rounds(rounds) + 1, options.weights, options.pass_count(clients)
        ends = [] if first > rounds else [first] if options.anneal_to is None else [first, rounds]
        retentions = {round: options.retention_in(round, rounds) for round in ends}
    elif isinstance(options, RdflOptions):
        retentions, own, passes = {1: options.retention}, UNIFORM, 1
    else:
        return []
    named = {own: f"{own[0]:.3g}, {own[1]:.3g}"} | {FIBONACCI: "fibonacci", UNIFORM: "uniform"}
    return [
        Mixing(round, retention, passes, name, shares == own, spectrum(clients, retention, passes, shares))
        for round, retention in retentions.items()
        for shares, name in named.items()
        if clients > 1
    ]
