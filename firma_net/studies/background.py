"""Runs work on a thread of its own, so that Ctrl-C stops it between two steps and not in the middle of one.

A thread also gives the simulated event loop room where another loop is running, as in a notebook.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def run_interruptibly(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """On Ctrl-C, call `interrupt`, which must make `work` end soon. A second Ctrl-C gives up waiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # A daemon, so that a user's code that never returns cannot keep the process alive.
    threading.Thread(target=run, name="firma-net", daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        wait([future])
    if not future.done():
        interrupt()
    return future.result()
