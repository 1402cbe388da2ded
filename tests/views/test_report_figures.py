"""What the figures and the table hold, read back from runs whose figures are known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_rgba

from firma_net.results.metrics import SECONDS, SECONDS_TO_TARGET
from firma_net.results.records import NodeRecord, Round, Run
from firma_net.studies.axes import axes_of
from firma_net.studies.verdict import group
from firma_net.views.palette import BUILT_IN
from firma_net.views.report import answer, curves, nodes, style
from firma_net.views.report.table import table_of
from firma_net.views.report.trends import trends
from firma_net.views.report.winners import winner_maps

TIME = "Simulated time"


@pytest.fixture(autouse=True)
def _paper():
    with style.paper_style(""):
        yield


def run(protocol, seconds, *, size=4e6, accuracy=0.95, seed=0, clients=3, **varied):
    topology = {"fedavg": "star", "local": "none"}.get(protocol, "ring")
    history = tuple(
        Round(n, "", seconds * n / 2, n, size * n / 2, size, clients, {"accuracy": accuracy * n / 2})
        for n in (1, 2)
    )
    names = [*map(str, range(clients)), *["server"] * (topology == "star")]
    records = tuple(
        NodeRecord(name, 9, 9, seconds, 0, 0, 0, size / 8, size / 8, 2, {"accuracy": accuracy})
        for name in names
    )
    totals = seconds, 2, size, size
    return Run(
        protocol,
        protocol,
        topology,
        seed,
        2,
        0.9,
        1e8,
        1e8,
        *totals,
        history,
        records,
        varied=varied,
        trained=True,
    )


def legend(chart):
    return [text.get_text() for text in chart.figure.legends[0].get_texts()]


def against(runs, metric):
    return next(trends(group(runs), axes_of(runs), [metric], style.styles_of(runs)))


def test_curves_hold_the_means_with_their_band_and_name_their_units():
    runs = [run("fibfl", 10 + seed * 2, accuracy=0.8 + seed / 50, seed=seed) for seed in (0, 1)]
    charts = list(curves.learning_curves(group(runs)[0], style.styles_of(runs), TIME))
    panels = [chart.figure.axes[0] for chart in charts]
    assert [axes.get_xlabel() for axes in panels] == [
        "Simulated time (s)",
        "Message bytes so far (MB)",
        "Round",
    ]
    assert panels[0].get_ylabel() == "Mean client accuracy (%)"
    assert panels[0].lines[0].get_xydata() == pytest.approx(np.array([[5.5, 0.405], [11, 0.81]]))
    band = panels[0].collections[-1].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(0.81 + 12.706 * 0.01, abs=1e-4)


def test_ticks_are_round_in_the_unit_shown():
    _, (axes,) = style.panels(style.COLUMN, 2)
    style.label_axis(axes.xaxis, "Time", style.SECONDS, [2400])
    axes.set_xlim(0, 2400)
    ticks = {
        label.get_text(): tick for label, tick in zip(axes.get_xticklabels(), axes.get_xticks(), strict=True)
    }
    assert (axes.get_xlabel(), ticks["20"]) == ("Time (min)", 1200)


def test_the_frontier_hollows_the_beaten_and_leaves_out_the_unfinished():
    stopped = replace(run("rdfl", 1), stopped="interrupted")
    runs = [run("fedavg", 20), run("fibfl", 10), run("local", 1, size=0, accuracy=0.7), stopped]
    (chart,) = curves.frontier(group(runs)[0], style.styles_of(runs), TIME)
    fills = {bar.lines[0].get_color(): bar.lines[0].get_mfc() for bar in chart.figure.axes[0].containers}
    assert fills == {BUILT_IN["fedavg"]: "none", BUILT_IN["fibfl"]: BUILT_IN["fibfl"]}
    assert chart.figure.axes[0].lines[-1].get_ydata() == [0.7, 0.7]  # `local` is a level line
    assert "unfinished: rdfl" in chart.caption


def test_every_protocol_has_its_own_marker_whatever_else_is_listed():
    runs = [run(name, 1) for name in BUILT_IN]
    styles = style.styles_of(runs)
    assert len({protocol_style.marker for protocol_style in styles.values()}) == len(BUILT_IN)
    assert style.styles_of(runs[::-2]).items() <= styles.items()


def test_odd_and_long_labels_reach_the_legend_and_stay_apart():
    labels = ["_a $b", *(f"{'x' * 50}{n}{'x' * 50}" for n in (1, 2))]
    runs = [replace(run("fibfl", 1), label=label) for label in labels]
    names = legend(next(curves.learning_curves(group(runs)[0], style.styles_of(runs), TIME)))
    assert len(set(names)) == 3
    assert names[0].endswith("_a $b")


def test_many_clients_are_thinned_and_ranked():
    runs = [run("fedavg", 1, clients=3000)]
    (scores,) = nodes.client_scores(group(runs)[0], style.styles_of(runs))
    assert len(scores.figure.axes[0].lines[0].get_xdata()) == nodes.DRAWN_CLIENTS
    (traffic,) = nodes.node_bytes(group(runs)[0], style.styles_of(runs))
    names = [label.get_text() for label in traffic.figure.axes[0].get_xticklabels()]
    assert names == ["1", "750", "1,500", "2,250", "3,000", "server"]


def test_the_break_even_is_marked_where_the_lines_cross():
    runs = [
        run(protocol, seconds, rate=f"{rate} Mbit/s")
        for rate in (10, 20, 30)
        for protocol, seconds in (("fedavg", 40 - rate), ("fibfl", 15))
    ]
    axes = against(runs, SECONDS).figure.axes[0]
    assert axes.get_xlabel() == "rate (Mbit/s)"
    assert [(text.get_text(), text.xy[0]) for text in axes.texts] == [("25 Mbit/s", 25e6)]


def test_a_target_that_one_seed_misses_is_a_gap_and_no_mean():
    runs = [
        run("fibfl", 10, accuracy=0.5 if (kind, seed) == ("b", 1) else 0.95, seed=seed, kind=kind)
        for kind, seed in itertools.product("ab", (0, 1))
    ]
    chart = against(runs, SECONDS_TO_TARGET)
    assert chart.figure.axes[0].lines[0].get_ydata() == pytest.approx([10, np.nan], nan_ok=True)
    assert legend(chart) == ["fibfl", "not reached"]
    table = table_of(group(runs), axes_of(runs), [SECONDS_TO_TARGET], style.styles_of(runs), TIME)
    cells = [cell.text for cell in table.blocks[1][1][0].cells]
    assert cells == ["not reached in 1 of 2", "1.00 MB", "no server"]


def test_the_map_and_the_answer_name_only_winners_that_the_seeds_support():
    star = {(0, 0): (5, 5.1), (1, 0): (20, 20.1), (0, 1): (2, 14)}  # two seeds, against the ring's 10 s
    runs = [
        run(protocol, seconds, seed=seed, x=x, y=y)
        for (x, y), times in star.items()
        for seed in (0, 1)
        for protocol, seconds in (("fedavg", times[seed]), ("fibfl", 10))
    ]
    (chart,) = winner_maps(group(runs), axes_of(runs), [SECONDS], style.styles_of(runs))
    cells = {
        tuple(path.vertices[:4].mean(axis=0).round()): None
        if own.get_hatch()
        else tuple(own.get_facecolor()[0])
        for own in chart.figure.axes[0].collections
        for path in own.get_paths()
    }
    assert cells == {(0, 0): to_rgba(BUILT_IN["fedavg"]), (1, 0): to_rgba(BUILT_IN["fibfl"]), (0, 1): None}
    assert "no winner supported" in legend(chart)
    assert "A blank cell has no runs" in chart.caption
    (sentence,) = answer.of_sweep(group(runs), axes_of(runs), [SECONDS]).opening
    assert sentence == (
        "On simulated time, fedavg wins at 1 of 3 points and fibfl at 1; "
        "fedavg is ahead at 1 of 3 points, but the seeds support no winner there."
    )


def test_further_keys_make_a_bounded_number_of_panels():
    grid = itertools.product((1, 2), (1, 2), range(12), ("fedavg", "fibfl"))
    runs = [run(protocol, x + len(protocol), x=x, y=y, z=z) for x, y, z, protocol in grid]
    (chart,) = winner_maps(group(runs), axes_of(runs), [SECONDS], style.styles_of(runs))
    titles = [axes.get_title("left") for axes in chart.figure.axes]
    assert (len(titles), titles[0], titles[-1]) == (9, "z = 0", "z = 11")
    assert "Of 12 panels, 9 are shown" in chart.caption
