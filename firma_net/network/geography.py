"""Where the nodes are: their regions, and the delay, jitter and loss between any two."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from firma_net.errors import InputError
from firma_net.network.matrix import LatencyMatrix
from firma_net.network.parameters import MAX_LOSS
from firma_net.network.settings import NetworkSettings, draw
from firma_net.settings import SERVER

ELSEWHERE = ""  # the region of the nodes that are given none


class PathQuality(NamedTuple):
    latency: float
    jitter: float
    loss: float


class Geography:
    """Nodes are indices into `names`. The last one is the server."""

    def __init__(self, settings: NetworkSettings, names: Sequence[str], seed: int) -> None:
        self._names, self._seed = names, seed
        self._ends: list[list[Any]] = [
            [settings.node_parameter(key, node, name, seed) for key in PathQuality._fields]
            for node, name in enumerate(names)
        ]
        self._pairs = {frozenset(pair.between): pair for pair in settings.links}
        self._matrix = LatencyMatrix(settings.latency_matrix) if settings.latency_matrix else None
        self.regions = self._place(settings)
        self.has_regions = any(self.regions)

    def _place(self, settings: NetworkSettings) -> list[str]:
        """Each node's region. A matrix needs one for every node, so it deals some to those with none."""
        chosen = [
            settings.nodes[name].region if name in settings.nodes else None for name in self._names[:-1]
        ]
        chosen.append(settings.server.region)
        dealt: Sequence[str] = [ELSEWHERE]
        if self._matrix and settings.latency_matrix:
            self._matrix.check_names(
                (*settings.latency_matrix.regions, *settings.regions, *filter(None, chosen))
            )
            dealt = settings.latency_matrix.regions or self._matrix.regions
            named = {node.region for node in (settings.server, *settings.nodes.values())}
            if unused := [name for name in settings.regions if name not in {*dealt, *named}]:
                raise InputError(f"no node is in '{unused[0]}'; add it to latency_matrix.regions, or name it")
        elif settings.regions and not any(node.region for node in settings.nodes.values()):
            dealt = list(settings.regions)
        turns = [*range(len(chosen) - 1), 0]
        regions = [own or dealt[turn % len(dealt)] for turn, own in zip(turns, chosen, strict=True)]
        if self._matrix:
            self._matrix.check_cells(regions)
        return regions

    def groups(self) -> list[list[int]]:
        """The clients, in groups whose members can swap places in a ring without changing its total delay."""
        if any(pair.latency is not None and SERVER not in pair.between for pair in self._pairs.values()):
            return [[client] for client in range(len(self._names) - 1)]
        by_region: dict[str, list[int]] = {}
        for client, region in enumerate(self.regions[:-1]):
            by_region.setdefault(region, []).append(client)
        return list(by_region.values())

    def path(self, source: int, target: int) -> PathQuality:
        """A path crosses both ends' access links, unless `links` gives the whole of it."""
        (latency, jitter, loss), (far_latency, far_jitter, far_loss) = self._ends[source], self._ends[target]
        if self._matrix:
            latency += self._matrix.delays[self.regions[source], self.regions[target]]
        path = PathQuality(
            latency=latency + far_latency,
            jitter=math.hypot(jitter, far_jitter),
            loss=min(loss + far_loss - loss * far_loss, MAX_LOSS),
        )
        if self._pairs and (pair := self._pairs.get(frozenset((self._names[source], self._names[target])))):
            name = "\0".join(sorted(pair.between))
            given: dict[str, Any] = {
                key: draw([pair], key, 0, name, self._seed)
                for key in PathQuality._fields
                if getattr(pair, key) is not None
            }
            return path._replace(**given)
        return path
