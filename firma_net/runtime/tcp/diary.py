"""The record of a site that runs on its own: its own times, what it sent, and its own accuracy."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from firma_net.results.logs import Logs
from firma_net.results.recorder import Recorder
from firma_net.results.records import Run
from firma_net.results.round_tracker import Score
from firma_net.runtime.federation import Federation
from firma_net.runtime.sim.simulation import INTERRUPTED
from firma_net.runtime.tcp.ledger import Ledger

Accuracy = Future[list[float]]


def known(accuracies: Sequence[float]) -> list[Accuracy]:
    futures: list[Accuracy] = [Future() for _ in accuracies]
    for future, accuracy in zip(futures, accuracies, strict=True):
        future.set_result([accuracy])
    return futures


class Diary(Ledger):
    """Its events hold no weights, so that a journal can keep them. A score is a place in `scores`."""

    def __init__(self, recorder: Recorder, node: int, scores: Sequence[Accuracy]) -> None:
        super().__init__(recorder)
        self._node, self._scores = node, scores
        self._received = 0
        self._receiving: Counter[int] = Counter()
        self._stopped = INTERRUPTED

    def enter(self, node: int, now: float, *event: Any) -> None:
        super().enter(node, now, *event)
        recorder, tracker, now = self.recorder, self.recorder.tracker, self.recorder.now
        match event:
            case "receiving", peer:
                self._receiving[peer] += 1
                recorder.count_transfer(peer, node, 1, now)
            case "received", peer, wire:
                self._receiving[peer] -= 1
                self._received += wire
                recorder.count_transfer(peer, node, -1, now)
            case "lost", peer, lost:
                self.enter(peer, now, "offline", lost)
            case "closed", round, phase, participants, place:
                scores = [] if place is None else [Score([node], self._scores[place])]
                while tracker.rounds_over < round - 1:  # missed, or never told of
                    tracker.server_ended(tracker.rounds_over + 1, now, [], [])
                if tracker.rounds_over < round:
                    tracker.server_ended(round, now, participants, scores, phase)
            case ("died",):
                for peer in list(self._receiving.elements()):
                    self.enter(node, now, "received", peer, 0)
            case "ended", reason:
                self._stopped = reason or f"the protocol ended after round {tracker.rounds_over}"

    def finish(self) -> Run:
        tracker = self.recorder.tracker
        tracker.collect()
        whole = len(tracker.scored) == self.recorder.info.planned_rounds
        run = self.recorder.finish(None if whole else self._stopped)
        return replace(run, nodes=(replace(run.nodes[self._node], received_bytes=self._received),))


def read_diaries(
    federation: Federation,
    node: int,
    journal: Iterable[list[Any]],
    scores: Sequence[Accuracy],
    logs: Logs | None,
) -> dict[int, Diary]:
    """A journal's entries, entered anew: a diary for each run that was begun, by its number."""
    diaries: dict[int, Diary] = {}
    for number, *entry in journal:
        if number not in diaries:
            recorder = federation.recorder(federation.scenario.protocols[number], logs)
            diaries[number] = Diary(recorder, node, scores)
        diaries[number].enter(node, *entry)
    return diaries
