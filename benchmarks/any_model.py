"""The built-in CNN through one and two workers, beside a hand-tuned torch loop on one core.

Usage: python benchmarks/any_model.py [ROUNDS]. A round is one epoch of Adam for each of 10 clients with 1,280
MNIST-sized images. The three take turns, and each one's median round counts.
"""

import copy
import functools
import json
import statistics
import sys
import time
from contextlib import ExitStack

import numpy as np
import torch

from firma_net.data.shards import Shards, Split
from firma_net.learning.factory import make_module
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.trainer import Phase, Training, Weights
from firma_net.learning.workers import Workers

CLIENTS, SAMPLES, SHAPE, BATCH, RATE = 10, 1280, (1, 28, 28), 64, 0.001
MODEL = ModelSettings(kind="cnn")


def random_shards() -> Shards:
    random = np.random.default_rng(0)
    x = random.integers(256, size=(CLIENTS * SAMPLES, *SHAPE), dtype=np.uint8)
    split = Split(x, random.integers(10, size=len(x)), tuple(np.split(np.arange(len(x)), CLIENTS)))
    names = tuple("0123456789")
    return Shards(names, names, SHAPE, split, split, np.float32([1 / 127.5]), np.float32([-1]))


def hand_tuned(shards: Shards):
    """Samples ready as floats, channels last, slices for batches, fused Adam, denormals flushed."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    x, y = torch.from_numpy(shards.train.x * shards.scale + shards.shift), torch.from_numpy(shards.train.y)
    first = make_module(MODEL, SHAPE, 10).to(memory_format=torch.channels_last)
    models = [copy.deepcopy(first) for _ in range(CLIENTS)]
    optimizers = [torch.optim.Adam(model.parameters(), RATE, fused=True) for model in models]

    def one_round(round: int) -> None:
        for model, optimizer, rows in zip(models, optimizers, shards.train.rows, strict=True):
            order = torch.from_numpy(rows)[torch.randperm(len(rows))]
            for inputs, labels in zip(x[order].split(BATCH), y[order].split(BATCH), strict=True):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()

    return one_round


def through_workers(trainer, weights: list[Weights], round: int) -> None:
    training = Training((Phase("whole", 1, "adam", RATE),))
    jobs = [trainer.train(client, weights[client], training, round) for client in range(CLIENTS)]
    weights[:] = [job.result().weights for job in jobs]


def main(rounds: int) -> None:
    shards = random_shards()
    contenders = {"hand-tuned loop": hand_tuned(shards)}
    with ExitStack() as stack:
        for count in (1, 2):
            workers = stack.enter_context(Workers(count))
            trainer = stack.enter_context(
                workers.trainer(shards, MODEL, TrainingSettings(batch_size=BATCH), 0)
            )
            weights = [Weights(trainer.first_weights(), np.float32([]))] * CLIENTS
            contenders[f"--workers {count}"] = functools.partial(through_workers, trainer, weights)
        seconds = {name: [] for name in contenders}
        for round in range(rounds + 1):
            for name, one_round in contenders.items():
                began = time.perf_counter()
                one_round(round)
                seconds[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}  # the first warms up
    for name, median in medians.items():
        ratio = medians["hand-tuned loop"] / median
        print(
            json.dumps(
                {"name": name, "seconds_per_round": float(f"{median:.3f}"), "speed": float(f"{ratio:.2f}")}
            )
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
