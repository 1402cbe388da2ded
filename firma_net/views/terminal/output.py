"""Prints lines and paragraphs that suit the terminal's encoding and width."""

import locale
import re
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import StyleType
from rich.text import Text

# Each character is replaced by exactly one, so that columns stay aligned.
_ASCII = str.maketrans("─━│┤├┬┴└╭╮╰╯–·…●◆○×■±▁▂▃▄▅▆▇█", "-=|+++++++++-.~o>.x#~_,:-=+*#")
_UNIT = re.compile(r"(?<=\d) (?=(?:m?s|min|h|d|[kMGTP]?B|[kMG]?bit/s)\b)")


def is_ascii(console: Console) -> bool:
    # In the C locale Python writes UTF-8 all the same, which the terminal may not read.
    return console.options.ascii_only or (console.is_terminal and "utf" not in locale.getencoding().lower())


def to_ascii(text: str) -> str:
    """Converts `text` to ASCII of the same width."""
    text = text.translate(_ASCII)
    return text if text.isascii() else "".join(c if c.isascii() else "?" * cell_len(c) for c in text)


def shorten(text: str, width: int) -> str:
    """Cuts the text in the middle, since long labels often differ only at the end."""
    if cell_len(text) <= width:
        return text
    if width <= 0:
        return ""
    tail = set_cell_size(text[::-1], (width - 1) // 2)[::-1]
    return set_cell_size(text, width - 1 - cell_len(tail)) + "…" + tail


def pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def show(console: Console, pieces: Iterable[tuple[str, StyleType]] = ()) -> None:
    """Prints one line of (text, style) pieces, neither wrapped nor cut."""
    convert = to_ascii if is_ascii(console) else str
    line = Text.assemble(*((convert(text), style) for text, style in pieces))
    line.rstrip()
    console.print(line, soft_wrap=True)


def say(console: Console, paragraph: str, style: str = "", *, bullet: str = "") -> None:
    """Prints prose, with no line break between a figure and its unit."""
    width, indent = min(console.width, 100), " " * len(bullet)
    for line in textwrap.wrap(
        _UNIT.sub("\xa0", paragraph),
        width,
        initial_indent=bullet,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    ):
        show(console, [(line.replace("\xa0", " "), style)])
