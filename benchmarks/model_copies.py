"""How many copies of the model a simulation holds for each client, beside the memory guard's count.

Usage: python benchmarks/model_copies.py [PROTOCOL ...]

It is the growth of the peak memory from 40 to 160 clients, with a model of a million parameters.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

from peak_memory import PeakMemory

import firma_net
from firma_net.runtime.federation import prepare
from firma_net.runtime.host_memory import clients_bytes
from firma_net.scenario.draft import load_scenario

FEW, MANY, MODEL_BYTES = 40, 160, 4e6


def scenario(protocol, clients):
    return {"clients": clients, "rounds": 4, "model": {"hidden": [1000, 930]}, "protocols": [protocol]}


def peak(protocol, clients):
    with PeakMemory() as memory:
        firma_net.simulate(scenario(protocol, clients))
    return memory.peak


if __name__ == "__main__":
    for protocol in sys.argv[1:] or ("fedavg", "fedrep", "fibfl", "gossip", "butterfly", "fibfl-lean"):
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            few, many = fresh.map(peak, [protocol] * 2, [FEW, MANY])
        checked = load_scenario(scenario(protocol, MANY - FEW))
        counted = clients_bytes(checked, checked.protocols[0], prepare(checked, training=False).profile)
        measured, counted = ((size / (MANY - FEW) / MODEL_BYTES) for size in (many - few, counted))
        print(f"{protocol:12} measured {measured:4.1f}, counted {counted:.1f}", flush=True)
