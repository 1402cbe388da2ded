"""The field's rivals, each against an answer that is known without the actors."""

import io
import math
from itertools import pairwise

import numpy as np
import pytest
from harness import EXTRACTOR, HEAD, Toy, ToyTrainer, done, toy_step
from pytest import approx
from rich.console import Console

import firma_net
from firma_net.errors import InputError
from firma_net.learning.trainer import Trained
from firma_net.scenario.draft import load_scenario
from firma_net.studies.inspection import inspect_scenario
from firma_net.views.terminal.inspection import print_inspection

NEW = ["fedbuff", "hierfavg", "dpsgd", "gossip", "butterfly"]
EXACT = {"name": "butterfly", "codec": "float32"}
REGIONS = {"regions": dict.fromkeys("abc")}
ROUGH = {"loss": "2%", "jitter": "30 ms", "nodes": {0: {"uplink": "100 kbit/s", "latency": "300 ms"}}}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-6)


# Options of the star.


@pytest.mark.parametrize("optimizer", ["sgd", "nesterov", "adam"])
def test_a_server_optimizer_follows_its_formula(optimizer):
    toy = Toy({"name": "fedavg", "server_optimizer": optimizer}, rounds=6).run()
    model, samples = toy.trainer.first_weights(), [node.samples for node in toy.nodes[:-1]]
    first = second = 0
    for step in range(1, 7):
        gradient = model - np.average([toy_step(c, step, model) for c in range(5)], 0, samples)
        if optimizer == "adam":
            first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
            rate = 0.01 * math.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1))
            model = model - rate * first / (np.sqrt(second) + 0.001)
        elif optimizer == "nesterov":
            first = 0.9 * first + gradient
            model = model - 0.7 * (gradient + 0.9 * first)
        else:
            model = model - gradient
    close(toy.weights()[0], model)


@pytest.mark.parametrize("name", ["fedavg", "fedrep", "rdfl", "fibfl++", *NEW])
def test_what_is_shared_can_be_chosen(name):
    for share, size in (("all", EXTRACTOR + HEAD), ("extractor", EXTRACTOR)):
        assert Toy({"name": name, "share": share}).run().weights().shape == (5, size)


# FedBuff.


@pytest.mark.parametrize(("buffer", "concurrency"), [(1, 5), (3, 5), (2, 2), (4, 1)])
def test_fedbuff_s_steps_can_be_replayed_from_its_messages(buffer, concurrency):
    protocol = {"name": "fedbuff", "buffer": buffer, "concurrency": concurrency, "server_learning_rate": 0.5}
    toy = Toy(protocol, network={"latency": 0}, compute={"nodes": {1: "3 GFLOP/s"}}).run()
    models, buffered, training = [toy.trainer.first_weights()], [], set()
    for _, source, target, _, message in toy.frames:
        version = int(message["version"])
        if source == 5:
            training.add(target)
            assert len(training) <= concurrency
            close(message["weights"], models[version])
            continue
        training.remove(source)
        buffered.append(message["update"] / math.sqrt(len(models) - version))
        if len(buffered) == buffer:
            models.append(models[-1] + 0.5 * np.mean(buffered, axis=0))
            buffered = []
    close(toy.weights()[0], models[4 * math.ceil(5 / buffer)])


def test_fedbuff_replaces_a_client_that_is_gone():
    everyone_but_one = [{"node": client, "at": "0 s"} for client in range(4)]
    record = Toy({"name": "fedbuff", "concurrency": 1}, dropouts=everyone_but_one).run().record
    assert not record.stopped and record.clients[4].rounds_trained >= 20


@pytest.mark.parametrize("name", ["fedbuff", "gossip"])
@pytest.mark.parametrize(
    "slow",
    [{"compute": {"nodes": {2: "100 MFLOP/s"}}}, {"network": {"nodes": {2: {"downlink": "1 kbit/s"}}}}],
)
def test_a_slow_client_changes_nobody_else_s_pace(name, slow):
    usual, slowed = (Toy(name, duration="60 s", rounds=None, **more).run().record for more in ({}, slow))
    assert slowed.by_clock and not any(node.dropped_messages for node in slowed.nodes)
    for client in (0, 1, 3, 4):
        assert slowed.clients[client].rounds_trained == approx(usual.clients[client].rounds_trained, abs=1)


# Gossip.


def test_gossip_pushes_once_for_each_training_and_merges_only_the_latest_from_each():
    toy = Toy("gossip", rounds=40, network={"latency": 0}, compute={"nodes": {2: "1 GFLOP/s"}}).run()
    assert sum(source == 0 for _, source, *_ in toy.frames) == 40
    (*_, trained), (_, _, given, _) = [each for each in toy.trainer.trainings if each[0] == 2][:2]
    ended = next(time for time, source, *_ in toy.frames if source == 2)
    pushed = [
        (source, m["weights"]) for time, source, target, _, m in toy.frames if target == 2 and time < ended
    ]
    assert len(pushed) > 4
    close(given.shared, np.mean([trained.shared, *dict(pushed).values()], axis=0))


