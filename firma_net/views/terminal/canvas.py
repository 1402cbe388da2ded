"""A grid of styled characters, with lines in braille dots: two across and four down in each cell."""

import itertools
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from firma_net.views.terminal.output import to_ascii

Position = tuple[float, float]  # in cells, whose centres are whole numbers
BRAILLE = 0x2800
DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


class Canvas:
    """Anything drawn outside the canvas is left out. A wide character's second cell holds an empty string."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = max(width, 0), max(height, 0)
        self._characters = [[" "] * self.width for _ in range(self.height)]
        self._styles = [[""] * self.width for _ in range(self.height)]

    def write(self, x: int, y: int, text: str, style: str = "") -> int:
        """Writes `text`, and returns the column after it."""
        cells = _cells(text)
        if 0 <= y < self.height and 0 <= x < self.width:
            shown = cells[: self.width - x]
            if cells[len(shown) :][:1] == [""]:
                shown[-1] = " "
            self._characters[y][x : x + len(shown)] = shown
            self._styles[y][x : x + len(shown)] = [style] * len(shown)
        return x + len(cells)

    def write_if_free(self, x: int, y: int, text: str, style: str) -> bool:
        """Writes `text` only if all of it fits and it hides nothing but dim lines. Returns whether it did."""
        end = x + cell_len(text)
        fits = 0 <= y < self.height and x >= 0 and end <= self.width
        if free := fits and set(self._styles[y][x:end]) <= {"", "dim"}:
            self.write(x, y, text, style)
        return free

    def rule(self, y: int, title: str, style: str = "bold", note: str = "") -> None:
        """Draws a heading across the whole width."""
        x = self.write(0, y, f"{title} ", style)
        if note and x + len(note) < self.width:
            x = self.write(x, y, f"{note} ", "dim")
        self.write(x, y, "─" * (self.width - x), "dim")

    def line(self, points: Sequence[Position], style: str, pen: str = "") -> None:
        """Joins the points with dots, or with the character `pen`. Draw all lines before any text."""
        dots = [(int(2 * x + 1), int(4 * y + 2)) for x, y in points]
        for (x0, y0), (x1, y1) in itertools.pairwise([*dots[:1], *dots]):
            steps = max(abs(x1 - x0), abs(y1 - y0), 1)
            for step in range(1, steps + 1):
                x, y = round(x0 + (x1 - x0) * step / steps), round(y0 + (y1 - y0) * step / steps)
                self._dot(x, y, style, pen)

    def _dot(self, x: int, y: int, style: str, pen: str) -> None:
        column, row = x // 2, y // 4
        if 0 <= column < self.width and 0 <= row < self.height:
            # A cell has one colour, so lines that run together take the columns in turn.
            holder, old = self._styles[row][column], ord(self._characters[row][column])
            if column % 2 and holder not in ("", "dim", style):
                return
            kept = old if holder == style and old & ~0xFF == BRAILLE else BRAILLE
            self._characters[row][column] = pen or chr(kept | DOTS[y % 4][x % 2])
            self._styles[row][column] = style

    def paste(self, x: int, y: int, other: "Canvas") -> None:
        """Copies `other` onto this canvas, in which it must fit."""
        for row in range(other.height):
            self._characters[y + row][x : x + other.width] = other._characters[row]
            self._styles[y + row][x : x + other.width] = other._styles[row]

    def segments(self, *, ascii_only: bool) -> Iterator[Segment]:
        for characters, styles in zip(self._characters, self._styles, strict=True):
            start = 0
            for style, run in itertools.groupby(styles):
                end = start + len(list(run))
                text, start = "".join(characters[start:end]), end
                yield Segment(to_ascii(text) if ascii_only else text, Style.parse(style) if style else None)
            yield Segment.line()


def _cells(text: str) -> list[str]:
    if text.isascii() or (cell_len(text) == len(text) and all(map(cell_len, set(text)))):
        return list(text)
    cells: list[str] = []
    for character in text:
        if width := cell_len(character):
            cells += [character, ""][:width]
        elif cells:  # a combining accent joins the character before it
            cells[-1 if cells[-1] else -2] += character
    return cells
