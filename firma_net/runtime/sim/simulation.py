"""Runs all nodes of one protocol on the simulated clock and network."""

import asyncio
import gc
import math
import threading
from collections.abc import Callable

from firma_net.errors import RunError, users_traceback
from firma_net.learning.trainer import Trainer
from firma_net.network.clock import Clock
from firma_net.network.faults import Partition
from firma_net.network.model import Network
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.events import CutChanged
from firma_net.runtime.faults import FaultDriver
from firma_net.runtime.monitor import INTERRUPTED, NO_PATH, OUT_OF_TIME, RunMonitor
from firma_net.runtime.node_runner import NodeFactory, NodeRunner
from firma_net.runtime.shape_trainer import ShapeOnlyTrainer
from firma_net.runtime.sim.host import SimHost
from firma_net.runtime.sim.loop import SimulatedLoop
from firma_net.runtime.sim.transport import SimNetwork
from firma_net.units import format_seconds

GC_THRESHOLD = 200_000  # messages under way form no cycles, and scanning them slows an estimate by a tenth
MAX_OUTAGES_A_ROUND = 20_000  # times √nodes. Churn never ends, so the clock alone cannot show a deadlock


def simulate_nodes(
    monitor: RunMonitor, trainer: Trainer, stop: threading.Event, on_start: Callable[[], None]
) -> str | None:
    """The simulator as a `Backend`."""
    thresholds = gc.get_threshold()
    if isinstance(trainer, ShapeOnlyTrainer):
        gc.set_threshold(max(GC_THRESHOLD, thresholds[0]))
    try:
        on_start()
        return Simulation(monitor, trainer).run(stop)
    finally:
        gc.set_threshold(*thresholds)


