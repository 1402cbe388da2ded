"""With no faults, or only those that change nothing, the actors give what matrix arithmetic gives."""

import random
from itertools import pairwise

import numpy as np
import pytest
from harness import EXTRACTOR, Toy, toy_step
from matrix_version import lock_step, mixing_matrix

from firma_net.actors.ring import permutation

PROTOCOLS = ["local", "fedavg", "fedavg-ft", "fedrep", "rdfl", "fibfl", "fibfl+", "fibfl++"]
RINGS = ["rdfl", "fibfl", "fibfl+", "fibfl++"]
ROUGH = {"loss": "5%", "jitter": "30 ms", "nodes": {0: {"uplink": "10 kbit/s", "latency": "300 ms"}}}


@pytest.mark.parametrize("clients", [1, 2, 3, 4, 7, 10])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_weights_are_those_of_the_matrix_version(protocol, clients):
    toy = Toy(protocol, clients=clients, rounds=13, network=ROUGH).run()
    np.testing.assert_allclose(toy.weights(), lock_step(toy), atol=1e-5)
    assert toy.record.messages == toy.options.planned_messages(clients, 13)


@pytest.mark.parametrize("clients", [1, 2, 3, 6])
@pytest.mark.parametrize("protocol", ["rdfl", "fibfl++"])
def test_an_exchange_is_one_message_to_each_distinct_neighbour(protocol, clients):
    toy = Toy(protocol, clients=clients, network=ROUGH).run()
    stamps = [(message.round, message.step) for *_, message in toy.frames]
    assert {stamps.count(stamp) for stamp in stamps} <= {clients * min(2, clients - 1)}
    assert bool(stamps) == (clients > 1)


@pytest.mark.parametrize(
    "slow", [{"compute": {"nodes": {2: "100 MFLOP/s"}}}, {"network": {"nodes": {2: {"uplink": "100 bit/s"}}}}]
)
@pytest.mark.parametrize("protocol", ["fedavg", "fibfl++", "fibfl-lean"])
def test_a_client_100_times_slower_changes_only_the_time(protocol, slow):
    usual, slowed = Toy(protocol).run(), Toy(protocol, **slow).run()
    assert np.array_equal(slowed.weights(), usual.weights())
    assert slowed.record.message_bytes == usual.record.message_bytes
    assert slowed.record.simulated_seconds > 5 * usual.record.simulated_seconds


@pytest.mark.parametrize("seed", range(40))
def test_pauses_change_only_the_time(seed):
    rng = random.Random(seed)
    protocol, clients = rng.choice([*PROTOCOLS, "fibfl-lean"]), rng.randint(2, 7)
    starts = [6 * n + rng.random() for n in range(8)]  # apart, so that two never add up to a timeout
    nodes = [*range(clients), "server"]
    pauses = [
        {"node": rng.choice(nodes), "at": f"{at} s", "duration": f"{rng.uniform(0, 4.9)} s"} for at in starts
    ]
    usual = Toy(protocol, clients=clients, rounds=7).run()
    paused = Toy(protocol, clients=clients, rounds=7, dropouts=pauses).run()
    assert np.array_equal(paused.weights(), usual.weights())
    assert [r.accuracy for r in paused.record.history] == [r.accuracy for r in usual.record.history]
    assert paused.record.message_bytes == usual.record.message_bytes


@pytest.mark.parametrize("seed", range(60))
def test_nodes_dead_from_the_start_leave_lock_step_among_the_survivors(seed):
    rng = random.Random(seed)
    protocol, clients = [*RINGS, "fedavg"][seed % 5], rng.randint(3, 9)
    dead = rng.sample(range(clients), rng.randint(1, clients - 2))
    survivors = [client for client in range(clients) if client not in dead]
    toy = Toy(protocol, clients=clients, rounds=7, dropouts=[{"node": n, "at": "0 s"} for n in dead]).run()
    np.testing.assert_allclose(toy.weights(survivors), lock_step(toy, survivors), atol=1e-5)


def test_a_fraction_of_the_clients_takes_part_in_each_round():
    toy = Toy({"name": "fedavg", "fraction": "30%"}, clients=10, rounds=12).run()
    by_round = [{client for client, r, *_ in toy.trainer.trainings if r == round} for round in range(1, 13)]
    assert {len(chosen) for chosen in by_round} == {3}
    assert len(set().union(*by_round)) > 7
    assert toy.record.messages == 2 * 3 * 12


def test_each_ingredient_of_fibfl_plus_plus_is_an_option():
    stripped = {
        "gate": "off",
        "order": "identity",
        "passes": 1,
        "warm_up": 0,
        "anneal_to": "off",
        "retention": 0.5,
    }
    assert np.array_equal(Toy({"name": "fibfl++", **stripped}).run().weights(), Toy("fibfl").run().weights())
    whole = Toy("fibfl++", clients=7).run().weights()
    for key, value in (stripped | {"weights": "uniform"}).items():
        assert not np.allclose(Toy({"name": "fibfl++", key: value}, clients=7).run().weights(), whole), key


@pytest.mark.parametrize("dead", [[], [1], [0, 4, 5]])
def test_a_rotating_ring_is_lock_step_on_each_rounds_order(dead):
    dropouts = [{"node": client, "at": "0 s"} for client in dead]
    protocol = {"name": "fibfl-lean", "codec": "float32"}
    toy = Toy(protocol, clients=9, rounds=8, network=ROUGH, dropouts=dropouts).run()
    alive = [client for client in range(9) if client not in dead]
    models = np.tile(toy.trainer.first_weights(), (len(alive), 1))
    orders = [[alive.index(c) for c in permutation(0, 9, number)[0] if c in alive] for number in range(3)]
    for round in range(1, 9):
        models = np.array(
            [toy_step(client, round, model) for client, model in zip(alive, models, strict=True)]
        )
        models = mixing_matrix(orders[(round - 1) % 3], toy.options.retention) @ models
    assert len(set(map(tuple, orders))) == 3
    np.testing.assert_allclose(toy.weights(alive), models[:, :EXTRACTOR], atol=1e-5)


def test_a_client_that_has_rejoined_a_rotating_ring_misses_no_more_rounds():
    away = [{"node": 2, "at": "4 s", "duration": "20 s"}]
    toy = Toy("fibfl-lean", clients=12, rounds=30, network=ROUGH, dropouts=away).run()
    rounds = toy.trainer.rounds_of(2)
    assert rounds[-1] == 30 and sum(later > earlier + 1 for earlier, later in pairwise(rounds)) == 1
