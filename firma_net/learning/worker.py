"""Where a worker starts, as a thread or as a process. Only then is torch imported."""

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
    """A busy worker does not read its socket, so it would not notice that its parent was killed."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    gc.disable()  # there is nothing to collect in torch's import, or later among its objects
    work(int(sys.argv[2]), sys.argv[3], own_process=True)
