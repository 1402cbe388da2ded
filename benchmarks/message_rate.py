"""Messages a CPU second through the whole of `estimate`: actors, frames, network and messages.csv.

Usage: python benchmarks/message_rate.py [NODES ...]

Mixed links, 1 MB messages, no loss. Each figure comes from a process of its own, and includes reading the
scenario, setting up and writing the run folder, but not Python's imports.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from firma_net import estimate

MESSAGES = 40_000


def scenario(protocol, nodes, rounds):
    return {
        "clients": nodes,
        "rounds": rounds,
        "protocols": [protocol],
        "model": {"parameters": 250_000},
        "data": {"samples_per_client": 100},
        "network": {
            "uplink": {"log_uniform": ["2 Mbit/s", "50 Mbit/s"]},
            "downlink": {"log_uniform": ["10 Mbit/s", "200 Mbit/s"]},
            "latency": {"log_uniform": ["5 ms", "150 ms"]},
            "server": {"uplink": "1 Gbit/s", "downlink": "1 Gbit/s"},
        },
    }


def measure(protocol, nodes, rounds):
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        (run,) = estimate(scenario(protocol, nodes, rounds), out=folder).runs
        seconds = time.process_time() - began
    return run.messages, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    print("protocol   nodes   messages  messages/s  peak MB")
    for nodes in map(int, sys.argv[1:] or (100, 1000, 10_000)):
        for protocol in ("fibfl", "fedavg"):
            with ProcessPoolExecutor(1) as process:
                messages, seconds, peak = process.submit(
                    measure, protocol, nodes, MESSAGES // 2 // nodes
                ).result()
            print(f"{protocol:8} {nodes:7,} {messages:10,} {messages / seconds:11,.0f} {peak:8.0f}")
