"""Shows a comparison as it runs: a dashboard on a terminal, and a few plain lines anywhere else."""

import contextlib
import io
import sys
import threading
import time
from collections.abc import Iterator

from rich.console import Console

from firma_net.results.metrics import SCORES
from firma_net.results.records import CLOCK, Outage, Round, RunInfo
from firma_net.results.watcher import Watcher
from firma_net.scenario.model import Scenario
from firma_net.studies.progress import ComparisonProgress, RunProgress, share_done
from firma_net.text import node_name, plain
from firma_net.units import format_bytes, format_seconds
from firma_net.views.budgets import elapsed
from firma_net.views.terminal.output import show

PAUSE = 0.125  # the least time between two frames, in seconds
DRAWING_SHARE = 0.02  # drawing takes at most this share of one core, so a costly frame means a longer pause
ESTIMATE_DELAY = 1.0  # seconds before an estimate shows the dashboard, so that a short one does not flash
PROGRESS_LINES, OUTAGE_LINES = 5, 3  # the most for each protocol


@contextlib.contextmanager
def watch(console: Console, title: str, scenario: Scenario, *, training: bool) -> Iterator[Watcher]:
    """Gives a watcher that any thread may call. The terminal is restored when the block ends."""
    progress, over = ComparisonProgress(scenario, training=training), threading.Event()
    view = _show_dashboard if console.is_terminal and not console.is_dumb_terminal else _print_lines
    thread = threading.Thread(
        target=view, args=(console, plain(title), progress, over), name="firma-net view"
    )
    thread.start()
    try:
        yield progress
    finally:
        over.set()
        thread.join()


def _show_dashboard(
    console: Console, title: str, progress: ComparisonProgress, over: threading.Event
) -> None:
    while not progress.current:  # until then, a download may be showing its own progress
        if over.wait(PAUSE):
            return
    if over.wait(0 if progress.training else ESTIMATE_DELAY):
        return
    from rich.live import Live

    from firma_net.views.terminal.dashboard import Dashboard

    dashboard = Dashboard(title, progress)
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
    """Holds back what users' code prints until the dashboard closes, since its screen is then erased."""
    console.file = console.file  # this pins the file, which would otherwise follow sys.stdout
    held = io.StringIO()
    try:
        with (
            contextlib.redirect_stdout(held if sys.stdout.isatty() else sys.stdout),
            contextlib.redirect_stderr(held if sys.stderr.isatty() else sys.stderr),
        ):
            yield
    finally:
        console.file.write(held.getvalue())


def _print_lines(console: Console, title: str, progress: ComparisonProgress, over: threading.Event) -> None:
    """Prints a line for each fifth of a run and for its first outages, however long the run takes."""
    with contextlib.suppress(SystemExit):  # rich raises it for a closed pipe
        for number, (label, run_progress) in enumerate(progress.runs.items()):
            while not (run_progress.recorder or run_progress.run or over.is_set()):
                over.wait(PAUSE)
            if not (run_progress.recorder or run_progress.run):
                return
            if number == 0:
                show(console, [(title, "")])
            for line in _lines(run_progress, over):
                show(console, [(f"{plain(label)}: {line}", "")])


def _lines(progress: RunProgress, over: threading.Event) -> Iterator[str]:
    if recorder := progress.recorder:
        outages_shown = 0
        for record in _milestones(progress, over):
            outages = [o for o in recorder.outages[:OUTAGE_LINES] if o.start <= record.simulated_seconds]
            yield from map(_outage_line, outages[outages_shown:])
            outages_shown = len(outages)
            yield _progress_line(recorder.info, record)
    elif not progress.elsewhere:
        yield "finished earlier, and taken from the folder"
        return
    elif progress.run and progress.run.history:
        yield _progress_line(progress.run, progress.run.history[-1])
    if run := progress.run:
        if run.stopped:
            yield f"stopped: {plain(run.stopped)}"
        elif run.finished_no_round:
            yield f"finished no round in {format_seconds(run.simulated_seconds)}"


def _milestones(progress: RunProgress, over: threading.Event) -> Iterator[Round]:
    """Waits for the first record past each fifth of the run, and then for the last record of a whole run."""
    previous = None
    for part in range(1, PROGRESS_LINES):
        record = _wait_for_share(progress, part / PROGRESS_LINES - 1e-9, over)  # allows for rounding
        if record and record != previous:
            yield (previous := record)
    while not (progress.run or over.is_set()):
        over.wait(PAUSE)
    if (run := progress.run) and not run.stopped and run.history and run.history[-1] != previous:
        yield run.history[-1]


def _wait_for_share(progress: RunProgress, share: float, over: threading.Event) -> Round | None:
    """Returns the first record at which `share` of the run was done, or None if the run ends before that."""
    recorder = progress.recorder
    assert recorder
    while True:
        ended = progress.run is not None or over.is_set()
        if recorder.progress >= share:
            for record in recorder.history():
                if share_done(recorder.info, record) >= share:
                    return record
        if ended:
            return None
        over.wait(PAUSE)


def _outage_line(outage: Outage) -> str:
    if outage.kind == "offline":
        return f"{node_name(outage.what)} went offline at {format_seconds(outage.start)}"
    return f"cut: {plain(outage.what)} at {format_seconds(outage.start)}"


def _progress_line(info: RunInfo, record: Round) -> str:
    parts = []
    if record.phase != CLOCK:
        parts.append(
            f"round {record.round}/{info.planned_rounds}" if info.planned_rounds else f"round {record.round}"
        )
    if (score := record.metrics.get(info.metric)) is not None:
        parts.append(f"{SCORES[info.metric].title} {SCORES[info.metric].write(score)}")
    parts.append(elapsed(record.simulated_seconds, info.duration))
    parts.append(f"{format_bytes(record.wire_bytes)} on the wire")
    return ", ".join(parts)
