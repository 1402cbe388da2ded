"""Evaluates the clients, outside the protocol and free of charge. Only it sees every head."""

from collections.abc import Collection, Sequence

from firma_net.learning.trainer import Phase, Trainer, Vector, Weights
from firma_net.results.events import Evaluation
from firma_net.results.score_kinds import Scores

MAX_POOLED = 32


def _evenly_spread(clients: Sequence[int]) -> list[int]:
    count = min(len(clients), MAX_POOLED)
    return [clients[place * len(clients) // count] for place in range(count)]


class Evaluator:
    def __init__(
        self, trainer: Trainer, first: Weights, clients: int, tuning: Phase | None, *, keeps_all: bool = False
    ) -> None:
        self._trainer, self._tuning = trainer, tuning
        self._heads = [first.private] * clients
        self._sample = set(range(clients) if keeps_all else _evenly_spread(range(clients)))
        self.last_evaluated: dict[int, Weights] = {}

    def note_head(self, client: int, head: Vector) -> None:
        self._heads[client] = head

    def evaluate(self, client: int, weights: Weights, *, final: bool = False) -> list[Evaluation]:
        # Before the end only a sample's weights are kept, since all would double the clients' memory.
        if final or client in self._sample:
            self.last_evaluated[client] = weights
        return self._submit([client], weights)

    def evaluate_all(self, weights: Weights) -> list[Evaluation]:
        """Every client with the same shared weights, and with its own head where it has one."""
        clients = range(len(self._heads))
        if not weights.private.size:
            self.last_evaluated = dict.fromkeys(clients, weights)
            return self._submit(clients, weights)
        return [
            evaluation
            for client in clients
            for evaluation in self.evaluate(client, Weights(weights.shared, self._heads[client]), final=True)
        ]

    def pooled_scores(self, clients: Collection[int]) -> dict[int, Scores]:
        """Of up to 32 of `clients`, with the models on which they were last evaluated. It waits for them."""
        groups: dict[int, list[int]] = {}
        for client in _evenly_spread(sorted(self.last_evaluated.keys() & clients)):
            groups.setdefault(id(self.last_evaluated[client]), []).append(client)
        evaluations = [
            evaluation
            for group in groups.values()
            for evaluation in self._submit(group, self.last_evaluated[group[0]], pooled=True)
        ]
        return {
            client: scores
            for evaluation in evaluations
            for client, scores in zip(evaluation.clients, evaluation.scores.result(), strict=True)
            if not scores.diverged
        }

    def _submit(self, clients: Sequence[int], weights: Weights, *, pooled: bool = False) -> list[Evaluation]:
        return [
            Evaluation(clients, self._trainer.evaluate(clients, weights, tuning=self._tuning, pooled=pooled))
        ]
