import math
from dataclasses import replace
from statistics import fmean

import pytest
from harness import scores_of
from scipy import stats

import firma_net
from firma_net.results.metrics import ACCURACY, BYTES, SECONDS, SECONDS_TO_TARGET
from firma_net.results.records import NodeRecord, Round, Run
from firma_net.studies.axes import axes_of, axis
from firma_net.studies.break_even import break_evens
from firma_net.studies.cautions import cautions_at, pooled_rival
from firma_net.studies.intervals import mean_of
from firma_net.studies.verdict import group
from firma_net.units import FRACTION, RATE


def run(
    label, seed=0, seconds=1.0, accuracy=0.95, stopped=None, tests=10_000, pooled=None, majority=0.1, **varied
):
    topology = "none" if label == "local" else "ring"
    scores = accuracy if isinstance(accuracy, list) else [accuracy]
    mean = fmean(score for score in scores if score is not None)
    history = (Round(1, "", seconds, 1, 100, 110, 1, {"accuracy": mean}),)
    nodes = tuple(
        NodeRecord(
            str(n),
            1,
            tests,
            0,
            0,
            0,
            0,
            0,
            0,
            1,
            scores_of(score),
            scores_of(score and (pooled or score)),
            majority,
        )
        for n, score in enumerate(scores)
    )
    totals = seconds, 1, 100, 110
    return Run(
        label,
        label,
        topology,
        seed,
        1,
        0.9,
        1,
        1,
        *totals,
        history,
        nodes,
        (),
        (),
        stopped,
        varied,
        trained=True,
    )


def timed(label, times, **rest):
    return [run(label, seed, seconds, **rest) for seed, seconds in enumerate(times)]


def verdict(runs, metric=SECONDS):
    found = group(runs)[0].verdict(metric)
    return found.standing, found.leader, found.winner


def break_even(runs, metric=SECONDS):
    return break_evens(group(runs), axes_of(runs)[0], metric)[0]


def test_intervals_are_students():
    first, second = [3.0, 5.5, 4.1, 9.0], [2.0, 5.0, 4.4, 7.0]
    (point,) = group(timed("a", first) + timed("b", second)[::-1])
    assert point.mean("a", SECONDS).interval == pytest.approx(
        stats.ttest_1samp(first, 0).confidence_interval()
    )
    paired = stats.ttest_rel(first, second).confidence_interval()
    assert point.difference("a", "b", SECONDS).interval == pytest.approx(paired)
    assert mean_of([4.0]).interval is None
    assert mean_of([0.1] * 3).interval == (0.1, 0.1)


def test_a_winner_needs_its_paired_interval_against_every_rival():
    ahead = timed("a", [10, 50, 90]) + timed("b", [30, 70.1, 109.9])
    assert verdict(ahead) == ("established", "a", "a")
    assert verdict(ahead + timed("c", [5, 50, 300])) == ("unclear", "a", None)
    assert verdict([run("a"), run("b", seconds=100)]) == ("one seed", "a", None)
    assert verdict(ahead, BYTES) == ("tie", None, None)


def test_local_can_win_only_on_accuracy():
    runs = timed("a", [5, 5]) + timed("b", [7, 7]) + timed("local", [1, 1], accuracy=0.99)
    assert verdict(runs)[2] == verdict(runs, SECONDS_TO_TARGET)[2] == "a"
    assert verdict(runs, ACCURACY)[2] == "local"


def test_what_is_missing_is_counted_and_never_averaged():
    runs = [run("a", 0), run("a", 1, accuracy=0.5), run("a", 2, accuracy=0.5, stopped="the server left")]
    (point,) = group(runs)
    mean = point.mean("a", SECONDS_TO_TARGET)
    assert mean.value is None
    assert mean.why_missing == "not reached in 1 of 3, stopped early in 1 of 3"
    assert point.mean("a", SECONDS).missing == {"stopped early": 1}
    assert verdict(runs + timed("b", [9, 9, 9])) == ("unopposed", "b", None)


def test_a_rival_that_never_gets_there_loses_only_if_it_had_the_time():
    there = timed("a", [5, 5])
    assert verdict(there + timed("b", [9, 9], accuracy=0.5), SECONDS_TO_TARGET)[2] == "a"
    assert verdict(there + timed("b", [2, 2], accuracy=0.5), SECONDS_TO_TARGET) == ("unopposed", "a", None)


