"""Works through a sweep's tasks: what is stored is taken, and what can share a training does."""

import heapq
import queue
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from firma_net.results.recorder import Watcher
from firma_net.results.records import Run
from firma_net.studies.executor import Outcome
from firma_net.studies.findings import Failure, StudyResults
from firma_net.studies.progress import Activity, Progress, cost
from firma_net.studies.store import SweepFolder
from firma_net.studies.tasks import Task

PUBLISH_EVERY = 30.0  # seconds; and never more than a twentieth of the time goes into it


class Executor(Protocol):
    """This machine, or a cluster."""

    width: int  # how many tasks it takes at once

    def submit(self, task: Task, trained: Run | None, watcher: Watcher) -> Any:
        """A future of the task's `Outcome`."""

    def close(self) -> None: ...


class Scheduler:
    def __init__(
        self, tasks: Sequence[Task], folder: SweepFolder | None, progress: Progress, training: bool
    ) -> None:
        self._tasks, self._folder, self._progress, self._training = tasks, folder, progress, training
        self._outcomes: dict[str, Outcome] = {}
        self._twins: defaultdict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._twins[task.key].append(task)
        self._todo = _in_working_order(
            [twins[0] for twins in self._twins.values() if not self._recall(twins[0])]
        )
        self._trained: dict[str, Run] = {}  # by family
        self._waiting: dict[str, list[int]] = {}  # for their family's training, as places in `_todo`
        self._ready: list[int] = []
        for place, task in enumerate(self._todo):
            if task.family in self._waiting:
                self._waiting[task.family].append(place)
                progress.work += cost(task, trains=False)
                continue
            if folder and task.family != task.key and task.family not in self._trained:
                self._remember(task, next((run for run in folder.relatives(task) if not run.stopped), None))
            if task.family not in self._trained:
                self._waiting[task.family] = []
            self._ready.append(place)
            progress.work += cost(task, self._trains(task))
        progress.total = len(tasks)
        progress.done = progress.stored = sum(task.key in self._outcomes for task in tasks)

    def _recall(self, task: Task) -> bool:
        if run := self._folder and self._folder.find(task):
            self._outcomes[task.key] = run
        return bool(run)

    def _remember(self, task: Task, outcome: Outcome | None) -> None:
        if isinstance(outcome, Run) and not outcome.stopped:
            self._trained.setdefault(task.family, outcome)

    def _trains(self, task: Task) -> bool:
        return self._training and task.family not in self._trained

    def run(self, executor: Executor) -> None:
        progress = self._progress
        ended: queue.SimpleQueue[tuple[Activity, Any]] = queue.SimpleQueue()
        progress.started = time.monotonic()
        next_publication = progress.started + PUBLISH_EVERY
        while self._ready or progress.active:
            while self._ready and len(progress.active) < executor.width:
                task = self._todo[heapq.heappop(self._ready)]
                progress.active.append(activity := Activity(task, self._trains(task)))
                future = executor.submit(task, self._trained.get(task.family), activity)
                future.add_done_callback(lambda future, activity=activity: ended.put((activity, future)))
            activity, future = ended.get()
            self._settle(activity, future.result())
            if self._folder and (now := time.monotonic()) > next_publication:
                self._folder.publish(self.results())
                next_publication = now + max(PUBLISH_EVERY, 20 * (time.monotonic() - now))

    def _settle(self, activity: Activity, outcome: Outcome) -> None:
        task, progress = activity.task, self._progress
        if self._folder and isinstance(outcome, Run):
            self._folder.keep(task, outcome)
        self._outcomes[task.key] = outcome
        self._remember(task, outcome)
        if waiting := self._waiting.pop(task.family, None):
            if task.family not in self._trained:  # the next of the family has to train
                waiting, self._waiting[task.family] = waiting[:1], waiting[1:]
                progress.work += cost(task, trains=True) - cost(task, trains=False)
            for place in waiting:
                heapq.heappush(self._ready, place)
        progress.active.remove(activity)
        progress.work_done += cost(task, activity.trains)
        error = outcome if isinstance(outcome, str) else None
        progress.done += len(self._twins[task.key])
        progress.failed += len(self._twins[task.key]) * (error is not None)
        progress.ended(task, error)

    def results(self) -> StudyResults:
        """In the tasks' order, and marked as interrupted while any is left."""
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
    """A data set is read once, and within it the first seed covers all points before the second starts."""
    first_seen: dict[str, int] = {}

    def order(task: Task) -> tuple[int, ...]:
        data, setting = (
            first_seen.setdefault(name, len(first_seen))
            for name in (task.inputs["the data set"], task.setting)
        )
        return data, task.scenario.seed, setting

    return sorted(tasks, key=order)
