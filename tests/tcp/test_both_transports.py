"""One suite for the simulated network and for real sockets."""

import asyncio

import pytest
from tcp.federations import Sockets, paced, scores, small

from firma_net.errors import RunError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.runtime.federation import prepare
from firma_net.runtime.lifecycle import run_protocol


def simulated(scenario, workers, _=None):
    return run_protocol(prepare(scenario, training=True), scenario.protocols[0], workers)


def real(scenario, workers, keys):
    return asyncio.run(Sockets(scenario, workers, keys).play())


@pytest.fixture(params=[simulated, real])
def play(request, workers, tmp_path):
    return lambda **changes: request.param(small(**changes), workers, tmp_path)


@pytest.fixture
def lock_step(workers):
    """The same scenario with no faults, on quite another network."""
    return lambda **changes: simulated(small(**changes, network="3g"), workers)


def faulty(function, rounds, timeout="0.4 s"):
    return {
        "protocols": paced(function),
        "rounds": rounds,
        "network": {"failure_timeout": timeout, "latency": 0},
    }


@pytest.mark.parametrize(
    "protocol",
    [
        *(name for name, entry in BUILT_IN.items() if entry.options.lock_step),
        {"name": "fibfl++", "codec": "top-k"},
        {"name": "fedrep", "codec": "int8", "fraction": 0.5},
        {"name": "rdfl", "codec": "float16"},
        pytest.param(paced("everyone"), id="a user's graph"),
        pytest.param(paced("ring_in_star"), id="a ring in a star"),
    ],
    ids=str,
)
def test_without_faults_the_network_changes_no_score_and_no_message(play, lock_step, protocol):
    run = play(protocols=protocol)
    assert scores(run) == scores(lock_step(protocols=protocol))
    assert run.wire_bytes > run.message_bytes > 0 or run.topology == "none"


@pytest.mark.parametrize("protocol", ["fedbuff", "gossip"])
def test_an_asynchronous_protocol_learns(play, protocol):
    run = play(protocols=protocol, network={"latency": "1 ms"}, compute="100 MFLOP/s", rounds=60)
    assert not run.stopped and not run.by_clock
    assert run.accuracy > 0.5 and all(client.rounds_trained for client in run.clients)


@pytest.mark.parametrize("protocol", ["fedbuff", "gossip"])
def test_an_asynchronous_protocol_is_evaluated_by_the_clock(play, protocol):
    """How much it learns in real seconds depends on the host, so this asks only for some progress."""
    length = {"rounds": None, "duration": "1.5 s"}
    run = play(protocols=protocol, network={"latency": "1 ms"}, compute="100 MFLOP/s", **length)
    assert not run.stopped and run.by_clock
    losses = [record.metrics["loss"] for record in run.history if record.metrics]
    assert losses[-1] < losses[0] and all(client.rounds_trained for client in run.clients)


@pytest.mark.parametrize("clients", [1, 2, 3])
def test_the_smallest_rings(play, clients):
    run = play(protocols="fibfl", clients=clients)
    assert run.messages == 3 * clients * min(2, clients - 1)
    assert [client.rounds_trained for client in run.clients] == [3] * clients


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("ring", {"dropouts": [{"node": 1, "at": "0.15 s", "duration": "0.3 s"}]}),
        ("ring", {"cuts": [{"between": [0, 1], "at": "0.15 s", "duration": "0.3 s"}]}),
        ("star", {"dropouts": [{"node": "server", "at": "0.15 s", "duration": "0.3 s"}]}),
    ],
)
def test_a_short_fault_only_pauses(play, lock_step, function, fault):
    run = play(**faulty(function, 4, "60 s"), **fault)
    assert scores(run) == scores(lock_step(protocols=paced(function), rounds=4))
    assert len(run.outages) == 1
    assert run.simulated_seconds > 0.45


def test_the_ring_closes_around_a_node_that_is_dead_from_the_start(play):
    run = play(**faulty("ring", 3, "1 s"), dropouts=[{"node": 2, "at": 0}])
    assert [client.rounds_trained for client in run.clients] == [3, 3, 0, 3]
    assert [round.participants for round in run.history] == [3, 3, 3]
    assert run.messages == 3 * 3 * 2
    assert run.simulated_seconds >= 1


@pytest.mark.parametrize("function", ["ring", "star"])
def test_a_client_that_was_away_for_long_rejoins(play, function):
    run = play(**faulty(function, 20), dropouts=[{"node": 1, "at": "0.25 s", "duration": "1.1 s"}])
    assert run.stopped is None
    assert [(outage.what, outage.end is not None) for outage in run.outages] == [("1", True)]
    assert run.history[-1].participants == 4
    assert run.clients[0].rounds_trained == 20 >= run.clients[1].rounds_trained > 2


def test_both_sides_of_a_partition_finish(play):
    run = play(**faulty("ring", 4), cuts=[{"groups": [[0, 1]], "at": "0.15 s"}])
    assert [client.rounds_trained for client in run.clients] == [4] * 4


def test_a_ring_with_a_codec_finishes_under_churn(play):
    scenario = faulty("ring", 8, "0.2 s") | {"protocols": {"name": paced("ring"), "codec": "int4"}}
    run = play(**scenario, churn={"online": "0.6 s", "offline": "0.25 s"})
    assert len(run.history) == 8
    assert run.outages


def test_a_protocols_mistake_ends_the_run_and_says_where(play):
    with pytest.raises(RunError, match=r"(?s)failed at node \d in round 1.*own mistake"):
        play(protocols=paced("broken"))


def test_a_ring_with_a_deadline_does_not_wait_for_the_silent(play):
    scenario = faulty("ring", 3, "100 s") | {"protocols": {"name": paced("ring"), "deadline": "0.3 s"}}
    run = play(**scenario, cuts=[{"between": [0, 1], "at": 0, "duration": "3 s"}])
    assert run.stopped is None
    assert run.history[0].messages < 4 * 2  # by the end of the cut, newer ones had taken their place


@pytest.mark.parametrize("function", ["ring", "star"])
def test_a_client_that_is_cut_off_stands_still_and_rejoins(play, function):
    run = play(**faulty(function, 20, "0.2 s"), cuts=[{"groups": [[1]], "at": "0.25 s", "duration": "1.1 s"}])
    assert run.history[-1].participants == run.history[-1].clients_scored == 4
    assert min(round.clients_scored for round in run.history) == 3
    assert run.clients[1].rounds_trained < 20


def test_an_error_in_a_background_task_ends_the_run(play):
    with pytest.raises(RunError, match=r"(?s)failed at node \d.*own mistake"):
        play(protocols=paced("broken_task"))


def test_direct_messages_outlive_a_broken_connection(play):
    run = play(**faulty("counting", 1, "0.2 s"), cuts=[{"groups": [[1]], "at": "0.3 s", "duration": "0.6 s"}])
    for client in "0123":
        assert [entry.value for entry in run.recorded if entry.name == client] == list(range(20))
