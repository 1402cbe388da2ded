"""When a round is over, and what each client scored in it.

A round is over once some client has ended it and no client holds it open. A client holds its next round open
unless it is absent, or has overrun a deadline that another one met.

On every topology, a round's accuracy counts the clients that have ever taken part and are not absent.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from statistics import fmean

from firma_net.results.scores import gini


@dataclass(frozen=True)
class Score:
    """Some clients' accuracies, which may still be in the making."""

    clients: Sequence[int]
    accuracies: Future[list[float]]


@dataclass
class Tally:
    """One round's ending."""

    seconds: float = 0.0
    participants: int = 0
    newcomers: list[int] = field(
        default_factory=list
    )  # participants that may be taking part for the first time
    absent: frozenset[int] = frozenset()
    ended: bool = False  # by some client
    on_time: bool = False
    phase: str = ""
    scores: list[Score] = field(default_factory=list)
    figures: tuple[float, float, float, int] | tuple[()] = ()  # accuracy, worst, Gini and clients scored


class RoundTracker:
    def __init__(self, clients: int, rounds: int) -> None:
        self.scored: list[Tally] = []
        self.accuracies: dict[int, float] = {}  # of the clients that the last scored round counts
        self.non_finite: dict[int, int] = {}  # the first round in which a client's outputs were not finite
        self._latest: dict[int, float] = {}
        self._took_part: set[int] = set()
        self._absent: set[int] = set()
        self.rounds_over, self.complete = 0, False
        self.seconds = 0.0  # when the last of those ended
        self._rounds = rounds
        self._open: defaultdict[int, Tally] = defaultdict(Tally)
        self._unscored: deque[Tally] = deque()
        # Each client's (next round, standing), and how many clients have each such pair.
        self._places = [(1, "present")] * clients
        self._census = Counter(self._places)

    def add_score(self, round: int, score: Score | None) -> None:
        """Count `score` from `round` on, or from the first round that is not yet over."""
        if score:
            self._open[max(round, self.rounds_over + 1)].scores.append(score)

    def client_ended(
        self, client: int, round: int, now: float, phase: str, took_part: bool, score: Score | None
    ) -> None:
        if took_part and client not in self._took_part:
            self._open[max(round, self.rounds_over + 1)].newcomers.append(client)
        if round > self.rounds_over:
            tally = self._open[round]
            tally.seconds, tally.phase = now, phase
            tally.ended, tally.participants = True, tally.participants + took_part
            tally.on_time |= self._places[client][1] == "present"
        self.client_passed(client, round, score)

    def client_passed(self, client: int, round: int, score: Score | None) -> None:
        """The client has nothing more to do in `round` or before it."""
        self.add_score(round, score)
        self._place(client, round + 1, "absent" if client in self._absent else "present")

    def server_ended(
        self, round: int, now: float, participants: list[int], scores: list[Score], phase: str = ""
    ) -> None:
        tally = self._open[round]
        tally.seconds, tally.participants, tally.phase = now, len(participants), phase
        tally.newcomers += participants
        tally.scores += scores
        self._close()

    def set_absent(self, client: int, absent: bool) -> None:
        if absent != (client in self._absent):
            self._absent ^= {client}
            self._place(client, self._places[client][0], "absent" if absent else "present")

    def set_late(self, client: int) -> None:
        if self._places[client][1] == "present":
            self._place(client, self._places[client][0], "late")

    def _place(self, client: int, round: int, standing: str) -> None:
        self._census[self._places[client]] -= 1
        self._places[client] = place = (round if round > self.rounds_over else self.rounds_over + 1, standing)
        self._census[place] += 1
        if self._census[self.rounds_over + 1, "present"]:  # as for all but the last client of a round
            return
        while not self.complete and self._is_over(self.rounds_over + 1):
            self._close()
            self._carry_stragglers()

    def _is_over(self, round: int) -> bool:
        tally = self._open[round]
        held = self._census[round, "present"] or (self._census[round, "late"] and not tally.on_time)
        return tally.ended and not held

    def _carry_stragglers(self) -> None:
        over = self.rounds_over
        if self._census[over, "late"] or self._census[over, "absent"]:
            self._places = [(max(round, over + 1), standing) for round, standing in self._places]
            self._census = Counter(self._places)

    def _close(self) -> None:
        self.rounds_over += 1
        self.complete = self.rounds_over >= self._rounds
        tally = self._open.pop(self.rounds_over)
        self.seconds = tally.seconds = max(tally.seconds, self.seconds)
        tally.absent = frozenset(self._absent)
        self._unscored.append(tally)
        self.collect()

    def collect(self, *, wait: bool = False) -> None:
        """Move the rounds that are over, and whose scores are in, to `scored`."""
        while self._unscored and (wait or all(s.accuracies.done() for s in self._unscored[0].scores)):
            tally = self._unscored[0]
            for score in tally.scores:
                self._latest.update(zip(score.clients, score.accuracies.result(), strict=True))
            self._took_part.update(tally.newcomers)
            if self._latest:
                self._sum_up(tally)
            tally.scores, tally.newcomers, tally.absent = [], [], frozenset()
            self.scored.append(self._unscored.popleft())

    def _sum_up(self, tally: Tally) -> None:
        counted = {c: self._latest[c] for c in sorted(self._took_part - tally.absent) if c in self._latest}
        broken = [client for client, accuracy in counted.items() if math.isnan(accuracy)]
        for client in broken:
            self.non_finite.setdefault(client, len(self.scored) + 1)
        # A mean of the others would hide them.
        self.accuracies = {} if broken else counted
        if known := list(self.accuracies.values()):
            tally.figures = fmean(known), min(known), gini(known), len(known)
