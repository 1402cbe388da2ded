"""Runs a sweep's tasks on this machine."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from firma_net.errors import InputError, RunError, users_traceback
from firma_net.learning.workers import Workers, worker_count
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.records import Run
from firma_net.results.watcher import Watcher
from firma_net.runtime.federation import Federation, prepare
from firma_net.runtime.host_memory import check_memory
from firma_net.runtime.lifecycle import estimate_in_worker, run_protocol
from firma_net.studies.overlap import trainings_at_once
from firma_net.studies.tasks import Hashes, Task

Outcome = Run | str  # the run, or why it failed


class _WorkersLostError(RunError):
    """A worker died, and took with it every run that was under way."""


class LocalExecutor:
    """Runs tasks on threads that share one pool of workers. With no `device` nothing is trained."""

    def __init__(
        self, workers: int | None, device: str | None, hashes: Hashes, *, estimates_in_workers: bool = False
    ) -> None:
        self._count, self._device, self._hashes = workers, device, hashes
        self._estimates_in_workers = estimates_in_workers and workers != 0
        self.concurrency = 1
        if device and workers != 0:  # see `trainings_at_once`
            self.concurrency = 2
        elif self._estimates_in_workers:
            self.concurrency = worker_count(workers)
        self._threads = ThreadPoolExecutor(self.concurrency, "firma-net")
        self._workers: Workers | None = None
        self._prepared: dict[str, Federation] = {}
        self._lock, self._preparing, self._stop = threading.Lock(), threading.Lock(), threading.Event()
        # A run holds one slot, or all of them if it must run alone.
        self._slots = [threading.Lock() for _ in range(self.concurrency)]
        self._taking_slots = threading.Lock()

    def start_workers(self) -> Workers:
        with self._lock:
            if self._stop.is_set():
                raise RunError("the sweep was stopped")
            self._workers = self._workers or Workers(self._count, self._device)
            return self._workers

    def submit(self, task: Task, trained: Run | None, watcher: Watcher) -> Future[Outcome]:
        return self._threads.submit(self.perform, task, trained, watcher)

    def close(self) -> None:
        with self._lock:
            self._stop.set()
        if self._workers:
            self._workers.close()
        self._threads.shutdown()

    def perform(self, task: Task, trained: Run | None, watcher: Watcher | None = None) -> Outcome:
        """Runs the task. If it can, it reuses the accuracies of `trained`, a run of the same family."""
        try:
            self._check_inputs(task)
            federation = self._federation(task)
            run = trained and self._reuse_training(federation, task, trained)
            run = run or self._run(federation, task, watcher)
            self._check_inputs(task)
        except (InputError, RunError) as error:
            return str(error)
        except Exception as error:  # an error at one point, such as a lack of memory, must not end the sweep
            return users_traceback(error)
        return run

    def _check_inputs(self, task: Task) -> None:
        learning, traces = self._hashes.of(task.scenario, task.options)
        if changed := sorted((learning | traces).items() ^ task.inputs.items()):
            raise RunError(f"{changed[0][0]} is not what it was when and where the sweep was started")

    def _federation(self, task: Task) -> Federation:
        with self._preparing:
            if task.setting not in self._prepared:
                self._prepared.clear()  # tasks come sorted by setting
                self._prepared[task.setting] = prepare(task.scenario, training=bool(self._device))
            return self._prepared[task.setting].on_network_of(task.scenario)

    def _reuse_training(self, federation: Federation, task: Task, trained: Run) -> Run | None:
        """Estimates the task's times and bytes, and adds the accuracies of `trained`.

        Returns None if the protocol needs real weights, records values, or depends on the network.
        """
        with contextlib.suppress(RunError):
            run = self._estimate(federation, task, None)
            same = _layout(run) == _layout(trained) and _traffic(run) == _traffic(trained)
            if same and not run.stopped and not trained.recorded:
                return run.with_scores_of(trained)
        return None

    def _run(self, federation: Federation, task: Task, watcher: Watcher | None) -> Run:
        perform = self._train if self._device else self._estimate
        if self._device:
            check_memory(task.scenario, federation.profile)  # a cluster's machines know it only now
            overlaps = trainings_at_once(federation, worker_count(self._count)) > 1
        else:
            overlaps = task.options.name in BUILT_IN
        # If a worker dies, any run may have been the cause, or all together, so each tries again on its own.
        if overlaps:
            with contextlib.suppress(_WorkersLostError), self._slot():
                return perform(federation, task, watcher)
        with self._taking_slots, _holding(self._slots):
            return perform(federation, task, watcher)

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        with self._taking_slots:
            slot = next(slot for slot in self._slots if slot.acquire(blocking=False))
        try:
            yield
        finally:
            slot.release()

    def _train(self, federation: Federation, task: Task, watcher: Watcher | None) -> Run:
        with self._live_workers() as workers:
            return run_protocol(
                federation, task.options, workers, watcher=watcher, stop=self._stop, share=task.share
            )

    def _estimate(self, federation: Federation, task: Task, watcher: Watcher | None) -> Run:
        if not self._estimates_in_workers or task.options.name not in BUILT_IN:
            return run_protocol(federation, task.options, None, watcher=watcher, stop=self._stop)
        with self._live_workers() as workers:
            return estimate_in_worker(federation, task.options, workers)

    @contextlib.contextmanager
    def _live_workers(self) -> Iterator[Workers]:
        """If one dies, all are stopped, and the next run starts new ones."""
        workers = self.start_workers()
        try:
            yield workers
        except RunError as error:
            if not workers.failed or self._stop.is_set():
                raise
            with self._lock:
                if self._workers is workers:
                    self._workers = None
                    workers.close()
            raise _WorkersLostError(error) from error


@contextlib.contextmanager
def _holding(locks: Sequence[threading.Lock]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for lock in locks:
            stack.enter_context(lock)
        yield


def _layout(run: Run) -> object:
    """What the network can change of who mixes with whom."""
    return run.ring_order, [node.region for node in run.nodes]


def _traffic(run: Run) -> list[tuple[int, int]]:
    return [(round.messages, round.message_bytes) for round in run.history]
