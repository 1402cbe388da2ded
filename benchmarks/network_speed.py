"""CPU time that the network model takes for one transfer, SimPy's events included.

Usage: python benchmarks/network_speed.py
"""

import time

from firma_net.network.clock import Clock
from firma_net.network.model import Network
from firma_net.network.settings import NetworkSettings

SIZE, TRANSFERS = 10**6, 100_000


def microseconds(shape, clients, loss):
    settings = NetworkSettings.model_validate(
        {
            "uplink": {"log_uniform": ["2 Mbit/s", "50 Mbit/s"]},
            "downlink": {"log_uniform": ["10 Mbit/s", "200 Mbit/s"]},
            "latency": {"log_uniform": ["5 ms", "150 ms"]},
            "loss": loss,
            "server": "lan",
        }
    )
    clock = Clock()
    network = Network(clock, settings, [*map(str, range(clients)), "server"], seed=0)
    if shape == "ring":
        peers = [[(node - 1) % clients, (node + 1) % clients] for node in range(clients)]
    else:
        peers = [[clients] for _ in range(clients)] + [range(clients)]
    streams = [[network.stream(node, peer) for peer in own] for node, own in enumerate(peers)]
    heard, rounds = [0] * len(peers), TRANSFERS // (2 * clients)

    def send(node):
        for stream, peer in zip(streams[node], peers[node], strict=True):
            if stream.ready:
                stream.send(SIZE, receivers[peer])
            else:
                stream.when_ready(lambda stream=stream, peer=peer: stream.send(SIZE, receivers[peer]))

    def receiver(node):
        needed = len(peers[node])

        def receive(_):
            heard[node] += 1
            if heard[node] % needed == 0 and heard[node] <= needed * rounds:
                send(node)

        return receive

    receivers = [receiver(node) for node in range(len(peers))]
    began = time.process_time()
    for node in range(clients) if shape == "ring" else [clients]:
        send(node)
    clock.run()
    return (time.process_time() - began) / sum(heard) * 1e6


if __name__ == "__main__":
    for shape in ("ring", "star"):
        for clients, loss in ((100, "0%"), (1000, "0%"), (10_000, "0%"), (1000, "1%")):
            print(f"{shape} of {clients:6,}, loss {loss}: {microseconds(shape, clients, loss):5.1f} µs")
