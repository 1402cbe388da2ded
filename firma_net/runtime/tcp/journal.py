"""A lone site's events as its checkpoint keeps them, and the runs that they add up to.

An entry is the protocol's number, the place of the event's scores among the site's, and the event without
its weights.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from firma_net.results import events
from firma_net.results.logs import Logs
from firma_net.results.records import Run
from firma_net.results.score_kinds import Scores
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import INTERRUPTED, RunMonitor

PendingScores = Future[list[Scores]]


def known(saved: Sequence[dict[str, Any]]) -> list[PendingScores]:
    futures: list[PendingScores] = [Future() for _ in saved]
    for future, scores in zip(futures, saved, strict=True):
        future.set_result([Scores(**scores)])
    return futures


def entry_for(number: int, event: events.Event, scores: list[PendingScores]) -> list[Any]:
    """The event's evaluation, if it has one, is added to `scores`."""
    place = None
    if isinstance(event, events.RoundEnded | events.RoundsSkipped):
        if event.evaluations:
            place = len(scores)
            scores.append(event.evaluations[0].scores)
        event = replace(event, shared=None, private=None, evaluations=())
    elif isinstance(event, events.TrainingEnded):
        event = replace(event, private=None)
    return [number, place, *events.as_list(event)]


def read_events(
    journal: Iterable[list[Any]], scores: Sequence[PendingScores]
) -> dict[int, list[events.Event]]:
    """The events of each run that was begun, by its protocol's number."""
    runs: dict[int, list[events.Event]] = {}
    for number, place, name, *values in journal:
        event = events.EVENTS[name](*values)
        if place is not None:
            event.evaluations = [events.Evaluation([event.node], scores[place])]
        runs.setdefault(number, []).append(event)
    return runs


def replay(federation: Federation, number: int, stored: Sequence[events.Event], logs: Logs | None) -> Run:
    monitor = RunMonitor(federation, federation.scenario.protocols[number], None, logs, site=stored[0].node)
    for event in stored:
        monitor.emit(event)
    return monitor.finish(stored[-1].reason if isinstance(stored[-1], events.NodeStopped) else INTERRUPTED)
