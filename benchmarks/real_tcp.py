"""The network model's error against real Linux TCP, between network namespaces. It needs root.

Usage: python benchmarks/real_tcp.py [--mix N]... [--repeats N]
Needs: iproute2, ethtool, nftables, vde-switch, vde-wirefilter

Five clients and a server run the product's own protocols, transport and TLS. A timer of the modelled length
stands in for training, so that communication time is what is left of a run's. Every device lies in a
namespace that this script makes and removes. Each node's way to the core is

    eth0 (loss, on the way in) - port (downlink) - bridge - tap (uplink) - wirefilter (delay) - tap - core
"""

import argparse
import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

import firma_net
from firma_net.learning.trainer import Trained
from firma_net.results.events import MessageEnded, RoundEnded
from firma_net.runtime.federation import prepare
from firma_net.runtime.tcp.keys import Credentials, make_keys
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.runtime.tcp.node import TcpNode
from firma_net.runtime.tcp.peers import Address
from firma_net.scenario.draft import load_scenario


class Mix(NamedTuple):
    uplink: int  # Mbit/s
    downlink: int
    server: int
    latency: int  # ms, one-way
    loss: float  # per cent


MIXES = [
    Mix(20, 100, 100, 20, 0),
    Mix(10, 40, 20, 6, 0),
    Mix(5, 20, 50, 40, 0),
    Mix(20, 50, 50, 80, 0),
    Mix(10, 40, 50, 36, 0.1),
    Mix(20, 100, 100, 20, 1),
    Mix(10, 20, 20, 10, 0.5),
    Mix(20, 50, 50, 6, 2),
]
ROUNDS = {"fedavg": 5, "fibfl++": 3}
NAMES = [*"01234", "server"]
ADDRESSES = {node: Address(f"192.0.2.{node + 1}", 7600) for node in range(len(NAMES))}
CONGESTION_CONTROL = "cubic"
GOAL = {"time": 0.15, "bytes": 0.03}
SEEDS, LONGEST_RUN = 40, 120
TOOLS = ("chrt", "ip", "tc", "nft", "ethtool", "sysctl", "vde_switch", "wirefilter")


def scenario_of(mix, protocol, seed=0):
    rates = {"uplink": f"{mix.uplink} Mbit/s", "downlink": f"{mix.downlink} Mbit/s"}
    half = {"latency": f"{mix.latency / 2} ms", "loss": f"{mix.loss / 2}%"}  # a path crosses two links
    return {
        "seed": seed,
        "clients": len(NAMES) - 1,
        "rounds": ROUNDS[protocol],
        "data": {"samples_per_client": 300},
        "protocols": protocol,
        "network": rates | half | {"server": dict.fromkeys(rates, f"{mix.server} Mbit/s") | half},
        "compute": {"speed": "1 GFLOP/s"},
    }


class TimedTrainer:
    """Leaves the weights as they are, after the time that the simulator would charge."""

    def __init__(self, federation):
        self.sizes, self.scenario = federation.profile, federation.scenario

    def first_weights(self):
        return np.ones(self.sizes.extractor_size + self.sizes.head_size, np.float32)

    def train(self, client, weights, training, round, repeat=0):
        operations = self.sizes.operations(training, self.scenario.data.samples_per_client)
        future = Future()
        threading.Timer(
            operations / self.scenario.compute.speed, future.set_result, [Trained(weights, 1.0)]
        ).start()
        return future

    def forget(self, client, part):
        """There is no optimiser."""


