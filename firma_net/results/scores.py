"""Figures that sum up the clients' scores, or their weights."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from firma_net.results.score_kinds import SCORE_KINDS, Scores

STEADY_ROUNDS = 5


def gini(accuracies: Sequence[float]) -> float:
    """0 when all clients do equally well; towards 1 when one alone does."""
    ranked = np.sort(accuracies)
    if ranked[0] == ranked[-1]:
        return 0.0
    count = len(ranked)
    return float(((2 * np.arange(1, count + 1) - count - 1) * ranked).sum() / (count * ranked.sum()))


def mean_by_name(figures: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each score's mean over those that have it."""
    given = list(figures)
    found = {name: [each[name] for each in given if name in each] for name in SCORE_KINDS}
    return {name: fmean(values) for name, values in found.items() if values}


def error_of_mean(scores: Collection[Scores], *, same_rows: bool) -> dict[str, float]:
    """The standard errors of `mean_by_name`. They do not shrink if all were scored on the same rows."""
    if same_rows:
        return mean_by_name(each.errors for each in scores)
    variances = mean_by_name({name: error**2 for name, error in each.errors.items()} for each in scores)
    counts = {name: sum(name in each.errors for each in scores) for name in variances}
    return {name: math.sqrt(variance / counts[name]) for name, variance in variances.items()}


def unsteadiness(accuracy_by_round: Sequence[float]) -> float | None:
    """The standard deviation of the accuracy over the last five rounds."""
    last = accuracy_by_round[-STEADY_ROUNDS:]
    return float(np.std(last)) if len(last) > 1 else None


class Spread:
    """The mean squared distance of vectors from their mean, taken one vector at a time."""

    def __init__(self, origin: NDArray[np.float32]) -> None:
        """Sums count from `origin`, which should be near the vectors, so that they cancel few digits."""
        self._origin, self._sum = origin, np.zeros(origin.size)
        self._squares, self._count = 0.0, 0

    def add(self, vector: NDArray[np.float32]) -> None:
        offset = np.subtract(vector, self._origin, dtype=np.float64)
        self._sum += offset
        self._squares += float(np.einsum("i,i", offset, offset))
        self._count += 1

    @property
    def mean_squared_distance(self) -> float:
        """To six digits, so that it does not depend on the order in which the vectors came."""
        mean_square = float(np.einsum("i,i", self._sum, self._sum)) / self._count**2
        return float(f"{max(self._squares / self._count - mean_square, 0):.6g}")
