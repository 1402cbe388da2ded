"""A data set, partitioned among clients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
TaskName = Literal["classification", "regression", "next-token"]
NO_TOKEN = -100  # in the targets of next-token prediction: nothing is predicted here


@dataclass(frozen=True)
class Split:
    """The training or the test samples, pooled, with the rows that each client owns."""

    x: NDArray[Any] | None  # None where only labels were asked for
    y: NDArray[np.int64]  # each row's class; in regression, its target's decile
    rows: tuple[Rows, ...]
    target: NDArray[Any] | None = None  # what is predicted, if not `y`: a number, or each next token
    redraw: Callable[[Rows], NDArray[Any]] | None = None  # gives rows of `x` with new random transforms


@dataclass(frozen=True)
class Shards:
    """Every client's training and test samples.

    A model gets `x * scale + shift` as float32, so that images can stay uint8 in memory. With no `scale`, it
    gets `x` as float32, or as int64 if it needs integer inputs.
    """

    names: tuple[str, ...]
    classes: tuple[str, ...]
    sample_shape: tuple[int, ...]  # images are (channels, height, width)
    train: Split
    test: Split
    scale: NDArray[np.float32] | None = None  # broadcasts against one sample
    shift: NDArray[np.float32] | None = None
    numbered: bool = False  # whether the source's own labels are 0, 1, 2 and so on, whatever `classes` says
    task: TaskName = "classification"
    positive: int | None = None  # the class whose recall and AUC count
    target_scale: float = 1.0  # a regression model predicts (target - target_shift) / target_scale
    target_shift: float = 0.0
    vocabulary: int = 0
    input_names: tuple[str, ...] = ()  # a sample is then a stack of these keyword arguments
    encoding: dict[str, Any] | None = None  # how a table's rows became samples
    class_totals: tuple[int, ...] = ()  # of all clients' training rows, which a lone site then no longer has
    notes: tuple[str, ...] = ()  # what the user should know of how the data were read

    @property
    def outputs(self) -> int:
        """How many values a model gives for one prediction."""
        return {"regression": 1, "next-token": self.vocabulary}.get(self.task, len(self.classes))

    @property
    def test_is_central(self) -> bool:
        """Whether every client is scored on all the test rows."""
        return len(self.names) > 1 and len(self.test.rows[0]) == len(self.test.rows[-1]) == len(self.test.y)

    def label_values(self) -> list[int] | None:
        """Each class's label in the source, or None if the labels are text."""
        if self.numbered:
            return list(range(len(self.classes)))
        if not all(name.removeprefix("-").isdecimal() for name in self.classes):
            return None
        values = [int(name) for name in self.classes]
        return values if len(set(values)) == len(values) else None

    def class_counts(self, client: int) -> NDArray[np.int64]:
        """How many of a client's training samples each class has."""
        return self._class_counts[client].copy()

    @cached_property
    def _class_counts(self) -> list[NDArray[np.int64]]:
        # With `samples_per_client`, all clients share one array of rows, which is counted only once.
        distinct = {id(rows): rows for rows in self.train.rows}
        size = len(self.classes)
        counts = {key: np.bincount(self.train.y[rows], minlength=size) for key, rows in distinct.items()}
        return [counts[id(rows)] for rows in self.train.rows]
