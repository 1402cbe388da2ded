"""Runs a sweep: a scenario's protocols at every point of a grid, with several seeds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from firma_net.errors import InputError
from firma_net.runtime.federation import Federation, check_trainable, prepare
from firma_net.runtime.host_memory import check_memory
from firma_net.scenario.draft import Draft, Overrides, Source
from firma_net.scenario.model import Scenario
from firma_net.studies.executor import LocalExecutor
from firma_net.studies.findings import StudyResults, whole
from firma_net.studies.grid import Grid, Varied, check_each, plan
from firma_net.studies.overlap import repays_workers
from firma_net.studies.progress import SweepProgress
from firma_net.studies.scheduler import Executor, Scheduler
from firma_net.studies.store import SweepFolder
from firma_net.studies.tasks import Hashes, Task, digest, list_tasks, setting_of


def sweep(
    scenario: Source,
    vary: Overrides = (),
    *,
    seeds: int | None = None,
    overrides: Overrides = (),
    training: bool = True,
    out: str | Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    cluster: str | None = None,
) -> StudyResults:
    """Run `scenario`, a YAML file or a mapping, at every combination of the values in `vary`.

    `vary` gives each dotted key a list or a range, as in `{"network.loss": "0%..4%:5"}`. It and `seeds`
    replace those of the scenario's `sweep` section. Nothing is written unless `out` names a folder.
    After Ctrl-C, the same call resumes from that folder. Runs that fail are listed in the results'
    `failures`, and raise a warning.
    """
    grid = plan(Draft.read(scenario).changed(overrides), vary, seeds)
    folder = Path(out) if out else None
    return whole(
        run_sweep(grid, training=training, out=folder, workers=workers, device=device, cluster=cluster)
    )


def run_sweep(
    grid: Grid,
    *,
    training: bool = True,
    out: Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    cluster: str | None = None,
    progress: SweepProgress | None = None,
) -> StudyResults:
    """Runs a planned grid. After Ctrl-C, the results hold the runs that were finished."""
    with Sweeper(
        grid, training=training, out=out, workers=workers, device=device, cluster=cluster
    ) as sweeper:
        return sweeper.publish(grid, sweeper.tasks(grid), progress or SweepProgress())


class Sweeper(contextlib.ExitStack):
    """Workers and a folder, which serve one grid after another. All have the data of the `first`."""

    def __init__(
        self,
        first: Grid,
        *,
        training: bool,
        out: Path | None,
        workers: int | None,
        device: str,
        cluster: str | None,
    ) -> None:
        super().__init__()
        if cluster and workers is not None:
            raise InputError("--workers would do nothing beside --cluster, whose workers train; leave it out")
        self._hashes, self._device = Hashes(), device.strip().lower() if training else None
        self.folder = SweepFolder(out) if out else None
        self._executor: Executor
        with contextlib.ExitStack() as stack:
            if cluster:
                from firma_net.studies.cluster import ClusterExecutor

                self._executor = ClusterExecutor(cluster, self._device, first)
            else:
                runs = [(scenario, each) for _, scenario in first.points for each in scenario.protocols]
                self._executor = LocalExecutor(
                    workers,
                    self._device,
                    self._hashes,
                    estimates_in_workers=repays_workers(runs, first.seeds),
                )
            stack.callback(self._executor.close)
            if training and isinstance(self._executor, LocalExecutor):
                self._executor.start_workers()  # they load torch while the data are read
            _check_files(first, training, here=not cluster)
            if self.folder:
                stack.enter_context(self.folder)
            self.push(stack.pop_all())

    def tasks(self, grid: Grid) -> list[Task]:
        return list(list_tasks(grid.points, grid.seeds, self._hashes, self._device))

    def run(self, tasks: Sequence[Task], progress: SweepProgress, *, publishes: bool = False) -> StudyResults:
        scheduler = Scheduler(tasks, self.folder, progress, bool(self._device))
        progress.began()
        try:
            scheduler.run(self._executor, publishes=publishes)
        except KeyboardInterrupt:
            pass
        finally:
            results = scheduler.results()
            if self.folder and publishes:
                self.folder.publish(results)
        return results

    def publish(self, grid: Grid, tasks: Sequence[Task], progress: SweepProgress) -> StudyResults:
        """Runs the tasks, whose results then lie at the top of the folder."""
        if self.folder:
            described = [
                (t.key, t.options.label, t.scenario.ranking, t.varied, repr(t.tuning)) for t in tasks
            ]
            progress.moved_aside = self.folder.begin(digest(described), grid.dump(), tasks[0].scenario.data)
        return self.run(tasks, progress, publishes=True)


def _check_files(grid: Grid, training: bool, here: bool) -> None:
    """Prepares each point with its first seed, to find mistakes in its data, model and traces early."""
    prepared: dict[str, Federation] = {}

    def check(_: Varied, scenario: Scenario) -> None:
        if training:
            check_trainable(scenario)
        if (setting := digest(setting_of(scenario))) not in prepared:
            prepared.clear()
            prepared[setting] = prepare(scenario, training=training and here)
        prepared[setting].on_network_of(scenario)
        if training and here:
            check_memory(scenario, prepared[setting].profile)

    points = sorted(grid.points, key=lambda point: (str(point[1].data.source), digest(setting_of(point[1]))))
    check_each(points, check)
