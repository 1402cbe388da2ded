"""The timeline and the trace, against the logs and totals of a real run."""

import csv
import itertools
from collections import defaultdict
from dataclasses import replace

import pytest

import firma_net
from firma_net.results.logs import COMPUTE_COLUMNS, MESSAGE_COLUMNS, cell
from firma_net.results.node_stats import State
from firma_net.views.report.activity import TRACE_ROWS, notable_nodes, read_activities
from firma_net.views.report.trace import trace_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    scenario = {
        "clients": 30,
        "rounds": 2,
        "model": {"parameters": 200_000},
        "data": {"samples_per_client": 500},
        "protocols": ["fedavg", "fibfl"],
        "network": {"loss": "1%"},
        "dropouts": [{"node": 28, "at": "0 s", "duration": "300 ms"}],
    }
    return firma_net.estimate(scenario, out=tmp_path_factory.mktemp("trace") / "run")


def slices(trace, category):
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


def test_the_timeline_adds_up_to_each_nodes_times(results):
    for activity in read_activities(results.folder, dict(enumerate(results.runs))):
        records = {node.node: node for node in activity.run.nodes}
        for name, states in zip(activity.shown, activity.states(), strict=True):
            for state in (State.COMPUTE, State.TRANSFER, State.OFFLINE):
                share = (
                    getattr(records[name], f"{state.name.lower()}_seconds") / activity.run.simulated_seconds
                )
                assert (states == state).mean() == pytest.approx(share, abs=0.002)


def test_the_server_and_the_absent_are_among_the_nodes_shown(results):
    assert notable_nodes(results.runs[0], 4) == ["0", "1", "28", "server"]


def test_the_trace_holds_every_message_and_no_slices_overlap(results):
    trace, omissions = trace_of(read_activities(results.folder, dict(enumerate(results.runs))))
    with (results.folder / "messages.csv").open() as file:
        logged = [(round(float(r["sent_seconds"]) * 1e6), int(r["wire_bytes"])) for r in csv.DictReader(file)]
    assert sorted((e["ts"], e["args"]["wire_bytes"]) for e in slices(trace, "message")) == sorted(logged)
    assert [(e["ts"], e["dur"]) for e in slices(trace, "outage")] == [(0, 300_000)] * 2
    assert not omissions
    threads = defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            threads[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert all(a[1] <= b[0] for own in threads.values() for a, b in itertools.pairwise(own))
    assert set(threads) == {event["tid"] for event in trace["traceEvents"] if event["name"] == "thread_name"}


def test_a_long_log_is_cut_in_time_and_odd_names_survive(results, tmp_path):
    names, count = ["NA", '=a,"b"\nc'], TRACE_ROWS + 20_000
    nodes = tuple(replace(node, node=name) for node, name in zip(results.runs[1].nodes, names, strict=False))
    run = replace(results.runs[1], nodes=nodes, outages=(), simulated_seconds=count / 1000)
    ends = ",".join(map(cell, names))
    rows = [f"0,x,1,0,weights,{ends},{n / 1000},{(n + 1) / 1000},5,5,True\n" for n in reversed(range(count))]
    (tmp_path / "messages.csv").write_text(MESSAGE_COLUMNS + "".join(rows), newline="")
    (tmp_path / "compute.csv").write_text(COMPUTE_COLUMNS)
    (activity,) = read_activities(tmp_path, {0: run})
    assert (activity.states() == State.TRANSFER).all()
    trace, omissions = trace_of([activity])
    messages = slices(trace, "message")
    assert [event["ts"] for event in messages] == list(range(0, TRACE_ROWS * 1000, 1000))
    assert messages[0]["name"] == 'weights to =a,"b"\\nc'
    assert omissions == ["For fibfl, the trace holds only the first 60.0 s."]
