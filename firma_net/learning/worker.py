"""A worker's entry point, as a thread or as a process. torch is imported only once the worker runs."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from firma_net.learning.serving import serve


def work(socket: int, device: str, on_ready: Callable[[], None] = lambda: None) -> None:
    with Connection(socket) as connection:
        serve(connection, device, on_ready)


def _freeze_objects() -> None:
    gc.freeze()
    gc.enable()


def _exit_with_parent(parent: int) -> None:
    """Polls for the parent's death, since a busy worker does not read its socket and would miss it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    gc.disable()  # importing torch leaves no garbage, and its objects need never be scanned
    work(int(sys.argv[2]), sys.argv[3], _freeze_objects)
