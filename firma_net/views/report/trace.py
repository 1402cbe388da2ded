"""Writes runs in Chrome's trace event format, which Perfetto opens.

A run is a process. A node has a thread for its own state, and threads for what it sends. Slices on one
thread must nest, so slices that overlap go to separate threads. Times are whole microseconds.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from firma_net.text import plain
from firma_net.units import format_seconds
from firma_net.views.report.activity import TRACE_ROWS, RunActivity, span

TraceEvent = dict[str, Any]


class Slice(NamedTuple):
    start: float
    end: float
    category: str
    name: str
    details: dict[str, Any]


def trace_of(activities: Sequence[RunActivity]) -> tuple[dict[str, Any], list[str]]:
    """Returns the trace, and a sentence for each run of which it holds only a part."""
    events: list[TraceEvent] = []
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
            for place, pieces in enumerate(_without_overlap(slices), start=1):
                thread = process | {"tid": next(numbers)}
                events += _naming("thread", thread, f"{name} ({place})" if place > 1 else name)
                events += (_complete(piece) | thread for piece in pieces)
    return {"traceEvents": events, "displayTimeUnit": "ms"}, omissions


def _tracks(activity: RunActivity, most: int) -> tuple[dict[str, list[Slice]], str]:
    run, traced = activity.run, set(activity.traced)
    own, sent = defaultdict(list), defaultdict(list)
    round_key = [] if run.by_clock else ["round"]
    for row in activity.compute.rows():
        details = {key: row[key] for key in round_key}
        own[row["node"]].append(
            Slice(row["start_seconds"], row["end_seconds"], "compute", "compute", details)
        )
    for row in activity.messages.rows():
        details = {key: row[key] for key in (*round_key, "message_bytes", "wire_bytes", "delivered")}
        name = plain(f"{row['kind']} to {row['target']}") + ("" if row["delivered"] else " (not delivered)")
        sent[row["source"]].append(Slice(row["sent_seconds"], row["ended_seconds"], "message", name, details))
    outages = [outage for outage in run.outages if outage.kind == "cut" or outage.what in traced]
    cuts = []
    for outage in outages[:most]:
        start, end = span(outage, run)
        if outage.kind == "cut":
            cuts.append(Slice(start, end, "outage", plain(outage.what), {}))
        else:
            own[outage.what].append(Slice(start, end, "outage", "offline", {}))
    ends = [0, *(round.simulated_seconds for round in run.history)]
    history = []
    for start, record in zip(ends, run.history[:most], strict=False):
        end = record.simulated_seconds
        if run.by_clock:
            history.append(Slice(end, end, "evaluation", "evaluation", _known(**record.metrics)))
        else:
            details = _known(phase=record.phase, **record.metrics)
            history.append(Slice(start, end, "round", f"round {record.round}", details))
    tracks = {"evaluations" if run.by_clock else "rounds": history, "cuts": cuts}
    for node in activity.traced:
        tracks |= {f"node {plain(node)}": own[node], f"sent by {plain(node)}": sent[node]}

    next_left_out = [*(outage.start for outage in outages[most : most + 1]), *ends[most + 1 : most + 2]]
    until = min(activity.messages.cut_at, activity.compute.cut_at, *next_left_out)
    limits = [f"{len(traced)} of {len(run.nodes):,} nodes"] if len(traced) < len(run.nodes) else []
    limits += [f"the first {format_seconds(until)}"] if until < math.inf else []
    limits += ["what is not a message"] if run.too_many_to_log else []
    kept = {name: [piece for piece in slices if piece.start <= until] for name, slices in tracks.items()}
    return kept, " and ".join(limits)


def _known(**details: object) -> dict[str, Any]:
    return {key: value for key, value in details.items() if value not in ("", None)}


def _without_overlap(slices: list[Slice]) -> list[list[Slice]]:
    """Spreads `slices` over the fewest threads on which none overlap."""
    threads: list[list[Slice]] = []
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for piece in sorted(slices, key=lambda piece: piece[:2]):
        while busy and busy[0][0] <= _microseconds(piece.start):
            heapq.heappush(free, heapq.heappop(busy)[1])
        thread = heapq.heappop(free) if free else len(threads)
        if thread == len(threads):
            threads.append([])
        threads[thread].append(piece)
        heapq.heappush(busy, (_microseconds(piece.end), thread))
    return threads


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _complete(piece: Slice) -> TraceEvent:
    start = _microseconds(piece.start)
    timing = {"ph": "X", "ts": start, "dur": max(_microseconds(piece.end) - start, 0)}
    return timing | {"cat": piece.category, "name": piece.name, "args": piece.details}


def _naming(kind: str, owner: dict[str, int], name: str) -> Iterator[TraceEvent]:
    yield {"ph": "M", "name": f"{kind}_name", "args": {"name": name}} | owner
    yield {"ph": "M", "name": f"{kind}_sort_index", "args": {"sort_index": max(owner.values())}} | owner