def test_axes():
    rates = axis("k", ["1 Gbit/s", "10 Mbit/s", "100 Mbit/s"])
    assert (rates.numbers, rates.dimension, rates.log) == ((1e7, 1e8, 1e9), RATE, True)
    losses = axis("k", [0, "1%", "10%"])
    assert (losses.numbers, losses.dimension, losses.log) == ((0, 0.01, 0.1), FRACTION, False)
    assert not axis("k", [10, 20, 30]).log
    kinds = axis("k", ["iid", {"kind": "dirichlet", "alpha": 0.5}, None, True])
    assert (kinds.numbers, kinds.names) == (None, ("iid", "dirichlet 0.5", "none", "true"))


def test_break_even_of_a_power_law_on_a_log_axis_is_exact():
    runs = [r for x in (1, 10, 100) for r in (run("star", seconds=30 / x, x=x), run("ring", x=x))]
    (crossing,) = (found := break_even(runs)).crossings
    assert crossing.value == pytest.approx(30)
    assert (crossing.between, crossing.leader_below, crossing.interval) == ((10, 100), "ring", None)
    assert "one seed, not established" in found.sentence()


def test_break_even_interval_is_where_the_paired_interval_holds_zero():
    runs = []
    for x in range(0, 50, 10):
        runs += timed("a", [x + 6, x + 10, x + 14], x=x) + timed("b", [35] * 3, x=x)
    (crossing,) = break_even(runs).crossings
    margin = 4 * stats.t.ppf(0.975, 2) / math.sqrt(3)
    assert (crossing.value, *crossing.interval) == pytest.approx((25, 25 - margin, 25 + margin))


@pytest.mark.parametrize(
    ("times", "places"),
    [([1, 3, 3, 1], [0.5, 2.5]), ([1, 2, 3, 3], [1]), ([1, 2, 1, 1], []), ([1, None, 3, 3], [None])],
)
def test_every_crossing_is_named(times, places):
    runs = [run("b", seconds=2, x=x) for x in range(4)]
    runs += [run("a", seconds=t or 1, stopped=None if t else "cut", x=x) for x, t in enumerate(times)]
    found = break_even(runs)
    assert [crossing.value for crossing in found.crossings] == places
    assert ("No break-even in this range" in found.sentence()) == (not places)


@pytest.mark.parametrize("seeds", [1, 5])
@pytest.mark.parametrize(("ours", "theirs"), [(98, 100), (0.99999, 1), (100, 86)])
def test_a_lead_within_the_network_models_error_is_a_tie(seeds, ours, theirs):
    assert verdict(timed("ring", [ours] * seeds) + timed("star", [theirs] * seeds)) == ("tie", None, None)


@pytest.mark.parametrize(
    ("latency", "seconds", "leader"),
    [(0.04, 80, "ring"), (0.07, 80, None), (0.07, 70, "ring"), (None, 80, "ring")],
)
def test_a_lead_must_be_larger_on_long_paths(latency, seconds, leader):
    runs = [replace(run("ring", seconds=seconds), longest_latency=latency), run("star", seconds=100)]
    assert group(runs)[0].verdict(SECONDS).leader == leader


def test_a_run_knows_the_longest_path_that_it_used(tmp_path):
    network = {"preset": "lte", "links": [{"between": [0, 2], "latency": "1 s"}]}  # which is off the ring
    scenario = {"clients": 4, "rounds": 1, "protocols": ["fedavg", "rdfl", "local"], "network": network}
    firma_net.estimate(scenario, out=tmp_path)
    assert [run.longest_latency for run in firma_net.load(tmp_path).runs] == [0.035, 0.07, 0]


@pytest.mark.parametrize(("tests", "standing"), [(200, "tie"), (20_000, "established")])
def test_a_lead_in_accuracy_must_exceed_the_test_sets_noise(tests, standing):
    runs = timed("a", [1, 1], accuracy=0.82, tests=tests) + timed("b", [1, 1], accuracy=0.8, tests=tests)
    assert verdict(runs, ACCURACY)[0] == standing


