"""SimPy's clock, with the cheapest way to have a function called at a time."""

from collections.abc import Callable
from heapq import heappush
from operator import attrgetter
from typing import Any

import simpy
from simpy.events import NORMAL


class Timer(simpy.Event):
    """A call that waits on SimPy's queue. Its one callback is given the timer."""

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
        heappush(self._queue, (self._now + delay, NORMAL, next(self._eid), timer))  # `schedule`, less a call
        return timer
