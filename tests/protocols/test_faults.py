import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from harness import Toy
from random_faults import check_schedule

NETWORKED = ["fedavg", "fedrep", "rdfl", "fibfl++", "fibfl-lean"]
EVEN = {"partition": "iid"}


@pytest.mark.parametrize("seed", range(180))
def test_invariants_hold_under_random_faults(seed):
    check_schedule(seed)


@pytest.mark.parametrize("protocol", ["fedavg", "fibfl++"])
def test_a_client_may_fail_at_any_moment_of_a_round(protocol):
    slow = {"uplink": "20 kbit/s"}
    length = Toy(protocol, rounds=2, network=slow).run().record.simulated_seconds
    for at in np.linspace(0, length * 0.95, 40):
        record = Toy(protocol, rounds=2, network=slow, dropouts=[{"node": 1, "at": f"{at} s"}]).run().record
        assert len(record.history) == 2
        assert [(o.what, o.start, o.end) for o in record.outages] == [("1", pytest.approx(at), None)]


def test_peers_learn_of_an_outage_only_after_the_timeout():
    for timeout in (10, 30):
        network = {"failure_timeout": f"{timeout} s", "latency": "0 ms"}
        toy = Toy("fibfl", network=network, dropouts=[{"node": 2, "at": "3.5 s"}]).run()
        healed = min(time for time, source, target, *_ in toy.frames if (source, target) == (1, 3))
        assert healed == pytest.approx(3.5 + timeout)


@pytest.mark.parametrize("protocol", ["rdfl", "fibfl", "fibfl++"])
def test_a_returning_client_joins_the_current_round_with_a_neighbours_weights(protocol):
    toy = Toy(protocol, rounds=18, dropouts=[{"node": 2, "at": "7 s", "duration": "20 s"}]).run()
    rounds = toy.trainer.rounds_of(2)
    (joined,) = [later for earlier, later in pairwise(rounds) if later > earlier + 1]
    (given,) = [given for client, round, given, _ in toy.trainer.trainings if (client, round) == (2, joined)]
    offers = [m["weights"] for _, _, target, _, m in toy.frames if target == 2 and m.round == joined]
    assert any(np.array_equal(given.shared, offer) for offer in offers)
    assert rounds[-1] == 18
    assert toy.record.history[joined - 2].participants == 4
    assert {later.participants for later in toy.record.history[joined:]} == {5}


@pytest.mark.parametrize("protocol", [*NETWORKED, "local"])
def test_a_client_that_returns_after_the_end_adds_no_time(protocol):
    never = Toy(protocol, dropouts=[{"node": 2, "at": "4 s"}]).run().record
    late = Toy(protocol, dropouts=[{"node": 2, "at": "4 s", "duration": "1 h"}]).run().record
    assert late.history == never.history
    assert late.simulated_seconds == never.simulated_seconds < 60


def test_the_bytes_sent_before_an_outage_are_charged():
    network = {"uplink": "800 bit/s", "latency": "0 ms"}
    whole = Toy("fedavg", clients=1, rounds=1, network=network).run()
    (_, (began, *_, upload, _)), end = whole.frames, whole.record.simulated_seconds
    half = [{"node": 0, "at": f"{(began + end) / 2} s"}]
    broken = Toy("fedavg", clients=1, rounds=1, network=network, dropouts=half).run().record
    assert whole.record.message_bytes - broken.message_bytes == pytest.approx(len(upload) / 2, abs=1)


def test_the_old_model_stays_when_no_client_answers_before_the_deadline():
    dropouts = [{"node": client, "at": "0 s", "duration": "7 s"} for client in range(5)]
    toy = Toy({"name": "fedavg", "deadline": "6 s"}, dropouts=dropouts).run()
    first, second, *_ = toy.record.history
    assert (first.participants, first.simulated_seconds, second.participants) == (0, 6, 5)
    given = next(given for _, round, given, _ in toy.trainer.trainings if round == 2)
    assert np.array_equal(given.shared, toy.trainer.first_weights())


