"""Seconds for each feature, as a command and from Python, at its usual size and at ten times that.

Usage: python benchmarks/features.py [FEATURE ...]

A command's time is its whole process's. From Python, nothing is written and most imports are already done.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

import firma_net

SCENARIOS = Path(__file__).parents[1] / "scenarios"
BIGRAMS = """
from torch import nn

def make():
    return nn.Sequential(nn.Embedding(200, 32), nn.Linear(32, 200))
"""


def table(folder, rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 12)).round(3)).add_prefix("x")
    frame["site"], frame["group"] = random.choice(list("abcd"), rows), random.choice(list("uvw"), rows)
    frame["y"] = (frame.x0 + frame.x1 + random.normal(size=rows)).round(2)
    frame["ill"] = np.where(frame.y > 0, "yes", "no")
    frame.to_csv(folder / "table.csv", index=False)
    return {"source": str(folder / "table.csv"), "client_column": "site"}


def diagnosis(folder, rows):
    data = table(folder, rows) | {"label": "ill", "ignore": ["y"]}
    return {"rounds": 10, "data": data, "model": {"hidden": [32]}, "protocols": ["fedavg", "rdfl"]}


def protocol(name):
    regions = {"network": {"regions": {"eu": {}, "us": {}}}} if name == "hierfavg" else {}
    return lambda folder, scale: (
        "simulate",
        {"clients": 10 * scale, "rounds": 10, "protocols": [name]} | regions,
    )


def regression(folder, scale):
    data = table(folder, 2000 * scale) | {"label": "y", "ignore": ["ill"]}
    return "simulate", {"task": "regression", "rounds": 10, "data": data, "protocols": ["fedavg"]}


def next_token(folder, scale):
    np.savez(folder / "text.npz", x_train=np.random.default_rng(0).integers(200, size=(500 * scale, 32)))
    (folder / "bigrams.py").write_text(BIGRAMS)
    own = {"data": {"source": str(folder / "text.npz")}, "model": {"factory": f"{folder}/bigrams.py:make"}}
    return "simulate", {"task": "next-token", "rounds": 10, "protocols": ["fedavg"]} | own


def regions(folder, scale):
    scenario = YAML(typ="safe").load(SCENARIOS / "three_regions.yaml")
    scenario["network"]["latency_matrix"]["file"] = str(SCENARIOS / "data/regions.csv")
    return "estimate", scenario | {"clients": 12 * scale}


FEATURES = {name: protocol(name) for name in ("fedbuff", "hierfavg", "dpsgd", "gossip", "butterfly")} | {
    "regression": regression,
    "next-token": next_token,
    "regions": regions,
    "tune": lambda folder, scale: ("tune", diagnosis(folder, 2000 * scale)),
    "predict": lambda folder, scale: ("predict", 20_000 * scale),
}


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(feature, scale, folder):
    command, given = FEATURES[feature](folder, scale)
    if command == "predict":
        firma_net.simulate(diagnosis(folder, 2000), out=folder / "run", save_models=True)
        files = [folder / "run", table(folder, given)["source"]]
        flags, from_python = ["--protocol", "fedavg"], lambda: firma_net.predict(*files, protocol="fedavg")
    else:
        files = [folder / "scenario.yaml"]
        files[0].write_text(json.dumps(given))
        flags, from_python = ["--out", folder / "out"], lambda: getattr(firma_net, command)(*files)
    line = [sys.executable, "-m", "firma_net", command, *files, *flags]
    return timed(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL)), timed(from_python)


if __name__ == "__main__":
    print("feature      command  Python  ten times: command  Python")
    for feature in sys.argv[1:] or FEATURES:
        seconds = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                seconds += measure(feature, scale, Path(folder))
        print(f"{feature:12} {{:7.1f}} {{:7.1f}} {{:19.1f}} {{:7.1f}}".format(*seconds), flush=True)
