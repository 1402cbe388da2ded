"""Figures that sum up accuracies."""

from collections.abc import Sequence

import numpy as np

STEADY_ROUNDS = 5


def gini(accuracies: Sequence[float]) -> float:
    """0 when all clients do equally well; towards 1 when one alone does."""
    ranked = np.sort(accuracies)
    if ranked[0] == ranked[-1]:
        return 0.0
    count = len(ranked)
    return float(((2 * np.arange(1, count + 1) - count - 1) * ranked).sum() / (count * ranked.sum()))


def unsteadiness(accuracy_by_round: Sequence[float]) -> float | None:
    """The standard deviation of the accuracy over the last five rounds."""
    last = accuracy_by_round[-STEADY_ROUNDS:]
    return float(np.std(last)) if len(last) > 1 else None
