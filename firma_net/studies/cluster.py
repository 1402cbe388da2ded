"""Runs a sweep's tasks on a Dask cluster. Finished runs are stored on this machine."""

import threading
import uuid
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

from firma_net.errors import InputError, RunError
from firma_net.results.records import Run
from firma_net.results.watcher import Watcher
from firma_net.scenario.draft import Draft
from firma_net.studies.executor import LocalExecutor, Outcome
from firma_net.studies.grid import Grid
from firma_net.studies.tasks import Hashes, Task

CONNECT_SECONDS = 10


class ClusterExecutor:
    concurrency = 2000  # Dask queues the tasks, and an adaptive cluster grows with that queue

    def __init__(self, address: str, device: str | None, grid: Grid) -> None:
        if any(scenario.data.in_memory for _, scenario in grid.points):
            raise InputError(
                "a cluster cannot read data in memory; save them as an .npz file that it can read"
            )
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--cluster needs Dask: pip install 'dask[distributed]'") from None
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}); expected an address such as tcp://host:8786"
            ) from None
        self._address, self._device, self._sweep = address, device, uuid.uuid4().hex
        self._held: set[Any] = set()  # Dask forgets a task whose future is dropped

    def submit(self, task: Task, trained: Run | None, watcher: Watcher) -> Future[Outcome]:
        # The classes of a user's protocol exist only where its file has run, so the worker parses the
        # scenario again, and gets the protocol's index in place of its options.
        scenario = task.scenario.model_dump(mode="json")
        if not task.storable:
            scenario["model"]["factory"] = task.scenario.model.factory
            scenario["training"]["loss"] = task.scenario.training.loss
        parts = vars(task) | {"scenario": None, "options": task.scenario.protocols.index(task.options)}
        call = _RemoteTask(
            scenario=scenario, task=parts, trained=trained, sweep=self._sweep, device=self._device
        )
        try:
            remote = self._client.submit(call, key=f"firma_net-{self._sweep}{task.key}")
        except Exception as error:
            raise self._lost() from error
        outcome: Future[Outcome] = Future()
        self._held.add(remote)
        remote.add_done_callback(lambda remote: self._pass_on(remote, outcome))
        return outcome

    def _pass_on(self, remote: Any, outcome: Future[Outcome]) -> None:
        self._held.discard(remote)
        try:
            outcome.set_result(remote.result())
        except (Exception, CancelledError) as error:
            if self._client.status == "running" and not isinstance(error, CancelledError):
                outcome.set_result(f"on the cluster: {type(error).__name__}: {error}")
            else:
                outcome.set_exception(self._lost())

    def _lost(self) -> RunError:
        return RunError(
            f"the scheduler at {self._address} is gone; the same command goes on from the stored runs"
        )

    def close(self) -> None:
        self._client.close()


_executors: dict[str, LocalExecutor] = {}  # a Dask worker keeps the executor of its latest sweep
_one_at_a_time = threading.Lock()  # all threads of a process share torch's random state


class _RemoteTask:
    """A task as it is sent to a worker. It is one object, since Dask searches arguments for nested tasks."""

    def __init__(
        self,
        scenario: dict[str, Any],
        task: dict[str, Any],
        trained: Run | None,
        sweep: str,
        device: str | None,
    ) -> None:
        self._scenario, self._task, self._trained = scenario, task, trained
        self._sweep, self._device = sweep, device

    def __call__(self) -> Outcome:
        with _one_at_a_time:
            if self._sweep not in _executors:
                while _executors:
                    _executors.popitem()[1].close()
                _executors[self._sweep] = LocalExecutor(0, self._device, Hashes())
            scenario = Draft(self._scenario).check()
            options = scenario.protocols[self._task["options"]]
            task = replace(Task(**self._task), scenario=scenario, options=options)
            return _executors[self._sweep].perform(task, self._trained)
