"""The main job: each of a scenario's protocols, on the same data, weights and outages."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

from firma_net.errors import InputError, RunError
from firma_net.learning.workers import Workers, worker_count
from firma_net.results.folder import ClockKind, Results
from firma_net.results.logs import OpenLogs
from firma_net.results.records import Run
from firma_net.results.watcher import Watcher
from firma_net.runtime.federation import Federation, check_trainable, prepare
from firma_net.runtime.host_memory import check_memory
from firma_net.runtime.lifecycle import Backend, estimate_in_worker, run_protocol
from firma_net.runtime.monitor import INTERRUPTED
from firma_net.runtime.sim.simulation import simulate_nodes
from firma_net.scenario.model import Scenario
from firma_net.studies.background import run_interruptibly, start_in_order
from firma_net.studies.findings import Failure, StudyResults
from firma_net.studies.overlap import estimates_for_workers, trainings_at_once
from firma_net.studies.store import ComparisonFolder
from firma_net.studies.tasks import Hashes, list_tasks


def compare(
    scenario: Scenario,
    *,
    training: bool,
    out: Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    save_models: bool = False,
    watcher: Watcher | None = None,
    real: Callable[[Federation], contextlib.AbstractContextManager[Backend]] | None = None,
) -> StudyResults:
    """Stores each run at `out`, if given, and takes those that are there. After Ctrl-C it gives what it has.

    `real` opens a backend on real sockets, which takes the simulator's place.
    """
    if save_models and not out:
        raise InputError("saving models needs a folder to save them in; give `out`")
    folder = ComparisonFolder(out) if out else None
    if training:
        check_trainable(scenario)
    in_workers = [] if training or workers == 0 else estimates_for_workers(scenario)
    with contextlib.ExitStack() as stack:
        pool = None  # it starts first, so that the workers load while the data are read
        if training:
            pool = stack.enter_context(Workers(workers, device))
        elif in_workers:
            pool = stack.enter_context(Workers(min(worker_count(workers), len(in_workers)), None))
        federation = prepare(scenario, training=training)
        if training:
            check_memory(scenario, federation.profile)
        if folder:
            tasks = list(list_tasks([({}, scenario)], 1, Hashes(), device if training else None))
            stack.enter_context(folder).begin(scenario, tasks, f"{training} {bool(real)} {save_models}")
        backend: Backend = simulate_nodes
        if real:
            federation = replace(federation, server_rates=(None, None))
            backend = stack.enter_context(real(federation))
        comparison = _Comparison(federation, backend, pool, folder, watcher or Watcher(), save_models)
        overlaps = training and not real and device == "cpu"
        at_once = trainings_at_once(federation, pool.count) if pool and overlaps else 1
        return comparison.run(at_once, in_workers)


class _Comparison:
    """Runs may end in any order. The results always hold the first so many, in the scenario's order."""

    def __init__(
        self,
        federation: Federation,
        backend: Backend,
        pool: Workers | None,
        folder: ComparisonFolder | None,
        watcher: Watcher,
        save_models: bool,
    ) -> None:
        self._federation, self._backend, self._pool, self._folder = federation, backend, pool, folder
        self._watcher, self._save_models = watcher, save_models
        self._protocols = federation.scenario.protocols
        self._clock: ClockKind = "simulated" if backend is simulate_nodes else "real"
        self._runs: list[Run] = []
        self._ended_early: dict[int, Run] = {}  # by number, until all before them have ended
        self._stop, self._writing = threading.Event(), threading.Lock()

    def run(self, at_once: int, in_workers: Sequence[int]) -> StudyResults:
        """`at_once` runs go on in this process, beside the estimates whose numbers are `in_workers`."""
        folder = self._folder
        try:
            run_interruptibly(partial(self._run_all, at_once, in_workers), self._stop_all)
        except (InputError, RunError) as error:
            if not folder or not self._runs:
                raise
            failed = self._protocols[min(len(self._runs), len(self._protocols) - 1)]
            label, seed = failed.label, self._federation.scenario.seed
            with contextlib.suppress(RunError):  # the runs are stored even so
                folder.publish_with_logs(self._results(Failure(label, seed, {}, str(error))))
            kept = f"Finished runs are kept; the same command with --out {folder.folder} goes on from them."
            raise RunError(f"{error}\n{kept}") from error
        results = self._results()
        if folder:
            folder.publish_with_logs(results)
            if not results.interrupted:
                folder.remove_store()
        return results

    def _run_all(self, at_once: int, in_workers: Sequence[int]) -> None:
        here = [number for number in range(len(self._protocols)) if number not in in_workers]
        futures: dict[int, Future[None]] = {}
        for numbers, perform, count in (
            (here, self._run_here, at_once),
            (in_workers, self._run_in_worker, self._pool.count if self._pool else 0),
        ):
            works = [partial(self._find_or_perform, number, perform) for number in numbers]
            futures.update(zip(numbers, start_in_order(works, count), strict=True))
        try:
            for _, future in sorted(futures.items()):
                future.result()
        except BaseException:
            self._stop_all()
            raise
        finally:
            wait(futures.values())

    def _stop_all(self) -> None:
        self._stop.set()
        if self._pool:
            self._pool.close()

    def _find_or_perform(self, number: int, perform: Callable[[int, OpenLogs], Run]) -> None:
        folder, most = self._folder, self._federation.scenario.max_logged_messages
        if folder and (stored := folder.find(number)):
            self._watcher.run_ended(stored)
            self._add(number, stored)
            return
        if self._stop.is_set():
            return
        try:
            with folder.logs(number, most) if folder else contextlib.nullcontext() as open_logs:
                run = perform(number, open_logs or contextlib.nullcontext)
        except (InputError, RunError):
            if self._stop.is_set():  # it only says that the workers were stopped
                return
            raise
        if folder and run.stopped != INTERRUPTED:
            with self._writing:
                folder.keep(number, run)
        self._add(number, run)

    def _add(self, number: int, run: Run) -> None:
        with self._writing:
            self._ended_early[number] = run
            while len(self._runs) in self._ended_early:
                self._runs.append(self._ended_early.pop(len(self._runs)))
            if self._folder and number < len(self._runs) < len(self._protocols):  # in case of `kill -9`
                self._folder.publish(Results(tuple(self._runs), interrupted=True, clock=self._clock))

    def _run_here(self, number: int, open_logs: OpenLogs) -> Run:
        with open_logs() as logs:
            return run_protocol(
                self._federation,
                self._protocols[number],
                self._pool if self._federation.training else None,
                backend=self._backend,
                logs=logs,
                models=self._folder.models(number) if self._folder and self._save_models else None,
                watcher=self._watcher,
                stop=self._stop,
            )

    def _run_in_worker(self, number: int, open_logs: OpenLogs) -> Run:
        assert self._pool
        self._watcher.run_began_elsewhere(self._protocols[number].label)
        run = estimate_in_worker(self._federation, self._protocols[number], self._pool, open_logs)
        self._watcher.run_ended(run)
        return run

    def _results(self, *failures: Failure) -> StudyResults:
        runs, planned = tuple(self._runs), len(self._protocols)
        unfinished = len(runs) < planned or any(run.stopped == INTERRUPTED for run in runs)
        return StudyResults(
            runs,
            self._folder.folder if self._folder else None,
            interrupted=unfinished and not failures,
            clock=self._clock,
            failures=failures,
            planned_runs=planned,
        )
