"""The `graph` option: named graphs and lists of edges, and the spectrum of mixing on them."""

import functools
import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from firma_net.actors.config import RunConfig
from firma_net.network.settings import NodePair
from firma_net.protocols.mixing import Mixing, Spectrum
from firma_net.protocols.options import RingOptions
from firma_net.settings import SERVER, nearest
from firma_net.streams import derive_seed

NAMED = ("ring", "torus", "exponential", "complete")
MAX_SPECTRUM = 2000  # clients; the eigenvalues take time with their cube
Edges = tuple[tuple[str, ...], ...]
# A number is a random graph's degree.
GraphSpec = Literal["ring", "torus", "exponential", "complete"] | int | Edges

_as_edges = TypeAdapter(tuple[NodePair, ...])


def _read(value: Any, info: ValidationInfo) -> Any:
    clients = [name for name in (info.context or {}).get("nodes", ()) if name != SERVER]
    if isinstance(value, Mapping) and list(value) == ["random"]:
        value = value["random"]
        if type(value) is not int or value < 2:
            raise ValueError("a random graph gives each client a whole number of neighbours, 2 or more")
        if value < len(clients) and value * len(clients) % 2:
            raise ValueError(
                f"{len(clients)} clients cannot all have {value} neighbours; take an even number"
            )
        return value
    if isinstance(value, list | tuple):
        edges = _as_edges.validate_python(value, context=info.context)
        named = {name for edge in edges for name in edge}
        if SERVER in named:
            raise ValueError("this protocol has no server")
        if len(clients) > 1 and (alone := [name for name in clients if name not in named]):
            raise ValueError(f"no edge reaches client {', '.join(alone[:5])}")
        return edges
    if type(value) is int and not info.context:  # it has been read before
        return value
    if (word := str(value).strip().lower()) not in NAMED:
        raise ValueError(f"expected {{random: 4}}, a list of edges, or a name; {nearest(word, NAMED)}")
    return word


def _write(graph: GraphSpec) -> Any:
    if isinstance(graph, int):
        return {"random": graph}
    return graph if isinstance(graph, str) else _as_edges.dump_python(graph, mode="json")


class GraphOptions(RingOptions):
    """`order` says which client takes which place in a named graph."""

    topology = "graph"

    graph: Annotated[
        GraphSpec,
        PlainValidator(_read),
        PlainSerializer(_write),
        WithJsonSchema({"anyOf": [{"enum": list(NAMED)}, {"type": ["object", "array"]}]}),
    ] = Field("ring", description="ring, torus, exponential, complete, {random: 4}, or a list of edges.")

    @model_validator(mode="after")
    def _order_needs_places(self) -> Self:
        if self.order != "identity" and (isinstance(self.graph, tuple) or self.graph == "complete"):
            raise ValueError("`order` would do nothing on this graph")
        return self

    def neighbours(self, config: RunConfig) -> Sequence[Sequence[int]]:
        """Whom each client hears from. Only `exponential` is directed: the jth is 2^j places further on."""
        return _neighbours(self.graph, tuple(config.names), tuple(config.ring_order), config.seed)

    def targets(self, config: RunConfig, client: int) -> Sequence[int]:
        """Whom a client sends to."""
        if self.graph != "exponential":
            return self.neighbours(config)[client]
        order = config.ring_order or range(config.clients)
        return [order[order.index(client) - hop] for hop in _hops(config.clients)]

    def degree(self, clients: int) -> int:
        """The mean number of neighbours, or a little more."""
        if isinstance(self.graph, tuple):
            return math.ceil(2 * len(self.graph) / clients)
        named = {"ring": 2, "torus": 4, "exponential": 1, "complete": clients}
        return min(named[self.graph] if isinstance(self.graph, str) else self.graph, clients - 1)

    def mixing_rounds(self, config: RunConfig) -> list[Mixing]:
        """Of Metropolis weights, or of a whole cycle of `exponential`'s steps."""
        clients = config.clients
        if not 1 < clients <= MAX_SPECTRUM:
            return []
        if self.graph == "exponential":
            influence, name, steps = np.eye(1, clients)[0], "halves", len(_hops(clients))
            for hop in _hops(clients):
                influence = (influence + np.roll(influence, hop)) / 2
            moduli = np.abs(np.fft.fft(influence)).round(12) ** (1 / steps)
            retention, kept = 0.5, influence[0]
        else:
            name, steps = "metropolis", 1
            neighbours, matrix = self.neighbours(config), np.zeros((clients, clients))
            for client, own in enumerate(neighbours):
                matrix[client, own] = [metropolis(len(own), len(neighbours[other])) for other in own]
            np.fill_diagonal(matrix, 1 - matrix.sum(axis=1))
            moduli, influence = np.abs(np.linalg.eigvalsh(matrix)).round(12), matrix.ravel()
            retention = kept = matrix.diagonal().mean()
        spectrum = Spectrum(float(np.sort(moduli)[-2]), float(influence.min()), float(kept))
        return [Mixing(1, float(retention), steps, name, not self.asynchronous, spectrum)]


def metropolis(degree: float, other_degree: float) -> float:
    return 1 / (1 + max(degree, other_degree))


def _hops(clients: int) -> list[int]:
    return [1 << power for power in range((clients - 1).bit_length())]


@functools.lru_cache(maxsize=4)
def _neighbours(graph: GraphSpec, names: tuple[str, ...], order: Sequence[int], seed: int) -> list[list[int]]:
    import networkx as nx

    clients = len(names)
    order = order or range(clients)
    if graph == "exponential":
        place = {client: number for number, client in enumerate(order)}
        return [
            [order[(place[client] + hop) % clients] for hop in _hops(clients)] for client in range(clients)
        ]
    if isinstance(graph, tuple):
        number = {name: client for client, name in enumerate(names)}
        built = nx.Graph((number[first], number[second]) for first, second in graph)
    elif graph == "ring":
        built = nx.cycle_graph(clients)
    elif graph == "torus":  # as square as the number of clients allows
        rows = max(rows for rows in range(1, math.isqrt(clients) + 1) if not clients % rows)
        built = nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, clients // rows, periodic=True))
    elif graph == "complete" or graph >= clients - 1:
        built = nx.complete_graph(clients)
    else:
        tries = (nx.random_regular_graph(graph, clients, derive_seed(seed, "graph", n)) for n in count())
        built = next(filter(nx.is_connected, tries))
    built.add_nodes_from(range(clients))
    by_client = {
        order[place]: sorted(order[other] for other in built[place] if other != place) for place in built
    }
    return [by_client[client] for client in range(clients)]
