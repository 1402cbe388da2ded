"""Runs the real actors, transport and network on a model of a few numbers, whose training is a formula."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np

from firma_net.learning.trainer import ModelProfile, Trained, Weights
from firma_net.results.score_kinds import Scores
from firma_net.runtime.federation import prepare
from firma_net.runtime.monitor import RunMonitor
from firma_net.runtime.sim.simulation import Simulation
from firma_net.scenario.draft import load_scenario

EXTRACTOR, HEAD = 24, 4
SECONDS_AN_EPOCH = 0.25  # for a hundred samples, at the default speed


def done(value):
    future = Future()
    future.set_result(value)
    return future


def toy_step(client, round, model):
    """Halfway to a point of the client's own in [0, 1], so that weights never leave that range."""
    goal = np.random.default_rng([client, round]).random(len(model), np.float32)
    return (model + goal) / 2


def toy_accuracy(client, round):
    return float(np.random.default_rng([round, client, 1]).random())


@dataclass
class ToyTrainer:
    trainings: list = field(default_factory=list)  # (client, round, weights given, weights returned)
    scored: dict = field(default_factory=dict)  # each client's last scored weights

    def first_weights(self):
        return np.linspace(0, 1, EXTRACTOR + HEAD, dtype=np.float32)

    def train(self, client, weights, training, round, repeat=0):
        model = toy_step(client, round, np.concatenate([weights.shared, weights.private]))
        trained = Weights(*np.split(model, [len(weights.shared)]))
        self.trainings.append((client, round, weights, trained))
        return done(Trained(trained, toy_accuracy(client, round)))

    def evaluate(self, clients, weights, *, tuning=None, pooled=False):
        self.scored |= dict.fromkeys(clients, weights)
        scores = Scores({"accuracy": float(weights.shared.mean())}, {"accuracy": 0.01})
        return done([scores] * len(clients))

    def forget(self, client, part):
        pass

    def rounds_of(self, client):
        return [round for who, round, *_ in self.trainings if who == client]


class Toy:
    """One protocol's run. `frames` holds (time, source, target, frame, message) of all that was sent."""

    def __init__(self, protocol, *, trainer=None, **scenario):
        data = {"partition": {"kind": "dirichlet", "alpha": 5}}
        self.scenario = load_scenario(
            {"clients": 5, "rounds": 4, "data": data, "protocols": [protocol]} | scenario
        )
        self.options = self.scenario.protocols[0]
        self.federation = replace(prepare(self.scenario, training=False), training=True)
        if trainer is None:
            step = SECONDS_AN_EPOCH * 10e9 / 100
            sizes = ModelProfile(
                EXTRACTOR, HEAD, step / 3, dict.fromkeys(("head", "extractor", "whole"), step)
            )
            self.federation = replace(self.federation, profile=sizes)
        self.trainer = trainer or ToyTrainer()
        self.monitor = RunMonitor(self.federation, self.options, self.trainer)
        self.recorder, self.simulation = self.monitor.recorder, Simulation(self.monitor, self.trainer)
        self.nodes, self.frames = [runner.node for runner in self.simulation.runners], []
        for transport in self.simulation.network.transports:
            transport.send = self._tapped(transport, transport.send)

    def _tapped(self, transport, send):
        def tap(peer, frame, message):
            self.frames.append((transport.network.clock.now, transport.node, peer, frame, message))
            send(peer, frame, message)

        return tap

    def run(self):
        self.record = self.monitor.finish(self.simulation.run(threading.Event()))
        return self

    def weights(self, clients=None):
        return np.array([self.trainer.scored[c].shared for c in clients or range(self.scenario.clients)])


def scores_of(accuracy):
    return {} if accuracy is None else {"accuracy": accuracy}
