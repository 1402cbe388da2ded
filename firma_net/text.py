"""Makes users' text safe to show, and words counts, lists and rates."""

from collections.abc import Sequence

from firma_net.units import RATE


def plain(text: str) -> str:
    """Escapes each character that could move the cursor, break a line or reorder it, as in `\\x1b`."""
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character in "\xa0\u202f\u3000" else repr(character)[1:-1]


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Sequence[str], most: int = 4) -> str:
    """Joins items as in `a, b and c`. If there are more than `most`, the last ones are only counted."""
    shown = list(items) if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def node_name(name: str) -> str:
    """Returns `client 3` for a numbered client, and otherwise the node's own name."""
    return f"client {name}" if name.isdecimal() else plain(name)


def percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def server_bandwidth(uplink: float | None, downlink: float | None) -> str:
    if uplink is None or downlink is None:
        return "server on the real network"
    up, down = RATE.write(uplink, 3), RATE.write(downlink, 3)
    return f"server {up} each way" if up == down else f"server {up} up, {down} down"
