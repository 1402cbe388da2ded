"""Availability traces: a table of the intervals in which each device is online."""

import re
from pathlib import Path

from firma_net.errors import InputError
from firma_net.network.rows import is_number, read_number, read_rows

TimeSpan = tuple[float, float]

_COLUMNS = "expected the columns node, online_from_s and online_until_s"


def read_availability(path: Path) -> dict[str, list[TimeSpan]]:
    """Each device's intervals, in order, under its name in lower case."""
    rows = [(line, cells) for line, cells in read_rows(path) if any(cells[1:])]  # a title has one cell
    node, start, end = 0, 1, 2
    if rows and not any(map(is_number, rows[0][1])):
        node, start, end = _columns(path, rows.pop(0)[1])
    online: dict[str, list[TimeSpan]] = {}
    for line, cells in rows:
        if len(cells) <= max(node, start, end) or not cells[node]:
            raise InputError(f"{path}, line {line}: a cell is missing; {_COLUMNS}")
        since, until = (read_number(cells[column], path, f"line {line}") for column in (start, end))
        if until < since:
            raise InputError(f"{path}, line {line}: the interval ends at {until:g} s, before its start")
        name = re.sub(r"^0*(\d+)(\.0*)?$", r"\1", cells[node].lower())
        online.setdefault(name, []).append((since, until))
    if not online:
        raise InputError(f"{path} holds no intervals; {_COLUMNS}")
    return {name: sorted(intervals) for name, intervals in online.items()}


def _columns(path: Path, heading: list[str]) -> list[int]:
    words = [set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower())) for cell in heading]
    meanings = (
        {"node", "client", "device", "phone", "id", "name", "site", "user"},
        {"from", "start", "since", "begin"},
        {"until", "end", "to", "stop", "finish"},
    )
    found = [[index for index, cell in enumerate(words) if cell & meaning] for meaning in meanings]
    misleading = {"offline", "down", "ms", "min", "minutes", "h", "hours"}
    if not found[0] or any(len(columns) != 1 or words[columns[0]] & misleading for columns in found[1:]):
        raise InputError(f"{path}: its heading is {', '.join(heading[:8])}; {_COLUMNS}")
    return [columns[0] for columns in found]
