"""Whole federations on real sockets in one process, for tests that need not pay for one process a node."""

import asyncio
import contextlib
import socket
import time
from functools import partial
from pathlib import Path

from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.federation import prepare
from firma_net.runtime.tcp.keys import Credentials, make_keys
from firma_net.runtime.tcp.ledger import JudgingLedger
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.runtime.tcp.node import NodePart
from firma_net.runtime.tcp.peers import LOOPBACK, Address
from firma_net.scenario.draft import load_scenario

SMALL = {
    "clients": 4,
    "rounds": 3,
    "data": {"source": "digits", "samples": 300, "partition": "label-skew"},
    "model": {"hidden": [16, 8]},
}
TERMS = {"seed": "0"}
PATIENCE = 60  # after which a test that hangs fails


def paced(function):
    """A protocol of `paced.py`, whose rounds last long enough for a fault to strike in the middle."""
    return f"{Path(__file__).with_name('paced.py')}:{function}"


def small(**changes):
    return load_scenario(SMALL | changes)


def scores(run):
    """All that must be the same on every network."""
    rounds = [(r.accuracy, r.worst_accuracy, r.messages, r.message_bytes, r.phase) for r in run.history]
    return rounds, [(n.node, n.accuracy, n.pooled_accuracy, n.rounds_trained) for n in run.nodes], run.stopped


def free_ports(count):
    """Below the range from which the system gives ports to callers, so that none is taken meanwhile."""
    ports, port = [], 10_000 + time.monotonic_ns() // 1000 % 20_000
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server((LOOPBACK, port := port + 1)):
            ports.append(port)
    return ports


class Sockets:
    """The first protocol of a scenario, with every node but the `absent` ones on this loop."""

    def __init__(self, scenario, workers, keys, absent=()):
        self.federation, self.options = prepare(scenario, training=True), scenario.protocols[0]
        self.workers, self.keys, self.notices, self.parts = workers, keys, [], []
        self.names = self.federation.members(self.options)
        make_keys(keys, self.names)
        self.listeners = [Address(LOOPBACK, 0).listen() for _ in self.names]
        self.addresses = {n: Address(*listener.getsockname()) for n, listener in enumerate(self.listeners)}
        self.present = [node for node in self.addresses if node not in absent]
        for node in absent:
            self.listeners[node].close()

    def manager(self, node):
        credentials = Credentials.load(self.keys, self.names[node])
        return ConnectionManager(node, self.names, self.addresses, credentials, TERMS, self.notices.append)

    async def play(self):
        federation, options, scenario = self.federation, self.options, self.federation.scenario
        with self.workers.trainer(
            federation.shards, scenario.model, scenario.training, scenario.seed
        ) as trainer:
            first, recorder = (
                federation.cut(options, trainer.first_weights()),
                federation.recorder(options, None),
            )
            evaluator = Evaluator(trainer, first, scenario.clients, options.tuning)
            ledger, boards = (
                JudgingLedger(recorder, evaluator, federation),
                {n: self.manager(n) for n in self.present},
            )

            def report(node, *event):
                ledger.enter(node, time.monotonic() - epoch, *event)

            self.parts = [NodePart(federation, 0, trainer, boards[n], partial(report, n)) for n in boards]
            epoch = time.monotonic()
            for node in self.addresses.keys() - boards.keys():
                report(node, "died")
            serving = [asyncio.create_task(boards[node].serve(self.listeners[node])) for node in boards]
            try:
                async with asyncio.timeout(PATIENCE):
                    await asyncio.gather(*(part.play(epoch) for part in self.parts))
            finally:
                await cancel_all(serving)
                for listener in self.listeners:
                    listener.close()
            recorder.tracker.collect(wait=True)
            recorder.pooled_accuracies = evaluator.pooled_accuracies(recorder.tracker.accuracies)
        return recorder.finish(None if recorder.tracker.complete else "partial")
