"""One protocol's run on the simulated network."""

import asyncio
import contextlib
import gc
import math
import threading
from collections.abc import Iterator
from functools import partial

from firma_net.actors.node import Node
from firma_net.errors import RunError, users_traceback
from firma_net.learning.trainer import Trainer
from firma_net.learning.workers import Workers
from firma_net.network.clock import Clock
from firma_net.network.faults import Partition
from firma_net.network.model import Network
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.options import Options
from firma_net.results.logs import Logs
from firma_net.results.recorder import Recorder, Watcher
from firma_net.results.records import Run
from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.federation import Federation
from firma_net.runtime.node_runner import act
from firma_net.runtime.presence import NO_PATH, Presence
from firma_net.runtime.shape_trainer import ShapeOnlyTrainer
from firma_net.runtime.sim.host import SimulatedHost
from firma_net.runtime.sim.loop import SimulatedLoop
from firma_net.runtime.sim.transport import Wiring
from firma_net.units import format_seconds

GC_THRESHOLD = 200_000  # messages under way form no cycles, and scanning them slows an estimate by a tenth
INTERRUPTED = "interrupted"
MOST_OUTAGES_A_ROUND = 20_000  # times √nodes. Churn never ends, so the clock alone cannot show a deadlock


def run_protocol(
    federation: Federation,
    options: Options,
    workers: Workers | None,
    *,
    logs: Logs | None = None,
    watcher: Watcher | None = None,
    stop: threading.Event | None = None,
) -> Run:
    """With no `workers` nothing is trained. Once `stop` is set, the rounds finished so far come back.

    The calling thread must have no running event loop.
    """
    scenario, watcher = federation.scenario, watcher or Watcher()
    with contextlib.ExitStack() as stack:
        trainer: Trainer = ShapeOnlyTrainer(federation.profile)
        if workers:
            real = workers.trainer(federation.shards, scenario.model, scenario.training, scenario.seed)
            trainer = stack.enter_context(real)
        elif (thresholds := gc.get_threshold())[0] < GC_THRESHOLD:
            gc.set_threshold(GC_THRESHOLD)
            stack.callback(gc.set_threshold, *thresholds)
        recorder = federation.recorder(options, logs)
        watcher.run_began(recorder)
        run = Simulation(federation, options, trainer, recorder, stop or threading.Event()).run()
    watcher.run_ended(run)
    return run


