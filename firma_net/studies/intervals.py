"""95% intervals: of a mean over seeds, and of a score on a finite test set."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist, mean, stdev

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Mean:
    """A mean over seeds. If any seed has no figure, there is no mean, and `missing` counts the reasons."""

    seeds: int
    value: float | None = None
    margin: float | None = None  # half the width of the interval; None for one seed
    missing: Mapping[str, int] = field(default_factory=dict)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.value is None or self.margin is None:
            return None
        return self.value - self.margin, self.value + self.margin

    @property
    def why_missing(self) -> str:
        """Such as `not reached`, or `not reached in 2 of 5`."""
        reasons = [
            reason if count == self.seeds else f"{reason} in {count} of {self.seeds}"
            for reason, count in self.missing.items()
        ]
        return ", ".join(reasons) or "not run"


def mean_of(figures: Iterable[float | str]) -> Mean:
    """With Student's t interval. A text among the figures is the reason why one is missing."""
    given = list(figures)
    numbers = [float(figure) for figure in given if not isinstance(figure, str)]
    if not numbers or len(numbers) < len(given):
        return Mean(len(given), missing=dict(Counter(text for text in given if isinstance(text, str))))
    if len(numbers) == 1:
        return Mean(1, numbers[0])
    from scipy.special import stdtrit

    t = float(stdtrit(len(numbers) - 1, (1 + CONFIDENCE) / 2))
    return Mean(len(numbers), mean(numbers), t * stdev(numbers) / math.sqrt(len(numbers)))


def sampling_margin(*standard_errors: float) -> float:
    """Half the interval of a score, or of the difference of two that are taken as independent."""
    return NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * math.hypot(*standard_errors)
