"""One node's part in one protocol's run, on real sockets and in real seconds."""

import asyncio
import math
import time

from firma_net.actors.validator import MessageValidator
from firma_net.learning.trainer import Trainer, Weights
from firma_net.network.faults import Partition
from firma_net.protocols.options import Options
from firma_net.runtime.federation import Federation
from firma_net.runtime.node_runner import act, watch_task
from firma_net.runtime.tcp.host import RealHost
from firma_net.runtime.tcp.manager import ConnectionManager
from firma_net.runtime.tcp.transport import Report, TcpTransport
from firma_net.units import format_seconds


def peers_of(federation: Federation, options: Options, node: int) -> list[int]:
    """Those with whom a node may speak. A star's clients have only the server."""
    server = federation.scenario.clients
    if options.topology == "star" and node != server:
        return [server]
    return [] if options.topology == "none" else [peer for peer in range(server) if peer != node]


class NodePart:
    def __init__(
        self, federation: Federation, number: int, trainer: Trainer, manager: ConnectionManager, report: Report,
        saved: Weights | None = None,
    ) -> None:  # fmt: skip
        """`number` counts the scenario's protocols. A node that resumes starts from `saved` weights."""
        scenario, index = federation.scenario, manager.node
        self._federation, self._options, self._report = federation, scenario.protocols[number], report
        self._manager, self._number = manager, number
        self.peers = peers_of(federation, self._options, index)
        validator, timeout = MessageValidator(federation, self._options), scenario.network.failure_timeout
        self.transport = TcpTransport(manager, self.peers, validator, report, timeout)
        host = RealHost(index, index < scenario.clients, trainer, self.transport)
        first = federation.cut(self._options, trainer.first_weights())
        # Codecs count from the first weights, whatever the node holds now.
        start = Weights(first.shared, (saved or first).private)
        self.node = federation.node(index, self._options, start, host, self.transport)
        self.node.shared = (saved or first).shared
        manager.run = number

    def stop(self, reason: str | None) -> None:
        if not self.transport.outcome.done():
            self.transport.outcome.set_result(reason)

    async def play(self, epoch: float) -> str | None:
        """Returns why the node stopped early, if it did. `epoch` is the run's start, by `time.monotonic`."""
        transport = self.transport
        loop = asyncio.get_running_loop()
        loop.set_task_factory(
            lambda loop, work, **options: watch_task(asyncio.Task(work, loop=loop, **options))
        )
        transport.open(epoch)
        try:
            transport.spawn(self._keep_outages())
            for number, cut in enumerate(self._federation.faults.cuts):
                transport.spawn(self._keep_cut(number, cut))
            transport.spawn(self._act())
            return await transport.outcome
        finally:
            if not transport.finished:
                self._manager.abandoned.add(self._number)
            self._manager.run = self._number + 1
            await transport.close()

    async def _act(self) -> None:
        await act(self.node, self._federation.names[self.node.index], self._options)
        await self.transport.until(lambda: all(link.settled for link in self.transport.links.values()))
        self.stop(None)

    async def _sleep_until(self, seconds: float) -> None:
        if (left := self.transport.epoch + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def _keep_outages(self) -> None:
        transport, joined = self.transport, self.transport.now()
        for start, end in self._federation.faults.outages(self.node.index):
            if end <= joined:
                continue
            await self._sleep_until(start)
            transport.go_offline()
            self._report("offline", True)
            self._report("away", end - start)
            if end == math.inf:
                who = "the server" if self.node.is_server else "this node"
                self.stop(f"{who} went offline for good at {format_seconds(start)}")
                return
            await self._sleep_until(end)
            self._report("away", 0)
            self._report("offline", False)
            transport.come_back(end - start)
            await asyncio.sleep(0)

    async def _keep_cut(self, number: int, cut: Partition) -> None:
        for seconds, active in ((cut.start, True), (cut.end, False)):
            if seconds < math.inf:
                await self._sleep_until(seconds)
                self._report("cut", number, cut.description, active)
                self.transport.set_cut(cut, active)
