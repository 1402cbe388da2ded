"""A whole federation on this machine: one process a node, whose events feed one monitor."""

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
from collections.abc import Callable, Iterator
from typing import Self

from firma_net.errors import InputError, RunError
from firma_net.learning.trainer import Trainer
from firma_net.results.events import Event, NodeDied, NodeStopped
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import INTERRUPTED, NO_PATH, OUT_OF_TIME, RunMonitor
from firma_net.runtime.tcp import child, control
from firma_net.runtime.tcp.keys import AUTHORITY, file_name, issue_keys
from firma_net.runtime.tcp.manager import Say
from firma_net.runtime.tcp.peers import LOOPBACK, Address
from firma_net.units import format_bytes, format_seconds

PROCESS_BYTES = 400_000_000  # Python with torch, and a data set while it is shared out
MAX_CLIENTS = 100
REDIAL_SECONDS = 3.0  # in which nodes find each other again once a path is back
GRACE_SECONDS = 1.0  # for the last acknowledgements and goodbyes of a run in which some node may never finish


def check_room(clients: int, parameters: int = 0) -> None:
    each = PROCESS_BYTES + 4 * 12 * parameters  # weights, optimisers, frames and codecs
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    most = min(MAX_CLIENTS, int(0.8 * memory / each) - 2)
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
        self.decoder = control.Decoder()
        self.ready = False
        self.heartbeat = control.Heartbeat(0.0, idle=False)

    def tell(self, command: object) -> None:
        with contextlib.suppress(OSError):  # its death is noticed where it is read
            self.socket.sendall(control.encode(command))

    def end(self) -> int:
        self.process.kill()
        self.socket.close()
        return self.process.wait()


class LocalProcesses:
    """Each process gets the scenario and a throwaway key over its socket, so that none is left on disk."""

    def __init__(self, federation: Federation, device: str, say: Say) -> None:
        self._federation, self._device, self._say = federation, device, say
        self._living: dict[int, _Process] = {}
        self._selector = selectors.DefaultSelector()
        self._epoch = time.monotonic()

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
                process.tell(control.Start(scenario, own, ports))
            unless_started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for process in list(self._living.values()):
            process.end()

    def run_nodes(
        self, monitor: RunMonitor, trainer: Trainer, stop: threading.Event, on_start: Callable[[], None]
    ) -> str | None:
        """A `Backend`. Each process trains for itself, and `trainer` only evaluates."""
        members = set(range(len(monitor.recorder.names)))
        for process in self._processes(members):
            process.ready, process.heartbeat = False, control.Heartbeat(0.0, idle=False)
            process.tell(control.Prepare(self._federation.scenario.protocols.index(monitor.options)))
        while not all(process.ready for process in self._processes(members)) and not stop.is_set():
            list(self._read())  # a death is entered when the run starts
        on_start()
        self._epoch = time.monotonic()
        for process in self._processes(members):
            process.tell(control.Go(self._epoch))
        for node in sorted(members - self._living.keys()):
            monitor.emit(NodeDied(0.0, node))
        reason = self._follow(monitor, members, stop)
        return INTERRUPTED if stop.is_set() else reason

    def _follow(self, monitor: RunMonitor, members: set[int], stop: threading.Event) -> str | None:
        """Pass the nodes' events on, in the order of their times, until all nodes have stopped."""
        recorder, server = monitor.recorder, monitor.config.clients
        running, numbers = members & self._living.keys(), itertools.count()
        queue: list[tuple[float, int, Event]] = []
        reason = "the server's process has died" if server in members - running else None
        stop_at, last_hope = 0.0 if reason else math.inf, 0.0
        while running and not stop.is_set():
            for event in self._read():
                if event.node in running:
                    heapq.heappush(queue, (event.time, next(numbers), event))
            now = self._now()
            # All that happened before this time has been read, unless a process hangs.
            heard = [process.heartbeat.time for process in self._processes(running)]
            known = min((time for time in heard if time > now - control.QUIET_SECONDS), default=now)
            while queue and queue[0][0] <= known:
                monitor.emit(event := heapq.heappop(queue)[2])
                if isinstance(event, NodeStopped | NodeDied):
                    running.discard(event.node)
                    why = (
                        f"the server's process died at {format_seconds(event.time)}"
                        if isinstance(event, NodeDied)
                        else event.reason
                    )
                    if event.node == server or why == OUT_OF_TIME:
                        reason, stop_at = reason or why, min(stop_at, now + GRACE_SECONDS)
            recorder.tracker.collect()
            if recorder.tracker.complete:
                stop_at = min(stop_at, now + (GRACE_SECONDS if recorder.outages else control.QUIET_SECONDS))
            if not running or not self._nothing_moves(monitor, running):
                last_hope = now
            elif now > max(last_hope, recorder.now) + REDIAL_SECONDS and stop_at == math.inf:
                if not self._have_no_path(monitor, running):
                    raise RunError(
                        f"{monitor.options.label} is deadlocked: all wait, and no message is under way"
                    )
                reason, stop_at = NO_PATH, now
            for process in self._processes(running) if now > stop_at else ():
                process.tell(control.Stop())
                if now > stop_at + control.QUIET_SECONDS:
                    process.process.kill()
        return reason or (NO_PATH if any(stats.offline for stats in recorder.stats) else None)

    def _nothing_moves(self, monitor: RunMonitor, running: set[int]) -> bool:
        """Whether no node will do anything more, unless one is about to reconnect."""
        presence, recorder = monitor.presence, monitor.recorder
        if self._have_no_path(monitor, running):
            return presence.disconnected_for_good or not presence.may_heal
        idle = all(p.heartbeat.idle and p.heartbeat.time > self._now() - 1 for p in self._processes(running))
        # After a fault, nodes rightly wait for a timeout.
        last_fault = max((math.inf if o.end is None else o.end for o in recorder.outages), default=-math.inf)
        return idle and not recorder.messages_under_way and self._now() > last_fault

    def _have_no_path(self, monitor: RunMonitor, running: set[int]) -> bool:
        """Whether a node that ends the rounds stands still, so that faults explain the wait."""
        leaders = {monitor.config.clients} if monitor.config.topology.has_server else running
        return bool(leaders & monitor.presence.isolated) and not monitor.options.deadline

    def _now(self) -> float:
        return time.monotonic() - self._epoch

    def _processes(self, nodes: set[int]) -> list[_Process]:
        return [self._living[node] for node in sorted(nodes & self._living.keys())]

    def _read(self) -> Iterator[Event]:
        """The events that the nodes have sent meanwhile."""
        for key, _ in self._selector.select(control.HEARTBEAT_SECONDS):
            node, process, data = key.data, self._living[key.data], b""
            with contextlib.suppress(ConnectionError):
                data = process.socket.recv(control.READ_BYTES)
            if not data:
                self._selector.unregister(process.socket)
                status = self._living.pop(node).end()
                fate = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
                self._say(f"node {self._federation.names[node]}'s process {fate}; it is offline from here on")
                yield NodeDied(self._now(), node)
            for record in process.decoder.feed(data):
                match record:
                    case control.Failed(text):
                        raise RunError(text)
                    case control.Notice(text):
                        self._say(text)
                    case control.Ready():
                        process.ready = True
                    case control.Heartbeat():
                        process.heartbeat = record
                    case Event():
                        heard_until = math.inf if isinstance(record, NodeStopped) else record.time
                        process.heartbeat = control.Heartbeat(heard_until, idle=False)
                        yield record
