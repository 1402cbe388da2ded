"""One frame of the live view, laid out for the window's size at that moment."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from firma_net.results.recorder import Recorder
from firma_net.results.records import Outage, Round
from firma_net.units import format_bytes, format_seconds
from firma_net.views.terminal.canvas import Canvas, Point
from firma_net.views.terminal.charts import BYTES, SECONDS, Curve, draw_chart
from firma_net.views.terminal.nodes import LEAST_CIRCLE, SHAPES, Nodes
from firma_net.views.terminal.output import is_ascii, shorten
from firma_net.views.terminal.progress import Progress, Track
from firma_net.views.text import counted, node_name, percent, plain, server_bandwidth

ROOMY = 72, 16  # the least room under the table for charts beside a drawing of the nodes
LEAST_CHART = 26, 5
STRIP_ROWS = 3
COLUMNS = ("round", "accuracy", "time", "wire bytes", "time left")


class Dashboard:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._charts_key: object = None
        self._charts = Canvas(0, 0)
        self._ascii = self._lettered = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        self._ascii = is_ascii(console)
        self._lettered = self._ascii or console.no_color or not console.color_system
        canvas = Canvas(options.max_width, options.height or console.height)
        if (track := self._progress.current) and track.recorder:
            self._draw(canvas, track, track.recorder)
        yield from canvas.segments(ascii_only=self._ascii)

    def _draw(self, canvas: Canvas, track: Track, recorder: Recorder) -> None:
        width, airy = canvas.width, canvas.height >= 30
        self._draw_title(canvas, recorder)
        top = self._draw_table(canvas, 1 + airy, track, recorder) + airy
        height, nodes = canvas.height - top, Nodes(recorder, ascii_only=self._ascii)
        if width >= ROOMY[0] and height >= ROOMY[1]:
            named = LEAST_CIRCLE + 2 * min(max(map(cell_len, recorder.names[:50])), width // 7)
            side = min(max(width * 35 // 100, 30, named), 64)
            canvas.paste(0, top, self._draw_charts(width - side - 2, height, recorder))
            canvas.paste(width - side, top, _side_panel(side, height, track, recorder, nodes))
        elif height >= STRIP_ROWS:
            if width >= LEAST_CHART[0] and height - STRIP_ROWS >= LEAST_CHART[1]:
                canvas.paste(0, top, self._draw_charts(width, height - STRIP_ROWS, recorder))
                top = canvas.height - STRIP_ROWS
            for row, draw in enumerate(
                (nodes.draw_strip, nodes.draw_legend, lambda c: _outages(c, recorder))
            ):
                canvas.paste(0, top + row, _drawn(width, 1, draw))

    def _draw_title(self, canvas: Canvas, recorder: Recorder) -> None:
        progress, heading = self._progress, recorder.info
        facts = [server_bandwidth(heading.server_uplink, heading.server_downlink)]
        extras = [counted(progress.scenario.clients, "client"), f"seed {heading.seed}"]
        for extra in extras:
            if cell_len(" · ".join([progress.title, extra, *facts])) + 2 <= canvas.width:
                facts.insert(-1, extra)
        right = " · ".join(facts)
        x = canvas.write(0, 0, shorten(progress.title, max(canvas.width - len(right) - 2, 8)), "bold")
        canvas.write(max(canvas.width - len(right), x + 2), 0, right)

    def _draw_table(self, canvas: Canvas, top: int, current: Track, recorder: Recorder) -> int:
        """Returns the row below it. Where not all protocols fit, it shows those around the current one."""
        tracks = self._progress.tracks
        most = max(canvas.height - top - 1 - STRIP_ROWS, 1) if len(tracks) <= 12 else canvas.height // 3 + 1
        first = max(min(tracks.index(current) - most // 2, len(tracks) - most), 0)
        shown = tracks[first : first + most]
        cells = [self._cells(track) for track in shown]
        names = {column: column for column in COLUMNS} | {"time": _clock(recorder)}
        widths = {
            column: 2 + max(len(names[column]), *(len(row.get(column, "")) for row in cells))
            for column in COLUMNS
            if self._progress.training or column != "accuracy"
        }
        for column in ("time", "wire bytes", "time left"):
            if sum(widths.values()) + 12 > canvas.width:
                del widths[column]
        room = canvas.width - sum(widths.values()) - 2
        label_width = min(max(8, *(cell_len(track.label) for track in tracks)), max(room - 10, min(room, 12)))
        bar = room - label_width - 2

        def figures(row: dict[str, str]) -> str:
            return "".join(f"{row.get(column, ''):>{width}}" for column, width in widths.items())

        hidden = f" ({first + 1}-{first + len(shown)} of {len(tracks)})" * (len(shown) < len(tracks))
        canvas.write(2, top, f"protocol{hidden}" if len(hidden) + 8 <= room else "protocol", "dim")
        canvas.write(2 + room, top, figures(names), "dim")
        for y, (track, row) in enumerate(zip(shown, cells, strict=True), start=top + 1):
            weight = "bold" if track is current else "" if track.recorder or track.run else "dim"
            canvas.write(0, y, track.letter, f"bold reverse {track.colour}")
            canvas.write(
                2, y, shorten(track.label, label_width), f"{'bold ' * (track is current)}{track.colour}"
            )
            if bar >= 4:
                filled = bar * _rounds_done(track) // self._progress.scenario.rounds
                x = canvas.write(label_width + 4, y, "━" * filled, track.colour)
                canvas.write(x, y, "─" * (bar - filled), "dim")
            canvas.write(2 + room, y, figures(row), weight)
        return top + 1 + len(shown)

    def _cells(self, track: Track) -> dict[str, str]:
        recorder, run, planned = track.recorder, track.run, self._progress.scenario.rounds
        done = _rounds_done(track)
        if run:
            accuracy, seconds, size = run.accuracy, run.simulated_seconds, run.wire_bytes
            left = "stopped" if run.stopped else "done"
        elif not recorder:
            return {"time left": "queued"}
        else:
            accuracy = recorder.tracker.scored[done - 1].accuracy if done else None
            seconds, size = recorder.now, recorder.totals()[2]
            left = _countdown(track.seconds_left(done, planned), time.monotonic() - track.began)
        cells = f"{done}/{planned}", "" if accuracy is None else percent(accuracy), format_seconds(seconds)
        return dict(zip(COLUMNS, (*cells, format_bytes(size), left), strict=True))

    def _draw_charts(self, width: int, height: int, recorder: Recorder) -> Canvas:
        """Drawn again only when a curve has grown or the room has changed."""
        progress = self._progress
        histories = [
            [r for r in track.curve() if r.accuracy is not None or not progress.training]
            for track in progress.tracks
        ]
        key = width, height, [history[-1].round if history else 0 for history in histories]
        if key == self._charts_key:
            return self._charts
        self._charts_key, self._charts = key, Canvas(width, height)

        def curves(point: Callable[[Round], Point]) -> list[Curve]:
            return [
                Curve(t.label, t.letter, t.colour, [*map(point, history)], t.letter.lower() * self._lettered)
                for t, history in zip(progress.tracks, histories, strict=True)
            ]

        clock = f"{_clock(recorder)} time"
        if progress.training:
            charts = [
                ("accuracy", clock, curves(lambda r: (r.simulated_seconds, r.accuracy or 0)), SECONDS),
                ("accuracy", "wire bytes", curves(lambda r: (r.wire_bytes, r.accuracy or 0)), BYTES),
            ]
        else:
            charts = [("wire bytes", clock, curves(lambda r: (r.simulated_seconds, r.wire_bytes)), SECONDS)]
        target = progress.scenario.target_accuracy if progress.training else None
        for (x, y, *size), (up, across, lines, ticks) in zip(
            _split(width, height, len(charts)), charts, strict=False
        ):
            chart = Canvas(*size)
            title = f"{up} against {across}"
            chart.rule(0, title if len(title) <= chart.width else f"{up} / {across}", note="log scale")
            draw_chart(chart, lines, ticks, target=target)
            self._charts.paste(x, y, chart)
        return self._charts


def _split(width: int, height: int, charts: int) -> Sequence[tuple[int, int, int, int]]:
    """Each chart's x, y, width and height: side by side in a wide room, or one above the other."""
    half = (width - 2) // 2
    if charts > 1 and half >= LEAST_CHART[0] and (height < ROOMY[1] or width > 7 * height):
        return [(0, 0, half, height), (width - half, 0, half, height)]
    if charts > 1 and height >= 2 * LEAST_CHART[1]:
        each = (height - (height >= 24)) // 2
        return [(0, 0, width, each), (0, height - each, width, each)]
    return [(0, 0, width, height)]


