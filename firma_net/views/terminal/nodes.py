"""Draws the topology with each node's state: on a circle if the nodes fit on one, and otherwise in rows."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from firma_net.results.node_stats import State
from firma_net.results.recorder import Recorder
from firma_net.text import plain
from firma_net.views.terminal.canvas import Canvas, Position
from firma_net.views.terminal.output import shorten

MARKS = {
    State.COMPUTE: ("●", "training", "green"),
    State.TRANSFER: ("◆", "sending", "cyan"),
    State.WAITING: ("○", "waiting", "none"),
    State.OFFLINE: ("×", "offline", "bold red"),
}
LEAST_CIRCLE = 16  # the circle's least width; the nodes' names get the other columns
TOPOLOGY_NAMES = {"ring": "ring", "star": "star", "graph": "graph", "none": "no exchange"}


class NodeDiagram:
    """The states at one moment, with the clients in the order that the ring has adopted."""

    def __init__(self, recorder: Recorder, *, ascii_only: bool) -> None:
        states, self._order = recorder.states(), recorder.order
        self._topology, self._names = recorder.info.topology, recorder.names
        self._states, self._edges = states, dict if self._topology == "ring" else recorder.edges
        self._clients = [states[client] for client in self._order]
        self._server = states[-1] if recorder.info.has_server else None
        self._pen = ":" if ascii_only else ""

    def draw(self, canvas: Canvas) -> None:
        if not self._draw_circle(canvas):
            self._draw_rows(canvas)

    def draw_legend(self, canvas: Canvas) -> None:
        """Draws each state's mark with its number of clients, in as many rows as the canvas has."""
        counts, across = Counter(self._clients), len(MARKS) // canvas.height
        x = 0
        for place, (state, (mark, word, style)) in enumerate(MARKS.items()):
            x, y = place % across * 16 if canvas.height > 1 else x, place // across
            count = counts[state] if counts[state] < 10_000 else f"{counts[state] / 1000:.0f}k"
            text = f"{word} {count}" if canvas.width >= 15 * across else word
            canvas.write(x, y, mark, style)
            x = canvas.write(x + 2, y, text, "" if counts[state] else "dim") + 2

    def draw_strip(self, canvas: Canvas) -> None:
        """Draws all nodes in one row, for a low window."""
        x = canvas.write(0, 0, f"{TOPOLOGY_NAMES[self._topology]} ", "bold")
        if self._server is not None:
            x = self._write_server(canvas, x, 0) + 1
        named = [f"{plain(self._names[client])} " for client in self._order[: canvas.width]]
        if x + sum(map(cell_len, named)) + len(named) <= canvas.width + 1:
            for state, name in zip(self._clients, named, strict=True):
                x = canvas.write(_mark(canvas, x, 0, state), 0, name, "dim")
        else:
            for state in self._grouped(canvas.width - x)[0]:
                x = _mark(canvas, x, 0, state)

    def _write_server(self, canvas: Canvas, x: int, y: int, name: str = " server") -> int:
        assert self._server is not None
        mark, _, style = MARKS[self._server]
        return canvas.write(x, y, f"[{mark}]{name}", style)

    def _draw_circle(self, canvas: Canvas) -> bool:
        count, tall = len(self._clients), min((canvas.height - 1) // 2, canvas.width // 4)
        if count > 5 * tall:
            return False
        names = [plain(self._names[client]) for client in self._order]
        longest = min(max(map(cell_len, names)), (canvas.width - LEAST_CIRCLE) // 2)
        wide = min(round(2.2 * tall), (canvas.width - 1) // 2 - longest - 1)
        centre = (canvas.width - 1) // 2, (canvas.height - 1) // 2

        def at(turn: float) -> Position:
            # The radius is half a dot larger, so that no lone dot sticks out at the top or the sides.
            across, down = math.sin(math.tau * turn), -math.cos(math.tau * turn)
            return centre[0] + (wide + 0.25) * across, centre[1] + (tall + 0.125) * down

        spots = [(round(x), round(y)) for x, y in (at(place / count) for place in range(count))]
        if len(set(spots)) < count:
            return False
        if self._topology == "ring" and count > 1:
            canvas.line([at(step / 40) for step in range(41)], "dim", self._pen)
        places = {**dict(zip(self._order, spots, strict=True)), count: centre}
        for (one, other), busy in self._edges().items():
            if State.OFFLINE not in (self._states[one], self._states[other]):
                canvas.line(
                    [places[one], places[other]], MARKS[State.TRANSFER][2] if busy else "dim", self._pen
                )
        if self._server is not None:
            self._write_server(canvas, centre[0] - 1, centre[1], "")
            canvas.write(centre[0] - 4, centre[1] + 1, " server ", MARKS[self._server][2])
        for (x, y), state in zip(spots, self._clients, strict=True):
            _mark(canvas, x, y, state)
        for (x, y), state, name in zip(spots, self._clients, names, strict=True):
            room = canvas.width - x - 1 if x >= centre[0] else x
            row = [other for other, height in spots if height == y]
            name = shorten(name, room - 1)
            style = MARKS[state][2] if state == State.OFFLINE else ""
            if x >= centre[0] and x == max(row):
                canvas.write(x + 1, y, f" {name} ", style)
            elif x == min(row):
                canvas.write(x - cell_len(name) - 1, y, f"{name} ", style)
            elif min(abs(other - x) for other in row if other != x) > cell_len(name) + 1:
                canvas.write(x + 1 if x >= centre[0] else x - cell_len(name), y, name, style)
        return True

    def _draw_rows(self, canvas: Canvas) -> None:
        """Draws a ring winding back and forth, or a star as a tree under its server."""
        top, across = int(self._server is not None), canvas.width - 3
        ring = self._topology == "ring"
        most_rows = canvas.height - top - 1
        if ring:  # it needs an even number of rows to return along the left edge
            most_rows -= most_rows % 2
        step = 2 if len(self._clients) <= across // 2 * most_rows else 1
        states, group = self._grouped(across // step * most_rows)
        rows = math.ceil(len(states) / (across // step))
        if ring:
            rows += rows % 2
        length = math.ceil(len(states) / rows)
        right = 2 + length * step
        if self._server is not None:
            self._write_server(canvas, 0, 0)
        for row in range(rows):
            if ring:
                left = "╭─" if row == 0 else "╰─" if row == rows - 1 else "│╭" if row % 2 else "│╰"
                canvas.write(0, row, left + "─" * (right - 2) + "╮╯"[row % 2], "dim")
            elif top:
                canvas.write(1, top + row, "└" if row == rows - 1 else "├", "dim")
            for place, state in enumerate(states[row * length : (row + 1) * length]):
                backwards = ring and row % 2
                _mark(canvas, 2 + (length - 1 - place if backwards else place) * step, top + row, state)
        if group > 1:
            canvas.write(2, top + rows, f"a mark is {group} clients", "dim")

    def _grouped(self, most: int) -> tuple[Sequence[State], int]:
        """Returns the commonest state in each of at most `most` groups of clients, and the groups' size.

        While outages are rare, a group with any offline client is shown as offline.
        """
        size = math.ceil(len(self._clients) / max(most, 1))
        rare = self._clients.count(State.OFFLINE) <= most / 10
        groups = [self._clients[start : start + size] for start in range(0, len(self._clients), size)]
        return [
            State.OFFLINE if rare and State.OFFLINE in g else max(MARKS, key=g.count) for g in groups
        ], size


def _mark(canvas: Canvas, x: int, y: int, state: State) -> int:
    mark, _, style = MARKS[state]
    return canvas.write(x, y, mark, style)
