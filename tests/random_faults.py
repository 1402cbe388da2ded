"""Seeded random faults, and what must hold under any of them."""

import random
from itertools import pairwise, takewhile

import numpy as np
from harness import Toy

from firma_net.actors.mailbox import DIRECT_CAPACITY
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.graphs import GraphOptions


def random_scenario(seed):
    rng = random.Random(seed)
    clients = rng.choice([1, 2, 3, 4, 5, 6, 8, 11])
    nodes = [*range(clients), "server"]

    def spell():
        return {"at": f"{rng.choice([0, rng.uniform(0, 10), rng.uniform(0, 60)])} s"} | rng.choice(
            [{}, *({"duration": f"{rng.uniform(0.01, longest)} s"} for longest in (2, 6, 15, 60))]
        )

    protocol = {"name": list(BUILT_IN)[seed % len(BUILT_IN)]}
    if rng.random() < 0.25 and protocol["name"] != "gossip":
        protocol["deadline"] = f"{rng.uniform(0.5, 12)} s"
    if rng.random() < 0.25:
        protocol["codec"] = rng.choice(["float16", "int8", "int4", "int2", "sign", "top-k"])
    own_options = {
        "fraction": [1, 1, 0.5],
        "graph": ["ring", "torus", "exponential", "exponential", "complete", {"random": 4}],
        "buffer": [None, 1, 3],
        "concurrency": [None, 1, 3],
        "region_rounds": [1, 2],
    }
    known = BUILT_IN[protocol["name"]].options.model_fields
    protocol |= {key: rng.choice(values) for key, values in own_options.items() if key in known}
    if protocol["name"] == "butterfly" and rng.random() < 0.5:
        protocol["codec"], clients = "float32", rng.choice([clients, 18, 23])
        nodes[:] = [*range(clients), "server"]
    scenario = {
        "seed": seed,
        "clients": clients,
        "rounds": rng.choice([1, 3, 7, 12]),
        "network": {
            "latency": f"{rng.choice([0, 5, 80, 400])} ms",
            "jitter": f"{rng.choice([0, 10])} ms",
            "loss": rng.choice([0, 0.05]),
            "regions": dict.fromkeys("abc"[: rng.randrange(4)]),
            "failure_timeout": f"{rng.choice([1, 5])} s",
            "nodes": {rng.randrange(clients): {"uplink": rng.choice(["2 kbit/s", "1 Mbit/s"])}},
        },
        "compute": {"nodes": {rng.randrange(clients): {"speed": f"{rng.choice([2, 10, 100])} GFLOP/s"}}},
        "dropouts": [{"node": rng.choice(nodes), **spell()} for _ in range(rng.randrange(6))],
        "cuts": [
            rng.choice(
                [{"between": rng.sample(nodes, 2)}, {"groups": [rng.sample(nodes, rng.randint(1, clients))]}]
            )
            | spell()
            for _ in range(rng.choice([0, 0, 1, 3]))
        ],
    }
    if rng.random() < 0.3:
        scenario["churn"] = {"online": f"{rng.choice([3, 30])} s", "offline": f"{rng.choice([1, 10])} s"}
    return protocol, scenario


def check_schedule(seed):
    protocol, scenario = random_scenario(seed)
    toy = Toy(protocol, **scenario)
    for node in toy.nodes:
        node.context.mailbox.send = _bounded(node.context.mailbox.send)
    record, trainer, rounds = toy.run().record, toy.trainer, toy.scenario.rounds

    # It finishes, unless what it needs is gone for good.
    assert len(record.history) == rounds or "for good" in record.stopped, record.stopped
    times = [round.simulated_seconds for round in record.history]
    assert times == sorted(times)
    for node in record.nodes:
        spent = node.compute_seconds + node.transfer_seconds + node.waiting_seconds + node.offline_seconds
        assert np.isclose(spent, record.simulated_seconds)
    assert record.messages == len(toy.frames)
    assert record.wire_bytes == sum(node.sent_bytes for node in record.nodes)

    for round in record.history:  # nobody goes through rounds alone
        needs_peer = toy.options.topology != "none" and len(toy.nodes) > 1 and protocol["name"] != "dpsgd"
        assert round.participants or toy.options.deadline or not needs_peer or round.round == rounds
    for client in range(toy.scenario.clients):
        own = [(given, returned) for who, _, given, returned in trainer.trainings if who == client]
        trained = trainer.rounds_of(client)
        assert trained == sorted(trained if protocol["name"] in ("fedbuff", "hierfavg") else set(trained))
        for (_, returned), (given, _) in pairwise(own):
            assert np.array_equal(given.private, returned.private)  # it keeps its head
        if toy.options.topology != "star" and not toy.options.deadline and not _lost_touch(toy, client):
            assert trained == list(range(1, rounds + 1))

    if toy.options.codec.kind == "float32" and protocol["name"] != "fedbuff":  # whose stale steps overshoot
        for _, _, given, _ in trainer.trainings:
            assert -1e-6 <= given.shared.min() <= given.shared.max() <= 1 + 1e-6
    for *_, message in toy.frames:
        if message.kind == "chunk":
            mask = int.from_bytes(message["contributors"])
            assert message["samples"] == sum(node.samples for node in toy.nodes if mask >> node.index & 1)
    return toy


def _lost_touch(toy, client):
    """Whether the client was ever offline, or had a moment with no peer in reach."""
    faults, end = toy.federation.faults, toy.recorder.now
    outages = [list(takewhile(lambda o: o[0] <= end, faults.outages(n))) for n in range(len(toy.nodes))]

    def out_of_reach(peer, time):
        cuts = [(cut.start, cut.end) for cut in faults.cuts if cut.separates(client, peer)]
        return any(start <= time < stop for start, stop in outages[peer] + cuts)

    peers = [peer for peer in range(len(toy.nodes)) if peer != client]
    if isinstance(toy.options, GraphOptions):
        config = toy.monitor.config
        peers = toy.options.neighbours(config)[client]
        peers = toy.options.targets(config, client) if toy.options.name == "gossip" else peers
    starts = [start for own in outages for start, _ in own] + [cut.start for cut in faults.cuts]
    return bool(outages[client]) or any(all(out_of_reach(p, time) for p in peers) for time in starts)


def _bounded(send):
    def checked(peer, message):
        send(peer, message)
        most = DIRECT_CAPACITY if message.kind == "direct" else peer.channel.capacity
        assert max(len(peer.inbox), len(peer.outbox or ())) <= most

    return checked
