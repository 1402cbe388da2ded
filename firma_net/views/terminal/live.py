"""Shows a comparison as it runs: a dashboard on a terminal, and a few plain lines anywhere else."""

import contextlib
import io
import math
import sys
import threading
import time
from collections.abc import Iterator

from rich.console import Console

from firma_net.results.recorder import Watcher
from firma_net.results.records import Outage, Round
from firma_net.scenario.model import Scenario
from firma_net.units import format_bytes, format_seconds
from firma_net.views.terminal.output import show
from firma_net.views.terminal.progress import Progress, Track
from firma_net.views.text import node_name, percent, plain

PAUSE = 0.125  # between two frames, at least
DRAWING_SHARE = 0.02  # of one core: a frame that costs more is followed by a longer pause
ESTIMATE_DELAY = 1.0  # an estimate that is over sooner would only make the screen flash
ROUND_LINES, OUTAGE_LINES = 5, 3  # the most for each protocol


@contextlib.contextmanager
def watch(console: Console, title: str, scenario: Scenario, *, training: bool) -> Iterator[Watcher]:
    """The watcher may be told of runs from any thread. The terminal is as it was when the block ends."""
    progress, over = Progress(title, scenario, training=training), threading.Event()
    view = _show_dashboard if console.is_terminal and not console.is_dumb_terminal else _print_lines
    thread = threading.Thread(target=view, args=(console, progress, over), name="firma-net view")
    thread.start()
    try:
        yield progress
    finally:
        over.set()
        thread.join()


def _show_dashboard(console: Console, progress: Progress, over: threading.Event) -> None:
    while not progress.current:  # until then, a download may be showing its own progress
        if over.wait(PAUSE):
            return
    if over.wait(0 if progress.training else ESTIMATE_DELAY):
        return
    from rich.live import Live

    from firma_net.views.terminal.dashboard import Dashboard

    dashboard = Dashboard(progress)
    live = Live(
        console=console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    with _prints_held(console), live:
        due, size = 0.0, console.size
        while not over.is_set():
            if time.monotonic() >= due or console.size != size:
                size, before = console.size, time.thread_time()
                live.update(dashboard, refresh=True)
                due = time.monotonic() + (time.thread_time() - before) / DRAWING_SHARE
            over.wait(PAUSE)


@contextlib.contextmanager
def _prints_held(console: Console) -> Iterator[None]:
    """What users' code prints would vanish with the dashboard's screen, so it is shown afterwards."""
    console.file = console.file  # or it would follow sys.stdout
    held = io.StringIO()
    try:
        with (
            contextlib.redirect_stdout(held if sys.stdout.isatty() else sys.stdout),
            contextlib.redirect_stderr(held if sys.stderr.isatty() else sys.stderr),
        ):
            yield
    finally:
        console.file.write(held.getvalue())


def _print_lines(console: Console, progress: Progress, over: threading.Event) -> None:
    """A line for each fifth of the rounds and for the first outages, however long a run takes."""
    planned = progress.scenario.rounds
    milestones = sorted({math.ceil(planned * part / ROUND_LINES) for part in range(1, ROUND_LINES + 1)})
    with contextlib.suppress(SystemExit):  # which is how rich reports a closed pipe
        for track in progress.tracks:
            if not _await(track, 0, over) and not track.run:
                return
            if track is progress.tracks[0]:
                show(console, [(progress.title, "")])
            for line in _lines(track, milestones, over):
                show(console, [(f"{track.label}: {line}", "")])


def _await(track: Track, rounds: int, over: threading.Event) -> bool:
    """Whether the protocol gets through so many rounds."""
    while True:
        last_look = track.run is not None or over.is_set()
        if track.recorder and len(track.recorder.tracker.scored) >= rounds:
            return True
        if last_look:
            return False
        over.wait(PAUSE)


def _lines(track: Track, milestones: list[int], over: threading.Event) -> Iterator[str]:
    if not track.recorder:
        yield "finished earlier, and taken from the folder"
        return
    told = 0
    for number in milestones:
        if not _await(track, number, over):
            break
        record = track.recorder.history()[number - 1]
        outages = [o for o in track.recorder.outages[:OUTAGE_LINES] if o.start <= record.simulated_seconds]
        yield from map(_outage_line, outages[told:])
        told = len(outages)
        yield _round_line(record, milestones[-1])
    if track.run and track.run.stopped:
        yield f"stopped: {plain(track.run.stopped)}"


def _outage_line(outage: Outage) -> str:
    what = (
        f"{node_name(outage.what)} went offline" if outage.kind == "offline" else f"cut: {plain(outage.what)}"
    )
    return f"{what} at {format_seconds(outage.start)}"


def _round_line(record: Round, planned: int) -> str:
    accuracy = "" if record.accuracy is None else f"accuracy {percent(record.accuracy)}, "
    costs = f"{format_seconds(record.simulated_seconds)}, {format_bytes(record.wire_bytes)} on the wire"
    return f"round {record.round}/{planned}, {accuracy}{costs}"
