"""The protocols as plain matrix arithmetic, with no actors and no network: what lock-step must give."""

import math

import numpy as np
from harness import toy_accuracy, toy_step

from firma_net.protocols.ordering import two_opt

ALPHA = 2 / (1 + math.sqrt(5))


def mixing_matrix(order, keep, accuracies=None, alpha=ALPHA):
    matrix = np.zeros((len(order), len(order)))
    for place, client in enumerate(order):
        left, right = order[place - 1], order[(place + 1) % len(order)]
        shares = np.array([alpha, 1 - alpha])
        if accuracies is not None:
            merits = np.array([a if a >= 0.35 else 0 for a in (accuracies[left], accuracies[right])])
            if not merits.any():
                matrix[client, client] = 1
                continue
            shares = shares / 2 + merits / merits.sum() / 2
        matrix[client, client] += keep
        matrix[client, left] += (1 - keep) * shares[0]
        matrix[client, right] += (1 - keep) * shares[1]
    return matrix


def matrix_version(name, class_counts, rounds, first, shared, train, planned_clients=None):
    """`train(row, round, warming_up, model)` gives (model, accuracy). Returns each row's shared weights."""
    count, samples = len(class_counts), np.sum(class_counts, axis=1)
    models = np.tile(first, (count, 1))
    best = name == "fibfl++"
    order = two_opt(class_counts) if best else list(range(count))
    passes = math.ceil((planned_clients or count) / 2) if best else 1
    warm_up = max(1, rounds // 6) if best else 0
    for r in range(rounds):
        results = [train(row, r + 1, r < warm_up, models[row]) for row in range(count)]
        models, accuracies = np.array([model for model, _ in results]), [accuracy for _, accuracy in results]
        keep = (
            0.05 + 0.175 * (1 + math.cos(math.pi * (r - warm_up) / max(rounds - warm_up - 1, 1)))
            if best
            else 0.5
        )
        if name == "local":
            matrix = np.eye(count)
        elif r < warm_up or name.startswith("fed"):
            matrix = np.tile(samples / samples.sum(), (count, 1))
        else:
            gate = accuracies if name.startswith("fibfl+") else None
            one_pass = mixing_matrix(order, keep ** (1 / passes), gate, 0.5 if name == "rdfl" else ALPHA)
            matrix = np.linalg.matrix_power(one_pass, passes)
        models[:, :shared] = matrix @ models[:, :shared]
    return models[:, :shared]


def lock_step(toy, clients=None):
    """What a `Toy` run must end with, on the ring of `clients`."""
    clients = clients or range(toy.scenario.clients)
    return matrix_version(
        toy.options.name,
        [toy.federation.shards.class_counts(client) for client in clients],
        toy.scenario.rounds,
        toy.trainer.first_weights(),
        toy.options.shared_size(toy.federation.profile),
        lambda row, round, _, model: (
            toy_step(clients[row], round, model),
            toy_accuracy(clients[row], round),
        ),
        toy.scenario.clients,
    )
