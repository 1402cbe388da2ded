"""`send`, `receive` and `record`, channels, directed graphs, and runs to a time budget."""

import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness import Toy

import firma_net
from firma_net.errors import InputError, RunError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.draft import load_scenario

FEDASYNC = f"{Path(__file__).parents[2]}/scenarios/examples/fedasync.py:fedasync"
PRELUDE = """
import asyncio
import numpy as np
from firma_net import *

class OnStar(JointOptions):
    topology, shares_head = "star", True
"""


@pytest.fixture
def protocol(tmp_path):
    def protocol(code):
        (tmp_path / "mine.py").write_text(PRELUDE + textwrap.dedent(code))
        return f"{tmp_path}/mine.py:mine"

    return protocol


def values(run, name):
    return [entry.value for entry in run.recorded if entry.name == name]


COUNTING = """
    async def mine(node, options: OnStar):
        if node.is_server:
            for _ in range(30 * node.clients):
                message = await node.receive()
                node.record(**{f"from {message.sender}": message["number"]})
                node.shared = message["weights"]
            return
        for number in range(30):
            await node.send(node.server, node.shared * 0 + number, number=number)
            await asyncio.sleep(0.5)
        await node.receive()  # which ends with the server
"""


@pytest.mark.parametrize("codec", ["float32", "int4"])
@pytest.mark.parametrize("seed", range(8))
def test_messages_arrive_once_and_in_order_through_any_outages(protocol, codec, seed):
    faults = {
        "churn": {"online": "3 s", "offline": "2 s"},
        "dropouts": [{"node": "server", "at": "4 s", "duration": "3 s"}],
        "cuts": [{"groups": [[1]], "at": "2 s", "duration": "6 s"}],
        "network": {"uplink": "4 kbit/s", "failure_timeout": "1 s"},
    }
    toy = Toy({"name": protocol(COUNTING), "codec": codec}, clients=3, seed=seed, **faults).run()
    assert toy.record.stopped is None and toy.record.messages > 90  # some were lost, and sent again
    assert [values(toy.record, f"from {client}") for client in range(3)] == [list(range(30))] * 3
    assert toy.nodes[-1].shared == pytest.approx(29, abs=0.2)


def test_a_full_mailbox_drops_the_oldest_and_says_so(protocol):
    code = """
        async def mine(node, options):
            if node.index == 0:
                for number in range(100):
                    await node.send(1, number=number)
            else:
                await asyncio.sleep(60)
                while True:
                    node.record(number=(await node.receive())["number"])
    """
    run = Toy(protocol(code), clients=2).run().record
    assert values(run, "number") == list(range(36, 100))
    assert [node.dropped_messages for node in run.nodes] == [0, 36]
    assert run.summary()["dropped_messages"] == 36


def test_channels_and_waiting_tasks_are_kept_apart(protocol):
    code = """
        async def mine(node, options):
            side = node.channel("side/one")
            if node.index == 0:
                await asyncio.sleep(2)
                table = np.arange(3.0)
                await node.send(1, table=table)
                table += 10
                await side.send(1, table=table)
                await node.send(1, table=table + 10)
                return
            try:
                async with asyncio.timeout(1):
                    await node.receive()
            except TimeoutError:
                node.record(timed_out=node.time)
            for message in await asyncio.gather(side.receive(), node.receive(), node.receive()):
                node.record(first=message["table"][0])
    """
    run = Toy(protocol(code), clients=2).run().record
    assert (values(run, "timed_out"), values(run, "first")) == ([1], [10, 0, 20])


def test_a_small_vector_sent_as_weights_is_not_coded_against_the_model(protocol):
    code = """
        async def mine(node, options):
            if node.index == 0:
                await node.send(1, node.shared * 0 + 1e-6)
            else:
                node.record(largest=(await node.receive())["weights"].max())
    """
    run = Toy({"name": protocol(code), "codec": "int4"}, clients=2).run().record
    assert values(run, "largest") == [pytest.approx(1e-6, rel=0.01)]


RING_AND_STAR = """
    async def mine(node, options: OnStar):
        star = Star(node)
        if node.is_server:
            async for _ in node.rounds():
                replies = await star.collect(node.shared)
                node.shared = node.shared + sum(reply["update"] for reply in replies) / len(replies)
            return
        ring = Ring(node)
        async for model in star.models():
            node.shared = model
            await node.train(options.training)
            left, right = await ring.exchange(node.shared)
            await star.reply(blend(node.shared, left, right, 0.5, (0.5, 0.5)) - model)
"""


