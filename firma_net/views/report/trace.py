"""Runs in Chrome's trace event format, which Perfetto opens.

A run is a process, and a node has threads: one for its own state, and lanes for what it sends. Slices on one
thread must nest, so whatever overlaps goes to a lane of its own. Times are whole microseconds.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from firma_net.units import format_seconds
from firma_net.views.report.activity import TRACE_ROWS, Activity, span
from firma_net.views.text import plain

Event = dict[str, Any]


class Slice(NamedTuple):
    start: float
    end: float
    category: str
    name: str
    details: dict[str, Any]


def trace_of(activities: Sequence[Activity]) -> tuple[dict[str, Any], list[str]]:
    """The trace, and a sentence for each run of which it holds only a part."""
    events: list[Event] = []
    omissions = []
    numbers = itertools.count(1)  # Perfetto takes processes and threads from one range, as Linux does
    for activity in activities:
        tracks, omitted = _tracks(activity, TRACE_ROWS // len(activities))
        title = plain(activity.run.label)
        if omitted:
            omissions.append(f"For {title}, the trace holds only {omitted}.")
        process = {"pid": next(numbers)}
        events += _naming("process", process, f"{title} (only {omitted})" if omitted else title)
        for name, slices in tracks.items():
            for place, lane in enumerate(_lanes(slices), start=1):
                thread = process | {"tid": next(numbers)}
                events += _naming("thread", thread, f"{name} ({place})" if place > 1 else name)
                events += (_complete(piece) | thread for piece in lane)
    return {"traceEvents": events, "displayTimeUnit": "ms"}, omissions


def _tracks(activity: Activity, most: int) -> tuple[dict[str, list[Slice]], str]:
    run, traced = activity.run, set(activity.traced)
    own, sent = defaultdict(list), defaultdict(list)
    for row in activity.compute.rows():
        times = row["start_seconds"], row["end_seconds"]
        own[row["node"]].append(Slice(*times, "compute", "compute", {"round": row["round"]}))
    for row in activity.messages.rows():
        details = {key: row[key] for key in ("round", "message_bytes", "wire_bytes", "delivered")}
        name = plain(f"{row['kind']} to {row['target']}") + ("" if row["delivered"] else " (not delivered)")
        sent[row["source"]].append(Slice(row["sent_seconds"], row["ended_seconds"], "message", name, details))
    outages = [outage for outage in run.outages if outage.kind == "cut" or outage.what in traced]
    cuts = []
    for outage in outages[:most]:
        if outage.kind == "cut":
            cuts.append(Slice(*span(outage, run), "outage", plain(outage.what), {}))
        else:
            own[outage.what].append(Slice(*span(outage, run), "outage", "offline", {}))
    ends = [0, *(round.simulated_seconds for round in run.history)]
    rounds = [
        Slice(
            start,
            r.simulated_seconds,
            "round",
            f"round {r.round}",
            _known(phase=r.phase, accuracy=r.accuracy),
        )
        for start, r in zip(ends, run.history[:most], strict=False)
    ]
    tracks = {"rounds": rounds, "cuts": cuts}
    for node in activity.traced:
        tracks |= {f"node {plain(node)}": own[node], f"sent by {plain(node)}": sent[node]}

    next_left_out = [*(outage.start for outage in outages[most : most + 1]), *ends[most + 1 : most + 2]]
    until = min(activity.messages.cut_at, activity.compute.cut_at, *next_left_out)
    limits = [f"{len(traced)} of {len(run.nodes):,} nodes"] if len(traced) < len(run.nodes) else []
    limits += [f"the first {format_seconds(until)}"] if until < math.inf else []
    kept = {name: [piece for piece in slices if piece.start <= until] for name, slices in tracks.items()}
    return kept, " and ".join(limits)


def _known(**details: object) -> dict[str, Any]:
    return {key: value for key, value in details.items() if value not in ("", None)}


def _lanes(slices: list[Slice]) -> list[list[Slice]]:
    """As few lanes as hold `slices` with no overlap."""
    lanes: list[list[Slice]] = []
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for piece in sorted(slices, key=lambda piece: piece[:2]):
        while busy and busy[0][0] <= _microseconds(piece.start):
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(lanes)
        if lane == len(lanes):
            lanes.append([])
        lanes[lane].append(piece)
        heapq.heappush(busy, (_microseconds(piece.end), lane))
    return lanes


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _complete(piece: Slice) -> Event:
    start = _microseconds(piece.start)
    timing = {"ph": "X", "ts": start, "dur": max(_microseconds(piece.end) - start, 0)}
    return timing | {"cat": piece.category, "name": piece.name, "args": piece.details}


def _naming(kind: str, owner: dict[str, int], name: str) -> Iterator[Event]:
    yield {"ph": "M", "name": f"{kind}_name", "args": {"name": name}} | owner
    yield {"ph": "M", "name": f"{kind}_sort_index", "args": {"sort_index": max(owner.values())}} | owner
