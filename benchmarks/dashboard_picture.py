"""Draws docs/dashboard.svg: the real dashboard in mid-run of scenarios/lossy_ring.yaml.

Curves become dots and every character has its own place, so the picture needs no particular font.
"""

import io
import sys
from html import escape
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme

from firma_net.results.events import TrainingEnded
from firma_net.results.node_stats import State
from firma_net.scenario.draft import load_scenario
from firma_net.studies.comparison import compare
from firma_net.studies.progress import ComparisonProgress
from firma_net.views.terminal.canvas import BRAILLE, DOTS
from firma_net.views.terminal.dashboard import Dashboard

ROOT = Path(__file__).parents[1]
COLUMNS, ROWS = 120, 40
WIDE, TALL, MARGIN = 9, 18, 18  # in pixels
BACKGROUND, FOREGROUND = (17, 20, 26), (222, 226, 232)
ANSI = [
    (0, 0, 0),
    (255, 99, 99),
    (98, 208, 120),
    (230, 196, 90),
    (97, 160, 255),
    (200, 130, 230),
    (84, 200, 224),
]
THEME = TerminalTheme(BACKGROUND, FOREGROUND, [*ANSI, FOREGROUND])
# Where a box-drawing character's strokes go from the middle of its cell.
STROKES = {"─": "lr", "━": "lr", "│": "ud", "┤": "udl", "┴": "lru", "└": "ur"}
REACH = {"l": f"h{-WIDE / 2}", "r": f"h{WIDE / 2}", "u": f"v{-TALL / 2}", "d": f"v{TALL / 2}"}


class FrameGrabber(ComparisonProgress):
    """Keeps a frame of the last ring that has a node offline, at a moment with the most different states."""

    def __init__(self, scenario):
        super().__init__(scenario, training=True)
        self.console = Console(
            file=io.StringIO(), width=COLUMNS, height=ROWS, color_system="truecolor", no_color=False
        )
        self.dashboard = Dashboard("firma-net simulate lossy_ring.yaml", self)
        self.lines, self.merit = None, (0, 0)

    def run_began(self, recorder):
        super().run_began(recorder)
        if recorder.info.topology != "ring":
            return

        def draw(event):
            states = set(recorder.states())
            merit = list(self.runs).index(self.current), len(states)
            if State.OFFLINE in states and merit >= self.merit:
                self.lines, self.merit = self.console.render_lines(self.dashboard), merit

        recorder.listen(TrainingEnded, draw)


def ink(style):
    colour = style.color.get_truecolor(THEME) if style.color else FOREGROUND
    share = 0.5 if style.dim else 1
    return "#" + "".join(f"{round(b + (c - b) * share):02x}" for c, b in zip(colour, BACKGROUND, strict=True))


def shapes(text, style, left, top):
    colour, middle = ink(style), top + TALL / 2
    paths, letters = {}, []
    for column, character in enumerate(text):
        x = left + column * WIDE
        if character in STROKES:
            pen = f'stroke-width="{4 if character == "━" else 1}"'
            paths.setdefault(pen, []).extend(
                f"M{x + WIDE / 2} {middle}{REACH[way]}" for way in STROKES[character]
            )
        elif 0 < (bits := ord(character) - BRAILLE) < 256:
            paths.setdefault('stroke-width="2.8" stroke-linecap="round"', []).extend(
                f"M{x + (across + 0.5) * WIDE / 2} {top + (down + 0.5) * TALL / 4}h.01"
                for down, pair in enumerate(DOTS)
                for across, bit in enumerate(pair)
                if bits & bit
            )
        elif character != " ":
            letters.append((x + WIDE / 2, character))
    for pen, steps in paths.items():
        yield f'<path stroke="{colour}" {pen} d="{"".join(steps)}"/>'
    if style.reverse:
        box = f'x="{left - 2}" y="{top + 1}" width="{WIDE + 4}" height="{TALL - 2}"'
        yield f'<rect {box} rx="3" fill="{colour}"/>'
        colour = "#fff"
    if letters:  # an element for each, since only browsers take a list of positions
        weight = ' font-weight="bold"' if style.bold else ""
        texts = "".join(
            f'<text x="{x:g}" y="{middle + 5:g}">{escape(letter)}</text>' for x, letter in letters
        )
        yield f'<g fill="{colour}"{weight}>{texts}</g>'


def picture(lines):
    width, height = COLUMNS * WIDE + 2 * MARGIN, ROWS * TALL + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"',
        ' font-size="14.5"',
        ' font-family="Menlo, Consolas, \'DejaVu Sans Mono\', monospace" text-anchor="middle">',
        "<title>Accuracy against time and bytes, beside a ring with a client offline</title>",
        f'<rect width="100%" height="100%" rx="10" fill="rgb{BACKGROUND}"/>',
    ]
    for row, line in enumerate(lines):
        column = 0
        for segment in line:
            parts += shapes(
                segment.text, segment.style or Style(), MARGIN + column * WIDE, MARGIN + row * TALL
            )
            column += segment.cell_length
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    scenario = load_scenario(ROOT / "scenarios" / "lossy_ring.yaml")
    grabber = FrameGrabber(scenario)
    compare(scenario, training=True, workers=0, watcher=grabber)  # in turn, so that the frame repeats
    if not grabber.lines:
        sys.exit("no ring had a client offline")
    (ROOT / "docs" / "dashboard.svg").write_text(picture(grabber.lines), encoding="utf-8")