# HierFAVG.


@pytest.mark.parametrize("share", ["all", "extractor"])
def test_hierfavg_has_fedavg_s_weights_with_one_model_each_way_for_each_region(share):
    flat, toy = (
        Toy({"name": name, "share": share}, clients=8, network=REGIONS | ROUGH).run()
        for name in ("fedavg", "hierfavg")
    )
    close(toy.weights(), flat.weights())
    assert sum(8 in (source, target) for _, source, target, *_ in toy.frames) == 4 * 3 * 2
    assert all(source % 3 == target % 3 for _, source, target, *_ in toy.frames if 8 not in (source, target))
    assert [round.participants for round in toy.record.history] == [8] * 4


def test_hierfavg_averages_a_region_several_times_a_round():
    toy = Toy({"name": "hierfavg", "region_rounds": 3}, clients=6, rounds=1, network=REGIONS).run()
    samples, regions = np.array([node.samples for node in toy.nodes[:-1]]), []
    for members in ([0, 3], [1, 4], [2, 5]):
        model = toy.trainer.first_weights()
        for _ in range(3):
            model = np.average([toy_step(client, 1, model) for client in members], 0, samples[members])
        regions.append(model)
    close(toy.weights()[0], np.average(regions, 0, samples[:3] + samples[3:]))


def test_another_client_stands_in_for_an_aggregator_and_a_region_relays_for_one_that_is_cut_off():
    dead = {"clients": 8, "network": REGIONS, "dropouts": [{"node": 1, "at": "0 s"}]}
    close(Toy("hierfavg", **dead).run().weights(), Toy("fedavg", **dead).run().weights())
    cut = Toy("hierfavg", clients=8, network=REGIONS, cuts=[{"between": [1, "server"], "at": "0 s"}]).run()
    close(cut.weights(), Toy("fedavg", clients=8).run().weights())
    assert len(cut.record.scored_clients) == 8


# D-PSGD.


@pytest.mark.parametrize(
    ("graph", "degrees"),
    [
        ("ring", {2}),
        ("torus", {4}),
        ("complete", {11}),
        ({"random": 3}, {3}),
        ([[0, client] for client in range(1, 12)], {1, 11}),
    ],
)
def test_dpsgd_mixes_with_metropolis_weights_as_fast_as_inspect_says(graph, degrees):
    toy = Toy({"name": "dpsgd", "graph": graph}, clients=12, network=ROUGH).run()
    linked = np.zeros((12, 12))
    for _, source, target, *_ in toy.frames:
        linked[source, target] = 1
    degree = linked.sum(axis=1)
    assert set(degree) == degrees
    matrix = linked / (1 + np.maximum.outer(degree, degree))
    matrix += np.diag(1 - matrix.sum(axis=1))
    models = np.tile(toy.trainer.first_weights(), (12, 1))
    for round in range(1, 5):
        models = matrix @ [toy_step(client, round, models[client]) for client in range(12)]
    close(toy.weights(), models)
    (mixing,) = toy.options.mixing_rounds(toy.monitor.config)
    assert mixing.spectrum.second_modulus == approx(np.sort(abs(np.linalg.eigvals(matrix)))[-2], abs=1e-9)
    distance = ((models - models.mean(axis=0)) ** 2).sum(axis=1).mean()
    assert toy.record.summary()["consensus_distance"] == approx(distance, rel=1e-4, abs=1e-10)


class TrainsOnce(ToyTrainer):
    def train(self, client, weights, training, round, repeat=0):
        return super().train(client, weights, training, round) if round == 1 else done(Trained(weights))


def test_the_exponential_graph_gives_the_exact_mean_in_log_n_steps_of_one_message_each():
    toy = Toy({"name": "dpsgd", "graph": "exponential"}, clients=8, rounds=3)
    toy.trainer.__class__ = TrainsOnce
    toy.run()
    close(toy.weights(), [np.mean([trained.shared for *_, trained in toy.trainer.trainings], axis=0)] * 8)
    assert toy.record.messages == 8 * 3
    assert [round.consensus_distance > 1e-9 for round in toy.record.history] == [True, True, False]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"graph": "tours"}, "did you mean 'torus'"),
        ({"graph": {"random": 3}}, "5 clients cannot all have 3"),
        ({"graph": [[0, 1], [1, 2]]}, "no edge reaches client 3, 4"),
        ({"graph": [[0, 7]]}, "no node '7'"),
        ({"graph": "complete", "order": "nearest"}, "would do nothing"),
        ({"name": "gossip", "deadline": "1 s"}, "would do nothing"),
        ({"name": "local", "share": "all"}, "no choice of what is shared"),
    ],
)
def test_a_bad_option_is_named(entry, message):
    with pytest.raises(InputError, match=message):
        load_scenario({"clients": 5, "protocols": {"name": "dpsgd"} | entry})


# The butterfly.


