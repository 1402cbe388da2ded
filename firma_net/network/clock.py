"""SimPy's clock, with the cheapest way to have a function called at a time."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import simpy


class Timer(simpy.Event):
    """A call that waits on SimPy's queue. Its one callback is given the timer."""

    _ok, _value = True, None

    def __init__(self, callback: Callable[[Any], None]) -> None:
        self.callbacks = [callback]

    def cancel(self) -> None:
        self.callbacks = []


class Clock(simpy.Environment):
    now: float = property(attrgetter("_now"))  # type: ignore[assignment]  # read without a Python call

    def call_later(self, delay: float, callback: Callable[[Timer], None]) -> Timer:
        """Calls due at the same time are made in the order in which they were asked for."""
        timer = Timer(callback)
        self.schedule(timer, delay=delay)
        return timer
