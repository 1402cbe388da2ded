"""The sample-weighted mean of all clients' weights, with no server: a ring all-reduce that survives faults.

The weights are cut into one chunk for each place on the ring, and the chunks travel to the right, twice
round. Each carries its mean, weight and contributors, so that a node can add itself if and only if it is
missing. A fault can leave a mean short of some clients, but never counts one twice.
"""

from functools import partial

from firma_net.actors.ring import LEFT, Ring
from firma_net.learning.trainer import Vector
from firma_net.wire.message import CHUNK, EMPTY, WEIGHTS, Fields


def chunk_span(size: int, count: int, number: int) -> slice:
    """Where chunk `number` of `count` lies in a vector of `size` values."""
    return slice(size * number // count, size * (number + 1) // count)


async def all_reduce(ring: Ring, weights: Vector) -> Vector:
    node, count = ring.node, ring.node.clients
    weights = node.context.model.as_float32(weights)
    places: dict[int, int] = {}
    # The best version of each chunk so far, with the means in one vector: N small arrays would double it.
    means = weights.copy()
    samples, contributors = [float(node.samples)] * count, [1 << node.index] * count
    chunk = partial(chunk_span, weights.size, count)

    def offer(peer: int, side: int | None) -> tuple[str, Fields]:
        if side == LEFT:  # it needs nothing from us, but must be asked
            return EMPTY, {}
        if peer not in places:
            places[peer] = ring.order.index(peer)
        number = (places[peer] - 1 - step) % count
        return CHUNK, {
            WEIGHTS: means[chunk(number)].copy(),
            "offset": chunk(number).start,
            "number": number,
            "samples": samples[number],
            "contributors": contributors[number].to_bytes((count + 7) // 8),
        }

    for step in range(2 * (count - 1)):  # noqa: B007 - `offer` reads it
        await ring.charge_coding(weights.size // count)
        message = (await ring.step(offer))[LEFT]
        if not message or message.kind != CHUNK or message.round != node.round:
            continue
        number, mean, weight = int(message["number"]), message[WEIGHTS], float(message["samples"])
        theirs = int.from_bytes(message["contributors"])
        if not theirs >> node.index & 1:
            total = weight + node.samples
            mean = mean * (weight / total) + weights[chunk(number)] * (node.samples / total)
            weight, theirs = total, theirs | 1 << node.index
        if theirs.bit_count() > contributors[number].bit_count():
            means[chunk(number)], samples[number], contributors[number] = mean, weight, theirs
    return means
