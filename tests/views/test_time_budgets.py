"""Runs with a duration, and protocols with no rounds, in every view."""

import io
import json
import re
from dataclasses import replace

import pytest
from rich.console import Console

import firma_net
from firma_net.results.events import RoundEnded, RoundsBegan
from firma_net.results.records import CLOCK, Divergence
from firma_net.runtime.federation import prepare
from firma_net.scenario.draft import load_scenario
from firma_net.studies.comparison import compare
from firma_net.studies.inspection import inspect_scenario
from firma_net.studies.progress import ComparisonProgress
from firma_net.studies.verdict import group
from firma_net.views.report import curves, style
from firma_net.views.report.activity import read_activities
from firma_net.views.report.outline import Outline
from firma_net.views.report.timeline import timeline
from firma_net.views.report.trace import trace_of
from firma_net.views.sentences import incidents, verdict_sentences
from firma_net.views.terminal.comparison import print_comparison
from firma_net.views.terminal.dashboard import Dashboard
from firma_net.views.terminal.inspection import print_inspection
from firma_net.views.terminal.live import watch
from firma_net.views.terminal.sweep_table import print_sweep

PROTOCOL = """
import firma_net

class Options(firma_net.JointOptions):
    topology, shares_head = "star", True

async def free(node, options: Options):
    if node.is_server:
        for client in range(node.clients):
            await node.send(client, node.shared)
    while True:
        message = await node.receive()
        if node.is_server:
            node.record(**{"[red]lag": 2})
        else:
            await node.train(options.training)
        await node.send(message.sender, node.shared)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("protocol") / "free.py"
    file.write_text(PROTOCOL)
    return {
        "clients": 3,
        "duration": "1 s",
        "model": {"parameters": 5_000},
        "data": {"samples_per_client": 100},
        "protocols": ["fedavg", f"{file}:free"],
    }


@pytest.fixture(scope="module")
def results(source, tmp_path_factory):
    return firma_net.estimate(source, out=tmp_path_factory.mktemp("budget") / "run")


def printed(view, *arguments, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    view(Console(file=file, width=width, height=60, force_terminal=False), *arguments)
    file.seek(0)
    return file.read()


def unwrapped(text):
    return " ".join(text.split())


def scored(run):
    """The run as if it had been trained, and had reached the target at once."""
    history = tuple(replace(record, metrics={"accuracy": 0.95}) for record in run.history)
    clients = [replace(client, metrics={"accuracy": 0.95}, test_samples=50) for client in run.clients]
    return replace(run, trained=True, history=history, nodes=(*clients, run.nodes[-1]))


def test_the_table_ranks_at_equal_time_and_calls_no_evaluation_a_round(results):
    text = unwrapped(printed(print_comparison, replace(results, runs=tuple(map(scored, results.runs)))))
    for part in (
        "3 clients, a duration of 1.00 s",
        f"Rounds {len(results.runs[0].history)} by clock",
        "To reach 90% round 1 reached",
        "fedavg and free ran for 1.00 s, and are ranked at equal time.",
        f"free recorded [red]lag: mean 2, last 2, count {len(results.runs[1].recorded)}.",
    ):
        assert part in text
    assert "last 5 rounds" not in text
    assert "tie on time" not in " ".join(verdict_sentences(results.runs))
    assert results.verdict("simulated_seconds").standing == "out of time"


def test_a_run_that_finishes_its_rounds_first_is_not_at_equal_time(source):
    runs = firma_net.estimate(source | {"rounds": 1}).runs
    assert re.fullmatch(r"free ran for 1.00 s; fedavg \(\d+ ms\) ended sooner.", verdict_sentences(runs)[0])


def test_a_run_with_no_finished_round_says_so(source):
    short = firma_net.estimate(source | {"duration": "10 ms"})
    assert "fedavg: finished no round in 10.0 ms." in printed(print_comparison, short)
    assert "fedavg" not in short.verdict("message_bytes").ranked


def test_incidents_of_a_run_with_no_rounds_name_none(results):
    run = results.runs[1]
    troubled = replace(
        run,
        stopped="interrupted",
        simulated_seconds=0.5,
        divergences=(Divergence("0", 0), Divergence("0", 0), Divergence("1", 2, "outputs")),
        nodes=(replace(run.nodes[0], dropped_messages=7), *run.nodes[1:]),
    )
    assert incidents([troubled]) == [
        "free: stopped at 500 ms of 1.00 s (interrupted), so its totals are not ranked.",
        "free: full mailboxes dropped 7 messages.",
        "free: training diverged, and was undone, for client 0.",
        "free: the model diverged, with outputs that are not finite, for client 1 at 100 ms.",
    ]


def test_plain_lines_come_at_each_fifth_of_the_duration(source):
    scenario, console = load_scenario(source), Console(file=io.StringIO(), force_terminal=False)
    with watch(console, "title", scenario, training=False) as watcher:
        fedavg, _ = compare(scenario, training=False, watcher=watcher).runs
    text = console.file.getvalue()
    assert re.findall("free: (.*) of 1.00 s", text) == ["200 ms", "400 ms", "600 ms", "800 ms", "1.00 s"]
    assert re.findall(r"fedavg: round (\d+),", text)[-1] == str(len(fedavg.history))


def test_the_dashboard_forgets_evaluations_once_a_protocol_has_rounds(source):
    scenario = load_scenario(source)
    recorder = prepare(scenario, training=False).recorder(scenario.protocols[0], None)
    progress = ComparisonProgress(scenario, training=False)
    progress.run_began(recorder)
    dashboard, server = Dashboard("title", progress), scenario.clients
    recorder.record(RoundEnded(0.5, server, 1, CLOCK, [], None, None))
    assert re.search("fedavg +━+─+ +by clock +500 ms of 1.00 s", printed(Console.print, dashboard))
    assert len(dashboard._series["fedavg"].history()) == 1
    recorder.record(RoundsBegan(0.5, server))
    assert re.search("fedavg +━+─+ +0 +500 ms of 1.00 s", printed(Console.print, dashboard))
    assert not dashboard._series["fedavg"].history()


@pytest.mark.parametrize("width", [50, 80, 200])
def test_inspect_shows_a_whole_run_and_the_last_round(source, width):
    found = inspect_scenario(load_scenario(source | {"protocols": [*source["protocols"], "fibfl++"]}))
    text = printed(print_inspection, "s.yaml", found, width=width, encoding="ascii")
    tables = text[text.index("Messages") :]
    assert max(map(len, tables.splitlines())) <= width
    assert re.search(r"free +the whole run", tables) and re.search(r"fibonacci\* +last", tables)
    assert all(f"{stage.frame_bytes:,} B" in tables for each in found.protocols for stage in each.traffic)


def test_inspect_counts_a_whole_run_on_the_scenarios_network(source):
    slow = source | {"network": {"uplink": "1 Mbit/s"}}
    (whole,) = inspect_scenario(load_scenario(slow)).protocols[1].traffic
    assert whole.message_bytes == firma_net.estimate(slow).runs[1].message_bytes


def test_a_sweep_at_equal_time_ranks_nothing_on_time(source, tmp_path):
    sweep = firma_net.sweep(source, {"duration": ["10 ms", "1 s"]}, seeds=2, training=False, out=tmp_path)
    outline = Outline(sweep, tmp_path)
    on_page = " ".join([*outline.answer.opening, *outline.answer.rest, *outline.table.blocks[1].notes])
    for text in (on_page, unwrapped(printed(print_sweep, sweep, width=50, encoding="ascii"))):
        assert "ranked at equal time" in text and "simulated time" not in text
        assert "fedavg: finished no round within the duration in 2 of 4 runs." in text
        assert "free recorded [red]lag: mean 2, last 2" in text
    assert "a duration of 10.0 ms to 1.00 s" in outline.subtitle
    assert [row.cells[0].text for row in outline.table.blocks[0].rows] == ["0", "by clock"]
    assert {pair.metric.name for pair in sweep.break_evens()} == {"message_bytes"}


def test_a_sweep_shows_no_tie_between_runs_that_ran_out_of_time(source):
    sweep = firma_net.sweep(source | {"rounds": 3}, {"duration": ["200 ms", "1 s"]}, training=False)
    assert re.findall(r"ahead +(out of time|\(fedavg\)|tie)", printed(print_sweep, sweep)) == [
        "out of time",
        "(fedavg)",
    ]


def test_the_report_draws_no_evaluation_as_a_round(results):
    runs = [scored(run) for run in results.runs]
    styles, activities = style.styles_of(runs), read_activities(results.folder, dict(enumerate(runs)))
    with style.paper_style(""):
        charts = list(curves.learning_curves(group(runs)[0], styles, "Time"))
        (picture,) = timeline(activities, styles, "Time", logged=True)
    legends = [[text.get_text() for text in chart.figure.legends[0].get_texts()] for chart in charts]
    assert legends == [["fedavg", "free"], ["fedavg", "free"], ["fedavg"]]
    with_rounds, by_clock = picture.figure.axes
    assert len(with_rounds.collections) == len(by_clock.collections) + 1  # the ticks of the rounds
    trace, _ = trace_of(activities[1:])
    assert "round" not in json.dumps(trace) and "evaluation" in json.dumps(trace)
