"""`simulate` and `estimate`."""

import sys
from pathlib import Path
from typing import Any

import click

from firma_net.cli.plumbing import INTERRUPTED, default_folder, print_json, read_draft, run_flags


@click.command()
@run_flags
def simulate(**flags: Any) -> None:
    """Train a scenario's protocols on a simulated network, and compare them."""
    _compare(training=True, **flags)


@click.command()
@run_flags
def estimate(**flags: Any) -> None:
    """The time and bytes of `simulate`, with no training."""
    _compare(training=False, **flags)


def _compare(
    training: bool, file: Path, assignments: tuple[str, ...], out: Path | None, as_json: bool, **machine: Any
) -> None:
    from firma_net.studies.comparison import compare

    draft = read_draft(file, assignments)
    results = compare(draft.check(), training=training, out=out or default_folder(draft.name), **machine)
    if as_json:
        print_json(results.summary())
    if results.interrupted:
        sys.exit(INTERRUPTED)
