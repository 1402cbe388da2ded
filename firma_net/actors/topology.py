"""Which nodes a protocol has, and who speaks with whom."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from firma_net.results.records import TopologyName


@dataclass(frozen=True)
class Topology:
    """Clients are numbered from 0, and a server's number is that of the clients."""

    name: TopologyName
    has_server: bool = False
    communicates: bool = True
    relays: bool = False  # a star's clients may reach the server through each other

    def nodes(self, clients: int) -> range:
        return range(clients + 1 if self.has_server else clients)

    def peers(self, node: int, clients: int) -> Sequence[int]:
        """Those of whom a node needs at least one. A ring closes around the absent, so any client may do."""
        if not self.communicates:
            return ()
        if self.has_server and not self.relays:
            return range(clients) if node == clients else (clients,)
        return [*range(node), *range(node + 1, len(self.nodes(clients)))]

    def is_star_client(self, node: int, clients: int) -> bool:
        """Such a node is evaluated with its server's model, and not with its own."""
        return self.has_server and node < clients


TOPOLOGIES: Mapping[TopologyName, Topology] = {
    "ring": Topology("ring"),
    "star": Topology("star", has_server=True),
    "graph": Topology("graph"),
    "none": Topology("none", communicates=False),
}


def ring_sides(place: int, clients: int) -> tuple[range, range]:
    """The places to the right and to the left of one, nearest first. Those below zero count from the end."""
    return range(place + 1 - clients, place), range(place - 1, place - clients, -1)
