"""Which clients are absent, by one rule for every topology.

A client is absent during an outage that lasts for `failure_timeout` or more, while cuts that long leave it no
peer, and while it stands still because it has found every peer gone.
"""

import math
from collections.abc import Collection, Iterable

from firma_net.actors.config import RunConfig
from firma_net.network.faults import Partition
from firma_net.results.recorder import Recorder


class Presence:
    def __init__(self, recorder: Recorder, config: RunConfig, failure_timeout: float) -> None:
        self._recorder, self._topology = recorder, config.topology
        self._clients, self._timeout = config.clients, failure_timeout
        self._outages: dict[int, float] = {}  # the length of each long one
        self._cuts: list[Partition] = []
        self.isolated: set[int] = set()

    def set_offline(self, node: int, seconds: float) -> None:
        """`seconds` is how long the outage that begins will last; zero ends it."""
        if seconds >= self._timeout:
            self._outages[node] = seconds
        elif self._outages.pop(node, None) is None:
            return
        self._update(range(self._clients) if self._cuts else [node])

    def set_cut(self, cut: Partition, active: bool) -> None:
        if cut.end - cut.start >= self._timeout:
            self._cuts = [*self._cuts, cut] if active else [other for other in self._cuts if other is not cut]
            self._update(range(self._clients))

    def set_isolated(self, node: int, isolated: bool) -> None:
        if isolated:
            self.isolated.add(node)
        else:
            self.isolated.discard(node)
        self._update([node])

    @property
    def may_heal(self) -> bool:
        """Whether a fault is under way that will end."""
        return any(end < math.inf for end in (*self._outages.values(), *(cut.end for cut in self._cuts)))

    @property
    def disconnected_for_good(self) -> bool:
        """Whether no two nodes can ever speak again."""
        dead = {node for node, seconds in self._outages.items() if seconds == math.inf}
        cuts = [cut for cut in self._cuts if cut.end == math.inf]
        return all(client in dead or self._has_no_peer(client, dead, cuts) for client in range(self._clients))

    def _has_no_peer(self, client: int, offline: Collection[int], cuts: list[Partition]) -> bool:
        peers = self._topology.peers(client, self._clients)
        return bool(peers) and all(
            peer in offline or any(cut.separates(client, peer) for cut in cuts) for peer in peers
        )

    def _update(self, nodes: Iterable[int]) -> None:
        absent = {
            client: client in self._outages
            or client in self.isolated
            or (bool(self._cuts) and self._has_no_peer(client, self._outages, self._cuts))
            for client in nodes
            if client < self._clients
        }
        # Those who are back come first, since the last one to leave may end a round.
        for client in sorted(absent, key=absent.__getitem__):
            self._recorder.tracker.set_absent(client, absent[client])
