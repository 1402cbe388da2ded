import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import firma_net
from firma_net import InputError
from firma_net.cli import main
from firma_net.data.load import load_shards
from firma_net.results.metrics import ACCURACY
from firma_net.runtime.federation import prepare
from firma_net.runtime.lifecycle import run_protocol
from firma_net.scenario.draft import load_scenario
from firma_net.studies.recommendation import chosen_settings, recommend
from firma_net.studies.search_space import given_spaces
from firma_net.studies.verdict import group

SMALL = {"clients": 3, "rounds": 6, "data": {"samples": 300}, "model": {"hidden": [16]}}


def test_the_search_never_sees_a_test_row(tmp_path):
    """With other test rows, every candidate scores just the same."""
    random = np.random.default_rng(0)
    x, tests = random.normal(size=(200, 4)), random.normal(size=(2, 60, 4))
    searches, scores = [], []
    for sign, x_test in zip((1, -1), tests, strict=True):
        source = {"train": (x, x[:, 0] > 0), "test": (x_test, sign * x_test[:, 0] > 0)}
        scenario = SMALL | {"data": {"source": source, "partition": "dirichlet"}, "protocols": ["fedavg"]}
        results = firma_net.tune(scenario, seeds=1, out=tmp_path / str(sign), workers=0)
        searches.append((results.folder / "search.csv").read_text())
        scores.append(results.runs[0].accuracy)
    assert searches[0] == searches[1] and scores[0] > 0.8 > 0.2 > scores[1]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    protocols = ["fedavg", {"name": "rdfl", "label": "rdfl int8", "codec": "int8"}, "fibfl", "local"]
    folder = tmp_path_factory.mktemp("tune")
    (folder / "s.yaml").write_text(json.dumps(SMALL | {"protocols": protocols, "training": {"clip": 5}}))
    command = ["tune", str(folder / "s.yaml"), "--seeds", "2", "--workers", "0", "--out", str(folder / "out")]
    first, again = (CliRunner().invoke(main, command) for _ in range(2))
    assert first.exit_code == again.exit_code == 0, first.output
    return firma_net.load(folder / "out"), " ".join(first.output.split()), again.output


def test_no_seeds_test_rows_were_validation_rows(tuned):
    data = load_scenario(tuned[0].folder / "tuned.yaml", {"data.samples": None}).data
    validation = load_shards(data.model_copy(update={"validation_share": 0.2}), 3, 0).test.x
    for seed in (0, 1):
        assert {*map(bytes, validation)}.isdisjoint(map(bytes, load_shards(data, 3, seed).test.x))


def test_every_protocol_has_the_same_budget_and_the_best_finalist_wins(tuned):
    search = pd.read_csv(tuned[0].folder / "search.csv")
    for run in tuned[0].runs:
        own = search[search.label == run.label]
        assert list(own[own.stage <= 2].rounds) == [3] * 8 + [6] * 2
        (_, winner), (_, loser) = own.tail(2).iterrows()
        assert json.loads(winner.settings) == run.tuning.settings == {"learning_rate": run.learning_rate}
        assert winner.kept and winner.accuracy >= loser.accuracy


def test_the_tuned_scenario_gives_the_winners_runs(tuned):
    again = firma_net.simulate(tuned[0].folder / "tuned.yaml", workers=0)
    assert [run.history for run in again.runs] == [run.history for run in tuned[0].runs if run.seed == 0]


def test_it_recommends_in_the_terminal_and_the_report_and_resumes(tuned):
    results, output, again = tuned
    page = firma_net.report(results.folder).read_text()
    for text in (output, page):
        assert "untuned" not in text
        for part in ("Overall: ", "With no server: ", "with private heads: ", "Pareto front"):
            assert part in text
    stored = json.loads((results.folder / "summary.json").read_text())["recommendation"]
    assert stored == vars(results.recommendation) and stored["no_server_private_heads"] == "fibfl"
    assert f"Overall: {stored['overall']} (" in output
    assert "32 runs, of which 32 are stored" in " ".join(again.split())


def test_it_says_when_the_best_value_is_at_the_edge():
    vary = {"learning_rate": "1e-6..1e-2:3:log", "protocols.rdfl.retention": [0.5]}
    results = firma_net.tune(SMALL | {"protocols": ["fedavg", "rdfl"]}, vary=vary, seeds=1, workers=0)
    assert [(run.tuning.settings, run.tuning.at_edge) for run in results.runs] == [
        ({"learning_rate": 0.01}, ("learning_rate",)),
        ({"learning_rate": 0.01, "retention": 0.5}, ("learning_rate",)),
    ]


