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

from firma_net.actors.topology import TOPOLOGIES
from firma_net.errors import InputError, RunError
from firma_net.network.faults import Faults
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.mixing import Mixing
from firma_net.protocols.options import Options
from firma_net.protocols.ordering import RingOrder, compare_orders
from firma_net.results.logs import Logs
from firma_net.results.records import WARM_UP, Run
from firma_net.runtime.federation import Federation, prepare
from firma_net.runtime.lifecycle import run_protocol
from firma_net.scenario.model import Scenario
from firma_net.settings import SERVER

FORMAT = 1  # of the JSON
MAX_MESSAGES = 30_000  # about a second's work. Past it, one round is scaled up from fewer clients
FEWER_CLIENTS = 20
MAX_CLIENTS = 20_000  # 2-opt takes time with their square
MAX_COUNTS = 10_000_000
SET_UP, ROUND, WHOLE_RUN = "set-up", "round", "whole run"


@dataclass(frozen=True)
class Client:
    name: str
    train_samples: int
    test_samples: int
    class_counts: list[int]  # of its training samples
    region: str | None


@dataclass(frozen=True)
class StageTraffic:
    """The set-up, the first warm-up round, or one ordinary round. Bytes are those of the frames."""

    stage: str
    frame_bytes: int  # the largest
    messages: int
    message_bytes: int
    busiest_node_bytes: int  # sent and received


@dataclass(frozen=True)
class ProtocolInspection:
    label: str
    protocol: str
    topology: str
    shared_values: int
    reorders: bool
    ring_order: list[int]  # empty unless it is listed, or `nearest`
    traffic: list[StageTraffic]
    scaled_from_clients: int | None
    mixing: list[Mixing]


