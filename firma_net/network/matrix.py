"""Measured delays between regions, from a JSON or CSV table."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from firma_net.errors import InputError
from firma_net.network.rows import read_number, read_rows, read_text
from firma_net.network.settings import MatrixSettings
from firma_net.settings import nearest
from firma_net.units import TIME

DelayTable = dict[str, dict[str, Any]]

_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null"}


class LatencyMatrix:
    def __init__(self, settings: MatrixSettings) -> None:
        self._path = path = settings.file
        table = _read_json(path) if read_text(path).lstrip()[:1] in ("{", "[") else _read_csv(path)
        scale = TIME.parse(f"1 {settings.unit}") / (2 if settings.times == "round-trip" else 1)
        self.delays = {
            (_key(source), _key(target)): scale * read_number(cell, path, f"from {source} to {target}")
            for source, row in table.items()
            for target, cell in row.items()
            if str(cell).lower() not in _NO_VALUE
        }
        if not self.delays:
            raise InputError(f"{path} holds no delays; expected a table with regions as its rows and columns")
        if not any((target, source) in self.delays for source, target in self.delays if source != target):
            self.delays |= {(target, source): delay for (source, target), delay in self.delays.items()}
        self.regions = sorted({region for pair in self.delays for region in pair})

    def check_names(self, regions: Iterable[str]) -> None:
        for region in regions:
            if region not in self.regions:
                raise InputError(f"{self._path} has no region '{region}'; {nearest(region, self.regions)}")

    def check_cells(self, regions: Sequence[str]) -> None:
        """`regions` has an entry for each node."""
        used = Counter(regions)
        missing = [
            f"from {source} to {target}"
            for source in used
            for target in used
            if (source, target) not in self.delays and (source != target or used[source] > 1)
        ]
        if missing:
            more = f", and {len(missing) - 5} more" if len(missing) > 5 else ""
            raise InputError(f"{self._path} lacks the delay {', '.join(missing[:5])}{more}")


def _key(region: str) -> str:
    return region.strip().lower()


def _unique_keys(path: Path, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    for name, count in Counter(_key(name) for name, _ in pairs).items():
        if count > 1:
            raise InputError(f"{path} names '{name}' twice")
    return dict(pairs)


def _read_json(path: Path) -> DelayTable:
    try:
        table = json.loads(read_text(path), object_pairs_hook=lambda pairs: _unique_keys(path, pairs))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if isinstance(table, dict) and isinstance(table.get("data"), dict):
        table = table["data"]
    if not isinstance(table, dict) or not all(isinstance(row, dict) for row in table.values()):
        raise InputError(f'{path}: expected {{"region": {{"region": delay, …}}, …}}')
    return table


def _read_csv(path: Path) -> DelayTable:
    rows = [(line, cells) for line, cells in read_rows(path) if any(cells[1:])]  # a title has one cell
    if not rows:
        return {}
    (_, heading), *body = rows
    width = max((len(cells) for _, cells in body), default=0)
    lacks_corner_cell = len(heading) == width - 1 and heading[0]
    targets = heading if lacks_corner_cell else heading[1:]
    for line, cells in body:
        if not cells[0]:
            raise InputError(f"{path}, line {line}: the first cell should name a region")
        if any(cells[len(targets) + 1 :]):
            raise InputError(f"{path}, line {line}: has more cells than the heading has regions")
    table = []
    for _, (source, *delays) in body:
        row = [(target, delay) for target, delay in zip(targets, delays, strict=False) if target]
        table.append((source, _unique_keys(path, row)))
    return _unique_keys(path, table)
