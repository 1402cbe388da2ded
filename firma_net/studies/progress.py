"""How far a sweep has come. A live view may read it from another thread."""

import time
from pathlib import Path

from firma_net.results.recorder import Recorder, Watcher
from firma_net.scenario.model import DEFAULT_ROUNDS
from firma_net.studies.tasks import Task

_COST_OF_AN_ESTIMATE = 0.02  # beside a training's


class Activity(Watcher):
    """One task under way."""

    def __init__(self, task: Task, trains: bool) -> None:
        self.task, self.trains = task, trains
        self.recorder: Recorder | None = None

    def run_began(self, recorder: Recorder) -> None:
        self.recorder = recorder

    @property
    def share(self) -> float:
        """How much of it is done."""
        return self.recorder.progress if self.recorder else 0.0


def cost(task: Task, trains: bool) -> float:
    return (task.scenario.rounds or DEFAULT_ROUNDS) * (1.0 if trains else _COST_OF_AN_ESTIMATE)


class Progress:
    """The sweep keeps its counts, and calls `began` and `ended`, which a view may override."""

    def __init__(self) -> None:
        self.total = self.stored = self.done = self.failed = 0  # `done` includes `stored` and `failed`
        self.work = self.work_done = 0.0
        self.active: list[Activity] = []
        self.moved_aside: Path | None = None  # where another sweep's results went
        self.started = time.monotonic()

    def began(self) -> None: ...

    def ended(self, task: Task, error: str | None) -> None: ...

    @property
    def share(self) -> float:
        """Of the work that was left at the start."""
        under_way = sum(cost(each.task, each.trains) * each.share for each in list(self.active))
        return min((self.work_done + under_way) / self.work, 1) if self.work else 1

    @property
    def seconds_left(self) -> float | None:
        """At the pace so far."""
        share = self.share
        return (time.monotonic() - self.started) * (1 - share) / share if share else None
