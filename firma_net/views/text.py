"""Users' text made safe to show, and small pieces of wording."""

from collections.abc import Sequence


def plain(text: str) -> str:
    """`text` with whatever could move a cursor, break a line or reorder it written out, as in `\\x1b`."""
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character in "\xa0\u202f\u3000" else repr(character)[1:-1]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Sequence[str], most: int = 4) -> str:
    """`a, b and c`; past `most` items, the rest are only counted."""
    shown = list(items) if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
