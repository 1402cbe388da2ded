"""Seconds a round on Fashion-MNIST through the whole of `simulate`, and the peak memory of all its processes.

Usage: python benchmarks/training_speed.py [CASE ...]

A round's time runs from a run's start to its end, scoring included, and so leaves out imports and reading the
data, as the loops that it is compared with do. Memory is the summed PSS, which needs Linux.
"""

import contextlib
import sys

from peak_memory import PeakMemory
from stopwatch import Stopwatch

from firma_net.scenario.draft import load_scenario
from firma_net.studies.comparison import compare

FEDAVG = {
    "rounds": 20,
    "model": {"hidden": [256, 128], "layer_norm": False},
    "training": {"batch_size": 32},
    "protocols": [{"name": "fedavg", "epochs": 1, "learning_rate": 0.05}],
}
CASES = {
    "fibfl++": {"rounds": 6, "protocols": ["fibfl++"]},
    "fedavg-10": FEDAVG,
    "fedavg-200": FEDAVG | {"clients": 200},
    "memory-6": {"rounds": 6, "protocols": ["fibfl++"]},
    "memory-18": {"rounds": 18, "protocols": ["fibfl++"]},
    # Its warm-up and 500 passes a round would take long, and hold no more at a time.
    "memory-1000": {
        "clients": 1000,
        "rounds": 3,
        "protocols": [{"name": "fibfl++", "passes": 3, "warm_up": 0}],
    },
}


for name in sys.argv[1:] or ["fibfl++", "fedavg-10", "fedavg-200"]:
    scenario, stopwatch = load_scenario({"data": {"source": "fashion-mnist"}} | CASES[name]), Stopwatch()
    with PeakMemory() if name.startswith("memory") else contextlib.nullcontext() as memory:
        (run,) = compare(scenario, training=True, watcher=stopwatch).runs
    figure = f"{memory.peak / 1e9:.2f} GB" if memory else f"{stopwatch.a_round:.3f} s a round"
    print(f"{name:12} {figure}, accuracy {run.history[-1].accuracy:.4f}")
