"""What a task predicts: classes and their groups, a number, or each position's next token."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.data.pool import PooledData, Samples
from firma_net.data.shards import NO_TOKEN
from firma_net.errors import InputError
from firma_net.settings import nearest

STRATA = 10  # of a regression's target, by which rows are held out and shared out as classes are
TEXT: tuple[str, ...] = ("text",)  # the one class of next-token prediction


def _key(label: str) -> str:
    return label.strip().casefold().removesuffix(".0")


def group_classes(pool: PooledData, groups: Mapping[str, Sequence[str]]) -> PooledData:
    """The groups become the classes, in the order given."""
    group_of = {_key(label): number for number, labels in enumerate(groups.values()) for label in labels}
    if left_out := [label for label in pool.classes if _key(label) not in group_of]:
        raise InputError(f"data.label_groups leaves out the label {', '.join(map(repr, left_out[:5]))}")
    numbers = np.array([group_of[_key(label)] for label in pool.classes])
    if empty := [name for number, name in enumerate(groups) if number not in numbers]:
        raise InputError(f"data.label_groups: the data have no label of the group '{empty[0]}'")
    train, test = pool.train, pool.test
    return replace(
        pool,
        classes=tuple(groups),
        train=replace(train, y=numbers[train.y]),
        test=test and replace(test, y=numbers[test.y]),
    )


def class_number(classes: Sequence[str], name: str, where: str) -> int:
    if _key(name) not in (keys := [_key(each) for each in classes]):
        raise InputError(f"{where}: there is no class '{name}'; {nearest(name, classes)}")
    return keys.index(_key(name))


def positive_class(classes: Sequence[str], given: str | None) -> int | None:
    """Of two classes, the second by default."""
    if given is None:
        return 1 if len(classes) == 2 else None
    return class_number(classes, given, "data.positive")


def number_strata(target: NDArray[Any], where: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """The target's deciles, each named by its lowest value."""
    if not np.ptp(target):
        raise InputError(f"{where}: every label is {target[0]:g}, so there is nothing to predict")
    lowest = np.unique(np.quantile(target, np.arange(STRATA) / STRATA, method="lower"))
    return tuple(f"≥{value:.6g}" for value in lowest), np.searchsorted(lowest, target, side="right") - 1


def next_tokens(samples: Samples, input_names: Sequence[str], where: str) -> Samples:
    """Targets that were given stay, unless they are the tokens themselves, as Hugging Face's labels are."""
    assert samples.x is not None
    inputs = dict(zip(input_names, samples.x.swapaxes(0, 1), strict=True)) if input_names else {}
    tokens = inputs.get("input_ids", samples.x)
    if tokens.ndim != 2 or tokens.shape[1] < 2 or tokens.dtype.kind not in "iu" or tokens.min() < 0:
        raise InputError(f"{where}: for next-token, a sample is a row of two or more token numbers from 0")
    given = tokens.astype(np.int64) if samples.target is None else samples.target
    if given.shape != tokens.shape or given.dtype.kind not in "iu":
        raise InputError(f"{where}: for next-token, leave the labels out, or give a token for each position")
    present = inputs.get("attention_mask", np.ones_like(tokens)) != 0
    target = np.where(present & (given >= 0), given, NO_TOKEN).astype(np.int64)
    if ((target == tokens) | (target == NO_TOKEN)).all():
        target = np.pad(target[:, 1:], ((0, 0), (0, 1)), constant_values=NO_TOKEN)
    return replace(samples, target=np.where(present, target, NO_TOKEN))
