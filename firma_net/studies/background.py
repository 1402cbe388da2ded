"""Runs work on threads of its own, so that Ctrl-C stops it between two steps and not in the middle of one.

A thread also gives the simulated event loop room where another loop is running, as in a notebook.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def start_in_order(works: Sequence[Callable[[], T]], at_once: int = 1) -> list[Future[T]]:
    """Once one has failed, those that have not begun fail with the same error."""
    futures = [Future[T]() for _ in works]
    todo, errors = deque(zip(works, futures, strict=True)), list[BaseException]()

    def run() -> None:
        while True:
            try:
                work, future = todo.popleft()
            except IndexError:
                return
            try:
                if errors:
                    raise errors[0]
                future.set_result(work())
            except BaseException as error:
                errors.append(error)
                future.set_exception(error)

    for _ in range(min(at_once, len(works))):
        # A daemon, so that a user's code that never returns cannot keep the process alive.
        threading.Thread(target=run, name="firma-net", daemon=True).start()
    return futures


def run_interruptibly(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """On Ctrl-C, call `interrupt`, which must make `work` end soon. A second Ctrl-C gives up waiting."""
    (future,) = start_in_order([work])
    with contextlib.suppress(KeyboardInterrupt):
        wait([future])
    if not future.done():
        interrupt()
    return future.result()
