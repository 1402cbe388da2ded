"""The worker's side of its connection to the pool. It answers each job, in order, with (result, error).

A run starts with ("open", run, count), followed by that many file descriptors: the WorkerConfig, the shared
memory, and the training and test samples. Then come any number of ("job", run, method, arguments), and
finally ("close", run).
"""

import gc
import mmap
import os
import pickle
import socket
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO

import torch

from firma_net.errors import InputError, RunError
from firma_net.learning.devices import ready
from firma_net.learning.learner import Learner


class _Runs:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.files: dict[int, list[IO[bytes]]] = {}
        self._learners: dict[int, Learner] = {}

    def answer(self, run: int, method: str, arguments: tuple[object, ...]) -> tuple[object, Exception | None]:
        try:
            return getattr(self._learner(run), method)(*arguments), None
        except (InputError, RunError) as error:
            return None, error
        except Exception:
            return None, RunError(f"a training worker failed:\n{traceback.format_exc()}")

    def close(self, run: int) -> None:
        self._learners.pop(run, None)
        for file in self.files.pop(run):
            file.close()

    def _learner(self, run: int) -> Learner:
        if run not in self._learners:
            config_file, memory, *samples = self.files[run]
            config = pickle.loads(mmap.mmap(config_file.fileno(), 0))
            self._learners[run] = Learner(config, config.with_samples(samples), memory, self._device)
        return self._learners[run]


def _receive_files(connection: Connection, count: int) -> list[IO[bytes]]:
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.setblocking(True)  # a default timeout would make the connection non-blocking too
        _, descriptors, _, _ = socket.recv_fds(duplicate, 1, count)
    return [os.fdopen(descriptor, "r+b") for descriptor in descriptors]


def serve(connection: Connection, device_name: str) -> None:
    with ready(device_name) as device, suppress(EOFError, ConnectionError):
        runs = _Runs(device)
        try:
            while True:
                match connection.recv():
                    case "open", run, count:
                        runs.files[run] = _receive_files(connection, count)
                    case "job", run, method, arguments:
                        connection.send(runs.answer(run, method, arguments))
                    case "close", run:
                        runs.close(run)
                        gc.collect()  # modules hold cycles
        finally:
            for run in list(runs.files):
                runs.close(run)
