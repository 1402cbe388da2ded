"""The sample-weighted mean of all clients' weights, with no server: a butterfly all-reduce.

Each slice of the weights has an owner. In a reduce-scatter the clients send it their changes to that slice,
and in an all-gather it sends back the new weights. Many clients form a grid: a row averages into the columns'
slices, each column averages its own slice, and the result spreads back the same way.

Under faults:
- The next client in an absent owner's column stands in for it. Until then, its slice is not averaged.
- A change is sent only to an owner that supplied the same slice last time, since only then do the two start
  from the same weights. Any other gets the weights themselves, so that clients agree again.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from firma_net.actors.exchange import Exchanger
from firma_net.actors.node import Node
from firma_net.learning.trainer import Vector
from firma_net.wire.codecs import BLOCK
from firma_net.wire.message import EMPTY, GRAPH, SLICE, UPDATE, WEIGHTS, Fields, Message

LARGEST_GROUP = 16  # more clients than this form a grid
STEPS = 4  # the most in one round


def grid_columns(clients: int) -> int:
    """About √N, and a divisor if one is near, since a short last row doubles some clients' traffic."""
    if clients <= LARGEST_GROUP:
        return 1
    root = math.isqrt(clients)
    return next((count for count in range(root, 2 * root // 3, -1) if not clients % count), root)


def messages_a_round(clients: int) -> int:
    columns = grid_columns(clients)
    sizes = [len(range(column, clients, columns)) for column in range(columns)]
    short_row = clients % columns
    in_rows = clients * (columns - 1) + short_row * (columns - short_row)
    return 2 * (in_rows + sum(size * (size - 1) for size in sizes))


class Part(NamedTuple):
    """Some consecutive weights, and the number of samples behind them."""

    start: int
    values: Vector
    samples: float

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.values.size)

    def at(self, span: slice) -> Vector:
        return self.values[span.start - self.start : span.stop - self.start]

    def holds(self, span: slice) -> bool:
        return bool(self.start <= span.start <= span.stop <= self.span.stop)


class Butterfly(Exchanger):
    """Client k is in column k mod the number of columns."""

    def __init__(self, node: Node, *, channel: str = GRAPH) -> None:
        super().__init__(node, channel, ())
        self._width = grid_columns(node.clients)
        self._row, self._column = divmod(node.index, self._width)
        self._mates = range(self._column, node.clients, self._width)
        self._supplied: dict[int, slice] | None = None  # by each owner, last time; None before the first
        self.is_behind = False  # the others went on without this client in the last call
        self._gave: dict[int, slice] = {}  # to each peer, last time
        self._sides = [*self._row_sides(), *((mate,) for mate in self._mates if mate != node.index)]
        self._connect()

    async def average(self, start: Vector, trained: Vector, samples: float) -> Vector:
        """`start` is what the last call returned. A client with no `samples` only takes the others' mean."""
        model = self._context.model
        self._start, self._newly_supplied = model.as_float32(start), dict[int, slice]()
        self._in_step: set[int] = set()  # the peers that sent a change, and so have this owner's last slice
        whole = Part(0, model.as_float32(trained), samples)
        if self._width == 1:
            whole = await self._in_column(whole)
        else:
            sides = self._row_sides()
            slices = _cut(whole.span, self._width)
            own = slices.pop(self._column)
            mean = await self._in_column(await self._reduce_scatter(whole, sides, slices, own))
            whole = await self._all_gather(whole, sides, mean, self._is_served_by_me)
        self._supplied, self.is_behind = self._newly_supplied, self._rounds.catching_up
        return whole.values

    def _row_sides(self) -> list[Sequence[int]]:
        """The candidates for each other column's slice, and then the rows for which this one stands in."""
        clients, width, rows = self.node.clients, self._width, math.ceil(self.node.clients / self._width)
        columns = (range(column, clients, width) for column in range(width) if column != self._column)
        sides: list[Sequence[int]] = [[*column[self._row :], *column[: self._row]] for column in columns]
        above = ((self._row - back) % rows * width for back in range(1, rows if width > 1 else 0))
        for first in takewhile(lambda first: not self._is_there(first + self._column), above):
            row = range(first, min(first + width, clients))
            sides += [(client,) for client in row if client != first + self._column]
        return sides

    def _is_served_by_me(self, peer: int, side: int | None) -> bool:
        """All but a stand-in from another row, which has its own row's owners."""
        return (
            side is None
            or side >= self._width - 1
            or peer // self._width == self._row
            or peer in self._in_step
        )

    def _is_there(self, client: int) -> bool:
        return client < self.node.clients and self.node.is_present(client)

    async def _in_column(self, part: Part) -> Part:
        """An absent owner's slice goes to the next one, and after the last to the one before."""
        cuts, owned = _cut(part.span, len(self._mates)), dict[int, slice]()
        start = part.start
        for mate, cut in zip(self._mates, cuts, strict=True):
            if self._is_there(mate):
                owned[mate], start = slice(start, cut.stop), cut.stop
        last = max(owned)
        owned[last] = slice(owned[last].start, part.span.stop)
        own = owned.pop(self.node.index)
        # The absent come last, with nothing to own. They are waited for if they return.
        sides = [(mate,) for mate in (*owned, *(mate for mate in self._mates if not self._is_there(mate)))]
        mean = await self._reduce_scatter(part, sides, list(owned.values()), own)
        return await self._all_gather(part, sides, mean, lambda peer, side: True)

    async def _reduce_scatter(
        self, part: Part, sides: Sequence[Sequence[int]], slices: Sequence[slice], own: slice
    ) -> Part:
        """Sends each of the first sides its slice. Returns the mean over the slice that it owns."""
        start, supplied = self._start, self._supplied

        def offer(peer: int, side: int | None) -> Fields | None:
            if side is None or side >= len(slices) or not part.samples:
                return None
            span = slices[side]
            fields = {"offset": span.start, "samples": part.samples}
            if supplied is None or supplied.get(peer) == span:
                return fields | {UPDATE: part.at(span) - start[span]}
            return fields | {WEIGHTS: part.at(span), "fine": True}

        await self.charge_coding(sum(span.stop - span.start for span in slices))
        heard = await self._swap(part, sides, offer)
        self._in_step.update(message.sender for message in heard if UPDATE in message.fields)
        spans = [own, *map(_span, heard)]
        hull = slice(min(span.start for span in spans), max(span.stop for span in spans))
        base = Part(hull.start, start[hull], 0)
        total = Part(hull.start, (part.at(hull) - base.values) * float(part.samples), 0)
        samples = Part(hull.start, np.full_like(base.values, part.samples), 0)
        for message in heard:
            span, weight = _span(message), float(message["samples"])
            change = message[UPDATE] if UPDATE in message.fields else message[WEIGHTS] - start[span]
            total.at(span)[:] += change * weight
            samples.at(span)[:] += weight
        mean: Any = base.values + total.values / np.maximum(samples.values, 1)
        return Part(hull.start, mean, part.samples + sum(message["samples"] for message in heard))

    async def _all_gather(
        self,
        part: Part,
        sides: Sequence[Sequence[int]],
        mean: Part,
        is_owed: Callable[[int, int | None], bool],
    ) -> Part:
        """Sends `mean` to the clients that it is owed to. Returns `part`, with all the means that came."""
        in_step, first_time = self._in_step, self._supplied is None

        def offer(peer: int, side: int | None) -> Fields | None:
            if not mean.samples or not is_owed(peer, side):
                return None
            fine = not first_time and (peer not in in_step or self._gave.get(peer) != mean.span)
            self._gave[peer] = mean.span
            return {WEIGHTS: mean.values, "offset": mean.start, "samples": mean.samples, "fine": fine}

        await self.charge_coding(mean.values.size * len(sides))
        heard = [message for message in await self._swap(part, sides, offer) if WEIGHTS in message.fields]
        self._newly_supplied |= {message.sender: _span(message) for message in heard}
        means = [Part(_span(message).start, message[WEIGHTS], message["samples"]) for message in heard]
        means += [mean] if mean.samples else []
        result = Part(
            part.start, part.values.copy(), max((each.samples for each in means), default=part.samples)
        )
        # A stand-in's slice is longer than the rightful owner's, which is written last and so wins.
        for each in sorted(means, key=lambda each: (-each.values.size, each.start)):
            result.at(each.span)[:] = each.values
        return result

    async def _swap(
        self, part: Part, sides: Sequence[Sequence[int]], offer: Callable[[int, int | None], Fields | None]
    ) -> list[Message]:
        """One exchange. Returns this step's slices that lie within `part`, one from each sender."""

        def write(peer: int, side: int | None) -> tuple[str, Fields]:
            fields = offer(peer, side)
            return (SLICE, fields) if fields else (EMPTY, {})

        self._sides = sides
        heard = {message.sender: message for message in await self.step(write) if message}
        return [
            message
            for _, message in sorted(heard.items())
            if message.kind == SLICE
            and (message.round, message.step) == self._stamp
            and part.holds(_span(message))
        ]


def _span(message: Message) -> slice:
    start = int(message["offset"])
    return slice(start, start + message[UPDATE if UPDATE in message.fields else WEIGHTS].size)


def _cut(span: slice, count: int) -> list[slice]:
    """Long slices end where a codec's blocks do, so that coding a coded slice again loses nothing."""
    size = span.stop - span.start
    unit = BLOCK if size >= 8 * BLOCK * count else 1
    ends = [span.start + size * number // count // unit * unit for number in range(count)]
    return [slice(*pair) for pair in pairwise([*ends, span.stop])]
