"""The whole path with torch: real shards, the paper's model in small, real frames."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from harness import Toy
from matrix_version import matrix_version, mixing_matrix

import firma_net
from firma_net.learning.trainer import Training
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.runtime.federation import prepare
from firma_net.runtime.lifecycle import run_protocol
from firma_net.scenario.draft import load_scenario
from firma_net.wire.frame import unpack

SMALL = {"clients": 4, "rounds": 6, "model": {"hidden": [24, 16]}, "data": {"partition": "label-skew"}}
FAULTS = {
    "network": {"uplink": "1 Mbit/s", "loss": "2%", "jitter": "3 ms", "failure_timeout": "300 ms"},
    "churn": {"online": "4 s", "offline": "500 ms"},
    "dropouts": [{"node": 1, "at": "300 ms", "duration": "700 ms"}],
}


@contextlib.contextmanager
def real_trainer(workers):
    scenario = load_scenario(SMALL)
    shards = prepare(scenario, training=True).shards
    with workers.trainer(shards, scenario.model, scenario.training, scenario.seed) as trainer:
        yield trainer


class Spy:
    """A real trainer that remembers every head, and what it last scored."""

    def __init__(self, trainer):
        self.trainer, self.heads, self.scored = trainer, [], {}
        self.first_weights, self.forget = trainer.first_weights, trainer.forget

    def train(self, *job):
        future = self.trainer.train(*job)
        self.heads.append(future.result().weights.private)
        return future

    def evaluate(self, clients, weights, **how):
        self.scored |= dict.fromkeys(clients, weights)
        return self.trainer.evaluate(clients, weights, **how)


def run_one(workers, protocol, **changes):
    scenario = load_scenario(SMALL | {"protocols": [protocol]} | changes)
    return run_protocol(prepare(scenario, training=workers is not None), scenario.protocols[0], workers)


@pytest.mark.parametrize("name", ["local", "fedavg", "fedrep", "rdfl", "fibfl", "fibfl+", "fibfl++"])
def test_the_actors_weights_equal_the_matrix_versions(workers, name):
    # SGD, since Adam turns a last-bit difference in a tiny gradient into a whole step.
    with real_trainer(workers) as trainer:
        toy = Toy({"name": name, "optimizer": "sgd"}, trainer=Spy(trainer), **SMALL).run()
    options, federation = toy.options, toy.federation
    with real_trainer(workers) as trainer:

        def train(client, round, warming_up, model):
            phases = (options.warm_up_training if warming_up else options.training).phases
            trained = trainer.train(
                client, federation.split(options, model), Training(phases, True), round
            ).result()
            return np.concatenate([trained.weights.shared, trained.weights.private]), trained.accuracy

        counts = [federation.shards.class_counts(client) for client in range(4)]
        expected = matrix_version(
            name, counts, 6, trainer.first_weights(), options.shared_size(federation.profile), train
        )
    np.testing.assert_allclose(toy.weights(), expected, atol=1e-3)  # rounding can flip a ReLU


@pytest.mark.parametrize("name", ["fibfl", "fibfl+", "fibfl++", "fibfl-lean", "fedrep"])
@pytest.mark.parametrize("faults", [{}, FAULTS])
def test_no_frame_holds_a_head_and_no_ring_has_a_server(workers, name, faults):
    with real_trainer(workers) as trainer:
        toy = Toy({"name": name, "codec": "float32"}, trainer=Spy(trainer), **SMALL, **faults).run()
    heads = np.unique(np.concatenate(toy.trainer.heads))
    assert toy.frames and len(heads) > 1000
    for _, source, target, frame, _ in toy.frames:
        assert name == "fedrep" or max(source, target) < 4
        values = np.frombuffer(frame, np.float32, len(frame) // 4)
        assert not (np.isin(values[:-1], heads) & np.isin(values[1:], heads)).any()  # one can match by chance
        floats = [
            field for field in unpack(frame).fields.values() if getattr(field, "dtype", 0) == np.float32
        ]
        assert sum(field.size for field in floats) <= toy.federation.profile.extractor_size
    assert name != "fibfl++" or {"histograms", "chunk", "weights"} <= {m.kind for *_, m in toy.frames}


@pytest.mark.parametrize(
    "options", [{}, {"codec": "int8", "deadline": "400 ms"}, {"codec": "top-k"}], ids=str
)
@pytest.mark.parametrize("name", BUILT_IN)
def test_estimate_gives_exactly_the_time_and_bytes_of_simulate(workers, name, options):
    if name == "gossip":  # it takes no deadline
        options = {key: value for key, value in options.items() if key != "deadline"}
    trained, estimated = (run_one(who, {"name": name, **options}, **FAULTS) for who in (workers, None))
    assert estimated.history[-1].accuracy is None
    assert estimated.with_scores_of(trained) == trained


def test_full_retention_is_training_alone(workers):
    alone = run_one(workers, {"name": "local", "optimizer": "sgd"})
    ring = run_one(workers, {"name": "rdfl", "retention": 1})
    assert [r.accuracy for r in ring.history] == [r.accuracy for r in alone.history]


@pytest.mark.parametrize("name", ["fedavg", "fibfl++", "fibfl-lean"])
def test_a_client_that_diverges_infects_nobody_and_is_named(workers, name, tmp_path):
    rng = np.random.default_rng(0)
    y, owner = rng.integers(2, size=400), np.arange(400) % 4
    x = (rng.normal(size=(400, 6)) + 3 * y[:, None]).astype(np.float32)
    poisoned = np.where(owner[:, None] == 2, np.float32(3e38), x)
    arrays = {"x_test": x, "y_train": y, "y_test": y, "client_train": owner, "client_test": owner}
    np.savez(tmp_path / "d.npz", x_train=poisoned, **arrays)
    run = run_one(
        workers, {"name": name, "learning_rate": 0.02, "epochs": 6}, data={"source": tmp_path / "d.npz"}
    )
    assert run.summary()["divergences"][0] == {"client": "2", "round": 1, "kind": "training"}
    assert {divergence.client for divergence in run.divergences} == {"2"}
    assert min(run.nodes[client].accuracy for client in (0, 1, 3)) > 0.95


def test_runs_are_the_same_for_any_hash_seed_worker_count_or_order(tmp_path):
    protocols = ["fedavg", "fibfl++", "fibfl-lean", "local"]
    here = firma_net.simulate(SMALL | FAULTS | {"protocols": protocols}, workers=0, out=tmp_path / "first")
    command = [
        sys.executable,
        "-m",
        "firma_net",
        "simulate",
        "first/scenario.yaml",
        "--json",
        "--workers",
        "2",
    ]
    command += ["--set", f"protocols={protocols[::-1]}"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    there = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert json.loads(there.stdout)["runs"][::-1] == here.summary()["runs"]


async def test_it_runs_under_a_running_event_loop_as_in_a_notebook():
    assert firma_net.estimate({"rounds": 2}).to_pandas()["rounds"].tolist() == [2, 2, 2]


def test_ring_protocols_reach_the_accuracy_of_the_papers_code_on_its_shards(workers, shared):
    two_phase = {"head_epochs": 1, "extractor_epochs": 20}
    data = {"source": shared / "reference/digits-label-skew.npz"}
    for protocol, theirs in (
        ({"name": "rdfl", "epochs": 5}, 0.964),
        ({"name": "fibfl++", **two_phase}, 0.965),
    ):
        run = run_one(
            workers, protocol, data=data, clients=5, rounds=10, model={}, training={"learning_rate": 0.01}
        )
        assert run.history[-1].accuracy > theirs - 0.03  # one seed; benchmarks/ takes the mean of five


def test_batch_norm_statistics_are_mixed_and_counted_in_bytes(workers):
    from torch import nn

    def make(features, classes):
        return nn.Sequential(nn.Linear(features, 8), nn.BatchNorm1d(8), nn.Linear(8, classes))

    scenario = load_scenario(SMALL | {"rounds": 1, "model": {"factory": make}, "protocols": ["fibfl"]})
    federation = prepare(scenario, training=True)
    with workers.trainer(federation.shards, scenario.model, scenario.training, 0) as trainer:
        toy = Toy("fibfl", trainer=Spy(trainer), **SMALL | {"rounds": 1, "model": {"factory": make}}).run()
    sent = {source: unpack(frame)["weights"] for _, source, _, frame, _ in toy.frames}
    assert len(sent[0]) == 64 * 8 + 8 + 4 * 8  # the linear layer; scale, shift, mean and variance
    assert len({weights[-16:].tobytes() for weights in sent.values()}) == 4
    expected = mixing_matrix(range(4), 0.5) @ np.array([sent[client] for client in range(4)])
    np.testing.assert_allclose(toy.weights(), expected, atol=1e-6)


def test_a_client_that_rejoins_still_has_its_optimisers_state(workers):
    away = {
        "dropouts": [{"node": 1, "at": "200 ms", "duration": "400 ms"}],
        "network": {"failure_timeout": "50 ms"},
    }
    with real_trainer(workers) as trainer:
        toy = Toy("fibfl", trainer=Spy(trainer), **SMALL | away | {"rounds": 40}).run()
        steps = trainer.export_state(1)["extractor.steps"][0]
    client = toy.record.nodes[1]
    assert 10 < client.rounds_trained < 40
    assert steps == client.rounds_trained * 2 * -(-client.train_samples // 64)
