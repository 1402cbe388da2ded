"""Seconds a round on Fashion-MNIST through the whole of `simulate`, and the peak memory of all its processes.

Usage: python benchmarks/training_speed.py [CASE ...]

A round's time runs from a run's start to its end, scoring included, and so leaves out imports and reading the
data, as the loops that it is compared with do. Memory is the summed PSS, which needs Linux.
"""

import sys
import threading
import time

import psutil

from firma_net.results.recorder import Watcher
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


class Stopwatch(Watcher):
    def run_began(self, recorder):
        self.began = time.perf_counter()

    def run_ended(self, run):
        self.a_round = (time.perf_counter() - self.began) / len(run.history)


def watch_memory(peaks, done):
    me = psutil.Process()
    while not done.wait(0.25):
        try:
            peaks.append(sum(each.memory_full_info().pss for each in (me, *me.children())))
        except psutil.Error:
            continue


for name in sys.argv[1:] or ["fibfl++", "fedavg-10", "fedavg-200"]:
    scenario = load_scenario({"data": {"source": "fashion-mnist"}} | CASES[name])
    stopwatch, peaks, done = Stopwatch(), [], threading.Event()
    if name.startswith("memory"):  # reading PSS slows a run down
        threading.Thread(target=watch_memory, args=(peaks, done)).start()
    try:
        (run,) = compare(scenario, training=True, watcher=stopwatch).runs
    finally:
        done.set()
    figure = f"{max(peaks) / 1e9:.2f} GB" if peaks else f"{stopwatch.a_round:.3f} s a round"
    print(f"{name:12} {figure}, accuracy {run.history[-1].accuracy:.4f}")
