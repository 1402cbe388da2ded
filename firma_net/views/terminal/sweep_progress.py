"""Shows a sweep as it runs: a live bar on a terminal, and an occasional line anywhere else."""

import math
import time
from pathlib import Path
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from firma_net.studies.grid import describe
from firma_net.studies.progress import SweepProgress
from firma_net.studies.tasks import Task
from firma_net.text import counted, plain
from firma_net.units import format_seconds
from firma_net.views.terminal.output import is_ascii, shorten, show, to_ascii

LINE_EVERY = 5.0  # seconds
MAX_FAILURES_SHOWN = 20


class SweepView(SweepProgress):
    def __init__(self, console: Console, folder: Path, title: str) -> None:
        super().__init__()
        self._console, self._folder, self._title = console, folder, title
        self._live = Live(console=console, transient=True, refresh_per_second=2, get_renderable=self._render)
        self._last_line = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live.is_started:
            self._live.stop()

    def began(self) -> None:
        runs = counted(self.total, "run")
        if self.stored:
            runs += f", of which {self.stored:,} {'is' if self.stored == 1 else 'are'} stored"
        self._say(f"{self._title}: {runs}, in {self._folder}")
        if self.moved_aside:
            self._say(f"That folder held another sweep, whose results are now in {self.moved_aside}")
        if self._console.is_interactive:
            self._live.start()

    def ended(self, task: Task, error: str | None) -> None:
        if error is not None and self.failed <= MAX_FAILURES_SHOWN:
            self._say(f"failed: {_name(task)}: {error.strip().splitlines()[-1]}")
        elif not self._live.is_started and time.monotonic() > self._last_line + LINE_EVERY:
            self._last_line = time.monotonic()
            self._say(f"{self._status()}; last: {_name(task)}")

    def _say(self, text: str) -> None:
        show(self._console, [(plain(text), "")])

    def _status(self) -> str:
        parts = [f"{self.done:,} of {counted(self.total, 'run')}"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if left := self.seconds_left:
            parts.append(f"about {format_seconds(left) if left >= 100 else f'{math.ceil(left)} s'} left")
        return ", ".join(parts)

    def _render(self) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        share = (self.stored + (self.total - self.stored) * self.share) / max(self.total, 1)
        in_ascii = is_ascii(self._console)
        bar.add_row(
            Text(f"{share:4.0%}") if in_ascii else ProgressBar(1, share, width=28), Text(self._status())
        )
        lines = []
        for active in list(self.active):
            if active.recorder:
                line = shorten(f"  {active.share:4.0%}  {plain(_name(active.task))}", self._console.width)
                lines.append(Text(to_ascii(line) if in_ascii else line, "dim"))
        return Group(bar, *lines)


def _name(task: Task) -> str:
    return ", ".join(filter(None, [task.options.label, f"seed {task.scenario.seed}", describe(task.varied)]))
