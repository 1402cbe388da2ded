"""Acts out a scenario's outages and cuts on an event loop's clock, simulated or real."""

import asyncio
import math
from collections.abc import Callable, Iterator

from firma_net.network.faults import Faults, Partition
from firma_net.runtime.node_runner import NodeRunner

Outages = Iterator[tuple[float, float]]


class FaultDriver:
    def __init__(self, faults: Faults, loop: asyncio.AbstractEventLoop, epoch: float = 0.0) -> None:
        """`epoch` is the run's start on the loop's clock. A site may join later than that."""
        self._faults, self._loop, self._epoch = faults, loop, epoch
        self._joined = loop.time() - epoch
        self._timers: dict[object, asyncio.TimerHandle] = {}
        self.starts_outages = True

    def follow_outages(self, runner: NodeRunner, on_outage: Callable[[NodeRunner, float], None]) -> None:
        """`on_outage` is told of each one that has begun, and how long it lasts."""
        outages = self._faults.outages(runner.node.index)

        def await_next() -> None:
            if outage := next(((start, end) for start, end in outages if end > self._joined), None):
                self._timers[runner] = self._loop.call_at(self._epoch + outage[0], begin, *outage)

        def begin(start: float, end: float) -> None:
            if self.starts_outages:
                runner.go_offline(end - start)
                if end < math.inf:
                    self._timers[runner] = self._loop.call_later(
                        end - max(start, self._joined), finish, end - start
                    )
                on_outage(runner, end - start)

        def finish(seconds: float) -> None:
            runner.come_back(seconds)
            await_next()

        await_next()

    def follow_cuts(self, set_cut: Callable[[int, Partition, bool], None]) -> None:
        for number, cut in enumerate(self._faults.cuts):
            for time, active in ((cut.start, True), (cut.end, False)):
                if time < math.inf:
                    self._timers[number, active] = self._loop.call_at(
                        self._epoch + time, set_cut, number, cut, active
                    )

    def cancel(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