@pytest.mark.parametrize(("own_rate", "at_edge"), [(0.001, ()), (1e-7, ("learning_rate",))])
def test_a_default_range_that_ends_too_soon_is_widened(own_rate, at_edge):
    protocols = [{"name": "local", "learning_rate": own_rate}]
    (run,) = firma_net.tune(SMALL | {"rounds": 3, "protocols": protocols}, seeds=1, workers=0).runs
    assert 16 * own_rate < run.learning_rate <= 256.1 * own_rate and run.tuning.at_edge == at_edge


def test_cheap_candidates_that_miss_the_target_do_not_crowd_out_one_that_reaches_it(tmp_path):
    codecs = ["float32", *({"kind": "top-k", "keep": keep} for keep in (0.001, 0.002, 0.004))]
    scenario = SMALL | {
        "rounds": 15,
        "target_accuracy": 0.8,
        "protocols": [{"name": "fedavg", "learning_rate": 0.1}],
    }
    (run,) = firma_net.tune(scenario, "bytes", {"codec": codecs}, seeds=1, out=tmp_path, workers=0).runs
    first_stage = pd.read_csv(tmp_path / "search.csv").query("stage == 1")
    assert first_stage.expected_bytes_to_target.is_monotonic_increasing
    assert "float32" not in "".join(first_stage.settings[:2])
    assert run.codec == "float32" and run.target_round and not run.tuning.missed_target


def test_it_says_when_no_finalist_reached_the_target():
    scenario = SMALL | {"target_accuracy": 0.999, "protocols": ["fedavg"]}
    results = firma_net.tune(scenario, "time", {"epochs": [1, 2]}, seeds=1, workers=0)
    (line,) = chosen_settings(group(results.runs)[0])
    assert "epochs=2. That is at the edge" in line and "No finalist met the target" in line
    assert results.recommendation.overall is None


def test_a_price_that_the_seeds_do_not_establish_is_not_stated_as_one(tuned):
    stars = [run for run in tuned[0].runs if run.label == "fedavg"]

    def price(*slowdowns):
        rings = [
            replace(run, label="ring", topology="ring", simulated_seconds=run.simulated_seconds * slowdown)
            for run, slowdown in zip(stars, slowdowns, strict=True)
        ]
        return recommend(group(stars + rings)[0]).sentences[1]

    assert price(3, 3).endswith("in simulated time.") and "More seeds" not in price(3, 3)
    assert "costs nothing beyond the noise. More seeds would show" in price(1.1, 5)


def test_for_bytes_it_takes_a_small_codec_and_no_label_names_the_old_one():
    protocols = [{"name": "fedrep", "label": "fedrep float32", "learning_rate": 0.01}]
    scenario = SMALL | {"target_accuracy": 0.5, "protocols": protocols}
    (run,) = firma_net.tune(scenario, "bytes", seeds=1, workers=0).runs
    assert run.label == "fedrep" and run.codec in ("sign", "int2") and run.target_round
    assert run.tuning.settings.keys() == {"learning_rate", "codec", "epochs"}


def test_entries_that_differ_only_in_what_is_searched_are_tuned_as_one():
    protocols = [
        "fedrep",
        {"name": "fedrep", "label": "fedrep sign", "codec": "sign", "head_epochs": 1},
        {"name": "fedrep", "label": "fedrep cosine", "codec": "sign", "schedule": "cosine"},
    ]
    space = {"codec": ["int8", "sign"], "epochs": [1]}
    results = firma_net.tune(SMALL | {"protocols": protocols}, vary=space, seeds=1, workers=0)
    assert [run.label for run in results.runs] == ["fedrep", "fedrep cosine"]


def test_entries_that_differ_in_fine_tuning_stay_apart_when_the_epochs_are_searched():
    protocols = ["fedavg-ft", {"name": "fedavg-ft", "label": "longer", "head_epochs": 5}]
    results = firma_net.tune(SMALL | {"protocols": protocols}, vary={"epochs": [1, 2]}, seeds=1, workers=0)
    assert [run.label for run in results.runs] == ["fedavg-ft", "longer"]