class Simulation:
    def __init__(
        self,
        federation: Federation,
        options: Options,
        trainer: Trainer,
        recorder: Recorder,
        stop: threading.Event,
    ) -> None:
        scenario, names = federation.scenario, federation.names
        self._federation, self._options, self._recorder, self._stop = federation, options, recorder, stop
        self._clock = clock = Clock()
        self._loop = SimulatedLoop(clock)  # type: ignore[abstract]  # it has no sockets
        network = Network(clock, scenario.network, names, scenario.seed)
        self.wiring = Wiring(clock, network, recorder, scenario.network.failure_timeout)
        first = federation.cut(options, trainer.first_weights())
        self._evaluator = Evaluator(trainer, first, scenario.clients, options.tuning)
        self._presence = Presence(recorder, scenario.clients, scenario.network.failure_timeout)
        speeds = scenario.compute.speeds(names, scenario.seed)
        samples = [*map(len, federation.shards.train.rows), 0]
        self._hosts = [
            SimulatedHost(
                n,
                speeds[n],
                samples[n],
                federation.profile,
                trainer,
                self._evaluator,
                clock,
                recorder,
                self._presence,
            )
            for n in range(len(recorder.names))
        ]
        self.nodes = [
            federation.node(index, options, first, host, self.wiring.endpoints[index])
            for index, host in enumerate(self._hosts)
        ]
        for node in self.nodes:
            node.shared = first.shared
        self._tasks: list[asyncio.Task[None]] = []
        self._running = len(self.nodes)
        self._outages_this_round = (0, 0)
        self._over = self._disconnected = False
        self._deadlock: str | None = None
        self._stopped: str | None = None
        self._error: BaseException | None = None

    def run(self) -> Run:
        tracker, stopping = self._recorder.tracker, self._stop.is_set
        self._schedule_faults()
        for node, name in zip(self.nodes, self._recorder.names, strict=True):
            self._tasks.append(self._loop.create_task(act(node, name, self._options)))
            self._tasks[-1].add_done_callback(self._task_ended)
        try:
            if not self._loop.run_until(lambda: tracker.complete or self._over or stopping()):
                self._explain_standstill()
            self._wind_up()
            if self._error:
                raise self._error
            if self._deadlock:
                raise RunError(f"{self._options.label} is deadlocked: {self._deadlock}")
            tracker.collect(wait=True)
            self._recorder.pooled_accuracies = self._evaluator.pooled_accuracies(tracker.accuracies)
        except RunError:
            if not stopping():  # otherwise it only says that the workers were stopped
                raise
        except Exception as error:
            if isinstance(error, OSError) or self._options.name in BUILT_IN:
                raise
            raise RunError(
                f"{self._options.label} failed in a callback:\n{users_traceback(error)}"
            ) from error
        if len(tracker.scored) < self._recorder.info.planned_rounds:
            return self._recorder.finish(self._stopped or INTERRUPTED)
        return self._recorder.finish()

    def _wind_up(self) -> None:
        self.wiring.cut_off()
        for task in self._tasks:
            task.cancel()
        self._loop.run_until(lambda: True)

    def _end(self, reason: str) -> None:
        if not self._over:
            self._over, self._stopped = True, reason

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._running -= 1
        if not task.cancelled() and task.exception():
            self._error, self._over = self._error or task.exception(), True
        elif not self._running and not task.cancelled():
            self._end(f"the protocol ended after round {self._recorder.tracker.rounds_over}")

    def _explain_standstill(self) -> None:
        """Nothing is left to happen, either through the scenario's faults or through the protocol's own."""
        if waits := self._who_waits():
            self._deadlock = waits
        elif self._tasks[-1].done() and self.nodes[-1].is_server:
            self._end(f"the protocol ended after round {self._recorder.tracker.rounds_over}")
        else:
            self._end(NO_PATH)

    def _who_waits(self) -> str:
        """Empty if all who wait do so for a path to come back."""
        names, star = self._recorder.names, self._options.topology == "star"
        stuck = [node for node in self.nodes if not self._tasks[node.index].done() and node.post.online]
        if all(node.isolated or (star and not node.is_server) for node in stuck):
            return ""

        def wait(node: Node) -> str:
            peers = ", ".join(names[peer] for peer in node.post.awaited()[:5])
            return f"{names[node.index]} waits in round {node.round} for {peers or 'no peer'}"

        stuck.sort(key=lambda node: not node.is_server)
        return "; ".join(map(wait, stuck[:5])) + (f"; and {len(stuck) - 5} more" if len(stuck) > 5 else "")

    def _schedule_faults(self) -> None:
        faults = self._federation.faults
        for node in range(len(self.nodes)):
            self._await_outage(node, faults.outages(node))
        for number, cut in enumerate(faults.cuts):
            for time, active in ((cut.start, True), (cut.end, False)):
                if time < math.inf:
                    self._clock.call_later(time, partial(self._set_cut, number, cut, active))

    def _set_cut(self, number: int, cut: Partition, active: bool, _: object) -> None:
        self._recorder.set_cut(number, cut.description, active, self._clock.now)
        self._presence.set_cut(cut, active)
        self.wiring.set_cut(cut, active)
        if cut.end == math.inf:
            self._check_connected()

    def _check_connected(self) -> None:
        """With no path left for good, churn must end too, or the nodes would stand still for ever."""
        self._disconnected = not self._options.deadline and self._presence.disconnected_for_good

    def _await_outage(self, node: int, outages: Iterator[tuple[float, float]]) -> None:
        if outage := next(outages, None):
            start, end = outage
            self._loop.call_at(start, self._go_offline, node, end - start, outages)

    def _go_offline(self, node: int, seconds: float, outages: Iterator[tuple[float, float]]) -> None:
        if self._disconnected:
            return
        self.nodes[node].post.on_offline()
        self._set_online(node, False)
        self._presence.set_offline(node, seconds)
        if seconds < math.inf:
            self._loop.call_later(seconds, self._come_back, node, seconds, outages)
        elif self.nodes[node].is_server:
            self._end(f"the server went offline for good at {format_seconds(self._clock.now)}")
        else:
            self._check_connected()
        self._guard_against_endless_round()

    def _come_back(self, node: int, seconds: float, outages: Iterator[tuple[float, float]]) -> None:
        self._presence.set_offline(node, 0)
        self._set_online(node, True)
        self.nodes[node].post.on_online(seconds)
        self._await_outage(node, outages)

    def _set_online(self, node: int, online: bool) -> None:
        self._recorder.set_offline(node, not online, self._clock.now)
        self._hosts[node].set_online(online)
        self.wiring.endpoints[node].set_online(online)

    def _guard_against_endless_round(self) -> None:
        round, (last_round, count) = self._recorder.tracker.rounds_over + 1, self._outages_this_round
        self._outages_this_round = round, count + 1 if round == last_round else 1
        if count > MOST_OUTAGES_A_ROUND * math.sqrt(len(self.nodes)):
            self._end(reason := f"round {round} did not end in the time of {count:,} outages")
            if self._options.name not in BUILT_IN and (waits := self._who_waits()):
                self._deadlock = f"{reason}; {waits}"
