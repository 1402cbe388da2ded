"""Availability traces: a table of the intervals in which each device is online."""

import re
from pathlib import Path

from firma_net.errors import InputError
from firma_net.network.rows import column_unit, is_number, read_number, read_rows, split_heading
from firma_net.units import TIME

TimeSpan = tuple[float, float]

_COLUMNS = "expected the columns node, online_from_s and online_until_s"
_NODE = "(node|client|device|phone|site|user)([ _]?(id|name))?|id|name"
_START = "(online[ _]?)?(from|start|since|begin)([ _]?time)?"
_END = "(online[ _]?)?(until|end|to|stop|finish)([ _]?time)?"


def read_availability(path: Path, unit: str | None = None) -> dict[str, list[TimeSpan]]:
    """Each device's intervals, in order, under its name in lower case."""
    rows = [(line, cells) for line, cells in read_rows(path) if any(cells[1:])]  # a title has one cell
    heading = ["node", "from", "until"] if unit else ["node", "online_from_s", "online_until_s"]
    if rows and not any(map(is_number, rows[0][1])):
        heading = rows.pop(0)[1]
    node, start, end = (_column(path, heading, names) for names in (_NODE, _START, _END))
    seconds = {
        column: column_unit(
            path, heading[column], split_heading(heading[column], names, TIME)[1], "unit", unit, TIME
        )
        for column, names in ((start, _START), (end, _END))
    }
    online: dict[str, list[TimeSpan]] = {}
    for line, cells in rows:
        if len(cells) <= max(node, start, end) or not cells[node]:
            raise InputError(f"{path}, line {line}: a cell is missing; {_COLUMNS}")
        since, until = (
            read_number(cells[column], path, f"line {line}") * seconds[column] for column in (start, end)
        )
        if until < since:
            raise InputError(f"{path}, line {line}: the interval ends at {until:g} s, before its start")
        name = re.sub(r"^0*(\d+)(\.0*)?$", r"\1", cells[node].lower())
        online.setdefault(name, []).append((since, until))
    if not online:
        raise InputError(f"{path} holds no intervals; {_COLUMNS}")
    return {name: sorted(intervals) for name, intervals in online.items()}


def _column(path: Path, heading: list[str], names: str) -> int:
    """The one column that is headed by one of `names`, and perhaps a unit."""
    found = [
        column
        for column, cell in enumerate(heading)
        if re.match(names, cell, re.IGNORECASE) and split_heading(cell, names, TIME)[0]
    ]
    if not found or (len(found) > 1 and names != _NODE):
        raise InputError(f"{path}: its heading is {', '.join(heading[:8])}; {_COLUMNS}")
    return found[0]
