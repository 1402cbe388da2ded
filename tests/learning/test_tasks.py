"""Each task from a scenario to its scores, its saved model and its predictions."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch import nn

import firma_net
from firma_net import InputError
from firma_net.cli import main
from firma_net.data.load import load_shards
from firma_net.scenario.draft import load_scenario


def patients(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "site": random.choice(["north", "south", "=west"], rows),
            "age": random.normal(60, 10, rows).round(1),
            "smoker": random.choice(["never", "daily"], rows),
            "chol": random.choice([0, 180, 220, 260], rows),
        }
    )
    risk = (table.age - 60) / 10 + (table.smoker == "daily") + random.normal(0, 0.3, rows)
    return table.assign(stage=np.digitize(risk, [0.8, 1.5]), weight=(3000 + 500 * risk).round())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    patients(400, 0).to_csv(folder / "train.csv", index=False)
    patients(150, 1).to_csv(folder / "test.csv", index=False)
    return folder


def scenario(files, task="classification"):
    data = {"source": files / "train.csv", "test": files / "test.csv", "client_column": "site"}
    if task == "regression":
        data |= {"label": "weight", "ignore": ["stage"]}
    else:
        groups = {"well": 0, "ill": [1, 2]}
        data |= {"label": "stage", "label_groups": groups, "ignore": ["weight"], "missing": {"chol": 0}}
    protocols = ["fedavg", "fibfl", "fedavg-ft"]
    return {"task": task, "data": data, "model": {"hidden": [8]}, "rounds": 8, "protocols": protocols}


@pytest.fixture(scope="module")
def trained(files):
    given = scenario(files) | {"name": "Wards <1>", "target_auc": 0.9}
    return firma_net.simulate(given, out=files / "run", workers=0, save_models=True)


@pytest.mark.parametrize("label", ["fedavg", "fibfl", "fedavg-ft"])
def test_predictions_give_the_scores_that_the_run_reported(trained, files, label):
    (run,), rows = [run for run in trained.runs if run.label == label], pd.read_csv(files / "test.csv")
    answers = firma_net.predict(trained.folder, rows[rows.columns[::-1]], protocol=label)
    for client in run.clients:
        ill, own = rows.stage[rows.site == client.node] > 0, answers[rows.site == client.node]
        assert client.metrics["auc"] == pytest.approx(metrics.roc_auc_score(ill, own.probability_ill))
        assert client.metrics["recall"] == pytest.approx(metrics.recall_score(ill, own.prediction == "ill"))


def test_scores_are_stored_and_the_target_is_on_the_metric(trained):
    assert firma_net.load(trained.folder).runs == trained.runs
    run = trained.runs[0]
    first = next(each for each in run.history if each.metrics["auc"] >= 0.9)
    assert (run.metric, run.summary()["seconds_to_target"]) == ("auc", first.simulated_seconds)
    assert pd.read_csv(trained.folder / "rounds.csv").loss.notna().all()


def test_the_report_has_the_scenarios_name_its_sites_and_what_each_protocol_is(trained):
    page = firma_net.report(trained.folder).read_text()
    for part in ("<title>Wards &lt;1&gt;", "=west", "AUC", "Loss", "a server"):
        assert part in page


def test_the_command_predicts_and_names_what_it_lacks(trained, files, tmp_path):
    def predict(rows, *options):
        rows.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
        return CliRunner().invoke(main, ["predict", str(trained.folder), str(tmp_path / "new.csv"), *options])

    rows = patients(3, 2).drop(columns=["stage", "site"])
    lines = predict(rows, "--protocol", "fedavg").stdout.splitlines()
    expected = firma_net.predict(trained.folder, rows, protocol="fedavg").probability_ill
    assert lines[0] == "row,prediction,probability_well,probability_ill"
    assert [float(line.split(",")[3]) for line in lines[1:]] == pytest.approx(list(expected))
    assert [line[0] for line in lines[1:]] == ["2", "3", "4"]
    assert (
        "row 2 has no value"
        in predict(rows.assign(age=None, smoker="?", chol=0), "--protocol", "fedavg").output
    )
    assert "'smoker'" in predict(rows.drop(columns="smoker"), "--protocol", "fedavg").output
    assert "has ['often'], which" in predict(rows.assign(smoker="often"), "--protocol", "fedavg").stderr
    assert "--client" in predict(rows, "--protocol", "fibfl").output
    assert "fedavg-ft" in predict(rows).output


def test_a_saved_model_is_a_plain_state_dict_with_a_card(trained):
    card = json.loads((trained.folder / "models/fedavg/model.json").read_text())
    assert card["classes"] == ["well", "ill"]
    assert [feature["column"] for feature in card["encoding"]["features"]] == ["age", "chol", "smoker"]
    state = torch.load(trained.folder / "models/fedavg/model.pt", weights_only=True)
    assert next(iter(state.values())).shape == (8, 5)


def test_a_regression_is_scored_and_predicts_in_the_labels_units(files, tmp_path):
    given = scenario(files, "regression") | {"protocols": ["fedavg"]}
    (run,) = firma_net.simulate(given, out=tmp_path, workers=0, save_models=True).runs
    rows = pd.read_csv(files / "test.csv")
    rmse = metrics.root_mean_squared_error(rows.weight, firma_net.predict(tmp_path, rows).prediction)
    assert run.summary()["pooled_metrics"]["rmse"] == pytest.approx(rmse, rel=1e-5)
    assert 140 < rmse < 220 and run.accuracy is None


class Bigrams(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(6, 8), nn.Linear(8, 6)

    def forward(self, input_ids, attention_mask):
        return self.head(self.embedding(input_ids))


def counting():
    """Tokens that count upwards, padded with zeros."""
    starts, lengths = np.random.default_rng(0).integers((0, 3), (6, 9), (60, 2)).T
    mask = (np.arange(8) < lengths[:, None]) * 1
    x = {"input_ids": (starts[:, None] + np.arange(8)) % 6 * mask, "attention_mask": mask}
    return {
        "task": "next-token",
        "data": {"source": {"train": x, "test": x}},
        "model": {"factory": Bigrams},
        "training": {"learning_rate": 0.3, "batch_size": 8},
        "clients": 2,
        "rounds": 3,
        "protocols": ["fedavg"],
    }


def test_perplexity_is_over_the_tokens_that_are_not_padding(tmp_path):
    given = counting()
    (run,) = firma_net.simulate(given, out=tmp_path, workers=0, save_models=True).runs
    x, module = given["data"]["source"]["test"], Bigrams()
    module.load_state_dict(torch.load(tmp_path / "models/fedavg/model.pt"))
    tokens, real = torch.tensor(x["input_ids"]), torch.tensor(x["attention_mask"])[:, 1:] == 1
    loss = nn.functional.cross_entropy(module(tokens, None)[:, :-1][real], tokens[:, 1:][real]).item()
    assert run.summary()["pooled_metrics"]["perplexity"] == pytest.approx(math.exp(loss)) and loss < 0.1
    new = {"input_ids": [[1, 2, 0], [3, 4, 5]], "attention_mask": [[1, 1, 0], [1, 1, 1]]}
    assert firma_net.predict(tmp_path, new, factory=Bigrams).prediction.tolist() == [3, 0]


@pytest.mark.parametrize("task", ["classification", "regression", "next-token"])
def test_estimate_gives_the_times_and_bytes_of_simulate(files, task):
    given = counting() if task == "next-token" else scenario(files, task)
    given |= {"rounds": 2, "training": {"steps": 3}, "protocols": ["fedavg", "butterfly"]}
    both = firma_net.estimate(given), firma_net.simulate(given, workers=0)
    estimated, simulated = ([(run.simulated_seconds, run.wire_bytes) for run in each.runs] for each in both)
    assert estimated == simulated


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("classification", {"metric": "rmse"}, "rmse"),
        ("classification", {"data.positive": "sick"}, "no class 'sick'"),
        ("classification", {"data.label_groups": {"well": 0, "ill": 1}}, "leaves out the label '2'"),
        ("classification", {"training.loss": lambda outputs, targets: 1.0}, "one number as a tensor"),
        ("classification", {"training.class_weights": {"sick": 2}}, "no class 'sick'"),
        ("regression", {"training.class_weights": "balanced"}, "class_weights"),
        ("regression", {"target_accuracy": 0.9}, "accuracy"),
        ("regression", {"data.label": "smoker"}, "smoker"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(files, task, change, message):
    with pytest.raises(InputError, match=message):
        firma_net.simulate(scenario(files, task), change, workers=0)


def test_fedavg_matches_a_pooled_logistic_regression_on_real_hospitals(shared):
    data = {
        "source": shared / "data/tables/heart-disease-4sites.csv",
        "label": "num",
        "client_column": "site",
    }
    data |= {"label_groups": {"no": 0, "yes": [1, 2, 3, 4]}, "missing": {"chol": 0}}
    given = {"data": data, "metric": "auc", "model": {"hidden": []}, "protocols": ["fedavg"]}
    (run,), shards = firma_net.simulate(given, workers=0).runs, load_shards(load_scenario(given).data, 4, 0)
    pooled = LogisticRegression(max_iter=1000).fit(shards.train.x, shards.train.y)
    expected = metrics.roc_auc_score(shards.test.y, pooled.decision_function(shards.test.x))
    assert run.pooled_metrics["auc"] == pytest.approx(expected, abs=0.03)
