"""One protocol's run from start to record, on any transport."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from firma_net.errors import RunError
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import Trainer
from firma_net.learning.workers import Workers
from firma_net.protocols.options import Options
from firma_net.results.logs import Logs, OpenLogs
from firma_net.results.records import Run
from firma_net.results.watcher import Watcher
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import INTERRUPTED, RunMonitor
from firma_net.runtime.shape_trainer import ShapeOnlyTrainer
from firma_net.runtime.sim.simulation import simulate_nodes

# It runs the nodes, passes their events to the monitor, and returns why they ended. It calls its last
# argument when the run's clock starts.
Backend = Callable[[RunMonitor, Trainer, threading.Event, Callable[[], None]], str | None]


def run_protocol(
    federation: Federation,
    options: Options,
    workers: Workers | None,
    *,
    backend: Backend = simulate_nodes,
    logs: Logs | None = None,
    models: Path | None = None,
    watcher: Watcher | None = None,
    stop: threading.Event | None = None,
    share: float = 1.0,
) -> Run:
    """With no `workers` nothing is trained. Once `stop` is set, the rounds finished so far come back.

    A simulation also stops so after `share` of its length, with its schedules still those of the whole run.
    The final models go to the folder `models`, if given. The calling thread must have no running event loop.
    """
    watcher, stop = watcher or Watcher(), stop or threading.Event()
    trainer: Trainer = ShapeOnlyTrainer(federation.profile)
    with contextlib.ExitStack() as stack:
        if workers:
            trainer = stack.enter_context(federation.trainer(workers))
        monitor = RunMonitor(federation, options, trainer, logs, saves_models=bool(models), share=share)
        try:
            run = monitor.finish(backend(monitor, trainer, stop, lambda: watcher.run_began(monitor.recorder)))
            if models and isinstance(trainer, TorchTrainer):
                monitor.save_models(trainer, models)
        except RunError:
            if not stop.is_set():  # otherwise it only says that the workers were stopped
                raise
            run = monitor.finish(INTERRUPTED, wait=False)
    watcher.run_ended(run)
    return run


def estimate_in_worker(
    federation: Federation, options: Options, workers: Workers, open_logs: OpenLogs = contextlib.nullcontext
) -> Run:
    """Estimates are pure Python, so only processes can overlap them. The protocol must be a built-in one."""
    return workers.call(partial(_estimate, federation.for_estimating(options), options, open_logs)).result()


def _estimate(federation: Federation, options: Options, open_logs: OpenLogs) -> Run:
    with open_logs() as logs:
        return run_protocol(federation, options, None, logs=logs)
