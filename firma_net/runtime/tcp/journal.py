"""A lone site's events as its checkpoint keeps them, and the runs that they add up to.

An entry is the protocol's number, the place of the event's accuracy among the site's, and the event without
its weights.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from firma_net.results import events
from firma_net.results.logs import Logs
from firma_net.results.records import Run
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import INTERRUPTED, RunMonitor

Accuracy = Future[list[float]]


def known(accuracies: Sequence[float]) -> list[Accuracy]:
    futures: list[Accuracy] = [Future() for _ in accuracies]
    for future, accuracy in zip(futures, accuracies, strict=True):
        future.set_result([accuracy])
    return futures


def entry_for(number: int, event: events.Event, accuracies: list[Accuracy]) -> list[Any]:
    """The event's evaluation, if it has one, is added to `accuracies`."""
    place = None
    if isinstance(event, events.RoundEnded | events.RoundsSkipped):
        if event.evaluations:
            place = len(accuracies)
            accuracies.append(event.evaluations[0].accuracies)
        event = replace(event, shared=None, private=None, evaluations=())
    elif isinstance(event, events.TrainingEnded):
        event = replace(event, private=None)
    return [number, place, *events.as_list(event)]


def read_events(
    journal: Iterable[list[Any]], accuracies: Sequence[Accuracy]
) -> dict[int, list[events.Event]]:
    """The events of each run that was begun, by its protocol's number."""
    runs: dict[int, list[events.Event]] = {}
    for number, place, name, *values in journal:
        event = events.EVENTS[name](*values)
        if place is not None:
            event.evaluations = [events.Evaluation([event.node], accuracies[place])]
        runs.setdefault(number, []).append(event)
    return runs


def replay(federation: Federation, number: int, stored: Sequence[events.Event], logs: Logs | None) -> Run:
    monitor = RunMonitor(federation, federation.scenario.protocols[number], None, logs, site=stored[0].node)
    for event in stored:
        monitor.emit(event)
    return monitor.finish(stored[-1].reason if isinstance(stored[-1], events.NodeStopped) else INTERRUPTED)
