"""The main job: each of a scenario's protocols in turn, on the same data, weights and outages."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from firma_net.data.settings import SAVED_ARRAYS
from firma_net.errors import RunError
from firma_net.learning.workers import Workers
from firma_net.results.folder import Results, StagedFolder, check_vacant
from firma_net.results.logs import Logs
from firma_net.results.recorder import Watcher
from firma_net.results.records import Run
from firma_net.runtime.federation import Federation, check_trainable, prepare
from firma_net.runtime.simulation import run_protocol
from firma_net.scenario.model import Scenario
from firma_net.studies.background import run_interruptibly


def compare(
    scenario: Scenario,
    *,
    training: bool,
    out: Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    watcher: Watcher | None = None,
    real: Callable[[Federation], contextlib.AbstractContextManager[Callable[..., Run]]] | None = None,
) -> Results:
    """Writes a run folder at `out`, if given. After Ctrl-C, the results hold the finished rounds.

    `real` opens what takes the place of the simulator's `run_protocol`.
    """
    if out:
        check_vacant(out)
    if training:
        check_trainable(scenario)
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        # First, so that the workers load torch while the data are read.
        pool = stack.enter_context(Workers(workers, device)) if training else None
        federation = prepare(scenario, training=training)
        staged = stack.enter_context(StagedFolder(out)) if out else None
        logs: Logs | None = stack.enter_context(staged.logs()) if staged else None
        run = stack.enter_context(real(federation)) if real else run_protocol

        def run_all() -> list[Run]:
            runs = []
            for options in scenario.protocols:
                try:
                    runs.append(run(federation, options, pool, logs=logs, watcher=watcher, stop=stop))
                except RunError:
                    if not stop.is_set():
                        raise
                if stop.is_set():
                    break
            return runs

        def interrupt() -> None:
            stop.set()
            if pool:
                pool.close()

        runs = tuple(run_interruptibly(run_all, interrupt))
        results = Results(runs, interrupted=stop.is_set(), clock="real" if real else "simulated")
        if staged:
            write_scenario(scenario, staged.path)
            results.write(staged.path)
    return replace(results, folder=staged.folder if staged else None)


def write_scenario(scenario: Scenario, folder: Path) -> None:
    (folder / "scenario.yaml").write_text(scenario.to_yaml(), encoding="utf-8")
    if scenario.data.in_memory:
        scenario.data.save_arrays(folder / SAVED_ARRAYS)
