"""SimPy's environment, with a cheap way to schedule a callback."""

from collections.abc import Callable
from heapq import heappush
from operator import attrgetter
from typing import Any

import simpy
from simpy.events import NORMAL


class Timer(simpy.Event):
    """A scheduled call on SimPy's queue. Its one callback receives the timer."""

    _ok, _value = True, None

    __init__ = object.__init__  # `call_later` sets all that it needs

    def cancel(self) -> None:
        self.callbacks = []


class Clock(simpy.Environment):
    now: float = property(attrgetter("_now"))  # type: ignore[assignment]  # read without a Python call

    def call_later(self, delay: float, callback: Callable[[Any], None]) -> Timer:
        """Calls due at the same time are made in the order in which they were asked for."""
        timer: Timer = Timer()
        timer.callbacks = [callback]
        heappush(self._queue, (self._now + delay, NORMAL, next(self._eid), timer))  # inlines `schedule`
        return timer

    def call_at(self, time: float, callback: Callable[[Any], None], timer: Timer | None = None) -> Timer:
        """`time` must not be past. A `timer` that is not pending can be used again, and may carry data."""
        timer = timer or Timer()
        timer.callbacks = [callback]
        heappush(self._queue, (time, NORMAL, next(self._eid), timer))
        return timer
