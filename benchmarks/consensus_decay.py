"""How fast the clients' weights come together, beside the rate that the mixing spectrum predicts.

Usage: python benchmarks/consensus_decay.py

Clients train in round 1 only, so that nothing pulls them apart again. The consensus distance is a square,
and so should fall by the square of the second-largest modulus in each round.
"""

import firma_net
from firma_net import Node, Ring, blend
from firma_net.protocols.fibfl import FibflOptions
from firma_net.protocols.mixing import spectrum

ROUNDS, MEASURED = 40, 10
SCENARIO = {"rounds": ROUNDS, "data": {"partition": "label-skew"}}


async def train_once(node: Node, options: FibflOptions) -> None:
    ring = Ring(node)
    async for round in node.rounds():
        if round == 1:
            await node.train(options.training)
        left, right = await ring.exchange(node.shared)
        node.shared = blend(node.shared, left, right, options.retention, options.weights)


def distances(protocol, clients):
    (run,) = firma_net.simulate(SCENARIO | {"clients": clients, "protocols": protocol}).runs
    return [round.consensus_distance for round in run.history]


if __name__ == "__main__":
    for clients in (10, 20):
        for weights in ("fibonacci", "uniform"):
            measured = distances({"name": f"{__file__}:train_once", "weights": weights}, clients)
            decay = (measured[-1] / measured[-1 - MEASURED]) ** (1 / MEASURED)
            shares = FibflOptions(name="fibfl", weights=weights).weights
            predicted = spectrum(clients, 0.5, 1, shares).second_modulus ** 2
            print(f"{clients} clients, {weights}: measured {decay:.4f} a round, predicted {predicted:.4f}")
    for name in ("fibfl", "fibfl++"):
        measured = distances(name, 10)
        print(f"{name}, training in every round:", *(f"{r}: {measured[r - 1]:.3g}" for r in (1, 10, 20, 40)))
