"""Runs work on a thread of its own, so that Ctrl-C stops it between two steps and not in the middle of one.

A thread also gives the simulated event loop room where another loop is running, as in a notebook.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def run_interruptibly(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """On Ctrl-C, call `interrupt`, which must make `work` end soon. A second Ctrl-C gives up waiting."""
    executor = ThreadPoolExecutor(1, "firma-net")
    future = executor.submit(work)
    executor.shutdown(wait=False)
    with contextlib.suppress(KeyboardInterrupt):
        wait([future])
    if not future.done():
        interrupt()
    return future.result()
