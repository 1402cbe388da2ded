"""Each score against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics

from firma_net.data.shards import Shards, Split
from firma_net.learning.scoring import score


def scored(outputs, y, target=None, **described):
    split = Split(None, y, (np.arange(len(y)),))
    split = replace(split, target=target)
    classes = tuple(map(str, range(outputs.shape[1])))
    shards = Shards(("0",), classes, (1,), split, split, **described)
    return score(outputs, shards, split, slice(None), np.arange(len(classes)))


def noisy(seed, classes, rows=200):
    """Rounded logits, so that many rows tie."""
    random = np.random.default_rng(seed)
    y = random.choice(classes, rows, p=random.dirichlet([4] * classes))
    return log_softmax(np.round(np.eye(classes)[y] + random.normal(size=(rows, classes))), axis=1), y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (2, 0), (4, None), (4, 2)])
def test_classification(seed, classes, positive):
    outputs, y = noisy(seed, classes)
    predicted, wanted = outputs.argmax(1), range(classes) if positive is None else [positive]
    assert scored(outputs, y, positive=positive).values == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "f1": metrics.f1_score(y, predicted, average="macro"),
            "recall": metrics.recall_score(y, predicted, labels=wanted, average="macro"),
            "auc": np.mean([metrics.roc_auc_score(y == k, outputs[:, k]) for k in wanted]),
            "loss": metrics.log_loss(y, np.exp(outputs)),
        }
    )


@pytest.mark.parametrize(("only", "has"), [(0, set()), (1, {"recall"})])
def test_one_class_gives_no_auc_and_no_positives_no_recall(only, has):
    outputs, y = noisy(0, 2)
    assert (
        scored(outputs[y == only], y[y == only], positive=1).values.keys() == {"accuracy", "f1", "loss"} | has
    )


def test_the_error_of_auc_is_its_spread_over_test_sets():
    def draw(seed):
        random = np.random.default_rng(seed)
        y = np.arange(120) % 3 == 0
        return scored(
            log_softmax(np.c_[np.zeros(120), y + random.normal(size=120)], axis=1), y * 1, positive=1
        )

    draws = list(map(draw, range(300)))
    spread = np.std([each.values["auc"] for each in draws])
    assert np.mean([each.errors["auc"] for each in draws]) == pytest.approx(spread, rel=0.15)


def test_regression_is_in_the_labels_units():
    random = np.random.default_rng(0)
    target = random.normal(4000, 800, 50)
    predicted = target + random.normal(0, 100, 50)
    scaling = {"task": "regression", "target_scale": 800.0, "target_shift": 4000.0}
    found = scored((predicted[:, None] - 4000) / 800, np.zeros(50, int), target, **scaling).values
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(target, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(target, predicted))


def test_outputs_that_are_not_finite_have_no_scores():
    scores = scored(np.full((3, 2), np.nan), np.array([0, 1, 0]))
    assert scores.diverged and not scores.values
