"""Whole federations on real sockets in one process, for tests that need not pay for one process a node."""

import asyncio
import contextlib
import socket
import time
from pathlib import Path

from firma_net.results.events import NodeDied
from firma_net.runtime.federation import prepare
from firma_net.runtime.monitor import RunMonitor
from firma_net.runtime.tcp.keys import Credentials, make_keys
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.runtime.tcp.node import TcpNode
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
        federation = self.federation
        with federation.trainer(self.workers) as trainer:
            monitor = RunMonitor(federation, self.options, trainer)
            managers = {node: self.manager(node) for node in self.present}
            self.parts = [
                TcpNode(federation, 0, trainer, manager, monitor.emit) for manager in managers.values()
            ]
            for node in self.addresses.keys() - managers.keys():
                monitor.emit(NodeDied(0.0, node))
            serving = [asyncio.create_task(managers[node].serve(self.listeners[node])) for node in managers]
            try:
                async with asyncio.timeout(PATIENCE):
                    epoch = time.monotonic()
                    await asyncio.gather(*(part.run(epoch) for part in self.parts))
            finally:
                await cancel_all(serving)
                for listener in self.listeners:
                    listener.close()
            return monitor.finish(self.parts[-1].transport.outcome.result())
