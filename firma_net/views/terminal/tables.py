"""Prints tables with `rich.Table`, so that no figure is cut or wrapped at any width.

A cell is a `Text`, so users' text is never read as markup. It keeps its lines whole unless it is `wrappable`.
Columns that do not fit side by side go into further blocks, each of which repeats the rows' names.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.table import Table
from rich.text import Text

from firma_net.text import plain
from firma_net.views.terminal.output import say, show

GAP = 2  # between two columns
WIDEST_LABEL = 16
NARROWEST_WRAP, WIDEST_WRAP = 12, 28  # the widths between which a wrappable cell is wrapped


@dataclass(frozen=True)
class TableSection:
    """Some rows, with an optional title above them and notes below them."""

    rows: Sequence[Sequence[Text]]
    title: str = ""
    notes: Sequence[str] = ()


def wrappable(text: str, style: str = "") -> Text:
    """Makes a cell that wraps if its table would otherwise be too wide."""
    return Text(text, style, no_wrap=False)


def label_cell(label: str, style: str) -> Text:
    """Makes a cell for a protocol's label, which takes several lines if it is long."""
    lines = textwrap.wrap(plain(label), WIDEST_LABEL)
    return Text("\n".join(part for line in lines for part in chop_cells(line, WIDEST_LABEL)), style)


def fits(console: Console, headings: Sequence[Text], sections: Sequence[TableSection]) -> bool:
    """Whether the table fits in one block at its full width."""
    _, widest = _width_limits(headings, sections)
    return _total(widest, GAP) <= console.width


def print_table(
    console: Console,
    headings: Sequence[Text],
    sections: Sequence[TableSection],
    *,
    name_columns: int = 1,
    least_gap: int = GAP,
    ruled: bool = False,
) -> None:
    """The first `name_columns` name the rows, and are aligned left. All sections share their columns."""
    narrowest, widest = _width_limits(headings, sections)
    blocks = _split_columns(narrowest, name_columns, least_gap, console.width)
    for block in blocks:
        widths = {column: widest[column] for column in block}
        gap = GAP if _total(list(widths.values()), GAP) <= console.width else least_gap
        while _total(list(widths.values()), gap) > console.width:
            if not (shrinkable := [column for column in block if widths[column] > narrowest[column]]):
                break
            widths[max(shrinkable, key=lambda column: widths[column])] -= 1
        if block is not blocks[0]:
            show(console)
        _print_rows(console, [headings], widths, gap, name_columns)
        if ruled:
            show(console, [("─" * _total(list(widths.values()), gap), "dim")])
        for section in sections:
            if section.title:
                show(console)
                say(console, section.title, "bold")
            _print_rows(console, section.rows, widths, gap, name_columns)
            if block is blocks[-1]:
                for note in section.notes:
                    say(console, note, bullet="- ")


def _print_rows(
    console: Console, rows: Sequence[Sequence[Text]], widths: dict[int, int], gap: int, name_columns: int
) -> None:
    table = Table(box=None, show_header=False, padding=(0, gap, 0, 0))
    for column, width in widths.items():
        table.add_column(width=width, justify="left" if column < name_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(row[column] for column in widths))
    # The table gets all the width that it needs, since rich would otherwise squeeze its figures.
    options = console.options.update_width(sum(widths.values()) + gap * len(widths))
    for line in console.render_lines(table, options, pad=False):
        show(console, [(segment.text, segment.style or "") for segment in line])


def _width_limits(headings: Sequence[Text], sections: Sequence[TableSection]) -> tuple[list[int], list[int]]:
    """Returns each column's least width, and the width at which it needs no more."""
    narrowest, widest = [1] * len(headings), [1] * len(headings)
    for row in [headings, *(row for section in sections for row in section.rows)]:
        for column, cell in enumerate(row):
            least = most = max(map(cell_len, cell.plain.split("\n")))
            if cell.no_wrap is False:
                least = min(max(map(cell_len, cell.plain.split()), default=0), NARROWEST_WRAP)
                # A heading wraps to the width of its column's cells.
                most = least if row is headings else min(most, WIDEST_WRAP)
            narrowest[column] = max(narrowest[column], least)
            widest[column] = max(widest[column], most)
    return narrowest, widest


def _split_columns(widths: Sequence[int], name_columns: int, gap: int, room: int) -> list[list[int]]:
    """Splits the columns evenly into the fewest blocks that each fit."""
    names, figures = range(name_columns), range(name_columns, len(widths))
    for count in range(1, len(figures) + 1):
        size = math.ceil(len(figures) / count)
        blocks = [[*names, *figures[start : start + size]] for start in range(0, len(figures), size)]
        if all(_total([widths[column] for column in block], gap) <= room for block in blocks):
            break
    return blocks


def _total(widths: Sequence[int], gap: int) -> int:
    return sum(widths) + gap * (len(widths) - 1)
