"""The network model's error against packet-level simulation in ns-3.

Usage: python benchmarks/network_fidelity.py CASES.jsonl [--seeds N] [--each]

A case is a JSON line: `nodes` (uplink_bps, downlink_bps, access_delay_s), `packet_loss`, `flows` (src, dst,
bytes, start_s), each flow's `results` (mean_s) and `makespan_mean_s`, the mean time of the last arrival.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from firma_net.network.model import time_transfers
from firma_net.network.settings import NetworkSettings

GOAL = {50: 0.05, 90: 0.15}


def network_of(case):
    nodes = case["nodes"]
    pairs = {tuple(sorted((flow["src"], flow["dst"]))) for flow in case["flows"]}
    return {
        "queue": "fq_codel",
        "window": "unlimited",
        "nodes": {
            number: {"uplink": f"{node['uplink_bps']} bit/s", "downlink": f"{node['downlink_bps']} bit/s"}
            for number, node in enumerate(nodes)
        },
        "links": [
            {
                "between": pair,
                "latency": f"{sum(nodes[end]['access_delay_s'] for end in pair)} s",
                "loss": case["packet_loss"],
            }
            for pair in pairs
        ],
    }


def errors(case, seeds):
    """The relative error of the makespan, and that of each flow's time."""
    network = NetworkSettings.model_validate(network_of(case))
    flows = [(flow["src"], flow["dst"], flow["bytes"], flow["start_s"]) for flow in case["flows"]]
    times = np.array(
        [time_transfers(network, flows, seed) for seed in range(seeds if case["packet_loss"] else 1)]
    )
    makespan = (times + [start for *_, start in flows]).max(axis=1).mean()
    expected = [result["mean_s"] for result in case["results"]]
    return makespan / case["makespan_mean_s"] - 1, times.mean(axis=0) / expected - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--seeds", type=int, default=200, help="runs of each lossy case")
    parser.add_argument("--each", action="store_true", help="print every case's error")
    arguments = parser.parse_args()
    groups = {"all": [], "no loss": [], "loss": []}
    flows = []
    for case in map(json.loads, arguments.cases.read_text().splitlines()):
        makespan, each = errors(case, arguments.seeds)
        flows += list(each)
        for group in ("all", "loss" if case["packet_loss"] else "no loss", case["family"]):
            groups.setdefault(group, []).append(makespan)
        if arguments.each:
            print(
                f"{case['id']:16} loss {case['packet_loss']:<6} {makespan:+7.1%}  flows {each.mean():+7.1%}"
            )
    print(f"{'':16} cases  median  90th pc   worst    bias")
    for name, found in (*groups.items(), ("each flow", flows)):
        median, high, worst = np.percentile(np.abs(found), [50, 90, 100])
        print(f"{name:16} {len(found):5} {median:7.1%} {high:8.1%} {worst:7.1%} {np.mean(found):+7.1%}")
    return any(np.percentile(np.abs(groups["all"]), rank) > goal for rank, goal in GOAL.items())


if __name__ == "__main__":
    raise SystemExit(main())
