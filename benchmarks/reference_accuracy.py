"""The ring protocols' five-seed mean accuracy on given shards, with 1 head, 20 extractor or 5 joint epochs.

Usage: python benchmarks/reference_accuracy.py SHARDS.npz
"""

import sys

import firma_net

two_phase = [
    {"name": name, "head_epochs": 1, "extractor_epochs": 20} for name in ("fibfl", "fibfl+", "fibfl++")
]
scenario = {
    "rounds": 10,
    "training": {"learning_rate": 0.01},  # the paper's
    "data": {"source": sys.argv[1]},
    "protocols": [{"name": "rdfl", "epochs": 5}, *two_phase],
}
runs = firma_net.sweep(scenario, seeds=5).to_pandas()
print(runs.groupby("label", sort=False).accuracy.agg(["mean", "min", "max"]).round(4))
