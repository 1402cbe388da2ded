"""Who is scored, who stands still, and what the server computes on: alike on every topology."""

import numpy as np
import pytest
from harness import Toy, done

import firma_net
from firma_net.errors import InputError
from firma_net.learning.trainer import Trained
from firma_net.results.score_kinds import Scores
from firma_net.scenario.draft import load_scenario

TOPOLOGIES = ["fedavg", "fedrep", "rdfl", "fibfl++", "fibfl-lean"]
EVEN = {"partition": "iid"}


def scored(run):
    return [int(client.node) for client in run.scored_clients]


@pytest.mark.parametrize("protocol", [*TOPOLOGIES, "local"])
@pytest.mark.parametrize("at", ["0 s", "4 s"])
def test_an_absent_client_is_left_out_of_the_mean(protocol, at):
    run = Toy(protocol, rounds=6, data=EVEN, dropouts=[{"node": 2, "at": at}]).run().record
    assert scored(run) == [0, 1, 3, 4] == [int(c.node) for c in run.clients if c.pooled_accuracy is not None]
    assert run.summary()["clients_scored"] == 4
    assert run.history[0].clients_scored == (4 if at == "0 s" else 5)
    assert run.accuracy == pytest.approx(np.mean([client.accuracy for client in run.scored_clients]))


@pytest.mark.parametrize("protocol", TOPOLOGIES)
def test_a_client_that_is_cut_off_is_absent_and_one_that_only_paused_is_not(protocol):
    assert scored(Toy(protocol, cuts=[{"groups": [[3]], "at": "2 s"}]).run().record) == [0, 1, 2, 4]
    paused = Toy(protocol, dropouts=[{"node": 3, "at": "2 s", "duration": "4 s"}]).run().record
    assert {round.clients_scored for round in paused.history} == {5}


def test_a_client_that_was_never_chosen_is_not_scored():
    toy = Toy({"name": "fedrep", "fraction": "10%"}, clients=20, rounds=3).run()
    assert scored(toy.record) == sorted({client for client, *_ in toy.trainer.trainings})
    assert toy.record.history[0].clients_scored == 2


@pytest.mark.parametrize("protocol", ["fedavg", "rdfl", "fibfl++"])
@pytest.mark.parametrize(("clients", "seconds"), [(2, 30), (5, 40), (40, 25)])
def test_a_client_that_is_cut_off_stands_still_and_rejoins(protocol, clients, seconds):
    cut = {"groups": [[0]], "at": "3 s", "duration": f"{seconds} s"}
    entry = {"name": protocol, "passes": 2, "warm_up": 0} if protocol == "fibfl++" else protocol
    rounds = 40 if clients < 40 else 150
    toy = Toy(entry, clients=clients, rounds=rounds, data=EVEN, cuts=[cut]).run()
    sent = [(time, message.round) for time, source, _, _, message in toy.frames if source == 0]
    before = max((round for time, round in sent if time < 3), default=1)
    joined = min(round for round in toy.trainer.rounds_of(0) if round > before + 1)
    others = max(
        message.round for time, *_, message in toy.frames if time < 3 + seconds or message.round == 1
    )
    assert joined >= others  # it used up no rounds, and did not make the others wait for it
    assert toy.record.history[-1].participants == toy.record.history[-1].clients_scored == clients
    assert toy.record.empty_rounds == 0


@pytest.mark.parametrize("protocol", ["fedavg", {"name": "fedavg", "fraction": "40%"}, "rdfl"], ids=str)
def test_while_everybody_is_cut_off_no_round_passes(protocol):
    cut = {"groups": [[client] for client in range(5)], "at": "1 s", "duration": "10 min"}
    run = Toy(protocol, cuts=[cut]).run().record
    assert (run.stopped, run.empty_rounds) == (None, 0)
    assert 601 < run.simulated_seconds < 620


def test_a_server_whose_chosen_clients_are_gone_turns_to_others():
    dead = [{"node": client, "at": "0 s"} for client in range(9)]
    run = Toy({"name": "fedavg", "fraction": "10%"}, clients=10, dropouts=dead).run().record
    assert [round.participants for round in run.history] == [1] * 4


