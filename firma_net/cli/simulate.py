"""`simulate` and `estimate`, which compare a scenario's protocols on a simulated network."""

import sys
from pathlib import Path
from typing import Any

import click

from firma_net.cli.common import (
    INTERRUPTED,
    console_for,
    print_json,
    read_draft,
    results_folder,
    run_flags,
    save_models_flag,
    stdout_kept_clear,
)


@click.command()
@run_flags
@save_models_flag
def simulate(**flags: Any) -> None:
    """Train a scenario's protocols on a simulated network, and compare them."""
    _compare(training=True, **flags)


@click.command()
@run_flags
def estimate(**flags: Any) -> None:
    """The time and bytes of `simulate`, with no training."""
    _compare(training=False, **flags)


for flag in estimate.params:
    if isinstance(flag, click.Option) and flag.name == "device":
        flag.help, flag.show_default = "Does not apply, since nothing is trained.", False


def _compare(
    training: bool, file: Path, assignments: tuple[str, ...], out: Path | None, as_json: bool, **machine: Any
) -> None:
    with stdout_kept_clear(as_json):
        draft = read_draft(file, assignments)
        scenario = draft.check()

        from firma_net.studies.comparison import compare
        from firma_net.views.terminal.comparison import print_comparison
        from firma_net.views.terminal.live import watch

        console = console_for(as_json)
        title = f"firma-net {'simulate' if training else 'estimate'} {file.name}"
        with (
            results_folder(out, draft.name) as out,
            watch(console, title, scenario, training=training) as watcher,
        ):
            results = compare(scenario, training=training, out=out, watcher=watcher, **machine)
        print_comparison(console, results)
    if as_json:
        print_json(results.summary())
    if results.interrupted:
        sys.exit(INTERRUPTED)
