"""A whole federation on this machine: one process a node, whose reports feed one recorder."""

import contextlib
import heapq
import itertools
import math
import os
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from firma_net.errors import InputError, RunError
from firma_net.learning.workers import Workers
from firma_net.protocols.options import Options
from firma_net.results.logs import Logs
from firma_net.results.recorder import Watcher
from firma_net.results.records import Run
from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.federation import Federation
from firma_net.runtime.presence import NO_PATH
from firma_net.runtime.sim.simulation import INTERRUPTED
from firma_net.runtime.tcp import child, control
from firma_net.runtime.tcp.keys import AUTHORITY, file_name, issue_keys
from firma_net.runtime.tcp.ledger import JudgingLedger
from firma_net.runtime.tcp.manager import Say
from firma_net.runtime.tcp.peers import LOOPBACK, Address
from firma_net.settings import SERVER
from firma_net.units import format_bytes, format_seconds

PROCESS_BYTES = 400_000_000  # Python with torch, and a data set while it is shared out
MOST_CLIENTS = 100
REDIAL_SECONDS = 3.0  # in which nodes find each other again once a path is back
GRACE_SECONDS = 1.0  # for the last acks and goodbyes of a run in which some node may never finish


def check_room(clients: int, parameters: int = 0) -> None:
    each = PROCESS_BYTES + 4 * 12 * parameters  # weights, optimisers, frames and codecs
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    most = min(MOST_CLIENTS, int(0.8 * memory / each) - 2)
    if clients > most:
        raise InputError(
            f"`run` starts a process of about {format_bytes(each)} for each of {clients:,} clients, and this "
            f"machine can hold {max(most, 0)}; use `simulate`, or several hosts with --node and --peers"
        )


class _Process:
    def __init__(self, node: int, device: str) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs, Address(LOOPBACK, 0).listen() as listener:
            self.port, files = listener.getsockname()[1], (theirs.fileno(), listener.fileno())
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", child.__name__, *map(str, (node, *files, device))],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a model prints must not land in --json's output
                pass_fds=files,
                env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # Ctrl-C is for the parent, which stores the finished rounds
            )
        self.decoder = control.decoder()
        self.heard_until = 0.0

    def tell(self, *command: object) -> None:
        with contextlib.suppress(OSError):  # its death is noticed where it is read
            self.socket.sendall(control.encode(*command))

    def end(self) -> int:
        self.process.kill()
        self.socket.close()
        return self.process.wait()


