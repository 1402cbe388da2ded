"""`sweep` and `tune`, which run a scenario's protocols over many values."""

import re
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from firma_net.cli.common import (
    FAILED,
    INTERRUPTED,
    console_for,
    print_json,
    read_draft,
    run_flags,
    stdout_kept_clear,
)
from firma_net.errors import InputError

if TYPE_CHECKING:
    from firma_net.studies.findings import StudyResults

cluster_flag = click.option("--cluster", metavar="ADDRESS", help="Run on the Dask scheduler at this address.")


@click.command()
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=V1,V2,...",
    help="A key and its values, or a range such as 1..5 or 1..100Mbit/s:8:log. Several make a grid.",
)
@click.option("--seeds", type=int, metavar="N", help="Run N seeds, starting with the scenario's.")
@click.option("--no-training", is_flag=True, help="Time and bytes alone, as `estimate` gives them.")
@cluster_flag
@run_flags
def sweep(
    file: Path,
    assignments: tuple[str, ...],
    vary: tuple[str, ...],
    seeds: int | None,
    no_training: bool,
    out: Path | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Compare the protocols over a grid of values, and find where the winner changes.

    Each run is stored as it ends, and the same command goes on from there.
    """
    with stdout_kept_clear(as_json):
        from firma_net.studies.grid import plan

        grid = plan(read_draft(file, assignments), map(_split, vary), seeds)

        from firma_net.studies.sweep import run_sweep
        from firma_net.text import counted
        from firma_net.views.terminal.sweep_progress import SweepView

        out = out or _default_folder(grid.draft.name, grid.vary, no_training)
        console = console_for(as_json)
        title = f"{counted(len(grid.points), 'point')}, {counted(grid.seeds, 'seed')}"
        with SweepView(console, out, title) as progress:
            results = run_sweep(grid, training=not no_training, out=out, progress=progress, **machine)
    _finish(results, as_json)


@click.command()
@click.option(
    "--for",
    "goal",
    type=click.Choice(["metric", "time", "bytes", "cost"]),
    default="metric",
    show_default=True,
    help="The scenario's metric, or what it takes to reach its target.",
)
@click.option(
    "--vary",
    multiple=True,
    metavar="OPTION=V1,V2,...",
    help="Search these options, and not the default ones.",
)
@click.option("--seeds", type=int, metavar="N", help="Compare the winners over N seeds; by default 3.")
@cluster_flag
@run_flags
def tune(
    file: Path,
    assignments: tuple[str, ...],
    goal: str,
    vary: tuple[str, ...],
    seeds: int | None,
    out: Path | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Find each protocol's best settings, compare best against best, and write tuned.yaml.

    Each run is stored as it ends, and the same command goes on from there.
    """
    with stdout_kept_clear(as_json):
        from firma_net.studies.tune import Search
        from firma_net.views.terminal.sweep_progress import SweepView

        draft = read_draft(file, assignments)
        out = out or Path("runs") / f"{draft.name[:30]}-tuned-for-{goal}"
        search = Search(draft, goal, list(map(_split, vary)), seeds)
        results = search.run(partial(SweepView, console_for(as_json), out), out=out, **machine)
    _finish(results, as_json)


def _finish(results: "StudyResults", as_json: bool) -> None:
    from firma_net.views.terminal.sweep_table import print_sweep

    if as_json:
        print_json(results.summary())
    print_sweep(console_for(as_json), results)
    if results.interrupted or results.failures:
        sys.exit(INTERRUPTED if results.interrupted else FAILED)


def _split(flag: str) -> tuple[str, str]:
    key, equals, values = flag.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--vary {flag}: expected KEY=V1,V2,..., such as network.loss=0%,1%,2%")
    return key.strip(), values


def _default_folder(name: str, keys: Iterable[str], no_training: bool) -> Path:
    """The name holds only the varied keys, so that a sweep with more values or seeds reuses the runs."""
    varied = re.sub(r"[^\w.+-]+", "_", "-".join(keys).replace("*", "all"), flags=re.ASCII)[:100]
    kind = "-estimate" if no_training else ""
    return Path("runs") / f"{name[:30]}{kind}-by-{varied or 'seed'}"
