"""Scores the clients, free of charge and outside the protocol: the one place that sees every head."""

from collections.abc import Sequence

from firma_net.learning.trainer import Phase, Trainer, Vector, Weights
from firma_net.results.scoreboard import Score

MOST_POOLED = 32


def pooled_clients(clients: int) -> list[int]:
    """Those who are also scored on all test samples: evenly spread, and at most 32."""
    count = min(clients, MOST_POOLED)
    return [place * clients // count for place in range(count)]


class Judge:
    def __init__(self, trainer: Trainer, first: Weights, clients: int, tuning: Phase | None) -> None:
        self._trainer, self._tuning = trainer, tuning
        self._heads = [first.private] * clients
        self._last_scored = dict.fromkeys(pooled_clients(clients), first)

    def note_head(self, client: int, head: Vector) -> None:
        self._heads[client] = head

    def score(self, client: int, weights: Weights) -> Score | None:
        if client in self._last_scored:
            self._last_scored[client] = weights
        return self._submit([client], weights)

    def score_all(self, weights: Weights) -> list[Score]:
        """Every client with the same shared weights, and with its own head where it has one."""
        clients = range(len(self._heads))
        if weights.private.size:
            scores = [self.score(client, Weights(weights.shared, self._heads[client])) for client in clients]
        else:
            self._last_scored = dict.fromkeys(self._last_scored, weights)
            scores = [self._submit(clients, weights)]
        return [score for score in scores if score]

    def pooled_accuracies(self) -> dict[int, float]:
        """Of the models on which the clients were last scored. It waits for the answers."""
        groups: dict[int, list[int]] = {}
        for client, weights in self._last_scored.items():
            groups.setdefault(id(weights), []).append(client)
        scores = [self._submit(group, self._last_scored[group[0]], pooled=True) for group in groups.values()]
        return {
            client: accuracy
            for score in scores
            if score
            for client, accuracy in zip(score.clients, score.accuracies.result(), strict=True)
        }

    def _submit(self, clients: Sequence[int], weights: Weights, *, pooled: bool = False) -> Score | None:
        accuracies = self._trainer.score(clients, weights, tuning=self._tuning, pooled=pooled)
        return Score(clients, accuracies) if accuracies else None
