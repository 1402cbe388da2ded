"""The network of a run: every node's links, and the path between any two."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
from pydantic import ValidationError

from firma_net.errors import InputError, SettingsError
from firma_net.network.bandwidth import read_bandwidth
from firma_net.network.clock import Clock
from firma_net.network.geography import Geography
from firma_net.network.link import FqCodelLink, Link
from firma_net.network.parameters import TraceFile
from firma_net.network.route import Path
from firma_net.network.settings import NetworkSettings, draw
from firma_net.network.stream import Stream
from firma_net.settings import SERVER, mistake_from
from firma_net.streams import stream

MAX_CLIENTS = 100_000
MAX_TRANSFER = 10**15
MAX_START = 10**10


class Network:
    """Nodes are indices into `names`. The last one is the server."""

    def __init__(self, clock: Clock, settings: NetworkSettings, names: Sequence[str], seed: int) -> None:
        self._clock, self._settings, self._names, self._seed = clock, settings, names, seed
        self.geography = Geography(settings, names, seed)
        read = cache(read_bandwidth)

        def link(parameter: float | TraceFile) -> Link:
            rate = read(parameter) if isinstance(parameter, TraceFile) else parameter
            return (
                FqCodelLink(clock, rate)
                if settings.queue == "fq_codel"
                else Link(clock, rate, settings.queue)
            )

        def node_links(key: str) -> list[Link]:
            return [link(settings.node_parameter(key, node, name, seed)) for node, name in enumerate(names)]

        def region_links(key: str) -> dict[str, list[Link]]:
            return {
                name: [link(draw([region], key, number, f"region {name}", seed))]
                for number, (name, region) in enumerate(settings.regions.items())
                if getattr(region, key) is not None
            }

        self._uplinks, self._downlinks = node_links("uplink"), node_links("downlink")
        self._region_uplinks, self._region_downlinks = region_links("uplink"), region_links("downlink")

    def describe(self, node: int) -> tuple[float, float]:
        """The node's uplink and downlink rates in bit/s. A trace gives its mean rate."""
        return self._uplinks[node].rate * 8, self._downlinks[node].rate * 8

    def stream(self, source: int, target: int, *purpose: int) -> Stream:
        """One direction between two nodes. `purpose` gives a pair's other streams their own draws."""
        latency, jitter, loss = self.geography.path(source, target)
        path = self._route(source, target, latency, loss)
        back = self._route(target, source, self.geography.path(target, source).latency, loss)
        name: tuple[str | int, ...] = (self._names[source], self._names[target], *purpose)
        gaps = [
            _draws(lambda rng: rng.geometric(loss, 64), self._seed, "loss", *name, number)
            if loss
            else iter(())
            for number in range(self._settings.streams)
        ]
        delays = (
            _draws(lambda rng: rng.normal(0, jitter, 32), self._seed, "jitter", *name) if jitter else None
        )
        window = math.inf if self._settings.window == "unlimited" else self._settings.window
        return Stream(self._clock, path, back, window, gaps, delays)

    def _route(self, source: int, target: int, latency: float, loss: float) -> Path:
        near, far = [self._uplinks[source]], [self._downlinks[target]]
        regions = self.geography.regions
        if regions[source] != regions[target]:
            near += self._region_uplinks.get(regions[source], [])
            far[:0] = self._region_downlinks.get(regions[target], [])
        return Path(links=near + far, near_links=len(near), latency=latency, loss=loss)


def _draws(batch: Callable[[np.random.Generator], Any], seed: int, *purpose: str | int) -> Iterator[Any]:
    rng = stream(seed, *purpose)
    while True:
        yield from batch(rng).tolist()


def time_transfers(
    network: Mapping[str, Any] | NetworkSettings | str, transfers: Iterable[Sequence[Any]], seed: int = 0
) -> list[float]:
    """The seconds that each `(source, target, bytes, start_seconds)` takes on a `network` section.

    Nodes are client numbers or "server". Each transfer has its own open connection, with a fresh window.
    """
    try:
        settings = NetworkSettings.model_validate(network)
    except ValidationError as error:
        mistakes = [mistake_from(each, section=("network",)) for each in error.errors()]
        raise SettingsError("the network section", mistakes) from None
    for name in (*settings.nodes, *(name for pair in settings.links for name in pair.between)):
        _node(name, "network")
    checked = [_transfer(transfer, f"transfers[{index}]") for index, transfer in enumerate(transfers)]
    clients = 1 + max((node for transfer in checked for node in transfer[:2]), default=0)
    clock = Clock()
    model = Network(clock, settings, [*map(str, range(clients)), SERVER], seed)
    seconds = [math.nan] * len(checked)

    def begin(index: int, _: object) -> None:
        source, target, size, start = checked[index]

        def arrived(_: object) -> None:
            seconds[index] = clock.now - start

        model.stream(source, target, index).send(size, arrived)

    for index, (*_, start) in enumerate(checked):
        clock.call_later(start, partial(begin, index))
    clock.run()
    return seconds


def _node(node: object, where: str) -> int:
    name = str(node).strip().lower()
    if name == SERVER:
        return -1
    if re.fullmatch("0|[1-9][0-9]{0,9}", name) and int(name) < MAX_CLIENTS:
        return int(name)
    raise InputError(f"{where}: a node is a client's number below {MAX_CLIENTS:,} or 'server', not {node!r}")


def _transfer(transfer: Any, where: str) -> tuple[int, int, int, float]:
    try:
        source, target, size, start = transfer
    except (TypeError, ValueError):
        raise InputError(
            f"{where}: expected (source, target, bytes, start_seconds), not {transfer!r}"
        ) from None
    if _node(source, where) == _node(target, where):
        raise InputError(f"{where}: source and target are both {source!r}")
    if not _within(size, MAX_TRANSFER) or size % 1:
        raise InputError(f"{where}: bytes must be a whole number from 0 to {MAX_TRANSFER:.0e}, not {size!r}")
    if not _within(start, MAX_START):
        raise InputError(f"{where}: the start must be seconds from 0 to {MAX_START:.0e}, not {start!r}")
    return _node(source, where), _node(target, where), int(size), float(start)


def _within(number: Any, limit: int) -> bool:
    return not isinstance(number, bool) and isinstance(number, Real) and not number < 0 and number <= limit