def test_a_node_can_be_in_a_ring_and_a_star_at_once(protocol):
    toy = Toy(protocol(RING_AND_STAR)).run()
    assert Counter(message.channel for *_, message in toy.frames) == {"ring": 4 * 10, "star": 4 * 10}
    last = [returned.shared for _, round, _, returned in toy.trainer.trainings if round == 4]
    np.testing.assert_allclose(
        toy.nodes[-1].shared, np.mean(last, axis=0), atol=1e-6
    )  # blending keeps the mean


@pytest.mark.parametrize("seed", range(6))
def test_a_ring_inside_a_star_survives_churn(protocol, seed):
    run = (
        Toy(protocol(RING_AND_STAR), seed=seed, rounds=12, churn={"online": "10 s", "offline": "8 s"})
        .run()
        .record
    )
    assert (run.stopped, run.empty_rounds) == (None, 0)


DIRECTED = """
    async def mine(node, options: JointOptions):
        graph = Graph(node, [(node.index - 1) % node.clients], send_to=[(node.index + 1) % node.clients])
        async for round in node.rounds():
            await node.train(options.training)
            for message in (await graph.exchange(node.shared, made_in=round)).values():
                node.record(lead=message["made_in"] - round)
"""


def test_a_directed_graph_sends_one_message_an_edge_and_stays_in_step(protocol):
    toy = Toy(protocol(DIRECTED), rounds=8, compute={"nodes": {2: "500 MFLOP/s"}}).run()
    assert Counter((source, target) for _, source, target, *_ in toy.frames) == {
        (n, (n + 1) % 5): 8 for n in range(5)
    }
    assert values(toy.record, "lead") == [0] * 40


@pytest.mark.parametrize("seed", range(6))
def test_a_directed_graph_survives_churn(protocol, seed):
    run = (
        Toy(protocol(DIRECTED), seed=seed, rounds=12, churn={"online": "10 s", "offline": "8 s"}).run().record
    )
    assert run.stopped is None


def test_a_directed_ring_that_a_client_leaves_for_good_stops_and_says_why(protocol):
    run = Toy(protocol(DIRECTED), rounds=8, dropouts=[{"node": 1, "at": "0 s"}]).run().record
    assert "cut off for good" in run.stopped


TWO_LEVELS = """
    async def mine(node, options: OnStar):
        async for _ in node.rounds():
            if node.is_server:
                node.shared = (await node.receive())["weights"]
                await node.send(0, node.shared)
                continue
            await node.train(options.training)
            if node.index == 0:
                await node.send(node.server, (node.shared + (await node.receive())["weights"]) / 2)
                node.shared = (await node.receive())["weights"]
                await node.send(1, node.shared)
            else:
                await node.send(0, node.shared)
                node.shared = (await node.receive())["weights"]
"""


def test_a_client_behind_another_takes_part_and_gets_the_last_model(protocol):
    scenario = {"clients": 2, "rounds": 3, "model": {"hidden": 8}, "protocols": [protocol(TWO_LEVELS)]}
    (run,) = firma_net.simulate(scenario, workers=0).runs
    assert [(round.participants, round.clients_scored) for round in run.history] == [(2, 2)] * 3
    assert [round.messages for round in run.history] == [4, 8, 12]
    assert run.message_bytes == pytest.approx(3 * run.history[0].message_bytes, rel=0.01)
    assert run.simulated_seconds > run.history[-1].simulated_seconds + 2 * 0.020  # two hops


def test_a_client_whose_receive_only_times_out_has_not_taken_part(protocol):
    code = """
        async def mine(node, options: JointOptions):
            async for _ in node.rounds():
                await node.train(options.training)
                if node.index < 2:
                    await node.send(1 - node.index, node.shared)
                try:
                    await asyncio.wait_for(node.receive(), 30)
                except TimeoutError:
                    pass
    """
    run = Toy(protocol(code), clients=3, rounds=2).run().record
    assert [round.participants for round in run.history] == [2, 2]


