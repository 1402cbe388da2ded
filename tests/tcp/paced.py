"""Protocols whose rounds take a tenth of a second at least, on any clock."""

import asyncio
from pathlib import Path

from firma_net import Graph, Ring, Star, TwoPhaseOptions, blend


class RingOptions(TwoPhaseOptions):
    topology = "ring"

    hold: str = ""  # a file: from round 4 on, a node pauses for as long as it exists


class StarOptions(RingOptions):
    topology = "star"


async def _pace(node, options):
    await asyncio.sleep(0.1)
    while options.hold and node.round > 3 and Path(options.hold).exists():  # noqa: ASYNC240
        Path(f"{options.hold}-{node.index}").touch()  # noqa: ASYNC240
        await asyncio.sleep(0.02)


async def ring(node, options: RingOptions):
    neighbours = Ring(node)
    async for _ in node.rounds():
        await _pace(node, options)
        await node.train(options.training)
        node.shared = blend(node.shared, *await neighbours.exchange(node.shared), 0.5)


async def star(node, options: StarOptions):
    hub = Star(node)
    if node.is_server:
        async for _ in node.rounds():
            await _pace(node, options)
            replies = await hub.collect(node.shared)
            node.shared = node.shared + sum(reply["update"] / len(replies) for reply in replies)
    else:
        async for model in hub.models():
            node.shared = model
            await node.train(options.training)
            await hub.reply(node.shared - model)


async def everyone(node, options: TwoPhaseOptions):
    graph = Graph(node, range(node.clients))
    async for _ in node.rounds():
        await node.train(options.training)
        heard = await graph.exchange(node.shared, note=b"an extra")
        node.shared = sum((message["weights"] for message in heard.values()), node.shared) / (len(heard) + 1)


async def broken(node, options: RingOptions):
    async for _ in node.rounds():
        raise ZeroDivisionError("the protocol's own mistake")


async def broken_task(node, options):
    async def fail():
        raise ValueError("its own mistake")

    task = asyncio.create_task(fail())
    async for _ in node.rounds():
        await asyncio.sleep(0.01)
    assert task.done()


async def ring_in_star(node, options: StarOptions):
    hub = Star(node)
    if node.is_server:
        async for _ in node.rounds():
            replies = await hub.collect(node.shared)
            node.shared = node.shared + sum(reply["update"] for reply in replies) / len(replies)
        return
    neighbours = Ring(node)
    async for model in hub.models():
        node.shared = model
        await node.train(options.training)
        await hub.reply(blend(node.shared, *await neighbours.exchange(node.shared), 0.5) - model)


async def counting(node, options: StarOptions):
    if node.is_server:
        for _ in range(20 * node.clients):
            message = await node.receive()
            node.record(**{str(message.sender): message["number"]})
        return
    for number in range(20):
        await node.send(node.server, node.shared, number=number)
        await asyncio.sleep(0.05)
    await node.receive()


async def deadlocked(node, options):
    await node.receive()
