"""A node's rounds: their deadlines, catching up, and who took part. Nothing else writes this state."""

import asyncio
from collections.abc import AsyncIterator, Collection

from firma_net.actors.config import Host, RunConfig
from firma_net.actors.mailbox import Mailbox
from firma_net.actors.model_state import ModelState
from firma_net.learning.trainer import Vector
from firma_net.results import events
from firma_net.results.records import CLOCK


class Rounds:
    def __init__(
        self, index: int, config: RunConfig, model: ModelState, host: Host, mailbox: Mailbox
    ) -> None:
        self._index, self._config = index, config
        self._model, self._host, self._mailbox = model, host, mailbox
        self.current = 0  # from 1; 0 before the first
        self.last = config.last_round
        self.phase = ""  # a name for this round in the record
        self.overdue = False  # the round is to end with whatever has arrived
        self.catching_up = False  # the round is left unfinished, for a later one
        self.isolated = False
        self._next = 1
        self.iterating = False  # the protocol has called `node.rounds()`
        self._missed_deadline = self._exchanged = False
        self._taken: Vector | None = None
        self._participants: set[int] = set()
        self._needs_no_peer = config.clients == 1 or not config.topology.communicates
        self._is_star_client = config.topology.is_star_client(index, config.clients)
        # Clients that never speak have no rounds in common, unless the scenario counts them.
        self._by_clock = not config.topology.communicates and config.rounds is None

    @property
    def may_catch_up(self) -> bool:
        """Only a node that the others may have left behind does. Any other trains every round."""
        return self._missed_deadline or self._mailbox.was_away

    async def iterate(self) -> AsyncIterator[int]:
        loop, deadline, host = asyncio.get_running_loop(), self._config.deadline, self._host
        self.iterating = True
        if not self._by_clock:
            host.emit(events.RoundsBegan(host.now(), self._index))
        while self._skip_missed_rounds() <= self.last:
            self.current, self._next = self._next, self._next + 1
            self.phase, self.overdue, self._exchanged = "", False, False
            self._participants.clear()
            timer = None if deadline is None else loop.call_later(deadline, self._pass_deadline)
            yield self.current
            if timer:
                timer.cancel()
            if not self.catching_up and not self._by_clock:
                self._end(self.current, self.phase, self._needs_no_peer or not self._exchanged)

    def evaluate_by_clock(self, number: int) -> None:
        """The clock's `number`th evaluation, which only a node without common rounds reports."""
        if not self._is_star_client and (self._by_clock or not self.iterating):
            if self._host.computing and not self._model.has_trained and self._index < self._config.clients:
                self._participants.clear()  # what it has heard is not yet in its model
            self._end(number, CLOCK, self._needs_no_peer and self._model.has_trained)
            self._participants.clear()

    def follow(self, round: int) -> None:
        """A star's client is in its server's round, unless it counts rounds of its own."""
        if not self.iterating:
            self.current, self.catching_up, self._taken = round, False, None

    def resume_after(self, round: int) -> None:
        self._next = round + 1

    def note_exchange(self) -> None:
        self._exchanged = True

    def note_heard(self, peers: Collection[int]) -> None:
        """The protocol has been given these peers' values."""
        self._participants.update(peers)
        if self._is_star_client and (clients := [peer for peer in peers if peer < self._config.clients]):
            self._host.emit(events.PeersHeard(self._host.now(), self._index, clients))

    def stop_waiting(self) -> None:
        self.overdue = True

    def set_isolated(self, isolated: bool) -> None:
        if isolated != self.isolated:
            self.isolated = isolated
            self._host.emit(events.IsolationChanged(self._host.now(), self._index, isolated))

    def catch_up(self, round: int, shared: Vector | None) -> None:
        """Leave this round unfinished, and go on with `round` from a peer's weights."""
        # A node that resumes from a checkpoint may have finished that round already.
        self.catching_up, self._next, self._taken = True, max(round, self._next), shared

    def _end(self, number: int, phase: str, may_be_alone: bool) -> None:
        """A client has taken part if its training held, and it heard from a peer or needed none."""
        model = self._model
        if self._index == self._config.clients:
            participants = sorted(self._participants)
        elif (self._participants or may_be_alone) and model.diverged_in != self.current:
            participants = [self._index]
        else:
            participants = []
        self._host.emit(
            events.RoundEnded(
                self._host.now(), self._index, number, phase, participants, model.shared, model.private
            )
        )

    def _skip_missed_rounds(self) -> int:
        if self.catching_up:
            taken, self.catching_up, self._taken = self._taken, False, None
            private = None
            if taken is not None:
                self._model.assign(taken)
                private = self._model.private
            self._host.emit(
                events.RoundsSkipped(self._host.now(), self._index, self._next - 1, taken, private)
            )
        return self._next

    def _pass_deadline(self) -> None:
        self.overdue = True
        if self._host.computing and self._index < self._config.clients:
            self._missed_deadline = True
            if self._mailbox.online:
                self._host.emit(events.DeadlineMissed(self._host.now(), self._index))
        self._mailbox.check()
