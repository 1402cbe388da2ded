"""How far each protocol has come.

The thread that runs the protocols only hands over references, and never waits. A view's thread reads the
recorder while it changes, so it takes each list once and never iterates over one that can grow.
"""

import string
import time
from collections.abc import Sequence
from dataclasses import dataclass

from firma_net.results.recorder import Recorder, Watcher
from firma_net.results.records import Round, Run
from firma_net.scenario.model import Scenario
from firma_net.views.palette import colours
from firma_net.views.text import plain

EXACT_ROUNDS = 200  # past so many, a curve is thinned, and is read again only once it has grown by a fiftieth


@dataclass
class Track:
    """One protocol: queued, then with a recorder, then with a run as well."""

    label: str
    colour: str
    letter: str
    recorder: Recorder | None = None
    run: Run | None = None
    began: float = 0.0  # on the host's clock
    ended: float = 0.0
    _first_seen: tuple[float, int] | None = None
    _curve: Sequence[Round] = ()

    def curve(self) -> Sequence[Round]:
        """A few hundred rounds at most, dense at the start as a logarithmic axis needs them."""
        known = self._curve[-1].round if self._curve else 0
        if run := self.run:
            if len(run.history) > known:
                self._curve = _thinned(run.history)
        elif self.recorder and len(self.recorder.tracker.scored) > known * (
            1 if known < EXACT_ROUNDS else 1.02
        ):
            self._curve = _thinned(self.recorder.history())
        return self._curve

    def seconds_left(self, done: int, planned: int) -> float | None:
        """On the host's clock, at the pace since a round was first seen: the first one pays for start-up."""
        now = time.monotonic()
        if done and not self._first_seen:
            self._first_seen = now, done
        if not self._first_seen:
            return None
        since, before = self._first_seen if done > self._first_seen[1] else (self.began, 0)
        return (now - since) / (done - before) * (planned - done)


def _thinned(history: Sequence[Round]) -> Sequence[Round]:
    if len(history) <= EXACT_ROUNDS:
        return history
    numbers = {round(len(history) ** (step / EXACT_ROUNDS)) for step in range(EXACT_ROUNDS + 1)}
    return [history[number - 1] for number in sorted(numbers)]


class Progress(Watcher):
    def __init__(self, title: str, scenario: Scenario, *, training: bool) -> None:
        self.title, self.scenario, self.training = plain(title), scenario, training
        entries = [(options.label, options.name) for options in scenario.protocols]
        self._by_label = {
            label: Track(plain(label), colour, string.ascii_uppercase[place % 26])
            for place, (label, colour) in enumerate(colours(entries).items())
        }
        self.tracks = list(self._by_label.values())
        self.current: Track | None = None

    def run_began(self, recorder: Recorder) -> None:
        track = self._by_label[recorder.info.label]
        track.began, track.recorder = time.monotonic(), recorder
        self.current = track

    def run_ended(self, run: Run) -> None:
        track = self._by_label[run.label]
        track.ended, track.run = time.monotonic(), run
