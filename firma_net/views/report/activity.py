"""Reads from the logs what each node did when. It makes one pass, in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from firma_net.errors import InputError
from firma_net.results.logs import escape_formula, unescape_formula
from firma_net.results.node_stats import State
from firma_net.results.records import Outage, Run

TIMELINE_NODES, TRACE_NODES = 24, 256
TRACE_ROWS = 60_000  # from each log, over all runs
INSTANTS = 12_000  # the number of times at which each node's state is sampled

_TEXT, _WHOLE, _TIME = pa.string(), pa.int64(), pa.float64()
_COMPUTE = {"start_seconds": _TIME, "end_seconds": _TIME, "run": _WHOLE, "round": _WHOLE, "node": _TEXT}
_MESSAGES = {
    "sent_seconds": _TIME, "ended_seconds": _TIME, "run": _WHOLE, "round": _WHOLE, "kind": _TEXT,
    "source": _TEXT, "target": _TEXT, "message_bytes": _WHOLE, "wire_bytes": _WHOLE, "delivered": pa.bool_(),
}  # fmt: skip


def notable_nodes(run: Run, most: int) -> list[str]:
    """Picks up to `most` nodes: the server, the busiest, those offline for longest, and then the first."""
    by_bytes = run.busiest_node
    by_absence = sorted((n for n in run.nodes if n.offline_seconds), key=lambda node: -node.offline_seconds)
    ranked = [*run.nodes[len(run.clients) :], by_bytes, *by_absence[: most // 2], *run.nodes]
    chosen = set(list(dict.fromkeys(node.node for node in ranked))[:most])
    return [node.node for node in run.nodes if node.node in chosen]


def span(outage: Outage, run: Run) -> tuple[float, float]:
    end = run.simulated_seconds
    return outage.start, end if outage.end is None else min(outage.end, end)


@dataclass
class Excerpt:
    """Keeps the `most` rows of a log that have the earliest end times."""

    most: int
    _table: pa.Table | None = field(default=None, init=False)
    cut_at: float = field(default=np.inf, init=False)  # every row that ended before this time is kept

    def add(self, rows: pa.Table) -> None:
        end = rows.column_names[1]
        rows = rows.filter(pc.less(rows[end], self.cut_at))
        if self._table is not None:
            rows = pa.concat_tables([self._table, rows]) if len(rows) else self._table
        if len(rows) > self.most:
            rows = rows.sort_by(end)
            self.cut_at = rows[end][self.most].as_py()
        self._table = rows.slice(0, self.most)

    def rows(self) -> list[dict[str, Any]]:
        rows = [] if self._table is None else self._table.to_pylist()
        return [
            {key: unescape_formula(v) if isinstance(v, str) else v for key, v in row.items()} for row in rows
        ]


class RunActivity:
    """Holds one run's node states for the timeline, and its log rows for the trace."""

    def __init__(self, run: Run, trace_rows: int) -> None:
        self.run = run
        self.shown, self.traced = notable_nodes(run, TIMELINE_NODES), notable_nodes(run, TRACE_NODES)
        self.messages, self.compute = Excerpt(trace_rows), Excerpt(trace_rows)
        self._changes = np.zeros((len(State), len(self.shown), INSTANTS + 1), np.int32)
        for outage in run.outages:
            if outage.kind == "offline" and outage.what in self.shown:
                start, end = span(outage, run)
                self._mark(State.OFFLINE, [self.shown.index(outage.what)], [start], [end])

    def states(self) -> NDArray[np.int8]:
        """Returns a `State` for each shown node, in the middle of each of the run's `INSTANTS` parts."""
        holds = self._changes.cumsum(axis=2)[:, :, :-1] > 0
        ranked: NDArray[np.int8] = (holds * np.arange(len(State), dtype=np.int8)[:, None, None]).max(axis=0)
        return ranked

    def take(self, state: State, rows: pa.Table) -> None:
        """Adds rows of either log. Their first two columns are the start and the end."""
        ends = ("source", "target") if state is State.TRANSFER else ("node",)
        shown, traced = (pa.array(map(escape_formula, names), _TEXT) for names in (self.shown, self.traced))
        wanted = rows
        for column in ends:
            own = rows.filter(pc.is_in(rows[column], shown))
            self._mark(state, pc.index_in(own[column], shown), own.column(0), own.column(1))
            wanted = wanted.filter(pc.is_in(wanted[column], traced))
        (self.messages if state is State.TRANSFER else self.compute).add(wanted)

    def _mark(self, state: State, nodes: Any, starts: Any, ends: Any) -> None:
        per_second = INSTANTS / (self.run.simulated_seconds or 1)
        for times, change in ((starts, 1), (ends, -1)):
            instants = np.ceil(np.asarray(times) * per_second - 0.5).clip(0, INSTANTS).astype(int)
            np.add.at(self._changes[state], (np.asarray(nodes, int), instants), change)


def has_logs(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("messages.csv", "compute.csv"))


def read_activities(folder: Path, runs: Mapping[int, Run]) -> Sequence[RunActivity]:
    """`runs` are keyed by their number in the folder. Without logs, only their outages are known."""
    activities = {number: RunActivity(run, TRACE_ROWS // len(runs)) for number, run in runs.items()}
    logs = (("messages.csv", _MESSAGES, State.TRANSFER), ("compute.csv", _COMPUTE, State.COMPUTE))
    for name, columns, state in logs if has_logs(folder) else ():
        try:
            _read_log(folder / name, columns, state, activities)
        except (OSError, ValueError, pa.ArrowException) as error:
            advice = "without that file, the timeline shows outages alone"
            raise InputError(f"{folder / name} is not as firma-net wrote it: {error}; {advice}") from None
    return list(activities.values())


def _read_log(
    path: Path, columns: Mapping[str, pa.DataType], state: State, activities: Mapping[int, RunActivity]
) -> None:
    unread = {
        number: 0 if each.run.too_many_to_log else each.run.messages for number, each in activities.items()
    }
    for rows in _blocks(path, columns):
        if not all(np.isfinite(times.to_numpy()).all() for times in rows.columns[:2]):
            raise ValueError("a time is not a finite number")
        for number in activities.keys() & pc.unique(rows["run"]).to_pylist():
            own = rows.filter(pc.equal(rows["run"], number))
            activities[number].take(state, own)
            unread[number] -= len(own)
    # A spreadsheet drops all rows past a million, and their nodes would then seem to wait.
    if state is State.TRANSFER and max(unread.values()) > 0:
        raise ValueError("it lacks messages that summary.json counts")


def _blocks(path: Path, columns: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
    # No cell is empty in a log, so an empty one is an error and a site called "NA" is a site.
    convert = pyarrow.csv.ConvertOptions(column_types=columns, include_columns=list(columns), null_values=[])
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True)
    with path.open("rb") as file, pyarrow.csv.open_csv(file, None, parse, convert) as reader:
        yield from (pa.Table.from_batches([batch]) for batch in reader)