@pytest.mark.parametrize(
    ("entry", "rounds"),
    [({"name": "fedavg", "schedule": "cosine"}, 4), ({"name": "fibfl++", "warm_up": 6}, 7)],
)
def test_a_short_run_is_the_start_of_the_whole_one_and_outlasts_a_warm_up(workers, entry, rounds):
    scenario = load_scenario(SMALL | {"rounds": 20, "protocols": [entry]})
    federation, (options,) = prepare(scenario, training=True), scenario.protocols
    whole, short = (run_protocol(federation, options, workers, share=share) for share in (1, 0.2))
    assert [r.metrics for r in short.history] == [r.metrics for r in whole.history[:rounds]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"goal": "speed"}, "no goal 'speed'"),
        ({"goal": "cost"}, "needs network.price"),
        ({"goal": "time", "overrides": {"metric": "f1"}}, "target_f1"),
        ({"vary": {"network.loss": [0, 0.1]}}, "protocols' own options"),
        ({"vary": {"learning_rat": [1, 2]}}, "did you mean 'learning_rate'"),
        ({"vary": {"lr": [1, 2]}}, "valid: .*learning_rate"),
        ({"vary": {"protocols.fedavgg.epochs": [1, 2]}}, "did you mean 'fedavg'"),
        ({"vary": {"epochs": [0, 1]}}, "the search has(?s:.*)greater than or equal to 1"),
        ({"overrides": {"data": {"samples_per_client": 5}}}, "samples_per_client"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        firma_net.tune(SMALL, **given, out=tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()


def test_a_short_run_by_the_clock_lasts_until_clients_have_trained(tmp_path):
    slow = {"rounds": None, "duration": "4 s", "compute": {"speed": "2 MFLOP/s"}, "protocols": ["fedbuff"]}
    firma_net.tune(SMALL | slow, seeds=1, out=tmp_path, workers=0)
    search = pd.read_csv(tmp_path / "search.csv")
    assert search.accuracy.notna().all() and 4 < search.rounds[0] < 20


def test_of_a_tie_it_recommends_one_that_is_clearly_faster_or_else_the_best_mean(tuned):
    first = tuned[0].runs[0]

    def advice(seconds, size=first.message_bytes):
        last = first.history[-1]
        worse = replace(last, metrics={"accuracy": last.accuracy - 0.01})
        rival = replace(first, label="rival", simulated_seconds=seconds, message_bytes=size, history=(worse,))
        return recommend(group([first, rival])[0]).sentences[0]

    assert advice(first.simulated_seconds * 0.95).startswith("Overall: fedavg")
    assert advice(first.simulated_seconds * 0.5).startswith("Overall: rival")
    assert advice(first.simulated_seconds * 2, size=1000).startswith("Overall: fedavg")
    smaller = advice(first.simulated_seconds * 1.05, size=1000)
    assert smaller.startswith("Overall: rival") and "They tie on time too, and of those it sends" in smaller


def test_a_faster_protocol_is_not_recommended_from_the_far_end_of_a_wide_tie(tuned):
    first = tuned[0].runs[0]
    error = ACCURACY.standard_error(first)

    def rival(label, errors_behind, speed_up, **changes):
        last = replace(first.history[-1], metrics={"accuracy": first.accuracy - errors_behind * error})
        seconds = first.simulated_seconds / speed_up
        return replace(first, label=label, simulated_seconds=seconds, history=(last,), **changes)

    def advice(*rivals):
        return recommend(group([first, *rivals])[0]).sentences[0]

    far, near = rival("far", 2, 100), rival("near", 0.5, 10)
    assert advice(far).startswith("Overall: fedavg") and "ties with far" in advice(far)
    assert advice(far, near).startswith("Overall: near") and "near the best mean" in advice(far, near)
    guessers = tuple(replace(node, majority_accuracy=near.accuracy) for node in first.nodes)
    assert advice(rival("trivial", 0.5, 10, nodes=guessers)).startswith("Overall: fedavg")


def test_for_cost_it_takes_the_codec_that_makes_the_bill_lowest():
    scenario = SMALL | {"target_accuracy": 0.5, "network": {"price": "100 $/GB"}, "protocols": ["fedavg"]}
    vary = {"codec": ["float32", "int8", "float16"], "learning_rate": [0.1]}
    (run,) = firma_net.tune(scenario, "cost", vary, seeds=1, workers=0).runs
    assert (run.codec, run.tuning.goal) == ("int8", "cost_to_target")


def test_a_range_is_rounded_only_for_an_option_that_counts():
    protocols = load_scenario({"protocols": ["fibfl++"]}).protocols
    (space,) = given_spaces(protocols, dict.fromkeys(("epochs", "passes", "clip"), "1..4:3"))
    assert space == {"epochs": [1, 2, 4], "passes": [1, 2, 4], "clip": [1, 2.5, 4]}
