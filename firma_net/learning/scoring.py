"""Each task's scores, from a model's outputs on some rows. Nothing here needs torch."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Rows, Shards, Split, TaskName
from firma_net.results.score_kinds import Scores, share_error

Array = NDArray[Any]
Measured = dict[str, tuple[float, float]]  # each score's value and standard error


def _mean(values: Array) -> tuple[float, float]:
    """One value says nothing of its own error, which is then taken to be as large as it is."""
    mean = float(values.mean(dtype=np.float64))
    if len(values) == 1:
        return mean, mean
    return mean, float(values.std(dtype=np.float64, ddof=1)) / math.sqrt(len(values))


def _macro(measured: list[tuple[float, float]]) -> tuple[float, float]:
    values, errors = zip(*measured, strict=True)
    return sum(values) / len(values), math.hypot(*errors) / len(values)


def _auc(scores: Array, is_positive: Array) -> tuple[float, float]:
    """The chance that a positive row outscores a negative one, with Hanley and McNeil's error."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    many, others = len(positives), len(negatives)
    auc = int(beaten.sum()) / (2 * many * others)
    near = (auc * many * others + 1) / (many * others + 2)  # so that a perfect order is not taken as certain
    pairs = (many - 1) * (near / (2 - near) - near**2) + (others - 1) * (2 * near**2 / (1 + near) - near**2)
    return auc, math.sqrt((near * (1 - near) + pairs) / (many * others))


def classification(log_probabilities: Array, y: Array, shards: Shards, columns: Array) -> Measured:
    """`columns` has each class's column. Recall and AUC are the positive class's, or else macro means."""
    y, predicted, width = columns[y], log_probabilities.argmax(axis=1), log_probabilities.shape[1]
    true, said, hits = (
        np.bincount(each, minlength=width).tolist() for each in (y, predicted, y[y == predicted])
    )
    present = [label for label, count in enumerate(true) if count]

    def share(count: float, total: float) -> tuple[float, float]:
        return count / total, share_error(count / total, total)

    f1 = [
        share(hit, (count + guesses) / 2)
        for hit, count, guesses in zip(hits, true, said, strict=True)
        if count + guesses
    ]
    found = {"accuracy": share(sum(hits), len(y)), "f1": _macro(f1)}
    wanted = (
        present
        if shards.positive is None
        else [label for label in present if label == columns[shards.positive]]
    )
    if wanted:
        found["recall"] = _macro([share(hits[label], true[label]) for label in wanted])
    if len(present) > 1:
        found["balanced_accuracy"] = _macro([share(hits[label], true[label]) for label in present])
        if wanted:
            found["auc"] = _macro([_auc(log_probabilities[:, label], y == label) for label in wanted])
    if np.isfinite(losses := -log_probabilities[np.arange(len(y)), y]).all():  # a masked class has no loss
        found["loss"] = _mean(losses)
    return found


def regression(predictions: Array, target: Array, shards: Shards, columns: Array) -> Measured:
    """The errors are in the label's own units. The loss is on the standardised label, as in training."""
    residuals = predictions.ravel().astype(np.float64) * shards.target_scale + shards.target_shift - target
    square, error = _mean(residuals**2)
    variance = shards.target_scale**2
    return {
        "rmse": (math.sqrt(square), error / (2 * math.sqrt(square) or 1)),
        "mae": _mean(np.abs(residuals)),
        "loss": (square / variance, error / variance),
    }


def next_token(totals: Array, target: Array, shards: Shards, columns: Array) -> Measured:
    """A row of `totals` has one text's summed loss, its hits and its tokens. Only texts are independent."""
    losses, hits, tokens = totals.astype(np.float64).T
    if not tokens.any():
        return {}

    def per_token(sums: Array) -> tuple[float, float]:
        ratio = float(sums.sum() / tokens.sum())
        return ratio, float(np.linalg.norm(sums - ratio * tokens) / tokens.sum()) if len(sums) > 1 else ratio

    loss, error = per_token(losses)
    perplexity = math.exp(min(loss, 700))
    return {
        "loss": (loss, error),
        "perplexity": (perplexity, perplexity * error),
        "accuracy": per_token(hits),
    }


class TaskScores(NamedTuple):
    names: tuple[str, ...]  # the first is ranked by default
    measure: Callable[[Array, Array, Shards, Array], Measured]


TASK_SCORES: Mapping[TaskName, TaskScores] = {
    "classification": TaskScores(
        ("accuracy", "balanced_accuracy", "f1", "recall", "auc", "loss"), classification
    ),
    "regression": TaskScores(("rmse", "mae", "loss"), regression),
    "next-token": TaskScores(("perplexity", "accuracy", "loss"), next_token),
}


def score(outputs: Array, shards: Shards, split: Split, rows: Rows | slice, columns: Array) -> Scores:
    if not np.isfinite(outputs.max(axis=1)).all():  # a masked class may score minus infinity
        return Scores(diverged=True)
    truth = (split.y if split.target is None else split.target)[rows]
    measured = TASK_SCORES[shards.task].measure(outputs, truth, shards, columns)
    values, errors = ({name: pair[side] for name, pair in measured.items()} for side in (0, 1))
    return Scores(values, errors)


def baseline(shards: Shards, train_rows: Rows | slice, test_rows: Rows | slice) -> dict[str, float]:
    """The scores of always answering the training rows' class shares, or their mean. Text has none."""
    labels, tests, target = shards.train.y[train_rows], len(shards.test.y[test_rows]), shards.train.target
    if shards.task == "next-token" or not len(labels) or not tests:
        return {}
    if target is None:
        counts = np.bincount(labels, minlength=len(shards.classes)) + 0.5
        answer = np.log(counts / counts.sum())
    else:
        answer = (target[train_rows].mean(keepdims=True) - shards.target_shift) / shards.target_scale
    outputs = np.broadcast_to(answer, (tests, len(answer)))
    return score(outputs, shards, shards.test, test_rows, np.arange(len(shards.classes))).values
