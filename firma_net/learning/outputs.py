"""Extracts the logits from a module's output, and maps each class to its column in them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from firma_net.data.shards import Rows, Shards
from firma_net.errors import InputError
from firma_net.learning.autograd_graph import final_activation, parameter_distances
from firma_net.learning.factory import takes_classes
from firma_net.learning.settings import ModelSettings
from firma_net.learning.tasks import TASKS

OutputKey = str | int | None  # of a value in a module's output; None for the output itself


class Logits:
    """Reads a module's output as float32 logits, or a regression's values, in the task's shape."""

    def __init__(self, module: nn.Module, output: object, samples: int, shards: Shards) -> None:
        """`output` is what the module returned in evaluation mode."""
        self._module, self._samples, self._classes = module, samples, shards.outputs
        self.task = TASKS[shards.task](shards)
        key = self._find(output, self._candidates(output))
        self._keys = {False: key, True: key}  # by `module.training`
        scores = _entries(output)[key]
        self.width = _width(scores)
        self.distances = parameter_distances(scores)
        self.activation = final_activation(scores)

    def add_training_output(self, output: object) -> None:
        """In training, a module may return more, such as the scores of an auxiliary head."""
        candidates = self._candidates(output)
        candidates = {key: scores for key, scores in candidates.items() if _width(scores) == self.width}
        same = {
            key: scores
            for key, scores in candidates.items()
            if parameter_distances(scores).keys() == self.distances.keys()
        }
        key = self._keys[True] = self._find(output, same or candidates)
        self.distances = self.distances or parameter_distances(candidates[key])
        self.activation = self.activation or final_activation(candidates[key])

    def __call__(self, output: object) -> Tensor:
        scores = output if isinstance(output, Tensor) else _entries(output)[self._keys[self._module.training]]
        if not self.task.has_positions:
            scores = scores.reshape(-1, self.width)  # `squeeze()` drops the axis of a batch of one
        return self.task.shape(scores.float())

    def _candidates(self, output: object) -> dict[OutputKey, Tensor]:
        """The values that have one row of numbers for each sample, or for each of its positions."""
        return {
            key: value
            for key, value in _entries(output).items()
            if isinstance(value, Tensor)
            and value.is_floating_point()
            and value.shape[:1] == (self._samples,)
            and (value.ndim == 3 if self.task.has_positions else math.prod(value.shape[2:]) == 1)
        }

    def _find(self, output: object, candidates: dict[OutputKey, Tensor]) -> OutputKey:
        if not candidates:
            what = (
                f"one score for each of the {self._classes} classes"
                if self.task.predicts_classes
                else "one number"
            )
            shape = f"({self._samples}, {'positions, ' if self.task.has_positions else ''}{self._classes})"
            raise InputError(
                f"the model must return {what}: a tensor of shape {shape} for {self._samples} samples, "
                f"not {_describe(output)}"
            )
        if "logits" in candidates:
            return "logits"
        # An output from which another is computed holds features, not logits.
        used = {key: set(parameter_distances(scores)) for key, scores in candidates.items()}
        final = [key for key in candidates if not any(used[key] < other for other in used.values())]
        widths = {key: _width(candidates[key]) for key in final}
        for wanted in (self._classes, 1) if self._classes == 2 else (self._classes,):
            if fitting := [key for key in final if widths[key] == wanted]:
                return min(fitting, key=lambda key: final_activation(candidates[key]) is not None)
        if len(set(widths.values())) > 1 or any(_width(candidates[key]) == self._classes for key in used):
            raise InputError(
                f"the model returns {_describe(output)}, and it is unclear which holds the scores; "
                "return those alone, or in a dict under 'logits'"
            )
        return final[0]


def check_logits(logits: Logits, shards: Shards) -> None:
    classes = shards.outputs
    if not logits.task.predicts_classes:
        if logits.width != 1:
            raise InputError(
                f"for a regression the model must return one number a sample, not {logits.width}"
            )
        return
    if logits.activation:
        raise InputError(
            f"the model ends in {logits.activation}, so it returns probabilities. The loss takes logits and "
            f"would squash them again, which hinders learning; remove the last {logits.activation}"
        )
    # With `samples_per_client` there are no real classes to compare with.
    if max(logits.width, 2) < classes and shards.train.x is not None:
        raise InputError(
            f"the model must return one score for each of the {classes} classes, not {logits.width}"
        )


def class_columns(width: int, shards: Shards, model: ModelSettings) -> Rows:
    """Each class's logit column. A model with extra columns may be pretrained, so labels keep their value."""
    classes, values = len(shards.classes), shards.label_values()
    if width <= classes or shards.task != "classification":
        return np.arange(classes)
    if values and min(values) >= 0 and max(values) < width:
        return np.array(values)
    if takes_classes(model):
        return np.arange(classes)
    labels = ", ".join(shards.classes if classes <= 8 else (*shards.classes[:3], "…", shards.classes[-1]))
    from_one = " (if they count from 1, subtract 1)" if values and max(values) == width else ""
    raise InputError(
        f"the model has {width} outputs and the data have {classes} classes ({labels}), so it is unclear "
        f"which output each label means. Give the labels as output numbers from 0 to {width - 1}{from_one}, "
        "or let the factory take `classes` and make that many outputs"
    )


def _entries(output: object) -> Mapping[Any, Any]:
    if isinstance(output, Tensor):
        return {None: output}
    if isinstance(logits := getattr(output, "logits", None), Tensor):
        return {"logits": logits}
    if isinstance(output, Mapping):
        return output
    return dict(enumerate(output)) if isinstance(output, tuple | list) else {}


def _width(scores: Tensor) -> int:
    return scores.shape[2] if scores.ndim == 3 and scores.shape[2] > 1 else math.prod(scores.shape[1:])


def _describe(output: object) -> str:
    tensors = [value for value in _entries(output).values() if isinstance(value, Tensor)]
    return " and ".join(f"{value.dtype} {tuple(value.shape)}" for value in tensors) or type(output).__name__
