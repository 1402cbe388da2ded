"""Orders a ring by 2-opt: so that neighbours have unlike data, or so that they are near each other."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firma_net.actors.ring import Ring
from firma_net.errors import InputError
from firma_net.network.geography import Geography
from firma_net.wire.message import Fields, Message

HISTOGRAMS = "histograms"
TOLERANCE = 1e-9
MAX_PLACES = 1000  # for `nearest`, which needs the delay between every two


def _directions(class_counts: ArrayLike) -> NDArray[np.float64]:
    counts = np.asarray(class_counts, np.float64)
    lengths = np.linalg.norm(counts, axis=1, keepdims=True)
    return counts / np.where(lengths > 0, lengths, 1)


def ring_cost(class_counts: ArrayLike, order: Sequence[int]) -> float:
    """The sum, over the ring's edges, of the cosine similarity of the two clients' histograms."""
    placed = _directions(class_counts)[list(order)]
    return float((placed * np.roll(placed, 1, axis=0)).sum())


def two_opt(class_counts: ArrayLike) -> list[int]:
    """From the identity order, reverse each stretch found to lower the cost. Client 0 stays first."""
    directions = _directions(class_counts)
    return _two_opt(range(len(directions)), lambda one, others: directions[others] @ directions[one])


def _two_opt(start: Sequence[int], costs: Callable[[Any, Any], Any]) -> list[int]:
    """`costs` gives those of the edges from one node to another, or to an array of others."""
    count = len(start)
    order = np.array([*start, start[0]])  # closed, with the first at both ends
    edges = np.array([costs(*edge) for edge in pairwise(order)])
    improved = True
    while improved:
        improved = False
        for first in range(1, count - 1):
            last = first
            while last < count - 1:
                lasts = slice(last + 1, count)
                joined = costs(order[first - 1], order[lasts]) + costs(order[first], order[last + 2 :])
                gains = np.flatnonzero(edges[first - 1] + edges[lasts] - joined > TOLERANCE)
                if not gains.size:
                    break
                last += 1 + int(gains[0])
                order[first : last + 1] = order[first : last + 1][::-1]
                edges[first:last] = edges[first:last][::-1]
                for edge in (first - 1, last):
                    edges[edge] = costs(order[edge], order[edge + 1])
                improved = True
    result: list[int] = order[:-1].tolist()
    return result


@functools.lru_cache(maxsize=4)
def nearest_order(geography: Geography) -> list[int]:
    """Neighbours share a region where they can, and otherwise have short round trips."""
    groups = geography.groups()
    if len(groups) > MAX_PLACES:
        raise InputError(
            f"`order: nearest` takes up to {MAX_PLACES:,} regions, or as many clients where `links` sets "
            f"latencies between them; this has {len(groups):,}"
        )
    firsts = [group[0] for group in groups]
    delays = np.array([[geography.path(a, b).latency if a != b else 0.0 for b in firsts] for a in firsts])
    regions = np.array([geography.regions[client] for client in firsts])
    # Leaving a region outweighs any delay that one move of 2-opt could save.
    table = delays + delays.T + (regions[:, None] != regions) * (4 * delays.max() + 1)
    greedy, unplaced = [0], list(range(1, len(groups)))
    while unplaced:
        greedy.append(unplaced.pop(int(table[greedy[-1], unplaced].argmin())))
    tour = _two_opt(greedy, lambda one, others: table[one, others])
    return [client for group in tour for client in groups[group]]


@functools.lru_cache(maxsize=4)
def _order_from(table: bytes, clients: int) -> tuple[list[int], int]:
    """Cached, because every node in one process works out the same order. Unknown clients go last."""
    counts = np.frombuffer(table, np.int32).reshape(clients, -1)
    known, unknown = np.flatnonzero(counts[:, 0] >= 0), np.flatnonzero(counts[:, 0] < 0)
    return [*known[two_opt(counts[known, 1:])].tolist(), *unknown.tolist()], len(unknown)


@dataclass(frozen=True)
class RingOrder:
    order: list[int]
    cost: float
    similarities: list[float]  # of each client in the order and the next


def compare_orders(class_counts: NDArray[np.int64]) -> tuple[RingOrder, RingOrder]:
    """The clients' own order, and that of 2-opt."""

    def measure(order: list[int]) -> RingOrder:
        pairs = zip(order, order[1:] + order[:1], strict=True)
        similarities = [ring_cost(class_counts[[*pair]], [0, 1]) / 2 for pair in pairs]
        return RingOrder(order, ring_cost(class_counts, order), similarities)

    return measure(list(range(len(class_counts)))), measure(two_opt(class_counts))


def are_histograms(rows: object, clients: int, classes: int) -> bool:
    """Whether a message's rows each hold a client's number and its counts."""
    return (
        isinstance(rows, np.ndarray)
        and (rows.dtype, rows.shape[1:]) == (np.int32, (1 + classes,))
        and bool((rows >= 0).all() and (rows[:, 0] < clients).all())
    )


async def arrange(ring: Ring) -> None:
    """Pass the histograms round the ring, both ways, and go into the order that they give."""
    node = ring.node
    table = np.full((node.clients, 1 + len(node.class_counts)), -1, np.int32)  # a row: client, counts
    table[node.index] = node.index, *node.class_counts
    fresh: dict[int, NDArray[np.int32]] = {}  # what the last step taught us, by side
    told_before: dict[int, int | None] = {}  # the peers of the last step, and their sides
    told: dict[int, int | None] = {}

    def offer(peer: int, side: int | None) -> tuple[str, Fields]:
        told[peer] = side
        if side is not None and told_before.get(peer) == side and len(told_before) == 2:
            return HISTOGRAMS, {HISTOGRAMS: fresh[1 - side]}
        return HISTOGRAMS, {HISTOGRAMS: table[table[:, 0] >= 0]}  # the ring has changed: say it all

    for _ in range(node.clients // 2):
        told_before, told = told, {}
        heard = await ring.step(offer)
        fresh = {side: _news(message, table) for side, message in enumerate(heard)}
        for rows in fresh.values():
            table[rows[:, 0]] = rows
    ring.propose(*_order_from(table.tobytes(), node.clients))


def _news(message: Message | None, table: NDArray[np.int32]) -> NDArray[np.int32]:
    if not message or message.kind != HISTOGRAMS:
        return table[:0]
    rows = message[HISTOGRAMS]
    return np.compress(table[rows[:, 0], 0] < 0, rows, axis=0)