def test_nobody_takes_part_in_an_asynchronous_star_whose_trainings_all_diverge():
    entry = {"name": FEDASYNC, "learning_rate": 1e30}
    scenario = {"clients": 2, "duration": "0.5 s", "model": {"hidden": 8}, "protocols": [entry]}
    (run,) = firma_net.simulate(scenario, workers=0).runs
    assert run.divergences and run.accuracy is None


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("await node.send(node.index, node.shared)", "cannot send to itself"),
        ("await node.send(7, node.shared)", "there is no node 7"),
        ("await node.send(1 - node.index, node.shared[:3])", r"weights' shape, \(24,\), not \(3,\)"),
        ("await node.send(1 - node.index, text='hi'); await node.receive()", "'text' is a str"),
        ("await node.send(node.server, node.shared)", "has no server"),
        ("node.record(loss=[1])", "takes numbers"),
        ("node.shared += 1", "read-only"),
        ("await node.receive()", "deadlocked: 0 waits"),
        ("await asyncio.gather(*[Ring(node).exchange(node.shared, offset=1)])", "'offset' is taken"),
        ("while True: await node.train(options.training)", "give the scenario a `duration`"),
        ("while True: await node.send(1 - node.index, number=1)", "give the scenario a `duration`"),
        ("while True: await asyncio.sleep(0)", "without letting simulated time pass"),
    ],
)
def test_a_mistake_is_named(protocol, body, why):
    with pytest.raises(RunError, match=why):
        Toy(protocol(f"async def mine(node, options: JointOptions):\n    {body}"), clients=2).run()


def test_a_deadlock_is_found_also_under_a_duration(protocol):
    with pytest.raises(RunError, match="deadlocked"):
        Toy(protocol("async def mine(node, options):\n    await node.receive()"), duration="1 h").run()


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_protocol_runs_to_a_time_budget(name):
    run = Toy(name, rounds=None, duration="30 s").run().record
    assert (run.stopped, run.simulated_seconds, run.planned_rounds) == (None, 30, None)
    assert run.by_clock == (name in ("local", "fedbuff", "gossip"))
    assert 25 < run.history[-1].simulated_seconds <= 30 and run.history[-1].clients_scored == 5
    for node in run.nodes:
        assert node.compute_seconds + node.transfer_seconds + node.waiting_seconds == pytest.approx(30)


@pytest.mark.parametrize("name", ["fedavg", "fibfl++"])
def test_the_first_of_rounds_and_duration_to_end_counts(name):
    whole = Toy(name, rounds=10).run().record
    assert Toy(name, rounds=10, duration="1 h").run().record.history == whole.history
    budget = whole.history[3].simulated_seconds + 0.001
    assert Toy(name, rounds=10, duration=f"{budget} s").run().record.history == whole.history[:4]


def test_the_clock_evaluates_a_protocol_with_no_rounds():
    dead = [{"node": 4, "at": "11 s"}]
    toy = Toy(FEDASYNC, rounds=None, duration="20 s", evaluate_every="6 s", dropouts=dead).run()
    assert [(p.simulated_seconds, p.clients_scored) for p in toy.record.history] == [
        (6, 5),
        (12, 4),
        (18, 4),
        (20, 4),
    ]
    sent_by_6 = sum(time < 5.9 for time, *_ in toy.frames)
    assert toy.record.history[0].messages == pytest.approx(sent_by_6, abs=2)
    assert toy.record.accuracy == pytest.approx(toy.nodes[-1].shared.mean())


@pytest.mark.parametrize("codec", ["float32", "top-k"])
def test_an_asynchronous_run_is_estimated_stored_and_swept(codec, tmp_path):
    scenario = {
        "clients": 3,
        "duration": "2 s",
        "model": {"hidden": 8},
        "protocols": ["fedavg", {"name": FEDASYNC, "codec": codec}],
        "churn": {"online": "1 s", "offline": "0.2 s"},
    }
    trained = firma_net.simulate(scenario, workers=0, out=tmp_path / "run")
    assert firma_net.load(tmp_path / "run") == trained
    for run, estimated in zip(trained.runs, firma_net.estimate(scenario).runs, strict=True):
        assert estimated.with_scores_of(run) == run
    assert firma_net.sweep(scenario, seeds=1, workers=0).runs == trained.runs
    assert trained.verdict("simulated_seconds").standing == "out of time"


@pytest.mark.parametrize(
    ("scenario", "why"),
    [
        ({"evaluate_every": "1 s"}, "without a `duration`"),
        ({"duration": "1 s", "evaluate_every": "2 s"}, "from 1 to"),
    ],
)
def test_an_interval_must_fit_the_duration(scenario, why):
    with pytest.raises(InputError, match=why):
        load_scenario(scenario)
