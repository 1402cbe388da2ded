"""The main job: each of a scenario's protocols in turn, on the same data, weights and outages."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from firma_net.errors import InputError, RunError
from firma_net.learning.workers import Workers
from firma_net.results.folder import Results
from firma_net.results.recorder import Watcher
from firma_net.results.records import Run
from firma_net.runtime.federation import Federation, check_trainable, prepare
from firma_net.runtime.lifecycle import Backend, run_protocol
from firma_net.runtime.monitor import INTERRUPTED
from firma_net.runtime.sim.simulation import simulate_nodes
from firma_net.scenario.model import Scenario
from firma_net.studies.background import run_interruptibly
from firma_net.studies.findings import Failure, StudyResults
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
    stop, watcher = threading.Event(), watcher or Watcher()
    runs: list[Run] = []

    def results(*failures: Failure) -> StudyResults:
        unfinished = len(runs) < len(scenario.protocols) or runs[-1].stopped == INTERRUPTED
        return StudyResults(
            tuple(runs),
            out,
            interrupted=unfinished and not failures,
            clock="real" if real else "simulated",
            failures=failures,
            planned_runs=len(scenario.protocols),
        )

    with contextlib.ExitStack() as stack:
        # First, so that the workers load torch while the data are read.
        pool = stack.enter_context(Workers(workers, device)) if training else None
        federation = prepare(scenario, training=training)
        if folder:
            tasks = list(list_tasks([({}, scenario)], 1, Hashes(), device if training else None))
            stack.enter_context(folder).begin(scenario, tasks, f"{training} {bool(real)} {save_models}")
        backend: Backend = simulate_nodes
        if real:
            federation = replace(federation, server_rates=(None, None))
            backend = stack.enter_context(real(federation))

        def run_all() -> None:
            for number, options in enumerate(scenario.protocols):
                if stop.is_set():
                    return
                if folder and (stored := folder.find(number)):
                    runs.append(stored)
                    watcher.run_ended(stored)
                    continue
                with folder.logs(number) if folder else contextlib.nullcontext() as logs:
                    run = run_protocol(
                        federation,
                        options,
                        pool,
                        backend=backend,
                        logs=logs,
                        models=folder.models(number) if folder and save_models else None,
                        watcher=watcher,
                        stop=stop,
                    )
                if folder and run.stopped != INTERRUPTED:
                    folder.keep(number, run)
                runs.append(run)
                if folder and number + 1 < len(scenario.protocols):  # in case this process is killed
                    folder.publish(Results(tuple(runs), interrupted=True, clock=results().clock))

        def interrupt() -> None:
            stop.set()
            if pool:
                pool.close()

        try:
            run_interruptibly(run_all, interrupt)
        except (InputError, RunError) as error:
            if not stop.is_set():  # otherwise it only says that the workers were stopped
                if not folder or not runs:
                    raise
                label = scenario.protocols[len(runs)].label
                with contextlib.suppress(RunError):  # the runs are stored even so
                    folder.publish_with_logs(results(Failure(label, scenario.seed, {}, str(error))))
                kept = f"Finished runs are kept; the same command with --out {out} goes on from them."
                raise RunError(f"{error}\n{kept}") from error
        if folder:
            folder.publish_with_logs(results())
            if not results().interrupted:
                folder.remove_store()
    return results()
