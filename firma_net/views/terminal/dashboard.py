"""Draws one frame of the live view, laid out for the window's size at that moment."""

import math
import string
import time
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from firma_net.results.metrics import SCORES
from firma_net.results.recorder import Recorder
from firma_net.results.records import Outage, Round, RunInfo
from firma_net.studies.progress import ComparisonProgress, RunProgress
from firma_net.text import counted, node_name, plain, server_bandwidth
from firma_net.units import format_bytes, format_seconds
from firma_net.views.budgets import BY_CLOCK, elapsed
from firma_net.views.palette import colours
from firma_net.views.terminal.canvas import Canvas, Position
from firma_net.views.terminal.charts import BYTES, SECONDS, Curve, draw_chart
from firma_net.views.terminal.nodes import LEAST_CIRCLE, TOPOLOGY_NAMES, NodeDiagram
from firma_net.views.terminal.output import is_ascii, shorten

FULL_WIDTH, FULL_HEIGHT = 72, 16  # the room under the table that charts and a diagram of the nodes need
CHART_WIDTH, CHART_HEIGHT = 26, 5  # the least for one chart
STRIP_ROWS = 3  # a smaller window shows the nodes, their legend and the last outage in one row each
MAX_CURVE_POINTS = 200
COLUMNS = ("round", "score", "time", "wire bytes", "time left")


class _Series:
    """One protocol as the dashboard draws it."""

    def __init__(self, label: str, colour: str, letter: str, progress: RunProgress) -> None:
        self.label, self.colour, self.letter, self.progress = plain(label), colour, letter, progress
        self._history: Sequence[Round] = ()
        self._source: object = None  # the tracker or the finished run that `_history` was read from

    def history(self) -> Sequence[Round]:
        """Returns the thinned history. A long one is read again only once it has grown by 2%."""
        if run := self.progress.run:
            if self._source is not run:
                self._source, self._history = run, thinned(run.history)
        elif recorder := self.progress.recorder:
            tracker = recorder.tracker  # it is replaced once a protocol turns out to have rounds
            known = self._history[-1].round if self._history else 0
            stale_above = known if known < MAX_CURVE_POINTS else known * 1.02
            if self._source is not tracker or len(tracker.scored) > stale_above:
                self._source, self._history = tracker, thinned(recorder.history())
        return self._history


def thinned(history: Sequence[Round]) -> Sequence[Round]:
    """Keeps about MAX_CURVE_POINTS records, evenly spaced on a log scale."""
    if len(history) <= MAX_CURVE_POINTS:
        return history
    numbers = {round(len(history) ** (step / MAX_CURVE_POINTS)) for step in range(MAX_CURVE_POINTS + 1)}
    return [history[number - 1] for number in sorted(numbers)]


