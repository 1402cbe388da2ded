"""A worker's side of its connection. It answers each job, in order, with (result, error).

It is told ("open", run), followed by that run's files; ("job", run, method, arguments); and ("close", run).
"""

import gc
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import IO

from firma_net.errors import InputError, RunError

FILES = 4  # a run's recipe, its memory, and its training and test samples


def serve(connection: Connection, device_name: str) -> None:
    import torch

    from firma_net.learning.devices import ready
    from firma_net.learning.learner import Learner

    files: dict[int, list[IO[bytes]]] = {}
    learners: dict[int, Learner] = {}

    def learner(run: int, device: torch.device) -> Learner:
        if run not in learners:
            recipe_file, memory, *samples = files[run]
            recipe = pickle.loads(mmap.mmap(recipe_file.fileno(), 0))
            learners[run] = Learner(recipe, recipe.with_samples(samples), memory, device)
        return learners[run]

    def close(run: int) -> None:
        learners.pop(run, None)
        for file in files.pop(run):
            file.close()

    with connection, ready(device_name) as device, suppress(EOFError, ConnectionError):
        while True:
            match connection.recv():
                case "open", run:
                    files[run] = [os.fdopen(recv_handle(connection), "r+b") for _ in range(FILES)]
                case "close", run:
                    close(run)
                case "job", run, method, arguments:
                    try:
                        answer = getattr(learner(run, device), method)(*arguments), None
                    except (InputError, RunError) as error:
                        answer = None, type(error)(str(error))
                    except Exception:
                        answer = None, RunError(f"a training worker failed:\n{traceback.format_exc()}")
                    connection.send(answer)
    for run in list(files):
        close(run)


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow, args=[int(sys.argv[1])], daemon=True).start()
    # Collecting during torch's import finds nothing, and neither would later passes over its objects.
    gc.disable()
    import torch  # noqa: F401

    gc.freeze()
    gc.enable()
    serve(Connection(int(sys.argv[2])), sys.argv[3])
