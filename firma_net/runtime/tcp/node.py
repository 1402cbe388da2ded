"""One node's part in one protocol's run, on real sockets and in real seconds."""

import asyncio
import math

from firma_net.learning.trainer import Trainer, Weights
from firma_net.network.faults import Partition
from firma_net.results.events import CutChanged, Emit, NodeStopped
from firma_net.runtime.faults import FaultDriver
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import OUT_OF_TIME
from firma_net.runtime.node_runner import NodeFactory, NodeRunner, watch_task
from firma_net.runtime.tcp.host import TcpHost
from firma_net.runtime.tcp.manager import ConnectionManager
from firma_net.runtime.tcp.transport import TcpTransport
from firma_net.units import format_seconds
from firma_net.wire.frame import MAX_FRAME_BYTES


class TcpNode:
    def __init__(
        self,
        federation: Federation,
        number: int,
        trainer: Trainer,
        manager: ConnectionManager,
        emit: Emit,
        saved: Weights | None = None,
    ) -> None:
        """`number` counts the scenario's protocols. A node that resumes starts from `saved` weights."""
        options, index = federation.scenario.protocols[number], manager.node
        self._federation, self._manager, self._number, self._emit = federation, manager, number, emit
        factory = NodeFactory(federation, options, federation.split(options, trainer.first_weights()))
        self._config = config = factory.config
        clients, classes = config.clients, len(federation.shards.classes)
        self.peers = config.topology.peers(index, clients)
        # A protocol that does not declare its messages may add a ring to its star.
        others = [node for node in config.topology.nodes(clients) if node != index]
        allowed = self.peers if options.message_schema(clients, classes) else others
        # Room for four float32 copies of the model, a row of class counts for each client, and small extras.
        limit = min(16 * config.shared_size + 4 * clients * (classes + 2) + (1 << 20), MAX_FRAME_BYTES)
        self.transport = TcpTransport(
            manager, emit, federation.scenario.network.failure_timeout, limit, allowed
        )
        self.host = TcpHost(trainer, self.transport)
        self.runner = factory.make(index, self.host, self.transport, saved)
        manager.run = number

    def stop(self, reason: str | None) -> None:
        if not self.transport.outcome.done():
            self.transport.outcome.set_result(reason)

    async def run(self, epoch: float) -> None:
        """`epoch` is the run's start, by `time.monotonic`, which is also the event loop's clock."""
        transport, loop = self.transport, asyncio.get_running_loop()
        loop.set_task_factory(
            lambda loop, work, **options: watch_task(asyncio.Task(work, loop=loop, **options))
        )
        transport.open(epoch)
        faults = FaultDriver(self._federation.faults, loop, epoch)
        try:
            faults.follow_outages(self.runner, self._on_outage)
            faults.follow_cuts(self._set_cut)
            transport.spawn(self._keep_to_duration())
            transport.spawn(self._run_protocol())
            reason = await transport.outcome
        finally:
            faults.cancel()
            if not transport.finished:
                self._manager.abandoned.add(self._number)
            self._manager.run = self._number + 1
            await transport.close()
        self._emit(NodeStopped(transport.now(), transport.node, reason))

    async def _run_protocol(self) -> None:
        await asyncio.sleep(1e-6)  # an outage from the start comes first
        await self.runner.run()
        await self.transport.until(lambda: all(link.settled for link in self.transport.links.values()))
        self.stop(None)

    async def _keep_to_duration(self) -> None:
        times, joined = self._config.evaluation_times, self.transport.now()
        for number, time in enumerate(times, start=1):
            if time >= joined:
                await asyncio.sleep(time - self.transport.now())
                self.runner.evaluate_by_clock(number)
        if times:
            self.stop(OUT_OF_TIME)

    def _on_outage(self, runner: NodeRunner, seconds: float) -> None:
        if seconds == math.inf:
            who = "the server" if runner.node.is_server else "this node"
            self.stop(f"{who} went offline for good at {format_seconds(self.transport.now())}")

    def _set_cut(self, number: int, cut: Partition, active: bool) -> None:
        self._emit(CutChanged(self.transport.now(), self.transport.node, number, cut.description, active))
        self.transport.set_cut(cut, active)
