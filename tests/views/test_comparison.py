import io
import re
from dataclasses import replace

import pytest
from harness import scores_of
from rich.console import Console

import firma_net
from firma_net.results.folder import Results
from firma_net.results.records import WARM_UP, Divergence, NodeRecord, Round, Run
from firma_net.views.sentences import incidents as caveats
from firma_net.views.sentences import verdict_sentences as verdict
from firma_net.views.terminal.comparison import print_comparison


def run(label, accuracy, seconds=10.0, size=2_000_000, topology="ring", phase="", pooled=None, **more):
    """Two rounds, of which the second alone scores `accuracy`."""
    early = None if accuracy is None else 0.1
    history = (
        Round(1, "", seconds / 2, 1, size // 4, size // 2, 2, scores_of(early), early, early),
        Round(
            2,
            phase,
            seconds,
            2,
            size // 2,
            size,
            2,
            scores_of(accuracy),
            accuracy and accuracy / 2,
            accuracy and 0.125,
        ),
    )
    spent = seconds / 2, seconds / 4, seconds / 4, 0
    node = NodeRecord(
        "0", 5, 50_000, *spent, size // 2, size // 2, 2, scores_of(accuracy), scores_of(pooled or accuracy)
    )
    nodes = node, replace(node, node="Oslo", sent_bytes=0)
    whole = Run(label, label, topology, 7, 2, 0.9, 1e8, 5e7, seconds, 2, size // 2, size, history, nodes)
    return replace(whole, trained=accuracy is not None, **more)


def local(accuracy):
    return run("local", accuracy, 0.1, 0, "none")


def printed(*runs, width=80, height=60, encoding="utf-8", **more):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_comparison(
        Console(file=file, width=width, height=height, force_terminal=False), Results(runs, **more)
    )
    file.seek(0)
    return file.read()


def test_the_table_has_each_figure_in_its_row():
    text = printed(run("fast", 0.95, phase=WARM_UP), run("slow", 0.5, 40.0, 8_000_000))
    rows = [re.split(" {2,}", line.strip()) for line in text.splitlines()]
    for row in (
        ["Accuracy", "95.0%", "50.0%"],
        ["worst client", "47.5%", "25.0%"],
        ["Gini", "0.125", "0.125"],
        ["s.d., last 5 rounds", "42.50 pt", "20.00 pt"],
        ["Simulated time", "10.0 s", "40.0 s"],
        ["mean compute", "5.00 s", "20.0 s"],
        ["Message bytes", "1.00 MB", "4.00 MB"],
        ["wire bytes", "2.00 MB", "8.00 MB"],
        ["which is", "client 0", "client 0"],
        ["To reach 90%", "round 2", "not reached"],
        ["time", "10.0 s", "-"],
    ):
        assert row in rows
    for part in ("server 100 Mbit/s up, 50 Mbit/s down", "before any gossip", "one seed"):
        assert part in text


@pytest.mark.parametrize("width", [50, 80, 200])
def test_nine_long_labels_lose_no_figure(width):
    runs = [run(f"[bold]number {n} " + "of many " * 5, 0.91 + n / 1000, 100.0 + n) for n in range(9)]
    text = printed(*runs, width=width, encoding="ascii")
    assert max(map(len, text.splitlines())) <= width
    assert re.findall(r"\d+ s", " ".join(re.findall("Simulated time.*", text))) == [
        f"{100 + n} s" for n in range(9)
    ]
    assert "[bold]number 8" in text


def test_each_figure_has_its_own_winner_and_local_wins_no_race():
    assert verdict([run("a", 0.95, 20.0), run("b", 0.92, 10.0, 3_000_000), local(0.5)]) == [
        "a is the most accurate (95.0%; b 92.0%). Pooled, a is first too (95.0%).",
        "b is the fastest (10.0 s; a 20.0 s); a sends the least (1.00 MB; b 1.50 MB).",
        "To reach 90%, b is the fastest (10.0 s; a 20.0 s); a sends the least (1.00 MB; b 1.50 MB).",
    ]


def test_both_scores_are_given_where_they_disagree():
    assert verdict([run("heads", 0.85, pooled=0.7), run("whole", 0.8)])[0] == (
        "heads is the most accurate (85.0%; whole 80.0%). "
        "The pooled test set disagrees on the order: whole 80.0%, heads 70.0%."
    )


def test_a_low_window_loses_details_and_not_the_header():
    text = printed(run("a", 0.95), run("b", 0.92, 20.0), height=20)
    assert len(text.splitlines()) < 20
    assert "on pooled test set" in text and "Gini" not in text


@pytest.mark.parametrize(("alone", "unbeaten"), [(0.99, True), (0.95, True), (0.94, False)])
def test_it_says_when_nobody_beats_local(alone, unbeaten):
    assert ("none clearly beats training alone" in verdict([run("a", 0.95), local(alone)])[0]) == unbeaten


def test_figures_that_read_the_same_are_a_tie():
    assert verdict([run("a", 0.8001), run("b", 0.8002, 10.001)]) == [
        "b and a tie on accuracy, within the test set's noise (80.0%). Pooled, b has the top score (80.0%).",
        "a and b tie on time (10.0 s) and tie on bytes (1.00 MB).",
        "No protocol reaches 90%.",
    ]


def test_a_run_that_stopped_wins_nothing_and_says_why():
    stopped = run("star", 0.99, 1.0, 10, planned_rounds=9, stopped="the server is gone")
    assert "star" not in " ".join(verdict([stopped, run("a", 0.95), run("b", 0.91)])[:2])
    assert verdict([stopped, run("a", 0.5)])[0] == "Only a has a final accuracy (50.0%)."
    assert caveats([stopped]) == [
        "star: stopped after 2 of 9 rounds (the server is gone), so its totals are not ranked."
    ]


def test_divergence_idleness_and_time_offline_are_named():
    troubled = run("a", 0.5, divergences=(Divergence("0", 2),))
    idle = replace(troubled.nodes[1], rounds_trained=0, offline_seconds=8.0)
    troubled = replace(troubled, nodes=(troubled.nodes[0], idle))
    assert caveats([troubled]) == [
        "a: training diverged, and was undone, for client 0 in round 2.",
        "a: Oslo never trained a round.",
        "a: Oslo was offline for 8.00 s.",
    ]
    assert re.search("mean offline +4.00 s", printed(troubled))


def test_an_estimate_claims_no_accuracy():
    text = printed(run("a", None), run("b", None, 5.0))
    assert "b is the fastest" in text
    assert not re.search("%|not reached|most accurate", text)


def test_a_real_network_is_called_so():
    text = printed(run("a", 0.5, server_uplink=None, server_downlink=None), clock="real")
    assert "Real time" in text
    assert "server on the real network" in text


def test_an_interruption_is_marked_even_before_the_first_round():
    assert "partial" in printed(interrupted=True)
    assert "0 of 2" in printed(run("a", None, history=(), stopped="interrupted"), interrupted=True)


@pytest.mark.parametrize("hurried", ["fedavg", "fibfl"])
def test_a_run_whose_messages_all_miss_the_deadline_wins_nothing(hurried):
    scenario = {"clients": 4, "rounds": 3, "protocols": ["fedavg", "fibfl", "fibfl++"]}
    runs = firma_net.estimate(scenario, {f"protocols.{hurried}.deadline": "100 ms"}).runs
    assert f"{hurried}: no client took part in 3 of 3 rounds, so not ranked on cost." in caveats(runs)
    assert not any(f"{hurried} " in sentence for sentence in verdict(runs))
    sweep = firma_net.sweep(scenario, {f"protocols.{hurried}.deadline": ["100 ms"]}, training=False)
    assert sweep.summary()["points"][0]["simulated_seconds"]["means"][hurried]["missing"] == {
        "empty rounds": 1
    }


def test_a_comparison_and_a_sweep_of_it_give_one_verdict():
    scenario = {"rounds": 2, "protocols": ["fedavg", "rdfl", "fibfl"]}
    alone, swept = firma_net.estimate(scenario), firma_net.sweep(scenario, seeds=1, training=False)
    assert alone.summary()["points"] == swept.summary()["points"]
    assert set(alone.verdict("simulated_seconds").tied) == {"rdfl", "fibfl"}