class Simulation:
    def __init__(self, monitor: RunMonitor, trainer: Trainer) -> None:
        federation, recorder = monitor.federation, monitor.recorder
        scenario, names = federation.scenario, federation.names
        self._monitor, self._options = monitor, monitor.options
        self._clock = clock = Clock()
        self._loop = SimulatedLoop(clock, len(names))  # type: ignore[abstract]  # it has no sockets
        self._faults = FaultDriver(federation.faults, self._loop)
        model = Network(clock, scenario.network, names, scenario.seed)
        self.network = SimNetwork(clock, model, recorder, scenario.network.failure_timeout)
        factory = NodeFactory(federation, monitor.options, monitor.first_weights)
        speeds = scenario.compute.speeds(names, scenario.seed)
        samples = [*map(len, federation.shards.train.rows), 0]
        self.runners: list[NodeRunner] = []
        for node, transport in enumerate(self.network.transports):
            host = SimHost(
                node,
                speed=speeds[node],
                samples=samples[node],
                profile=federation.profile,
                trainer=trainer,
                clock=clock,
                emit=monitor.emit,
            )
            self.runners.append(factory.make(node, host, transport))
        self._tasks: list[asyncio.Task[None]] = []
        self._running = len(self.runners)
        self._outages_this_round = (0, 0)  # the round, and how many
        self._over = False
        self._reason: str | None = None
        self._error: BaseException | None = None
        self._deadlock: str | None = None

    def run(self, stop: threading.Event) -> str | None:
        recorder, is_past_share = self._monitor.recorder, self._monitor.is_past_share
        stopping = stop.is_set if self._monitor.share == 1 else lambda: stop.is_set() or is_past_share()
        for runner in self.runners:
            self._faults.follow_outages(runner, self._on_outage)
        self._faults.follow_cuts(self._set_cut)
        self._await_evaluation(1, self._monitor.config.evaluation_times)
        for runner in self.runners:
            self._tasks.append(self._loop.create_task(runner.run()))
            self._tasks[-1].add_done_callback(self._task_ended)
        try:
            if not self._loop.run_until(lambda: recorder.tracker.complete or self._over or stopping()):
                self._explain_standstill()
            elif self._monitor.awaits_downloads and not (self._reason or self._error or stopping()):
                self._finish_downloads()
        except Exception as error:
            if isinstance(error, OSError | RunError) or self._options.name in BUILT_IN:
                raise
            raise RunError(
                f"{self._options.label} failed in a callback:\n{users_traceback(error)}"
            ) from error
        finally:
            self._end(INTERRUPTED if stopping() else None)
            self._wind_up()
        if self._error:
            raise self._error
        if self._deadlock:
            raise RunError(f"{self._options.label} is deadlocked: {self._deadlock}")
        return self._reason

    def _finish_downloads(self) -> None:
        """The server has finished. What it sent last still reaches the clients, who may pass it on."""
        clock, end = self._clock, self._monitor.config.duration or math.inf
        senders = [r.node.index for r in self.runners if r.node.is_server or r.rounds.iterating]
        while clock.peek() <= end and (busy := self.network.downloads(senders)):
            for half in busy:
                while half.moves_direct_message and clock.peek() <= end:
                    clock.step()
                    self._loop.run_until(lambda: True)

    def _wind_up(self) -> None:
        self.network.abort()
        for task in sorted(asyncio.all_tasks(self._loop), key=hash):  # the protocols' own tasks too
            task.cancel()
        self._loop.run_until(lambda: True)

    def _end(self, reason: str | None) -> None:
        if not self._over:
            self._over, self._reason = True, reason

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._running -= 1
        if task.cancelled():
            return
        self._error = self._error or task.exception()
        server_is_done = task is self._tasks[-1] and self.runners[-1].node.is_server
        if self._error or server_is_done or not self._running:
            self._end(None)

    def _await_evaluation(self, number: int, times: list[float]) -> None:
        """One timer serves all nodes, so that an otherwise empty queue still shows a standstill."""

        def evaluate() -> None:
            if self._clock.peek() == math.inf:
                self._explain_standstill()
                return
            for runner in self.runners:
                runner.evaluate_by_clock(number)
            self._await_evaluation(number + 1, times)

        if number <= len(times):
            self._loop.call_at(times[number - 1], evaluate)
        elif times:
            self._end(OUT_OF_TIME)

    def _explain_standstill(self) -> None:
        """Nothing is left to happen, either through the scenario's faults or through the protocol's own."""
        self._deadlock = self._who_waits()
        self._end(NO_PATH)

    def _who_waits(self) -> str:
        """Empty if faults explain the wait: a node has lost all its peers, or a star its server."""
        unfinished = (runner for runner in self.runners if not self._tasks[runner.node.index].done())
        stuck = [runner for runner in unfinished if runner.mailbox.online]
        if any(r.rounds.isolated for r in stuck) or all(r.node.context.is_star_client for r in stuck):
            return ""

        def wait(runner: NodeRunner) -> str:
            peers = ", ".join(self.runners[peer].name for peer in runner.mailbox.awaited()[:5])
            when = f" in round {runner.node.round}" if runner.node.round else ""
            return f"{runner.name} waits{when} for {peers or 'a message or a task'}"

        stuck.sort(key=lambda runner: not runner.node.is_server)
        return "; ".join(map(wait, stuck[:5])) + (f"; and {len(stuck) - 5} more" if len(stuck) > 5 else "")

    def _set_cut(self, number: int, cut: Partition, active: bool) -> None:
        self._monitor.emit(CutChanged(self._clock.now, 0, number, cut.description, active))
        self.network.set_cut(cut, active)
        if cut.end == math.inf:
            self._check_connected()

    def _on_outage(self, runner: NodeRunner, seconds: float) -> None:
        if seconds == math.inf and runner.node.is_server:
            self._end(f"the server went offline for good at {format_seconds(self._clock.now)}")
        elif seconds == math.inf:
            self._check_connected()
        self._guard_against_endless_round()

    def _check_connected(self) -> None:
        """With no path left for good, churn must end too, or the nodes would stand still for ever."""
        if not self._options.deadline and self._monitor.presence.disconnected_for_good:
            self._faults.starts_outages = False

    def _guard_against_endless_round(self) -> None:
        round, (last_round, count) = self._monitor.recorder.tracker.rounds_over + 1, self._outages_this_round
        self._outages_this_round = round, count + 1 if round == last_round else 1
        if count > MAX_OUTAGES_A_ROUND * math.sqrt(len(self.runners)):
            self._end(reason := f"round {round} did not end in the time of {count:,} outages")
            if self._options.name not in BUILT_IN and (waits := self._who_waits()):
                self._deadlock = f"{reason}; {waits}"
