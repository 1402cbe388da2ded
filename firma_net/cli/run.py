"""`run`, which runs the protocols on real sockets, and `keys`, which makes its credentials."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from firma_net.cli import common
from firma_net.errors import InputError

PEERS_FILE = "peers.yaml"


@click.command()
@common.run_flags
@common.save_models_flag
@click.option("--node", metavar="NAME", help="Run this node alone: a client's number or name, or server.")
@click.option("--peers", type=click.Path(path_type=Path), metavar="FILE", help="With --node: all addresses.")
def run(
    file: Path,
    assignments: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    node: str | None,
    peers: Path | None,
    save_models: bool,
    **machine: Any,
) -> None:
    """Run a scenario over real TCP: one process a node, or this host's node alone.

    A node that runs alone always saves its models.
    """
    if (node is None) != (peers is None):
        raise InputError("--node and --peers go together; `firma-net keys` writes a peers file")
    with common.stdout_kept_clear(as_json):
        draft = common.read_draft(file, assignments)
        scenario = draft.check()

        from firma_net.runtime.tcp.keys import file_name
        from firma_net.runtime.tcp.peers import Peers
        from firma_net.studies import live
        from firma_net.text import plain
        from firma_net.views.terminal.comparison import print_comparison
        from firma_net.views.terminal.live import watch

        def say(text: str) -> None:
            click.echo(plain(text), err=True)

        if node is None or peers is None:
            name, work = draft.name, partial(live.run_here, scenario, save_models=save_models)
            scope = "Times and bytes are those of real processes on this machine's loopback"
        else:
            name = f"{draft.name}-{file_name(node)}"
            # The checkpoint's name has no timestamp, so that the same command finds it again.
            state = Path(f"{(out or Path('runs', name)).absolute()}.checkpoint")
            work = partial(live.run_site, scenario, node, Peers.read(peers), state=state)
            out = out or common.default_folder(name)  # it is made at the end, so a killed site leaves none
            scope = f"These figures are those of node {plain(node)} alone, and bytes are those that it sent"
        console = common.console_for(as_json)
        with (
            common.results_folder(out, name) as out,
            watch(console, f"firma-net run {file.name}", scenario, training=True) as watcher,
        ):
            results = work(out=out, watcher=watcher, say=say, **machine)
        print_comparison(console, results)
        console.print(f"{scope}. Link figures are the real network's, not the scenario's.")
    if as_json:
        common.print_json(results.summary())
    if results.interrupted:
        sys.exit(common.INTERRUPTED)


for flag in run.params:
    if isinstance(flag, click.Option) and flag.name == "workers":
        flag.help = "Processes that evaluate, or that train with --node; none by default."


@click.command()
@common.scenario_flags
@click.option("--out", type=click.Path(path_type=Path), default="keys", show_default=True, metavar="DIR")
@click.option("--sites", metavar="A,B,…", help="The clients' names, where each holds only its own data.")
def keys(file: Path, assignments: tuple[str, ...], out: Path, sites: str | None) -> None:
    """Make a federation's keys, and a peers file to fill in."""
    scenario = common.read_draft(file, assignments).check()

    from firma_net.files import check_vacant
    from firma_net.runtime.tcp.keys import AUTHORITY, file_name, make_keys
    from firma_net.runtime.tcp.peers import peers_template
    from firma_net.runtime.tcp.site import node_names

    names = node_names(scenario, [name.strip() for name in sites.split(",")] if sites else ())
    template = peers_template(names, own_data=bool(sites))
    check_vacant(out)
    try:
        make_keys(out, names)
        (out / PEERS_FILE).write_text(template, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    click.echo(
        f"Wrote keys for {len(names) - 1} clients and a server to {out}. Fill in {PEERS_FILE} there.\n"
        f"Give each site {PEERS_FILE}, {AUTHORITY} and its own key alone, such as {file_name(names[0])}.pem."
    )