async def be_node(node, keys):
    """For each scenario and start on its input, print when the last round ended and the bytes sent."""
    manager = ConnectionManager(node, NAMES, ADDRESSES, Credentials.load(keys, NAMES[node]), {}, sys.exit)
    serving = asyncio.create_task(manager.serve(ADDRESSES[node].listen()))
    print("{}", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        scenario, epoch = json.loads(line)
        federation, figures = prepare(load_scenario(scenario), training=False), {"seconds": 0, "counted": 0}

        def emit(event, figures=figures):
            if isinstance(event, RoundEnded):
                figures["seconds"] = event.time
            if isinstance(event, MessageEnded):
                figures["counted"] += event.wire_bytes

        member = TcpNode(federation, 0, TimedTrainer(federation), manager, emit)
        await asyncio.sleep(epoch - time.monotonic())
        await asyncio.wait_for(member.run(epoch), LONGEST_RUN)
        print(json.dumps(figures), flush=True)
    await cancel_all([serving])


class Testbed(contextlib.ExitStack):
    def build(self, mix):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="real-tcp-")))
        self.spaces = [self.add_space(name) for name in NAMES]
        core = self.add_space("core")
        self.run(core, "ip link add core up type bridge")
        for node, space in enumerate(self.spaces):
            rates = (mix.server,) * 2 if NAMES[node] == "server" else (mix.uplink, mix.downlink)
            self.connect(core, node, space, *rates, mix.latency / 2)
            self.run(space, f"ip route replace 192.0.2.0/24 dev eth0 congctl {CONGESTION_CONTROL}")
            self.run(space, "sysctl -q net.ipv4.tcp_no_metrics_save=1")  # each run starts afresh
            if mix.loss:
                rule = f"numgen random mod 100000 < {round(mix.loss * 1000)} drop"
                chain = f"chain in {{ type filter hook input priority 0; {rule}; }}"
                self.run(space, "nft -f -", f"table ip loss {{\n{chain}\n}}\n")
        make_keys(self.folder, NAMES)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.nodes = [
            self.start(space, sys.executable, __file__, "--be", str(node), str(self.folder), **pipes)
            for node, space in enumerate(self.spaces)
        ]
        for process in self.nodes:
            process.stdout.readline()

    def add_space(self, name):
        space = f"firma-net-{os.getpid()}-{name}"
        subprocess.run(["ip", "netns", "add", space], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", space])
        self.run(space, "sysctl -qe net.ipv6.conf.default.disable_ipv6=1")
        return space

    def connect(self, core, node, space, uplink, downlink, delay):
        def hardware(node):
            return f"02:00:00:00:00:{node + 1:02x}"

        port, near, far, bridge = (f"{name}{node}" for name in ("port", "near", "far", "bridge"))
        self.run(core, f"ip link add {port} type veth peer eth0 address {hardware(node)} netns {space}")
        self.run(core, f"ip link add {bridge} up type bridge")
        for tap in (near, far):
            self.run(core, f"ip tuntap add {tap} mode tap")
        for device, master in ((port, bridge), (near, bridge), (far, "core")):
            self.run(core, f"ip link set {device} master {master} up")
        # With offloads, one drop would take dozens of segments, and their headers would not be counted.
        self.run(space, "ethtool -K eth0 tso off gso off gro off tx off")
        self.run(space, "ip link set eth0 gso_max_segs 1 up")
        self.run(space, f"ip address add {ADDRESSES[node].host}/24 dev eth0")
        for peer, address in ADDRESSES.items():
            self.run(space, f"ip neighbour add {address.host} lladdr {hardware(peer)} dev eth0")
        for device, rate in ((near, uplink), (port, downlink)):
            burst = max(3100, rate * 125)  # a millisecond's worth, which the timer needs to keep the rate
            shape = f"rate {rate}mbit burst {burst} latency 100ms"  # the model's default queue
            self.run(core, f"tc qdisc add dev {device} root tbf {shape}")
        switch = self.folder / f"switch{node}"
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.start(core, "vde_switch", "--hub", "--tap", near, "--sock", str(switch), **quiet)
        for _ in range(500):
            if (switch / "ctl").exists():
                break
            time.sleep(0.01)
        self.start(core, "wirefilter", "-v", f"{switch}:tap://{far}", "-d", str(delay), **quiet)

    def run(self, space, command, text=None):
        line = ["ip", "netns", "exec", space, *command.split()]
        return subprocess.run(line, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout

    def start(self, space, *command, **pipes):
        line = ["chrt", "--rr", "1", "ip", "netns", "exec", space, *command]  # other work must not add delay
        process = self.enter_context(subprocess.Popen(line, **pipes))
        self.callback(process.kill)
        return process

    def interface_bytes(self):
        return sum(
            int(self.run(space, "cat /sys/class/net/eth0/statistics/tx_bytes")) for space in self.spaces
        )

    def measure(self, scenario, members):
        """A run's seconds, the bytes that left the nodes' interfaces, and the run's own `wire_bytes`."""
        before, epoch = self.interface_bytes(), time.monotonic() + 0.5
        for process in self.nodes[:members]:
            print(json.dumps([scenario, epoch]), file=process.stdin, flush=True)
        figures = [json.loads(process.stdout.readline()) for process in self.nodes[:members]]
        seconds, counted = max(f["seconds"] for f in figures), sum(f["counted"] for f in figures)
        return seconds, self.interface_bytes() - before, counted


def compare(testbed, mix, protocol, repeats):
    """Print a row of the table, and return the model's errors."""
    runs = [
        firma_net.estimate(scenario_of(mix, protocol, seed)).runs[0]
        for seed in range(SEEDS if mix.loss else 1)
    ]
    compute = runs[0].clients[0].compute_seconds
    predicted = fmean(run.simulated_seconds for run in runs) - compute, fmean(run.wire_bytes for run in runs)
    samples = [testbed.measure(scenario_of(mix, protocol), len(runs[0].nodes)) for _ in range(repeats)]
    seconds, size, counted = map(fmean, zip(*samples, strict=True))
    real, times = (seconds - compute, size), [sample[0] - compute for sample in samples]
    errors = {key: model / truth - 1 for key, model, truth in zip(GOAL, predicted, real, strict=True)}
    print(
        f"| {mix.uplink}/{mix.downlink}/{mix.server} | {mix.latency} ms | {mix.loss}% | {protocol} "
        f"| {real[0]:.2f} ({min(times):.2f} to {max(times):.2f}) "
        f"| {predicted[0]:.2f} | {errors['time']:+.1%} "
        f"| {real[1] / 1e6:.2f} | {predicted[1] / 1e6:.2f} | {errors['bytes']:+.1%} "
        f"| {counted / size - 1:+.1%} |",
        flush=True,
    )
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mix", type=int, action="append", choices=range(len(MIXES)), help="only this one")
    parser.add_argument("--repeats", type=int, default=3, help="real runs of each case")
    parser.add_argument("--be", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be:
        return asyncio.run(be_node(int(arguments.be[0]), Path(arguments.be[1])))
    if os.geteuid() or not all(map(shutil.which, TOOLS)):
        return f"this benchmark needs root, and {', '.join(TOOLS)}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Linux {os.uname().release}, {CONGESTION_CONTROL}; `run` is the error of the run's wire_bytes\n")
    print(
        "| Mbit/s | latency | loss | protocol | real s | model s | error | real MB | model MB | error | run |"
    )
    print("|---" * 11 + "|")
    errors = []
    for mix in [MIXES[number] for number in arguments.mix or range(len(MIXES))]:
        with Testbed() as testbed:
            testbed.build(mix)
            errors += [compare(testbed, mix, name, arguments.repeats) for name in ROUNDS]
    medians = {key: median(abs(error[key]) for error in errors) for key in GOAL}
    print("".join(f"\nmedian error in {key}: {medians[key]:.1%} (goal {GOAL[key]:.0%})" for key in GOAL))
    return any(medians[key] > GOAL[key] for key in GOAL)


if __name__ == "__main__":
    raise SystemExit(main())
