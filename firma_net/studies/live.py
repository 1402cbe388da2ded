"""A comparison on real sockets: all nodes on this machine, or this site's node alone."""

import asyncio
import contextlib
import shutil
import threading
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any

from firma_net.errors import InputError, RunError
from firma_net.files import check_vacant, make_numbered_folder, staged_files
from firma_net.learning import saved_models
from firma_net.learning.workers import Workers
from firma_net.results.folder import SUMMARY, Results
from firma_net.results.logs import Logs
from firma_net.results.watcher import Watcher
from firma_net.runtime.federation import Federation
from firma_net.runtime.lifecycle import Backend
from firma_net.runtime.tcp import journal, site
from firma_net.runtime.tcp.checkpoint import Checkpoint
from firma_net.runtime.tcp.keys import Credentials, open_private
from firma_net.runtime.tcp.local import LocalProcesses, check_room
from firma_net.runtime.tcp.manager import ConnectionManager, Say
from firma_net.runtime.tcp.peers import Peers, check_reachable, find_node
from firma_net.runtime.tcp.site_runner import SiteRunner
from firma_net.scenario.model import Scenario
from firma_net.studies.background import run_interruptibly
from firma_net.studies.comparison import compare
from firma_net.studies.findings import StudyResults


def run_here(
    scenario: Scenario,
    *,
    out: Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    watcher: Watcher | None = None,
    say: Say = lambda text: None,
    save_models: bool = False,
) -> Results:
    """One process a node, on loopback. Each trains for itself; the `workers` only evaluate."""
    check_room(scenario.clients)

    @contextlib.contextmanager
    def processes(federation: Federation) -> Iterator[Backend]:
        with LocalProcesses(federation, device, say) as local:
            yield local.run_nodes

    machine: dict[str, Any] = {"workers": workers or 0, "device": device, "save_models": save_models}
    return compare(scenario, training=True, out=out, watcher=watcher, real=processes, **machine)


def run_site(
    scenario: Scenario,
    name: str,
    peers: Peers,
    *,
    out: Path,
    state: Path,
    workers: int | None = None,
    device: str = "cpu",
    watcher: Watcher | None = None,
    say: Say = lambda text: None,
) -> Results:
    """This host's node. Its checkpoint is in the folder `state` until all protocols have finished."""
    names = site.node_names(scenario, list(peers.nodes) if peers.own_data else ())
    needed = names if any(options.topology == "star" for options in scenario.protocols) else names[:-1]
    node, places = find_node(name, names), peers.places(names, needed)
    if names[node] not in needed:
        raise InputError("no protocol of this scenario has a server")
    if not state.exists():
        check_vacant(out)
    credentials = Credentials.load(peers.keys, names[node])
    check_reachable(places[node], places.values())
    with contextlib.ExitStack() as stack:
        # Before the checkpoint is touched: the port keeps a second copy of this node away from it.
        listener = stack.enter_context((places[node].listen or places[node].address).listen())
        pool = stack.enter_context(Workers(workers or 0, device))
        if peers.own_data:
            federation, terms = site.own_data(scenario, names, node, peers.classes)
        else:
            federation, terms = site.share_of_joint_data(scenario, node)
        own_terms = terms | {"node": names[node]}
        checkpoint = stack.enter_context(contextlib.closing(Checkpoint(state, own_terms)))
        stack.callback(checkpoint.remove_if_unused)
        if checkpoint.resumed and (saved := checkpoint.saved).run < len(scenario.protocols):
            label = scenario.protocols[saved.run].label
            say(f"resuming {label} after round {saved.round}; to start afresh, remove {state}")
        addresses = {peer: place.address for peer, place in places.items()}
        manager = ConnectionManager(node, names, addresses, credentials, terms, say)
        runner = SiteRunner(federation, manager, checkpoint, peers.wait)
        interrupted = _until_ctrl_c(runner.run(listener, pool, watcher or Watcher()))
        checkpoint.close()
        with contextlib.closing(Checkpoint(state, own_terms)) as stored:
            results = _publish(federation, stored, out, interrupted)
        if not interrupted:
            shutil.rmtree(state)
    return results


def _until_ctrl_c(work: Coroutine[Any, Any, None]) -> bool:
    """True if it was interrupted."""
    stop = threading.Event()

    async def main() -> None:
        task = asyncio.create_task(work)
        while not task.done() and not stop.is_set():
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    run_interruptibly(lambda: asyncio.run(main()), stop.set)
    return stop.is_set()


def _publish(federation: Federation, stored: Checkpoint, out: Path, interrupted: bool) -> Results:
    """If `out` holds the results of an interrupted attempt, a number is added to its name."""
    if not out.is_dir() or any(out.iterdir()):
        out = make_numbered_folder(out)
    begun = journal.read_events(stored.entries(), journal.known(stored.saved.scores))
    try:
        most = federation.scenario.max_logged_messages
        with staged_files(out, last=SUMMARY) as staging, Logs.open(staging, most) as logs:
            runs = tuple(journal.replay(federation, number, events, logs) for number, events in begun.items())
            planned = len(federation.scenario.protocols)
            results = StudyResults(runs, out, interrupted, clock="real", planned_runs=planned)
            (staging / "scenario.yaml").write_text(federation.scenario.to_yaml(), encoding="utf-8")
            results.write(staging)
            for place, number in enumerate(begun):
                folder = staging / saved_models.FOLDER / saved_models.file_name(runs[place].label)
                for path in stored.models(number).glob("*"):
                    folder.mkdir(parents=True, exist_ok=True)
                    with open_private(folder / path.name, "xb") as file:
                        file.write(path.read_bytes())
                    if path.suffix == ".pt":
                        shutil.copy(folder / path.name, staging / f"model-{place}.pt")
    except OSError as error:
        raise RunError(
            f"{out} was not written: {error}; the same command goes on from {stored.folder}"
        ) from error
    return results
