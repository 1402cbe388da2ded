"""The scores that a model can have, with their units and directions. A task says which of them it gives."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class ScoreKind(NamedTuple):
    title: str
    unit: Literal["fraction", "number"]  # a higher fraction is better, and a lower number


SCORE_KINDS = {
    "accuracy": ScoreKind("accuracy", "fraction"),
    "balanced_accuracy": ScoreKind("balanced accuracy", "fraction"),
    "f1": ScoreKind("macro F1", "fraction"),
    "recall": ScoreKind("recall", "fraction"),
    "auc": ScoreKind("AUC", "fraction"),
    "rmse": ScoreKind("RMSE", "number"),
    "mae": ScoreKind("MAE", "number"),
    "perplexity": ScoreKind("perplexity", "number"),
    "loss": ScoreKind("loss", "number"),
}


@dataclass(frozen=True)
class Scores:
    """One model's scores on some test rows, by name. One that those rows cannot give is absent."""

    values: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # standard errors, from the number of rows
    diverged: bool = False  # its outputs were not finite


def share_error(share: float, samples: float) -> float:
    """A share's standard error, after Agresti and Caffo: a hit and a miss are added, so 100% is unsure."""
    adjusted = (share * samples + 1) / (samples + 2)
    return math.sqrt(adjusted * (1 - adjusted) / (samples + 2))