@pytest.mark.parametrize("clients", [1, 2, 3, 10, 17, 20, 23])
@pytest.mark.parametrize("share", ["extractor", "all"])
def test_the_butterfly_has_a_star_s_weights(share, clients):
    scenario = {"clients": clients, "network": ROUGH}
    star, toy = Toy({"name": "fedrep", "share": share}, **scenario), Toy(EXACT | {"share": share}, **scenario)
    close(toy.run().weights(), star.run().weights())
    assert toy.record.messages == toy.options.planned_messages(clients, 4)
    assert toy.record.summary()["consensus_distance"] == 0
    longest = max((m.fields.get("update", np.empty(0)).size for *_, m in toy.frames), default=0)
    assert longest <= math.ceil((EXTRACTOR + HEAD) / (clients if clients <= 16 else 4))


@pytest.mark.parametrize(("clients", "dead"), [(6, [0]), (6, [4, 5]), (20, [5]), (23, [1, 5, 22])])
def test_the_butterfly_is_exact_among_the_living_once_it_knows_of_the_dead(clients, dead):
    toy = Toy(EXACT, clients=clients, rounds=6, dropouts=[{"node": n, "at": "0 s"} for n in dead]).run()
    living = [client for client in range(clients) if client not in dead]
    last = {client: trained.shared for client, round, _, trained in toy.trainer.trainings if round == 6}
    mean = np.average(
        [last[client] for client in living], 0, [toy.nodes[client].samples for client in living]
    )
    close(toy.weights(living), [mean] * len(living))


@pytest.mark.parametrize(
    ("at", "codec", "clients"),
    [(0.3, "float32", 6), (2.45, "float32", 6), (2.45, "sign", 6), (2.45, "float32", 20)],
)
def test_the_butterfly_goes_on_without_an_owner_and_agrees_again_when_it_is_back(at, codec, clients):
    scenario = {"clients": clients, "rounds": 40, "compute": f"{60 / clients} GFLOP/s"}
    outage = [{"node": 2, "at": f"{at} s", "duration": "15 s"}]
    toy, usual = (Toy(EXACT | {"codec": codec}, **scenario, dropouts=d).run() for d in (outage, []))
    assert toy.record.simulated_seconds < usual.record.simulated_seconds + 12
    assert 20 < len(toy.trainer.rounds_of(2)) < 40
    np.testing.assert_allclose(toy.weights(), usual.weights(), atol=1e-4 if codec == "float32" else 0.2)
    ends = [round.consensus_distance for round in (toy.record.history[-1], usual.record.history[-1])]
    assert ends[0] <= 3 * ends[1]


def test_the_butterfly_scales_in_messages_and_in_time():
    scenario = {"clients": 100, "rounds": 2, "model": {"parameters": 11e6}, "data": {"samples_per_client": 1}}
    own, star = firma_net.estimate(
        scenario | {"protocols": ["butterfly", {"name": "fedrep", "codec": "sign"}]}
    ).runs
    assert own.messages / 2 < 0.4 * 100**2
    assert own.simulated_seconds < star.simulated_seconds / 9


# All of them, with real training.


@pytest.mark.parametrize("length", [{"rounds": 6}, {"duration": "3 s"}])
def test_they_learn_and_estimate_gives_their_times_and_bytes(length):
    protocols = [*NEW, {"name": "fedavg", "proximal": 0.1, "server_optimizer": "nesterov", "codec": "int2"}]
    scenario = length | {"clients": 6, "protocols": protocols, "network": REGIONS, "model": {"hidden": [64]}}
    scenario |= {"compute": "300 MFLOP/s", "data": {"partition": "iid"}}
    for trained, estimated in zip(
        firma_net.simulate(scenario).runs, firma_net.estimate(scenario).runs, strict=True
    ):
        assert trained.accuracy > 0.8, trained.label
        assert (trained.simulated_seconds, trained.wire_bytes) == (
            estimated.simulated_seconds,
            estimated.wire_bytes,
        )
        assert (trained.summary()["consensus_distance"] is None) == trained.has_server
        assert all(a.message_bytes <= b.message_bytes for a, b in pairwise(trained.history))


def test_inspect_counts_their_messages_and_gives_a_graph_s_spectrum():
    protocols = [*NEW, {"name": "dpsgd", "label": "hops", "graph": "exponential"}]
    found = inspect_scenario(load_scenario({"clients": 8, "protocols": protocols, "network": REGIONS}))
    assert [protocol.traffic[-1].messages for protocol in found.protocols[1:]] == [16, 16, 8, 112, 8]
    moduli = {p.label: p.mixing[0].spectrum.second_modulus for p in found.protocols if p.mixing}
    assert moduli == approx({"dpsgd": (1 + math.sqrt(2)) / 3, "gossip": (1 + math.sqrt(2)) / 3, "hops": 0})
    print_inspection(console := Console(file=io.StringIO(), width=100), "rivals", found)
    assert "metropolis" in console.file.getvalue()
