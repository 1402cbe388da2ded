"""Schedules a sweep's tasks. Stored runs are reused, and the tasks of one family share one training."""

import heapq
import queue
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from firma_net.results.records import Run
from firma_net.results.watcher import Watcher
from firma_net.studies.executor import Outcome
from firma_net.studies.findings import Failure, StudyResults
from firma_net.studies.progress import SweepProgress, TaskProgress, cost
from firma_net.studies.store import SweepFolder
from firma_net.studies.tasks import Task

PUBLISH_EVERY = 30.0  # seconds, or longer if writing would take more than a twentieth of the time


class Executor(Protocol):
    """Runs tasks, on this machine or on a cluster."""

    concurrency: int  # how many tasks it takes at once

    def submit(self, task: Task, trained: Run | None, watcher: Watcher) -> Any:
        """Returns a future of the task's `Outcome`."""

    def close(self) -> None: ...


class Scheduler:
    def __init__(
        self, tasks: Sequence[Task], folder: SweepFolder | None, progress: SweepProgress, training: bool
    ) -> None:
        self._tasks, self._folder, self._progress, self._training = tasks, folder, progress, training
        self._outcomes: dict[str, Outcome] = {}
        self._by_key: defaultdict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._by_key[task.key].append(task)
        self._todo = _in_working_order(
            [same[0] for same in self._by_key.values() if not self._load_stored(same[0])]
        )
        self._trained: dict[str, Run] = {}  # by family
        # Both hold indices into `_todo`: the tasks that wait for their family's training, and a heap of
        # those that can start.
        self._waiting: dict[str, list[int]] = {}
        self._ready: list[int] = []
        for place, task in enumerate(self._todo):
            if task.family in self._waiting:
                self._waiting[task.family].append(place)
                progress.work += cost(task, trains=False)
                continue
            if folder and task.family != task.key and task.family not in self._trained:
                whole = (run for run in folder.relatives(task) if not run.stopped)
                self._note_training(task, next(whole, None))
            if task.family not in self._trained:
                self._waiting[task.family] = []
            self._ready.append(place)
            progress.work += cost(task, trains=self._trains(task))
        progress.total = len(tasks)
        progress.done = progress.stored = sum(task.key in self._outcomes for task in tasks)

    def _load_stored(self, task: Task) -> bool:
        if run := self._folder and self._folder.find(task):
            self._outcomes[task.key] = run
        return bool(run)

    def _note_training(self, task: Task, outcome: Outcome | None) -> None:
        if isinstance(outcome, Run) and not outcome.stopped:
            self._trained.setdefault(task.family, outcome)

    def _trains(self, task: Task) -> bool:
        return self._training and task.family not in self._trained

    def run(self, executor: Executor, *, publishes: bool) -> None:
        progress = self._progress
        ended: queue.SimpleQueue[tuple[TaskProgress, Any]] = queue.SimpleQueue()
        progress.started = time.monotonic()
        next_publication = progress.started + PUBLISH_EVERY
        while self._ready or progress.active:
            while self._ready and len(progress.active) < executor.concurrency:
                task = self._todo[heapq.heappop(self._ready)]
                active = TaskProgress(task, trains=self._trains(task))
                progress.active.append(active)
                future = executor.submit(task, self._trained.get(task.family), active)
                future.add_done_callback(lambda future, active=active: ended.put((active, future)))
            active, future = ended.get()
            self._finish(active, future.result())
            if publishes and self._folder and (now := time.monotonic()) > next_publication:
                self._folder.publish(self.results())
                next_publication = now + max(PUBLISH_EVERY, 20 * (time.monotonic() - now))

    def _finish(self, active: TaskProgress, outcome: Outcome) -> None:
        task, progress = active.task, self._progress
        if self._folder and isinstance(outcome, Run):
            self._folder.keep(task, outcome)
        self._outcomes[task.key] = outcome
        self._note_training(task, outcome)
        if waiting := self._waiting.pop(task.family, None):
            if task.family not in self._trained:  # this training failed, so the family's next task trains
                waiting, self._waiting[task.family] = waiting[:1], waiting[1:]
                progress.work += cost(task, trains=True) - cost(task, trains=False)
            for place in waiting:
                heapq.heappush(self._ready, place)
        progress.active.remove(active)
        progress.work_done += active.cost
        error = outcome if isinstance(outcome, str) else None
        progress.done += len(self._by_key[task.key])
        if error is not None:
            progress.failed += len(self._by_key[task.key])
        progress.ended(task, error)

    def results(self) -> StudyResults:
        """The runs so far, in the tasks' order. They are marked as interrupted while any task is left."""
        outcomes = [(task, self._outcomes[task.key]) for task in self._tasks if task.key in self._outcomes]
        return StudyResults(
            tuple(task.adopt(run) for task, run in outcomes if isinstance(run, Run)),
            self._folder.folder if self._folder else None,
            interrupted=len(outcomes) < len(self._tasks),
            failures=tuple(
                Failure(task.options.label, task.scenario.seed, task.varied, error)
                for task, error in outcomes
                if isinstance(error, str)
            ),
            planned_runs=len(self._tasks),
        )


def _in_working_order(tasks: Sequence[Task]) -> list[Task]:
    """Sorts by data set, so that each is read once, and then by seed, so that all points get runs early."""
    first_seen: dict[str, int] = {}

    def order(task: Task) -> tuple[int, ...]:
        data, setting = (
            first_seen.setdefault(name, len(first_seen))
            for name in (task.inputs["the data set"], task.setting)
        )
        return data, task.scenario.seed, setting

    return sorted(tasks, key=order)