def test_a_star_stands_still_without_its_server_and_a_ring_does_not():
    outage = [{"node": "server", "at": "2 s", "duration": "100 s"}]
    usual, held = Toy("fedavg").run(), Toy("fedavg", dropouts=outage).run()
    assert np.array_equal(held.weights(), usual.weights())
    assert held.record.simulated_seconds == pytest.approx(usual.record.simulated_seconds + 100, abs=2)
    assert Toy("fibfl", dropouts=outage).run().record == Toy("fibfl").run().record


def test_a_run_that_cannot_finish_says_why():
    star = Toy("fedavg", dropouts=[{"node": "server", "at": "4 s"}]).run().record
    assert star.stopped == "the server went offline for good at 4.00 s"
    assert (len(star.history), star.simulated_seconds) == (2, 4)
    ring = Toy("fibfl", dropouts=[{"node": client, "at": "5 s"} for client in range(5)]).run().record
    assert ring.stopped == "the nodes that had not finished were offline or cut off for good"


def test_a_partition_makes_two_rings_and_heals_into_one():
    toy = Toy(
        "fibfl",
        clients=6,
        rounds=20,
        data=EVEN,
        cuts=[{"groups": [[0, 1, 2]], "at": "5 s", "duration": "30 s"}],
    ).run()

    def edges(start, end):
        return {frozenset(ends) for time, *ends, _, _ in toy.frames if start < time < end}

    assert edges(25, 35) == set(map(frozenset, [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]))
    assert edges(50, 1000) == {frozenset((client, (client + 1) % 6)) for client in range(6)}


@pytest.mark.parametrize(
    "straggler",
    [{"compute": {"nodes": {2: "200 MFLOP/s"}}}, {"network": {"nodes": {2: {"uplink": "20 bit/s"}}}}],
)
@pytest.mark.parametrize("protocol", NETWORKED)
def test_a_deadline_bounds_what_a_straggler_costs(protocol, straggler):
    patient = Toy(protocol, rounds=6, data=EVEN, **straggler).run().record
    strict = Toy({"name": protocol, "deadline": "5 s"}, rounds=6, data=EVEN, **straggler).run().record
    assert len(strict.history) == 6
    first, *_, last = strict.history  # the set-up before the first has no deadline
    assert last.simulated_seconds - first.simulated_seconds <= 5 * 5 + 1e-6
    assert strict.simulated_seconds < patient.simulated_seconds / 3


@pytest.mark.parametrize("protocol", NETWORKED)
def test_a_deadline_that_nobody_misses_changes_nothing(protocol):
    assert Toy({"name": protocol, "deadline": "1 min"}).run().record == Toy(protocol).run().record


@pytest.mark.parametrize("protocol", ["fedavg", "fibfl-lean"])
def test_memory_is_flat_over_500_rounds_of_churn(protocol):
    class Forgetful(list):
        def append(self, _):
            pass

    def peak(rounds):
        toy = Toy(protocol, rounds=rounds, churn={"online": "1 min", "offline": "10 s"})
        toy.frames = toy.trainer.trainings = Forgetful()
        tracemalloc.start()
        assert len(toy.run().record.history) == rounds
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # A round leaves its row in the results, and its outages. Python's table of interned strings may happen
    # to grow during one attempt.
    short = peak(100)
    assert any((peak(500) - short) / 400 < 1500 for _ in range(2))


def test_a_client_that_returns_as_others_finish_does_not_call_on_each_of_them():
    """Client 20 keeps the run open. Client 2 finds its neighbours finished, with nothing to mix."""
    slow = {"nodes": {20: "100 MFLOP/s"}}
    away = [{"node": 2, "at": "0.1 s", "duration": "10 s"}]
    toy = Toy("fibfl", clients=40, rounds=1, data=EVEN, compute=slow, dropouts=away).run()
    assert {target for _, source, target, *_ in toy.frames if source == 2} <= {1, 3}
    assert toy.record.history[0].participants == 39
