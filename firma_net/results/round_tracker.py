"""When a round is over, and what the clients scored in it. A time of evaluation counts as a round here.

A server's rounds end when it says so. Without one, a round is over once some client has ended it and no
client holds it open. A client holds its next round open unless it is absent, or has missed a deadline that
another one met.

On every topology, a round's scores count the clients that have ever taken part and are not absent.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from firma_net.results.events import Evaluation
from firma_net.results.score_kinds import Scores
from firma_net.results.scores import Spread, gini, mean_by_name

Status = Literal["present", "late", "absent"]


@dataclass(slots=True)
class Traffic:
    messages: int = 0
    message_bytes: int = 0
    wire_bytes: int = 0
    cross_region_bytes: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            messages=self.messages + other.messages,
            message_bytes=self.message_bytes + other.message_bytes,
            wire_bytes=self.wire_bytes + other.wire_bytes,
            cross_region_bytes=self.cross_region_bytes + other.cross_region_bytes,
        )


@dataclass
class TrackedRound:
    seconds: float = 0.0
    phase: str = ""
    participants: int = 0
    traffic: Traffic = field(default_factory=Traffic)  # of the whole run, when the round was closed
    metrics: dict[str, float] = field(default_factory=dict)
    worst_accuracy: float | None = None
    gini: float | None = None
    clients_scored: int = 0
    consensus_distance: float | None = None
    # Needed only until it is scored.
    spread: Spread | None = None
    ended: bool = False  # by some client
    on_time: bool = False
    newcomers: list[int] = field(default_factory=list)  # participants that may be new
    absent: frozenset[int] = frozenset()
    evaluations: list[Evaluation] = field(default_factory=list)


class RoundTracker:
    def __init__(self, clients: int, rounds: float, traffic: Callable[[], Traffic] | None = None) -> None:
        """With `traffic` the rounds are times of evaluation, and each notes what was sent until then."""
        self.planned, self._traffic, self.by_clock = rounds, traffic, traffic is not None
        self.scored: list[TrackedRound] = []
        self.scores: dict[int, Scores] = {}  # of the clients that the last scored round counts
        self.non_finite: dict[int, int] = {}  # the first round in which a client's outputs were not finite
        self.absent: set[int] = set()
        self.rounds_over, self.complete = 0, False
        self.seconds, self.phase = 0.0, ""  # of the last of those
        self._latest: dict[int, Scores] = {}
        self._took_part: set[int] = set()
        self._open: defaultdict[int, TrackedRound] = defaultdict(TrackedRound)
        self._unscored: deque[TrackedRound] = deque()
        # Each client's next round and status, and how many clients have each such pair.
        self._states: list[tuple[float, Status]] = [(1, "present")] * clients
        self._counts = Counter(self._states)

    def client_ended(
        self,
        client: int,
        round: int,
        now: float,
        phase: str,
        took_part: bool,
        evaluations: Sequence[Evaluation],
    ) -> None:
        if took_part and client not in self._took_part:
            self._open[max(round, self.rounds_over + 1)].newcomers.append(client)
        if round > self.rounds_over:
            tracked = self._open[round]
            tracked.seconds, tracked.phase, tracked.ended = now, phase, True
            tracked.participants += took_part
            tracked.on_time |= self._states[client][1] == "present"
        self.client_passed(client, round, evaluations)

    def note_weights(self, client: int, round: int, shared: NDArray[np.float32]) -> None:
        """The weights with which a client is about to end a round."""
        if round > self.rounds_over and client not in self.absent:
            tracked = self._open[round]
            tracked.spread = tracked.spread or Spread(shared)
            tracked.spread.add(shared)

    def client_passed(self, client: int, round: float, evaluations: Sequence[Evaluation] = ()) -> None:
        """The client has nothing more to do in `round` or before it."""
        if evaluations:
            self._open[max(int(round), self.rounds_over + 1)].evaluations += evaluations
        self._set_state(client, round + 1, "absent" if client in self.absent else "present")

    def close_up_to(
        self, round: int, now: float, phase: str, participants: list[int], evaluations: Sequence[Evaluation]
    ) -> None:
        """One node ends the rounds: a server, or a lone site, which may have missed those before."""
        while self.rounds_over < round:
            tracked = self._open[self.rounds_over + 1]
            tracked.seconds, tracked.phase = now, phase
            if self.rounds_over + 1 == round:
                tracked.participants, tracked.newcomers = len(participants), participants
                tracked.evaluations += evaluations
            self._close()

    def set_absent(self, client: int, absent: bool) -> None:
        if absent != (client in self.absent):
            self.absent ^= {client}
            self._set_state(client, self._states[client][0], "absent" if absent else "present")

    def set_late(self, client: int) -> None:
        if self._states[client][1] == "present":
            self._set_state(client, self._states[client][0], "late")

    def _set_state(self, client: int, round: float, status: Status) -> None:
        self._counts[self._states[client]] -= 1
        self._states[client] = state = (round if round > self.rounds_over else self.rounds_over + 1, status)
        self._counts[state] += 1
        if self._counts[self.rounds_over + 1, "present"]:  # as for all but the last client of a round
            return
        while not self.complete and self._is_over(self.rounds_over + 1):
            self._close()
            self._carry_stragglers()

    def _is_over(self, round: int) -> bool:
        tracked = self._open[round]
        held = self._counts[round, "present"] or (self._counts[round, "late"] and not tracked.on_time)
        return tracked.ended and not held

    def _carry_stragglers(self) -> None:
        over = self.rounds_over
        if self._counts[over, "late"] or self._counts[over, "absent"]:
            self._states = [(max(round, over + 1), status) for round, status in self._states]
            self._counts = Counter(self._states)

    def _close(self) -> None:
        self.rounds_over += 1
        self.complete = self.rounds_over >= self.planned
        tracked = self._open.pop(self.rounds_over)
        self.seconds = tracked.seconds = max(tracked.seconds, self.seconds)
        self.phase, tracked.absent = tracked.phase, frozenset(self.absent)
        if tracked.spread:
            tracked.consensus_distance, tracked.spread = tracked.spread.mean_squared_distance, None
        if self._traffic:
            tracked.traffic = self._traffic()
        self._unscored.append(tracked)
        self.collect()

    def collect(self, *, wait: bool = False) -> None:
        """Move the rounds that are over, and whose evaluations are done, to `scored`."""
        while self._unscored and (wait or all(e.scores.done() for e in self._unscored[0].evaluations)):
            tracked = self._unscored[0]
            for evaluation in tracked.evaluations:
                self._latest.update(zip(evaluation.clients, evaluation.scores.result(), strict=True))
            self._took_part.update(tracked.newcomers)
            if self._latest:
                self._score(tracked)
            tracked.evaluations, tracked.newcomers, tracked.absent = [], [], frozenset()
            self.scored.append(self._unscored.popleft())

    def _score(self, tracked: TrackedRound) -> None:
        counted = {c: self._latest[c] for c in sorted(self._took_part - tracked.absent) if c in self._latest}
        broken = [client for client, scores in counted.items() if scores.diverged]
        for client in broken:
            self.non_finite.setdefault(client, len(self.scored) + 1)
        self.scores = {} if broken else counted  # a mean of the others would hide them
        known = [scores.values for scores in self.scores.values() if scores.values]
        tracked.metrics, tracked.clients_scored = mean_by_name(known), len(known)
        if accuracies := [values["accuracy"] for values in known if "accuracy" in values]:
            tracked.worst_accuracy, tracked.gini = min(accuracies), gini(accuracies)
