"""Reads from the autograd graph how an output was computed. Unlike hooks, this also works for TorchScript."""

import heapq
import itertools
import re

from torch import Tensor
from torch.autograd.graph import Node

_PROBABILITY_ACTIVATIONS = ("Softmax", "Sigmoid")
_KEEP_PROBABILITIES = re.compile(
    "View|UnsafeView|Reshape.*|Squeeze|Unsqueeze|Select|Slice|T|Transpose|Permute|ToCopy|Clone|Alias|Clamp.*"
    "|Mean|Stack|Cat"
)
_GATE_DISTANCE = 1000


def parameter_distances(output: Tensor) -> dict[Tensor, int]:
    """The trainable parameters that `output` depends on, each with its distance in operations.

    A path through a sigmoid or a softmax counts as long, since it leads to a gate or to attention weights.
    """
    distances: dict[Tensor, int] = {}
    seen: set[Node] = set()
    order = itertools.count()  # breaks ties in the heap, since nodes cannot be compared
    queue = [(0, next(order), output.grad_fn)] if output.grad_fn else []
    while queue:
        distance, _, node = heapq.heappop(queue)
        if node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            distances[node.variable] = distance
        step = _GATE_DISTANCE if _operation(node) in _PROBABILITY_ACTIVATIONS else 1
        for source in _sources(node):
            heapq.heappush(queue, (distance + step, next(order), source))
    return distances


def final_activation(output: Tensor) -> str | None:
    """Softmax or Sigmoid, if `output` holds the probabilities that one of them gave."""
    node = output.grad_fn
    while node and _KEEP_PROBABILITIES.fullmatch(_operation(node)):
        node = _sources(node)[0]
    if node is None:
        return None
    if _operation(node) == "Exp" and _operation(_sources(node)[0]) == "LogSoftmax":
        return "Softmax"
    return _operation(node) if _operation(node) in _PROBABILITY_ACTIVATIONS else None


def _operation(node: Node) -> str:
    return node.name().partition("Backward")[0]


def _sources(node: Node) -> list[Node]:
    return [source for source, _ in node.next_functions if source is not None]