class Loopback:
    """Each process gets the scenario and a throwaway key over its socket, so none is left on disk."""

    def __init__(self, federation: Federation, device: str, say: Say) -> None:
        self._federation = replace(federation, server_rates=(None, None))
        self._device, self._say = device, say
        self._living: dict[int, _Process] = {}
        self._selector = selectors.DefaultSelector()

    def __enter__(self) -> Self:
        federation, sizes = self._federation, self._federation.profile
        check_room(federation.scenario.clients, sizes.extractor_size + sizes.head_size)
        names = max(map(federation.members, federation.scenario.protocols), key=len)
        keys, scenario = issue_keys(names), federation.scenario.model_dump_json()
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self)
            for node in range(len(names)):
                self._living[node] = _Process(node, self._device)
                self._selector.register(self._living[node].socket, selectors.EVENT_READ, node)
            ports = [process.port for process in self._living.values()]
            for name, process in zip(names, self._living.values(), strict=True):
                own = {file: keys[file] for file in (AUTHORITY, f"{file_name(name)}.pem")}
                process.tell("start", scenario, own, ports)
            unless_started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for process in list(self._living.values()):
            process.end()

    def run_protocol(
        self, federation: Federation, options: Options, workers: Workers | None, *, logs: Logs | None,
        watcher: Watcher | None, stop: threading.Event,
    ) -> Run:  # fmt: skip
        """As `simulation.run_protocol`. The `workers` only score."""
        assert workers
        scenario, watcher = federation.scenario, watcher or Watcher()
        members = set(range(len(federation.members(options))))
        self._tell(members, "prepare", scenario.protocols.index(options))
        with workers.trainer(federation.shards, scenario.model, scenario.training, scenario.seed) as trainer:
            first = federation.cut(options, trainer.first_weights())
            evaluator, recorder = (
                Evaluator(trainer, first, scenario.clients, options.tuning),
                self._federation.recorder(options, logs),
            )
            ledger, unready, stopped = JudgingLedger(recorder, evaluator, federation), set(members), None
            while unready & self._living.keys() and not stop.is_set():
                unready -= {node for node, _, event, *_ in self._read() if event == "ready"}
            watcher.run_began(recorder)
            try:
                stopped = self._follow(ledger, members, stop, options.deadline)
                recorder.tracker.collect(wait=True)
                recorder.pooled_accuracies = evaluator.pooled_accuracies(recorder.tracker.accuracies)
            except RunError:
                if not stop.is_set():  # otherwise it only says that the workers were stopped
                    raise
        whole = len(recorder.tracker.scored) == scenario.rounds
        run = recorder.finish(None if whole else stopped or INTERRUPTED)
        watcher.run_ended(run)
        return run

    def _follow(
        self, ledger: JudgingLedger, members: set[int], stop: threading.Event, deadline: float | None
    ) -> str | None:
        """Start the run, and enter its events in the order of their times. Returns why it may be partial."""
        recorder, epoch = ledger.recorder, time.monotonic()
        server = recorder.names.index(SERVER) if SERVER in recorder.names else None
        self._tell(members, "go", epoch)
        running, numbers, stop_at, stopped = set(members), itertools.count(), math.inf, None
        last_hope = epoch
        queue: list[tuple[Any, ...]] = [
            (epoch, next(numbers), node, "died") for node in members - self._living.keys()
        ]
        while running and not stop.is_set():
            for node, when, *event in self._read():
                if node in running:
                    heapq.heappush(queue, (when, next(numbers), node, *event))
            now = time.monotonic()
            # All that happened before this time has been read, unless a process hangs.
            heard = [self._living[node].heard_until for node in running & self._living.keys()]
            known = min((when for when in heard if when > now - child.QUIET_SECONDS), default=now)
            while queue and queue[0][0] <= known:
                when, _, node, *event = heapq.heappop(queue)
                ledger.enter(node, when - epoch, *event)
                if event[0] in ("ended", "died"):
                    running.discard(node)
                    if node == server and not recorder.tracker.complete:
                        died = f"the server's process died at {format_seconds(recorder.now)}"
                        stopped, stop_at = died if event[0] == "died" else event[1], now + GRACE_SECONDS
            recorder.tracker.collect()
            if recorder.tracker.complete:
                stop_at = min(stop_at, now + (GRACE_SECONDS if recorder.outages else child.QUIET_SECONDS))
            presence = ledger.presence
            stranded = (running if server is None else {server}) <= presence.isolated and not deadline
            if not stranded or (presence.may_heal and not presence.disconnected_for_good):
                last_hope = now
            elif now > last_hope + REDIAL_SECONDS:
                stopped, stop_at = stopped or NO_PATH, min(stop_at, now - child.TICK_SECONDS)
            if now > stop_at:
                self._tell(running, "stop")
            if now > stop_at + child.QUIET_SECONDS:
                for node in running & self._living.keys():
                    self._living[node].process.kill()
        if stop.is_set():
            return INTERRUPTED
        return stopped or (
            NO_PATH if ledger.offline else f"the protocol ended after round {recorder.tracker.rounds_over}"
        )

    def _tell(self, nodes: set[int], *command: object) -> None:
        for node in nodes & self._living.keys():
            self._living[node].tell(*command)

    def _read(self) -> Iterator[tuple[Any, ...]]:
        """What the nodes have reported meanwhile, as (node, time, event, *details)."""
        for key, _ in self._selector.select(child.TICK_SECONDS):
            node, process, data = key.data, self._living[key.data], b""
            with contextlib.suppress(ConnectionError):
                data = process.socket.recv(control.READ_BYTES)
            if not data:
                self._selector.unregister(process.socket)
                status = self._living.pop(node).end()
                fate = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
                self._say(f"node {self._federation.names[node]}'s process {fate}; it is offline from here on")
                yield node, time.monotonic(), "died"
            process.decoder.feed(data)
            for when, event, *details in process.decoder:
                process.heard_until = math.inf if event == "ended" else when
                if event == "failed":
                    raise RunError(details[0])
                if event == "notice":
                    self._say(details[0])
                elif event != "tick":
                    yield node, when, event, *details