class Dashboard:
    def __init__(self, title: str, progress: ComparisonProgress) -> None:
        self._title, self._progress = title, progress
        palette = colours([(options.label, options.name) for options in progress.scenario.protocols])
        self._series = {
            label: _Series(label, colour, string.ascii_uppercase[place % 26], progress.runs[label])
            for place, (label, colour) in enumerate(palette.items())
        }
        self._charts_key: object = None
        self._charts = Canvas(0, 0)
        self._ascii = self._lettered = False  # whether curves are drawn with letters in place of dots

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        self._ascii = is_ascii(console)
        self._lettered = self._ascii or console.no_color or not console.color_system
        canvas = Canvas(options.max_width, options.height or console.height)
        if (label := self._progress.current) and (recorder := self._progress.runs[label].recorder):
            self._draw(canvas, self._series[label], recorder)
        yield from canvas.segments(ascii_only=self._ascii)

    def _draw(self, canvas: Canvas, current: _Series, recorder: Recorder) -> None:
        width, spacing = canvas.width, 1 if canvas.height >= 30 else 0
        self._draw_title(canvas, recorder)
        top = self._draw_table(canvas, 1 + spacing, current, recorder) + spacing
        height, nodes = canvas.height - top, NodeDiagram(recorder, ascii_only=self._ascii)
        if width >= FULL_WIDTH and height >= FULL_HEIGHT:
            with_names = LEAST_CIRCLE + 2 * min(max(map(cell_len, recorder.names[:50])), width // 7)
            side = min(max(width * 35 // 100, 30, with_names), 64)
            canvas.paste(0, top, self._draw_charts(width - side - 2, height, recorder))
            canvas.paste(width - side, top, _side_panel(side, height, current, recorder, nodes))
        elif height >= STRIP_ROWS:
            if width >= CHART_WIDTH and height - STRIP_ROWS >= CHART_HEIGHT:
                canvas.paste(0, top, self._draw_charts(width, height - STRIP_ROWS, recorder))
                top = canvas.height - STRIP_ROWS
            canvas.paste(0, top, _drawn(width, 1, nodes.draw_strip))
            canvas.paste(0, top + 1, _drawn(width, 1, nodes.draw_legend))
            canvas.paste(0, top + 2, _drawn(width, 1, lambda strip: _draw_outages(strip, recorder)))

    def _draw_title(self, canvas: Canvas, recorder: Recorder) -> None:
        info = recorder.info
        facts = [server_bandwidth(info.server_uplink, info.server_downlink)]
        extras = [counted(self._progress.scenario.clients, "client"), f"seed {info.seed}"]
        for extra in extras:
            if cell_len(" · ".join([self._title, extra, *facts])) + 2 <= canvas.width:
                facts.insert(-1, extra)
        right = " · ".join(facts)
        x = canvas.write(0, 0, shorten(self._title, max(canvas.width - len(right) - 2, 8)), "bold")
        canvas.write(max(canvas.width - len(right), x + 2), 0, right)

    def _draw_table(self, canvas: Canvas, top: int, current: _Series, recorder: Recorder) -> int:
        """Returns the row below the table. If not all protocols fit, those around the current one do."""
        series = list(self._series.values())
        most = max(canvas.height - top - 1 - STRIP_ROWS, 1) if len(series) <= 12 else canvas.height // 3 + 1
        first = max(min(series.index(current) - most // 2, len(series) - most), 0)
        shown = series[first : first + most]
        cells = [_cells(each.progress) for each in shown]
        headings = {column: column for column in COLUMNS} | {
            "time": _clock(recorder),
            "score": SCORES[recorder.info.metric].title,
        }
        widths = {
            column: 2 + max(len(headings[column]), *(len(row.get(column, "")) for row in cells))
            for column in COLUMNS
            if self._progress.training or column != "score"
        }
        # A narrow window keeps the column that tells how far a run is.
        for column in ("round" if recorder.info.duration else "time", "wire bytes", "time left"):
            if sum(widths.values()) + 12 > canvas.width:
                del widths[column]
        room = canvas.width - sum(widths.values()) - 2
        label_width = min(max(8, *(cell_len(each.label) for each in series)), max(room - 10, min(room, 12)))
        bar = room - label_width - 2

        def figures(row: dict[str, str]) -> str:
            return "".join(f"{row.get(column, ''):>{width}}" for column, width in widths.items())

        heading = f"protocol ({first + 1}-{first + len(shown)} of {len(series)})"
        if len(shown) == len(series) or len(heading) > room:
            heading = "protocol"
        canvas.write(2, top, heading, "dim")
        canvas.write(2 + room, top, figures(headings), "dim")
        for y, (each, row) in enumerate(zip(shown, cells, strict=True), start=top + 1):
            weight = "bold" if each is current or each.progress.is_running else ""
            queued = not (each.progress.is_running or each.progress.run)
            canvas.write(0, y, each.letter, f"bold reverse {each.colour}")
            canvas.write(2, y, shorten(each.label, label_width), f"{weight} {each.colour}")
            if bar >= 4:
                filled = int(bar * each.progress.share)
                x = canvas.write(label_width + 4, y, "━" * filled, each.colour)
                canvas.write(x, y, "─" * (bar - filled), "dim")
            canvas.write(2 + room, y, figures(row), "dim" if queued else weight)
        return top + 1 + len(shown)

    def _draw_charts(self, width: int, height: int, recorder: Recorder) -> Canvas:
        """The charts are drawn again only when a curve or their size has changed."""
        training, info, score = self._progress.training, recorder.info, SCORES[recorder.info.metric]
        histories = {
            each: [record for record in each.history() if score.figure in record.metrics or not training]
            for each in self._series.values()
        }
        key = width, height, [history[-1:] for history in histories.values()]
        if key == self._charts_key:
            return self._charts
        self._charts_key, self._charts = key, Canvas(width, height)

        def curves(position: Callable[[Round], Position]) -> list[Curve]:
            return [
                Curve(
                    label=each.label,
                    letter=each.letter,
                    colour=each.colour,
                    points=[position(record) for record in history],
                    pen=each.letter.lower() if self._lettered else "",
                )
                for each, history in histories.items()
            ]

        clock = f"{_clock(recorder)} time"
        if training:
            charts = [
                (
                    score.title,
                    clock,
                    curves(lambda r: (r.simulated_seconds, r.metrics[score.figure])),
                    SECONDS,
                ),
                (score.title, "wire bytes", curves(lambda r: (r.wire_bytes, r.metrics[score.figure])), BYTES),
            ]
        else:
            charts = [("wire bytes", clock, curves(lambda r: (r.simulated_seconds, r.wire_bytes)), SECONDS)]
        target = info.target if training and info.target_metric == info.metric else None
        boxes = _chart_boxes(width, height, len(charts))
        for (x, y, box_width, box_height), (up, across, lines, ticks) in zip(boxes, charts, strict=False):
            chart = Canvas(box_width, box_height)
            title = f"{up} against {across}"
            chart.rule(0, title if len(title) <= chart.width else f"{up} / {across}", note="log scale")
            draw_chart(chart, lines, ticks, y_unit=score.unit if training else "bytes", target=target)
            self._charts.paste(x, y, chart)
        return self._charts


def _cells(progress: RunProgress) -> dict[str, str]:
    """Returns one protocol's row of the table, by column."""
    info: RunInfo
    if run := progress.run:
        info, by_clock, rounds, metrics = run, run.by_clock, len(run.history), run.metrics
        seconds, wire_bytes = run.simulated_seconds, run.wire_bytes
        left = "stopped" if run.stopped else "done"
    elif recorder := progress.recorder:
        tracker = recorder.tracker
        info, by_clock, rounds = recorder.info, tracker.by_clock, len(tracker.scored)
        metrics = tracker.scored[rounds - 1].metrics if rounds else {}
        seconds, wire_bytes = recorder.now, recorder.totals().wire_bytes
        left = _countdown(progress.seconds_left, time.monotonic() - progress.started)
    else:
        return {"time left": "running" if progress.elsewhere else "queued"}
    if by_clock:  # before its first evaluation, a protocol may still turn out to have rounds
        round_cell = BY_CLOCK if rounds else ""
    else:
        round_cell = f"{rounds}/{info.planned_rounds}" if info.planned_rounds else str(rounds)
    return {
        "round": round_cell,
        "score": SCORES[info.metric].write(metrics[info.metric]) if info.metric in metrics else "",
        "time": elapsed(seconds, info.duration),
        "wire bytes": format_bytes(wire_bytes),
        "time left": left,
    }


def _chart_boxes(width: int, height: int, charts: int) -> Sequence[tuple[int, int, int, int]]:
    """Returns each chart's x, y, width and height. Two go side by side in a wide room, or else stacked."""
    half = (width - 2) // 2
    if charts > 1 and half >= CHART_WIDTH and (height < FULL_HEIGHT or width > 7 * height):
        return [(0, 0, half, height), (width - half, 0, half, height)]
    if charts > 1 and height >= 2 * CHART_HEIGHT:
        spacing = 1 if height >= 24 else 0
        each = (height - spacing) // 2
        return [(0, 0, width, each), (0, height - each, width, each)]
    return [(0, 0, width, height)]


def _side_panel(width: int, height: int, current: _Series, recorder: Recorder, nodes: NodeDiagram) -> Canvas:
    panel, spacing = Canvas(width, height), 1 if height >= 24 else 0
    topology = TOPOLOGY_NAMES[recorder.info.topology]
    panel.rule(0, shorten(current.label, width - len(topology) - 3), f"bold {current.colour}", note=topology)
    drawing = min(height - 7 - 3 * spacing, width // 2 + 3)
    panel.paste(0, 1 + spacing, _drawn(width, drawing, nodes.draw))
    y = 1 + drawing + 2 * spacing
    panel.paste(0, y, _drawn(width, 2, nodes.draw_legend))
    y += 2 + spacing
    panel.rule(y, "outages", note=f"{len(recorder.outages):,} so far" if recorder.outages else "")
    panel.paste(0, y + 1, _drawn(width, height - y - 1, lambda canvas: _draw_outages(canvas, recorder)))
    return panel


def _drawn(width: int, height: int, draw: Callable[[Canvas], None]) -> Canvas:
    canvas = Canvas(width, height)
    draw(canvas)
    return canvas


def _draw_outages(canvas: Canvas, recorder: Recorder) -> None:
    """Lists the outages that fit, the latest first."""
    recent = recorder.outages[-canvas.height :]
    if not recent:
        canvas.write(0, 0, "no outage so far", "dim")
    for y, outage in enumerate(reversed(recent)):
        x = canvas.write(0, y, f"{format_seconds(outage.start):>6} ", "dim")
        what = node_name(outage.what) if outage.kind == "offline" else plain(outage.what)
        status = _outage_status(outage)
        text = f"{shorten(what, max(canvas.width - x - len(status) - 1, 4))} {status}"
        canvas.write(x, y, text, "red" if outage.end is None else "")


def _outage_status(outage: Outage) -> str:
    if outage.end is None:
        return f"is {outage.kind}"
    return f"{'away' if outage.kind == 'offline' else 'cut'} {format_seconds(outage.end - outage.start)}"


def _clock(recorder: Recorder) -> str:
    return "real" if recorder.info.server_uplink is None else "simulated"


def _countdown(seconds: float | None, since_start: float) -> str:
    if seconds is None:
        return "starting" if since_start < 5 else "unknown"
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
