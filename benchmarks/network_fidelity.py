"""The network model's error against timings from elsewhere: packet-level simulation, or real Linux TCP.

Usage: python benchmarks/network_fidelity.py CASES.jsonl [--seeds N] [--each]

A case is a JSON line with an `id` and a `family`, of one of two kinds.

- Transfers in ns-3: `nodes` (uplink_bps, downlink_bps, access_delay_s), `packet_loss`, `flows` (src, dst,
  bytes, start_s), and `makespan_mean_s`, the mean time of the last arrival.
- Rounds on Linux: `clients` and `server` (uplink_bps, downlink_bps, latency_s, perhaps region), perhaps
  `regions` and `between_regions_s`, `loss`, `queue_s`, `rounds`, `compute_s`, `message_bytes`, and the
  `seconds` of several runs and their mean `wire_bytes`, under `ring` and under `star`.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import firma_net
from firma_net.network.settings import NetworkSettings
from firma_net.results.metrics import LONG_PATH, LONG_PATH_TIME_ERROR, TIME_ERROR


def rates(link):
    return {"uplink": f"{link['uplink_bps']} bit/s", "downlink": f"{link['downlink_bps']} bit/s"}


def transfer_error(case, seeds):
    """The relative error of the makespan."""
    nodes, loss = case["nodes"], case["packet_loss"]
    flows = [(flow["src"], flow["dst"], flow["bytes"], flow["start_s"]) for flow in case["flows"]]
    network = NetworkSettings(
        queue="fq_codel",
        window="unlimited",
        nodes={n: rates(node) | {"latency": f"{node['access_delay_s']} s"} for n, node in enumerate(nodes)},
        links=[{"between": pair, "loss": loss} for pair in {tuple(sorted(flow[:2])) for flow in flows}],
    )
    times = np.array([firma_net.time_transfers(network, flows, seed) for seed in range(seeds if loss else 1)])
    return (times + [start for *_, start in flows]).max(axis=1).mean() / case["makespan_mean_s"] - 1


def rounds_scenario(case):
    """Only a ring's and a star's paths are needed. Each has the greater of its ends' latencies."""
    count, nodes = len(case["clients"]), {**dict(enumerate(case["clients"])), "server": case["server"]}
    links = []
    for client in range(count):
        for peer in ((client + 1) % count, "server"):
            near, far = nodes[client], nodes[peer]
            apart = near.get("region") != far.get("region")
            latency = case["between_regions_s"] if apart else max(near["latency_s"], far["latency_s"])
            links.append({"between": [client, peer], "latency": f"{latency} s", "loss": case["loss"]})
    return {
        "clients": count,
        "rounds": case["rounds"],
        "data": {"samples_per_client": 1},
        "model": {"parameters": case["message_bytes"] // 4, "operations_per_sample": case["compute_s"] * 1e9},
        "compute": "3 GFLOP/s",  # a step is three forward passes
        "protocols": [{"name": "rdfl", "epochs": 1}, {"name": "fedavg", "epochs": 1}],
        "network": {
            "queue": f"{case['queue_s']} s",
            "regions": {number: rates(region) for number, region in enumerate(case.get("regions", []))},
            "nodes": {name: rates(node) | {"region": node.get("region")} for name, node in nodes.items()},
            "links": links,
        },
    }


def round_errors(case, seeds):
    """The relative errors of the ring's and the star's time less their compute, and then of their bytes."""
    scenario, compute = rounds_scenario(case), case["rounds"] * case["compute_s"]
    runs = [firma_net.estimate(scenario, {"seed": s}).runs for s in range(seeds if case["loss"] else 1)]
    seconds, size = np.mean([[(r.simulated_seconds, r.wire_bytes) for r in pair] for pair in runs], axis=0).T
    real = [case[shape] for shape in ("ring", "star")]
    real_seconds = np.array([np.mean(timed["seconds"]) for timed in real])
    return [
        *((seconds - compute) / (real_seconds - compute) - 1),
        *(size / [r["wire_bytes"] for r in real] - 1),
    ]


def describe(errors):
    """Medians with a sign show a bias. One of ring ÷ star that is below zero flatters the ring."""
    times = errors[:, :2]
    median, high, worst = np.percentile(abs(times), [50, 90, 100])
    text = f"{len(errors):3} cases  median {median:5.1%}  90th percentile {high:5.1%}  worst {worst:5.1%}"
    if times.shape[1] == 1:
        return f"{text}  signed {np.median(times):+.1%}"
    ratio = (1 + times[:, 0]) / (1 + times[:, 1]) - 1
    false_lead = 1 - np.minimum(1 + ratio, 1 / (1 + ratio))  # what the model would show for a true tie
    over = ", ".join(f"{m:.0%} on {sum(false_lead > m)}" for m in (TIME_ERROR, LONG_PATH_TIME_ERROR))
    size = np.median(abs(errors[:, 2:]))
    return f"{text}  ring ÷ star {np.median(ratio):+.1%}  false lead over {over}  bytes {size:.1%}"


def groups_of(case):
    if "flows" in case:
        return "all", case["family"]
    longest = max(case.get("between_regions_s", 0), *(client["latency_s"] for client in case["clients"]))
    return "all", case["family"], "long paths" if longest > LONG_PATH else "short paths"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--seeds", type=int, default=100, help="runs of each lossy case")
    parser.add_argument("--each", action="store_true", help="print every case's error")
    arguments = parser.parse_args()
    groups = {"all": []}
    for case in map(json.loads, arguments.cases.read_text().splitlines()):
        errors = (
            [transfer_error(case, arguments.seeds)]
            if "flows" in case
            else round_errors(case, arguments.seeds)
        )
        for group in groups_of(case):
            groups.setdefault(group, []).append(errors)
        if arguments.each:
            print(f"{case['id']:18}", *(f"{error:+7.1%}" for error in errors))
    for name, errors in sorted(groups.items()):
        print(f"{name:12} {describe(np.array(errors))}")


if __name__ == "__main__":
    main()
