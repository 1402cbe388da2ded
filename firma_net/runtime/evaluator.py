"""Scores the clients, free of charge and outside the protocol: the one place that sees every head."""

import math
from collections.abc import Collection, Sequence

from firma_net.learning.trainer import Phase, Trainer, Vector, Weights
from firma_net.results.round_tracker import Score

MOST_POOLED = 32


def _evenly_spread(clients: Sequence[int]) -> list[int]:
    count = min(len(clients), MOST_POOLED)
    return [clients[place * len(clients) // count] for place in range(count)]


class Evaluator:
    def __init__(self, trainer: Trainer, first: Weights, clients: int, tuning: Phase | None) -> None:
        self._trainer, self._tuning = trainer, tuning
        self._heads = [first.private] * clients
        self._sample = set(_evenly_spread(range(clients)))
        self._last_scored: dict[int, Weights] = {}

    def note_head(self, client: int, head: Vector) -> None:
        self._heads[client] = head

    def score(self, client: int, weights: Weights, *, final: bool = False) -> Score | None:
        # Before the end only a sample's weights are kept, since they would double the clients' memory.
        if final or client in self._sample:
            self._last_scored[client] = weights
        return self._submit([client], weights)

    def score_all(self, weights: Weights) -> list[Score]:
        """Every client with the same shared weights, and with its own head where it has one."""
        clients = range(len(self._heads))
        if weights.private.size:
            scores = [self.score(c, Weights(weights.shared, self._heads[c]), final=True) for c in clients]
        else:
            self._last_scored = dict.fromkeys(clients, weights)
            scores = [self._submit(clients, weights)]
        return [score for score in scores if score]

    def pooled_accuracies(self, clients: Collection[int]) -> dict[int, float]:
        """Of up to 32 of `clients`, with the models that they were last scored on. It waits for them."""
        groups: dict[int, list[int]] = {}
        for client in _evenly_spread(sorted(self._last_scored.keys() & clients)):
            groups.setdefault(id(self._last_scored[client]), []).append(client)
        scores = [self._submit(group, self._last_scored[group[0]], pooled=True) for group in groups.values()]
        return {
            client: accuracy
            for score in scores
            if score
            for client, accuracy in zip(score.clients, score.accuracies.result(), strict=True)
            if not math.isnan(accuracy)
        }

    def _submit(self, clients: Sequence[int], weights: Weights, *, pooled: bool = False) -> Score | None:
        accuracies = self._trainer.evaluate(clients, weights, tuning=self._tuning, pooled=pooled)
        return Score(clients, accuracies) if accuracies else None
