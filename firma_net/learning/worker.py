"""A worker's entry point, as a thread or as a process. torch is imported only once the worker runs."""

import gc
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection


def work(socket: int, device: str, own_process: bool = False) -> None:
    with Connection(socket) as connection:
        from firma_net.learning.serving import serve

        if own_process:
            gc.freeze()
            gc.enable()
        serve(connection, device)


def _exit_with_parent(parent: int) -> None:
    """Polls for the parent's death, since a busy worker does not read its socket and would miss it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    gc.disable()  # importing torch leaves no garbage, and `work` then freezes its objects
    work(int(sys.argv[2]), sys.argv[3], own_process=True)
