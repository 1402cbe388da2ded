"""The sample-weighted mean of all clients' weights, with no server: a ring all-reduce that survives faults.

The weights are cut into one chunk for each place on the ring, and the chunks travel to the right, twice
round. Each carries its mean, weight and contributors, so that a node can add itself if and only if it is
missing. A fault can leave a mean short of some clients, but never counts one twice.
"""

from typing import NamedTuple

import numpy as np

from firma_net.learning.trainer import Vector
from firma_net.protocols.ring import LEFT, Ring
from firma_net.wire.message import WEIGHTS, Fields

CHUNK = "chunk"


class Chunk(NamedTuple):
    mean: Vector
    samples: float
    contributors: int  # a bit for each client

    def joined(self, other: "Chunk") -> "Chunk":
        samples = self.samples + other.samples
        mean = self.mean * (self.samples / samples) + other.mean * (other.samples / samples)
        return Chunk(mean, samples, self.contributors | other.contributors)


async def all_reduce(ring: Ring, weights: Vector) -> Vector:
    node, count = ring.node, ring.node.clients
    offsets = [weights.size * number // count for number in range(count + 1)]
    places: dict[int, int] = {}
    best: dict[int, Chunk] = {}

    def own(number: int) -> Chunk:
        return Chunk(weights[offsets[number] : offsets[number + 1]], float(node.samples), 1 << node.index)

    def offer(peer: int, side: int | None) -> tuple[str, Fields]:
        if side == LEFT:  # it needs nothing from us, but must be asked
            return "empty", {}
        if peer not in places:
            places[peer] = ring.order.index(peer)
        number = (places[peer] - 1 - step) % count
        chunk = best.get(number) or own(number)
        contributors = chunk.contributors.to_bytes((count + 7) // 8)
        fields = {"number": number, "samples": chunk.samples, "contributors": contributors}
        return CHUNK, {WEIGHTS: chunk.mean, "offset": offsets[number], **fields}

    for step in range(2 * (count - 1)):  # noqa: B007 - `offer` reads it
        await ring.charge_coding(weights.size // count)
        message = (await ring.step(offer))[LEFT]
        if message and message.kind == CHUNK and message.round == node.round:
            number = int(message["number"])
            chunk = Chunk(
                message[WEIGHTS], float(message["samples"]), int.from_bytes(message["contributors"])
            )
            if not chunk.contributors >> node.index & 1:
                chunk = chunk.joined(own(number))
            if number not in best or chunk.contributors.bit_count() > best[number].contributors.bit_count():
                best[number] = chunk
    return np.concatenate([(best.get(number) or own(number)).mean for number in range(count)])