@pytest.mark.parametrize("protocol", ["fedavg", "rdfl"])
@pytest.mark.parametrize("churn", [None, {"online": "20 s", "offline": "3 s"}])
def test_with_no_path_for_good_the_run_ends_and_says_why(protocol, churn):
    cut = {"groups": [[client] for client in range(5)], "at": "4 s"}
    run = Toy(protocol, rounds=20, cuts=[cut], churn=churn).run().record
    assert "cut off for good" in run.stopped
    assert len(run.history) <= 3 and run.simulated_seconds < 60


@pytest.mark.parametrize("protocol", ["fedavg", "rdfl"])
def test_a_deadline_ends_the_rounds_of_a_node_that_hears_nobody(protocol):
    cut = {"groups": [[client] for client in range(5)], "at": "0 s"}
    run = Toy({"name": protocol, "deadline": "20 s"}, cuts=[cut]).run().record
    assert (run.stopped, run.empty_rounds, run.simulated_seconds, run.accuracy) == (None, 4, 80, None)


@pytest.mark.parametrize("protocol", ["fedavg", "fibfl", "local"])
def test_a_client_whose_training_diverged_took_no_part(protocol):
    toy = Toy(protocol)
    toy.trainer.train = lambda client, weights, _, round, repeat: done(Trained(weights, diverged=round == 2))
    assert [round.participants for round in toy.run().record.history] == [5, 0, 5, 5]


def test_outputs_that_are_not_finite_are_a_divergence_and_no_accuracy():
    toy, fine = Toy("fibfl"), Scores({"accuracy": 0.5}, {"accuracy": 0.01})
    toy.trainer.evaluate = lambda clients, weights, **_: done(
        [Scores(diverged=True) if c == 3 else fine for c in clients]
    )
    summary = toy.run().record.summary()
    assert (summary["accuracy"], summary["pooled_accuracy"]) == (None, None)
    assert summary["divergences"] == [{"client": "3", "round": 1, "kind": "outputs"}]


def test_the_server_has_its_own_processor():
    def coding_seconds(compute):
        scenario = {"clients": 4, "rounds": 1, "protocols": [{"name": "fedavg", "codec": "int8"}]}
        sizes = {"model": {"parameters": 1e6}, "data": {"samples_per_client": 1}}
        return firma_net.estimate(scenario | sizes | {"compute": compute}).runs[0].nodes[-1].compute_seconds

    operations = 4 * 12 * 1e6
    assert (
        coding_seconds("iot")
        == coding_seconds({"server": "workstation"})
        == pytest.approx(operations / 500e9)
    )
    assert coding_seconds({"server": "iot"}) == pytest.approx(operations / 1e9)
    assert coding_seconds({"nodes": {"server": "2 GFLOP/s"}}) == pytest.approx(operations / 2e9)


def test_the_training_section_sets_what_an_entry_leaves_open():
    def settings(training):
        entries = [
            "fedavg",
            "fibfl",
            {"name": "rdfl", "learning_rate": 0.3},
            {"name": "local", "optimizer": "sgd"},
        ]
        scenario = load_scenario({"protocols": entries, "training": training})
        assert load_scenario(scenario.model_dump(mode="json")).model_dump() == scenario.model_dump()
        return [(options.optimizer, options.learning_rate) for options in scenario.protocols]

    (_, sgd), (_, adam), *_ = settings({})
    assert settings({"learning_rate": 0.07}) == [("sgd", 0.07), ("adam", 0.07), ("sgd", 0.3), ("sgd", 0.07)]
    assert settings({"optimizer": "adam"}) == [("adam", adam), ("adam", adam), ("adam", 0.3), ("sgd", sgd)]


@pytest.mark.parametrize(
    ("scenario", "why"),
    [
        ({"training": {"learning_rate": 1}, "protocols": [{"name": "rdfl", "learning_rate": 2}]}, "its own"),
        ({"model": {"factory": dict, "private": "head"}, "protocols": ["fedavg", "local"]}, "private head"),
    ],
)
def test_a_setting_that_no_protocol_uses_is_refused(scenario, why):
    with pytest.raises(InputError, match=f"would do nothing.*{why}"):
        load_scenario(scenario)
