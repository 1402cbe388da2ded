"""Tracks how far a run, a comparison and a sweep have come.

Views read these objects from another thread, and the thread that runs the protocols never waits for them.
A reader must therefore copy a list that can grow before it iterates over it.
"""

import time
from pathlib import Path

from firma_net.results.recorder import Recorder
from firma_net.results.records import CLOCK, Round, Run, RunInfo
from firma_net.results.watcher import Watcher
from firma_net.scenario.model import Scenario
from firma_net.studies.tasks import Task

_COST_OF_AN_ESTIMATE = 0.02  # relative to that of a training


def share_done(info: RunInfo, record: Round) -> float:
    """The share of its run that was done at `record`, in rounds or in time, whichever is further."""
    by_rounds = record.round / info.planned_rounds if info.planned_rounds and record.phase != CLOCK else 0
    by_time = record.simulated_seconds / info.duration if info.duration else 0
    return min(max(by_rounds, by_time), 1)


class RunProgress(Watcher):
    """One run. It has a `recorder` once it begins and a `run` once it ends; a stored run has only a `run`."""

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.run: Run | None = None
        self.elsewhere = False  # it runs in another process, and so gets no recorder
        self.started = 0.0  # on the host's clock
        self._first_reading: tuple[float, float] | None = None  # the time, and the share done by then

    def run_began(self, recorder: Recorder) -> None:
        self.started, self.recorder = time.monotonic(), recorder

    def run_ended(self, run: Run) -> None:
        self.run = run

    @property
    def is_running(self) -> bool:
        return bool(self.recorder or self.elsewhere) and not self.run

    @property
    def share(self) -> float:
        if not (run := self.run):
            return self.recorder.progress if self.recorder else 0.0
        if not run.stopped:
            return 1.0
        return share_done(run, run.history[-1]) if run.history else 0.0

    @property
    def seconds_left(self) -> float | None:
        """The host's time that is left, at the rate since the first reading, which leaves out start-up."""
        now, share = time.monotonic(), self.share
        if not share:
            return None
        self._first_reading = self._first_reading or (now, share)
        since, share_then = self._first_reading
        if share <= share_then:
            since, share_then = self.started, 0.0
        return (now - since) / (share - share_then) * (1 - share)


class ComparisonProgress(Watcher):
    """A scenario's runs by label, in the order in which they start."""

    def __init__(self, scenario: Scenario, *, training: bool) -> None:
        self.scenario, self.training = scenario, training
        self.runs = {options.label: RunProgress() for options in scenario.protocols}

    @property
    def current(self) -> str | None:
        """The label of the run to show in detail: the first that is under way, or else the last to begin."""
        begun = [label for label, progress in self.runs.items() if progress.recorder]
        return next((label for label in begun if not self.runs[label].run), begun[-1] if begun else None)

    def run_began(self, recorder: Recorder) -> None:
        self.runs[recorder.info.label].run_began(recorder)

    def run_began_elsewhere(self, label: str) -> None:
        self.runs[label].elsewhere = True

    def run_ended(self, run: Run) -> None:
        self.runs[run.label].run_ended(run)


def cost(task: Task, *, trains: bool) -> float:
    """The task's work relative to that of a sweep's other tasks, taken to grow with the run's length."""
    length = (task.scenario.rounds or task.scenario.duration or 1) * task.share
    return length if trains else length * _COST_OF_AN_ESTIMATE


class TaskProgress(RunProgress):
    """A sweep's run that is under way."""

    def __init__(self, task: Task, *, trains: bool) -> None:
        super().__init__()
        self.task, self.cost = task, cost(task, trains=trains)


class SweepProgress:
    """The scheduler keeps these counts up to date. A view overrides `began` and `ended`."""

    def __init__(self) -> None:
        self.total = self.stored = self.done = self.failed = 0  # `done` includes `stored` and `failed`
        self.work = self.work_done = 0.0  # in the units of `cost`
        self.active: list[TaskProgress] = []
        self.moved_aside: Path | None = None  # where another sweep's results went
        self.started = time.monotonic()

    def began(self) -> None: ...

    def ended(self, task: Task, error: str | None) -> None: ...

    @property
    def share(self) -> float:
        """The share that is done of the work that was not already stored."""
        under_way = sum(
            active.cost * min(active.share / active.task.share, 1) for active in list(self.active)
        )
        return min((self.work_done + under_way) / self.work, 1) if self.work else 1

    @property
    def seconds_left(self) -> float | None:
        """The host's time that is left, at the rate so far."""
        share = self.share
        return (time.monotonic() - self.started) * (1 - share) / share if share else None
