"""Real asyncio on SimPy's clock: tasks, queues and timeouts work as ever, and waiting takes no host time."""

import asyncio
import contextvars
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

from simpy.core import EmptySchedule

from firma_net.errors import RunError
from firma_net.network.clock import Clock
from firma_net.runtime.node_runner import watch_task


class _Call:
    """What `call_soon` and `call_later` hand back."""

    __slots__ = ("args", "callback", "context")

    def __init__(
        self, callback: Callable[..., object], args: Any, context: contextvars.Context | None
    ) -> None:
        self.callback: Callable[..., object] | None = callback
        self.args, self.context = args, context or contextvars.copy_context()

    def cancel(self) -> None:
        self.callback = self.args = None


class _Task(asyncio.Task[Any]):
    """Hashes by creation number. By address, `wait` and `TaskGroup` would vary from run to run."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


class SimulatedLoop(asyncio.AbstractEventLoop):
    """Timers wait on SimPy's queue. Whatever an event makes ready runs before the next event."""

    def __init__(self, clock: Clock, nodes: int = 1) -> None:
        self._clock = clock
        self._max_calls_at_once = 200_000 + 100 * nodes
        self._ready: deque[_Call] = deque()
        self._numbers = itertools.count()

    def run_until(self, over: Callable[[], object]) -> bool:
        """False if nothing was left to happen before a callback made `over` true."""
        ready, step, calls_at_once = self._ready, self._clock.step, range(self._max_calls_at_once)
        asyncio._set_running_loop(self)  # asyncio's own hook for other event loops
        try:
            while True:
                for _ in calls_at_once:
                    if not ready:
                        break
                    call = ready.popleft()
                    if call.callback:
                        call.context.run(call.callback, *call.args)
                else:
                    raise RunError(
                        "a protocol loops without letting simulated time pass, "
                        "as it does with `asyncio.sleep(0)` or `asyncio.timeout(0)`"
                    )
                if over():
                    return True
                while not ready:
                    step()
        except EmptySchedule:
            return False
        finally:
            asyncio._set_running_loop(None)

    def time(self) -> float:
        return self._clock.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        call = _Call(callback, args, context)
        self._ready.append(call)
        return call

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        call = _Call(callback, args, context)
        self._clock.call_later(max(delay, 0), lambda _: self._ready.append(call))
        return call

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        return watch_task(_Task(next(self._numbers), coro, loop=self, **options))

    get_debug = staticmethod(bool)  # False, without a Python call for every new future

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only told of abandoned tasks, which a run that ends early leaves by design."""