def _side_panel(width: int, height: int, track: Track, recorder: Recorder, nodes: Nodes) -> Canvas:
    panel, air = Canvas(width, height), int(height >= 24)
    shape = SHAPES[recorder.info.topology]
    panel.rule(0, shorten(track.label, width - len(shape) - 3), f"bold {track.colour}", note=shape)
    drawing = min(height - 7 - 3 * air, width // 2 + 3)
    panel.paste(0, 1 + air, _drawn(width, drawing, nodes.draw))
    y = 1 + drawing + 2 * air
    panel.paste(0, y, _drawn(width, 2, nodes.draw_legend))
    y += 2 + air
    panel.rule(y, "outages", note=f"{len(recorder.outages):,} so far" if recorder.outages else "")
    panel.paste(0, y + 1, _drawn(width, height - y - 1, lambda canvas: _outages(canvas, recorder)))
    return panel


def _drawn(width: int, height: int, draw: Callable[[Canvas], None]) -> Canvas:
    canvas = Canvas(width, height)
    draw(canvas)
    return canvas


def _outages(canvas: Canvas, recorder: Recorder) -> None:
    """The latest first."""
    recent = recorder.outages[-canvas.height :]
    if not recent:
        canvas.write(0, 0, "no outage so far", "dim")
    for y, outage in enumerate(reversed(recent)):
        x = canvas.write(0, y, f"{format_seconds(outage.start):>6} ", "dim")
        what = node_name(outage.what) if outage.kind == "offline" else plain(outage.what)
        fate = _fate(outage)
        text = f"{shorten(what, max(canvas.width - x - len(fate) - 1, 4))} {fate}"
        canvas.write(x, y, text, "red" if outage.end is None else "")


def _fate(outage: Outage) -> str:
    if outage.end is None:
        return f"is {outage.kind}"
    return f"{'away' if outage.kind == 'offline' else 'cut'} {format_seconds(outage.end - outage.start)}"


def _rounds_done(track: Track) -> int:
    if track.run:
        return len(track.run.history)
    return len(track.recorder.tracker.scored) if track.recorder else 0


def _clock(recorder: Recorder) -> str:
    return "real" if recorder.info.server_uplink is None else "simulated"


def _countdown(seconds: float | None, elapsed: float) -> str:
    if seconds is None:
        return "starting" if elapsed < 5 else "unknown"
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
