"""What the commands share: flags, exit codes, and where output goes."""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from firma_net.errors import InputError, RunError
from firma_net.files import make_numbered_folder

if TYPE_CHECKING:
    from rich.console import Console

    from firma_net.scenario.draft import Draft

Command = TypeVar("Command", bound=Callable[..., Any])
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    """Lists the commands in the order given, and turns errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # A batch queue's SIGTERM and a closed terminal's SIGHUP act as Ctrl-C, unless nohup ignores SIGHUP.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except (InputError, RunError) as error:
            text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(error))
            click.echo(f"error: {text}", err=True)
            sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C exits with no traceback
            click.echo("interrupted", err=True)
            sys.exit(INTERRUPTED)


def scenario_flags(command: Command) -> Command:
    """Adds FILE and --set, as `file` and `assignments`."""
    change = "Change one key of the scenario, such as network.loss=2%."
    command = click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help=change)(command)
    return click.argument("file", type=click.Path(path_type=Path))(command)


def run_flags(command: Command) -> Command:
    """Adds the flags of `scenario_flags`, and `out`, `as_json`, `workers` and `device`."""
    for flag in (
        click.option("--device", default="cpu", show_default=True, help="Where to train: cpu, cuda or auto."),
        click.option(
            "--workers",
            type=click.IntRange(0),
            metavar="N",
            help="Processes that train or estimate; by default one per core, up to 8.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print only the summary on standard output."),
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The results folder; by default under runs/.",
        ),
    ):
        command = flag(command)
    return scenario_flags(command)


save_models_flag = click.option(
    "--save-models", is_flag=True, help="Also write each final model, for `firma-net predict`."
)


def read_draft(file: Path, assignments: Sequence[str]) -> "Draft":
    from firma_net.scenario.draft import Draft
    from firma_net.scenario.overrides import read_assignment

    return Draft.read(file).changed(map(read_assignment, assignments))


def default_folder(name: str) -> Path:
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"


@contextlib.contextmanager
def results_folder(out: Path | None, name: str) -> Iterator[Path]:
    """Gives `out`, or else makes a folder under runs/ at once, so that no other command takes its name."""
    if out:
        yield out
        return
    folder = make_numbered_folder(default_folder(name))
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # a folder that holds results stays
            os.removedirs(folder)


def console_for(as_json: bool) -> "Console":
    """With --json, the console writes to standard error. It never reads text as markup."""
    from rich.console import Console

    return Console(stderr=as_json, markup=False, emoji=False, highlight=False)


@contextlib.contextmanager
def stdout_kept_clear(as_json: bool) -> Iterator[None]:
    """With --json, whatever users' code prints, here or in another process, goes to standard error."""
    if not as_json:
        yield
        return
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def print_json(summary: dict[str, Any]) -> None:
    click.echo(json.dumps(summary, indent=2))
