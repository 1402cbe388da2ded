"""Models that the dense fast path does not serve: `simulate` beside a hand-tuned torch loop on each core.

Usage: python benchmarks/any_model.py [MODEL ...]

A round is one epoch of Adam for each of 10 clients, on made-up samples. The loop only trains; `simulate` also
averages, scores and runs the network. The two take turns, and each one's best turn counts.
"""

import copy
import multiprocessing
import sys
import time

import numpy as np
import torch
from stopwatch import Stopwatch
from torch import nn

from firma_net.scenario.draft import load_scenario
from firma_net.studies.comparison import compare

CLIENTS, CORES, BATCH, RATE, ROUNDS, TURNS = 10, 2, 64, 0.001, 3, 2


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.first_norm = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs)
        self.second, self.second_norm = nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        inner = self.first_norm(self.first(x)).relu()
        return (self.second_norm(self.second(inner)) + self.shortcut(x)).relu()


class ResNet8(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.blocks = nn.Sequential(Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2))
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)).mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(1000, 64), nn.Parameter(torch.zeros(32, 64))
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.layers(self.tokens(x) + self.places).mean(1))


def samples(model, count):
    random = np.random.default_rng(0)
    if model is Transformer:
        return random.integers(1000, size=(count, 32)), random.integers(10, size=count)
    return random.standard_normal((count, 3, 32, 32), np.float32), random.integers(10, size=count)


def hand_tuned(model, rows):
    """One core's share: one thread, channels last, slices for batches, fused Adam, denormals flushed."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    x, y = map(torch.from_numpy, samples(model, rows))
    first = model().to(memory_format=torch.channels_last)
    modules = [copy.deepcopy(first) for _ in range(CLIENTS // CORES)]
    optimizers = [torch.optim.Adam(module.parameters(), RATE, fused=True) for module in modules]
    for round in range(ROUNDS + 1):
        if round == 1:  # the first warms up
            began = time.perf_counter()
        for module, optimizer in zip(modules, optimizers, strict=True):
            order = torch.randperm(rows)
            shuffled = x[order].contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x[order]
            for inputs, labels in zip(shuffled.split(BATCH), y[order].split(BATCH), strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(module(inputs), labels).backward()
                optimizer.step()
    return (time.perf_counter() - began) / ROUNDS


def simulated(model, rows):
    """As in CIFAR-10, there is one test sample to five for training."""
    train, test = samples(model, CLIENTS * rows), samples(model, CLIENTS * rows // 5)
    scenario = {
        "rounds": ROUNDS,
        "data": {"source": {"train": train, "test": test}},
        "model": {"factory": model},
        "protocols": [{"name": "fedavg", "epochs": 1, "optimizer": "adam", "learning_rate": RATE}],
    }
    compare(load_scenario(scenario), training=True, workers=CORES, watcher=(stopwatch := Stopwatch()))
    return stopwatch.a_round


MODELS = {"resnet-8": (ResNet8, 320), "transformer": (Transformer, 640)}  # and each client's samples

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(CORES) as cores:
        for name in sys.argv[1:] or MODELS:
            turns = [
                (max(cores.starmap(hand_tuned, [MODELS[name]] * CORES, 1)), simulated(*MODELS[name]))
                for _ in range(TURNS)
            ]
            loop, ours = np.min(turns, axis=0)
            print(
                f"{name:12} loop {loop:.2f} s a round, simulate {ours:.2f} s: {ours / loop:.2f} times as long"
            )