@dataclass(frozen=True)
class Inspection:
    seed: int
    rounds: int | None
    duration: float | None
    extractor_values: int
    head_values: int
    head_layers: tuple[str, ...]  # of a user's model
    server_uplink: float | None
    server_downlink: float | None
    server_region: str | None
    classes: tuple[str, ...]
    clients: list[Client]
    ring_before: RingOrder
    ring_after: RingOrder
    ring_saving: float
    protocols: list[ProtocolInspection]

    def summary(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def inspect_scenario(scenario: Scenario) -> Inspection:
    federation = prepare(scenario, training=False)
    shards, sizes = federation.shards, federation.profile
    if scenario.clients > MAX_CLIENTS or scenario.clients * len(shards.classes) > MAX_COUNTS:
        raise InputError(
            f"{scenario.clients:,} clients with {len(shards.classes):,} classes are too many to inspect; "
            f"the limits are {MAX_CLIENTS:,} clients and {MAX_COUNTS:,} for clients times classes"
        )
    counts = np.array([shards.class_counts(client) for client in range(scenario.clients)])
    regions = federation.geography.regions
    clients = [
        Client(name, len(train), len(test), own, region or None)
        for name, train, test, own, region in zip(
            shards.names, shards.train.rows, shards.test.rows, counts.tolist(), regions[:-1], strict=True
        )
    ]

    before, after = compare_orders(counts)
    return Inspection(
        seed=scenario.seed,
        rounds=scenario.rounds,
        duration=scenario.duration,
        extractor_values=sizes.extractor_size,
        head_values=sizes.head_size,
        head_layers=sizes.head_layers,
        server_uplink=federation.server_rates[0],
        server_downlink=federation.server_rates[1],
        server_region=regions[-1] or None,
        classes=shards.classes,
        clients=clients,
        ring_before=before,
        ring_after=after,
        ring_saving=max(1 - after.cost / before.cost, 0) if before.cost else 0.0,
        protocols=[_inspect_protocol(federation, options) for options in scenario.protocols],
    )


def _inspect_protocol(federation: Federation, options: Options) -> ProtocolInspection:
    traffic, scaled_from = _traffic(federation, options)
    return ProtocolInspection(
        label=options.label,
        protocol=options.name,
        topology=options.topology,
        shared_values=options.shared_size(federation.profile),
        reorders=options.reorders_ring,
        ring_order=federation.ring_order(options),
        traffic=traffic,
        scaled_from_clients=scaled_from,
        mixing=options.mixing_rounds(federation.config(options)),
    )


def _traffic(federation: Federation, options: Options) -> tuple[list[StageTraffic], int | None]:
    """The stages, and the number of clients from which they were scaled up, if they were."""
    clients = federation.scenario.clients
    if options.scales and federation.ring_order(options):  # no frame's size depends on it
        options = options.model_copy(update={"order": "identity"})
    options, rounds = options.model_copy(update={"deadline": None}).sample_run(federation.scenario.rounds)
    planned = options.planned_messages(clients, rounds) if options.name in BUILT_IN else 0
    if planned <= MAX_MESSAGES or not options.scales:
        return _measure(federation, options, clients, rounds) if planned <= 10 * MAX_MESSAGES else [], None
    measured = _measure(federation, options, FEWER_CLIENTS, rounds)
    messages = options.planned_messages(clients, rounds) - options.planned_messages(clients, rounds - 1)
    scaled = []
    for traffic in measured:
        if traffic.stage == ROUND:
            size = traffic.message_bytes * messages // traffic.messages
            # A ring's clients share the traffic evenly, and a star's server has it all.
            busiest = size if TOPOLOGIES[options.topology].has_server else 2 * size // clients
            scaled.append(StageTraffic(ROUND, traffic.frame_bytes, messages, size, busiest))
    return scaled, FEWER_CLIENTS


def _measure(federation: Federation, options: Options, clients: int, rounds: int) -> list[StageTraffic]:
    scenario, shards, names = federation.scenario, federation.shards, federation.shards.names[:clients]
    train, test = (replace(split, rows=split.rows[:clients]) for split in (shards.train, shards.test))
    fault_free = replace(
        federation,
        shards=replace(shards, names=names, train=train, test=test),
        faults=Faults((), None, (), None, (*names, SERVER), 0),
    )
    if options.scales:  # its rounds depend on neither the network nor the duration
        short = Scenario.model_validate({"seed": scenario.seed, "clients": clients, "rounds": rounds})
    elif options.name in BUILT_IN:
        short = scenario.model_copy(update={"rounds": rounds, "duration": None, "evaluate_every": None})
    else:
        short = scenario.model_copy(update={"rounds": rounds})
    run, rows = _logged_run(fault_free.on_network_of(short), options)
    if run.by_clock or run.finished_no_round:
        _, rows = _logged_run(fault_free, options)
        return [_total(WHOLE_RUN, rows)]
    by_round = defaultdict(list)
    for row in rows:
        by_round[int(row["round"])].append(row)
    # An asynchronous protocol ends before its last rounds' messages have left.
    history = run.history[: (len(run.history) + 1) // 2] if options.asynchronous else run.history
    stages = {SET_UP: 0} | {WARM_UP if r.phase == WARM_UP else ROUND: r.round for r in history}
    return [
        _total(stage, by_round[round]) for stage, round in stages.items() if by_round[round] or stage == ROUND
    ]


def _logged_run(federation: Federation, options: Options) -> tuple[Run, list[dict[str, str]]]:
    """The run, and the rows of its messages.csv."""
    log = io.StringIO()
    run = run_protocol(federation, options, None, logs=Logs(log, io.StringIO()))
    if run.stopped:
        raise RunError(f"{options.label} stopped on a network with no faults: {run.stopped}")
    log.seek(0)
    return run, list(csv.DictReader(log))


def _total(stage: str, rows: list[dict[str, str]]) -> StageTraffic:
    sizes = [int(row["message_bytes"]) for row in rows]
    loads: Counter[str] = Counter()
    for row, size in zip(rows, sizes, strict=True):
        loads[row["source"]] += size
        loads[row["target"]] += size
    return StageTraffic(stage, max(sizes, default=0), len(sizes), sum(sizes), max(loads.values(), default=0))
