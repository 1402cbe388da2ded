"""Enters what real nodes report in a `Recorder`. An event is a name and details that msgpack can carry."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from firma_net.learning.trainer import Weights
from firma_net.results.recorder import Recorder
from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.federation import Federation
from firma_net.runtime.presence import Presence


@dataclass
class _Flight:
    round: int
    step: int
    kind: str
    size: int
    sent_at: float


class Ledger:
    """Times, bytes and outages. It passes over events that are not its business."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.offline: set[int] = set()
        self._flights: defaultdict[tuple[int, int], deque[_Flight]] = defaultdict(deque)
        self._computing: dict[int, tuple[int, float]] = {}
        self._cuts: set[tuple[int, bool]] = set()

    def enter(self, node: int, now: float, *event: Any) -> None:
        recorder = self.recorder
        recorder.now = now = max(now, recorder.now)
        match event:
            case "sent", peer, round, step, kind, size:
                self._flights[node, peer].append(_Flight(round, step, kind, size, now))
                recorder.count_transfer(node, peer, 1, now)
            case "settled", peer, wire, arrived:
                flight = self._flights[node, peer].popleft()
                recorder.count_transfer(node, peer, -1, now)
                size = min(flight.size, wire)
                recorder.message_ended(flight, node, peer, flight.sent_at, size, wire, arrived)
            case "computing", round:
                self._computing[node] = round, now
                recorder.compute_began(node, now)
            case ("computed",) if node in self._computing:
                recorder.compute_ended(node, *self._computing.pop(node), now)
            case "trained", round, diverged, *_:
                recorder.trained(node, round, diverged)
            case "offline", offline if offline != (node in self.offline):
                self.offline ^= {node}
                recorder.set_offline(node, offline, now)
            case "cut", number, description, active if (number, active) not in self._cuts:
                self._cuts.add((number, active))  # every node reports it
                recorder.set_cut(number, description, active, now)
            case "order", order:
                recorder.order = order
            case ("died",):
                self._bury(node, now)

    def _bury(self, node: int, now: float) -> None:
        """Its counters are gone, so what it was sending is charged whole."""
        for (source, peer), flights in self._flights.items():
            while flights and source == node:
                self.enter(node, now, "settled", peer, flights[0].size, False)
        self.enter(node, now, "computed")
        self.enter(node, now, "offline", True)


class JudgingLedger(Ledger):
    """Of all nodes, on one machine: it scores their weights just as a simulation does."""

    def __init__(self, recorder: Recorder, evaluator: Evaluator, federation: Federation) -> None:
        super().__init__(recorder)
        scenario = federation.scenario
        self._evaluator, self._server, self._scheduled = evaluator, scenario.clients, federation.faults.cuts
        self.presence = Presence(recorder, scenario.clients, scenario.network.failure_timeout)

    def enter(self, node: int, now: float, *event: Any) -> None:
        known_cuts = len(self._cuts)
        super().enter(node, now, *event)
        tracker, evaluator, now = self.recorder.tracker, self._evaluator, self.recorder.now
        match event:
            case "trained", _, _, head:
                evaluator.note_head(node, head)
            case "round_ended", round, _, participants, *weights if node == self._server:
                tracker.server_ended(round, now, participants, evaluator.score_all(Weights(*weights)))
            case "round_ended", round, phase, participants, *weights:
                final = round == self.recorder.info.planned_rounds
                score = evaluator.score(node, Weights(*weights), final=final)
                tracker.client_ended(node, round, now, phase, bool(participants), score)
            case "rounds_skipped", last, *weights:
                tracker.client_passed(
                    node, last, evaluator.score(node, Weights(*weights)) if weights else None
                )
            case ("late",):
                tracker.set_late(node)
            case "away", seconds:
                self.presence.set_offline(node, seconds)
            case "isolated", isolated:
                self.presence.set_isolated(node, isolated)
            case "cut", number, _, active if len(self._cuts) > known_cuts:
                self.presence.set_cut(self._scheduled[number], active)
            case ("died",):
                self.presence.set_offline(node, math.inf)