def test_accuracy_is_compared_on_the_clients_that_all_have():
    (point,) = group([run("star", accuracy=[0.9, 0.5, 0.8]), run("ring", accuracy=[0.8, None, 0.7])])
    assert point.verdict(ACCURACY).ranked == pytest.approx({"star": 0.85, "ring": 0.75})
    assert point.verdict(ACCURACY).leader == "star"
    assert "the clients that every ranked protocol scored" in cautions_at(point)[0]


def test_nobody_wins_with_what_the_commonest_class_scores():
    runs = [run("a", accuracy=0.971, majority=0.97), run("b", seconds=5, accuracy=0.91, majority=0.97)]
    assert verdict(runs, ACCURACY) == verdict(runs, SECONDS_TO_TARGET) == ("trivial", None, None)
    assert verdict(runs)[1] == "a"


def test_it_says_when_the_pooled_test_set_disagrees():
    (point,) = group([run("heads", accuracy=0.85, pooled=0.7), run("whole", accuracy=0.8)])
    assert pooled_rival(point) == ("heads", "whole")


def test_it_says_when_a_lead_may_be_a_codecs():
    def cautions(*stars):
        ring = replace(run("ring"), codec="int4")
        rivals = [replace(run(codec, seconds=s), codec=codec, topology="star") for codec, s in stars]
        return cautions_at(group([ring, *rivals])[0])

    assert (
        "ring sends int4 and float32 float32, so the lead may be the codec's" in cautions(("float32", 9))[0]
    )
    assert not cautions(("float32", 9), ("int4", 2))


@pytest.mark.parametrize(
    ("whole_run", "said"),
    [
        (50, "break even between 0 and 1: star leads below, ring above"),
        (3, "Only ring has a figure at 2 of them"),
    ],
)
def test_a_break_even_counts_the_values_at_which_one_side_misses_the_target(whole_run, said):
    runs = [run("ring", seconds=5, x=x) for x in range(3)] + [run("star", x=0)]
    runs += [run("star", seconds=whole_run, accuracy=0.5, x=x) for x in (1, 2)]
    sentence = break_even(runs, SECONDS_TO_TARGET).sentence()
    assert said in sentence and "in this range" not in sentence


def rounds_of(base, *scores):
    """`scores` are each round's accuracy and its number of clients."""
    history = [
        Round(n, "", n, n, n, n, 1, scores_of(score), None, None, count)
        for n, (score, count) in enumerate(scores, 1)
    ]
    return replace(base, history=tuple(history))


@pytest.mark.parametrize(
    ("scores", "reached"),
    [
        ([(0.99, 1), (0.5, 2), (0.6, 5), (0.6, 8)], None),
        ([(0.99, 1), (0.5, 2), (0.92, 3), (0.91, 4), (0.8, 8)], 3),
        ([(0.8, 8), (0.91, 7), (0.85, 8)], 2),
    ],
)
def test_a_few_clients_reach_the_target_only_if_it_then_holds(scores, reached):
    target = rounds_of(run("a"), *scores).target_round
    assert (target and target.round) == reached


def test_a_protocol_that_scored_few_clients_does_not_win_on_the_target():
    (point,) = group([rounds_of(run("few"), (0.95, 2)), rounds_of(run("all"), (0.5, 6), (0.95, 6))])
    assert point.verdict(SECONDS_TO_TARGET).ranked == {"all": 2}
    assert "Not ranked on reaching the target, having scored too few clients: few." in cautions_at(point)


def test_a_third_protocol_with_few_clients_leaves_the_others_verdict_alone():
    two = [run("a", accuracy=[0.99, 0.95, 0.95, 0.95]), run("b", accuracy=[0.99, 0.8, 0.8, 0.8])]
    three = group([*two, run("few", accuracy=[1.0, None, None, None])])[0]
    assert three.verdict(ACCURACY).ranked == group(two)[0].verdict(ACCURACY).ranked
    assert three.verdict(ACCURACY).leader == "a"
    assert "Not ranked on accuracy, having scored too few clients: few." in cautions_at(three)


def test_a_protocol_that_sent_nothing_cannot_win_on_cost():
    runs = [replace(run("mute", seconds=0.1), messages=0), run("a", seconds=1), run("b", seconds=2)]
    assert verdict(runs)[1] == "a"
