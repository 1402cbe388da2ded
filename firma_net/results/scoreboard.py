"""When a round is over, and what each client scored in it.

A round is over once some client has ended it and no client holds it open. A client holds its next round open
unless it is absent, or has overrun a deadline that another one met.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from statistics import fmean

from firma_net.results.metrics import gini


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
    ended: bool = False  # by some client
    on_time: bool = False
    phase: str = ""
    scores: list[Score] = field(default_factory=list)
    figures: tuple[float, ...] = ()  # accuracy, worst accuracy and Gini, once the scores are in


class Scoreboard:
    def __init__(self, clients: int, rounds: int) -> None:
        self.scored: list[Tally] = []
        self.accuracies: list[float | None] = [None] * clients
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
        self, client: int, round: int, now: float, phase: str, participants: int, score: Score | None
    ) -> None:
        if round > self.rounds_over:
            tally = self._open[round]
            tally.seconds, tally.phase = now, phase
            tally.ended, tally.participants = True, tally.participants + participants
            tally.on_time |= self._places[client][1] != "late"
        self.client_passed(client, round, score)

    def client_passed(self, client: int, round: int, score: Score | None) -> None:
        """The client has nothing more to do in `round` or before it."""
        self.add_score(round, score)
        self._place(client, round + 1, "present")

    def server_ended(
        self, round: int, now: float, participants: int, scores: list[Score], phase: str = ""
    ) -> None:
        tally = self._open[round]
        tally.seconds, tally.participants, tally.phase = now, participants, phase
        tally.scores += scores
        self._close()

    def set_standing(self, client: int, standing: str) -> None:
        """`present`, `late` or `absent`."""
        if standing != self._places[client][1]:
            self._place(client, self._places[client][0], standing)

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
        self._unscored.append(tally)
        self.collect()

    def collect(self, *, wait: bool = False) -> None:
        """Move the rounds that are over, and whose scores are in, to `scored`."""
        while self._unscored and (wait or all(s.accuracies.done() for s in self._unscored[0].scores)):
            tally = self._unscored[0]
            for score, values in [(score, score.accuracies.result()) for score in tally.scores]:
                for client, accuracy in zip(score.clients, values, strict=True):
                    self.accuracies[client] = accuracy
            if known := [accuracy for accuracy in self.accuracies if accuracy is not None]:
                tally.figures = fmean(known), min(known), gini(known)
            tally.scores = []
            self.scored.append(self._unscored.popleft())
