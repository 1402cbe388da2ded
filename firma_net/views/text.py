"""Users' text made safe to show, and small pieces of wording."""

from collections.abc import Sequence

from firma_net.units import RATE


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


def node_name(name: str) -> str:
    """`client 3`, or a site's own name."""
    return f"client {name}" if name.isdecimal() else plain(name)


def percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def server_bandwidth(uplink: float | None, downlink: float | None) -> str:
    if uplink is None or downlink is None:
        return "server on the real network"
    up, down = RATE.write(uplink, 3), RATE.write(downlink, 3)
    return f"server {up} each way" if up == down else f"server {up} up, {down} down"
