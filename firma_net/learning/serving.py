"""The worker's side of its connection to the pool. It answers each job, in order, with (result, error).

A run starts with ("open", run, count), followed by that many file descriptors: the WorkerConfig, the shared
memory, and the training and test samples. Then come any number of ("job", run, method, arguments), and
finally ("close", run). A ("call", function) belongs to no run, and needs no torch.
"""

import gc
import mmap
import os
import pickle
import socket
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import IO, TYPE_CHECKING

from firma_net.errors import InputError, RunError

if TYPE_CHECKING:
    from firma_net.learning.learner import Learner

LARGE_MODEL = 10**7  # bytes; a smaller one is not worth a full collection, which takes long in a notebook


class _Runs(ExitStack):
    def __init__(self, device_name: str) -> None:
        super().__init__()
        self.files: dict[int, list[IO[bytes]]] = {}
        self._learners: dict[int, Learner] = {}
        if device_name:
            from firma_net.learning import devices, learner

            self._new_learner = partial(
                learner.Learner, device=self.enter_context(devices.ready(device_name))
            )
        self.callback(self._end_all)

    def work(self, run: int, method: str, arguments: tuple[object, ...]) -> object:
        if run not in self._learners:
            config_file, memory, *samples = self.files[run]
            config = pickle.loads(mmap.mmap(config_file.fileno(), 0))
            self._learners[run] = self._new_learner(config, config.with_samples(samples), memory)
        return getattr(self._learners[run], method)(*arguments)

    def end(self, run: int) -> None:
        is_large = run in self._learners and self._learners.pop(run).model_bytes > LARGE_MODEL
        for file in self.files.pop(run):
            file.close()
        if is_large:
            gc.collect()  # modules hold cycles

    def _end_all(self) -> None:
        for run in list(self.files):
            self.end(run)


def _answer(work: Callable[[], object], *expected: type[Exception]) -> tuple[object, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        if isinstance(error, (InputError, RunError, *expected)):
            return None, error
        return None, RunError(f"a worker failed:\n{traceback.format_exc()}")


def _receive_files(connection: Connection, count: int) -> list[IO[bytes]]:
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.setblocking(True)  # a default timeout would make the connection non-blocking too
        _, descriptors, _, _ = socket.recv_fds(duplicate, 1, count)
    return [os.fdopen(descriptor, "r+b") for descriptor in descriptors]


def serve(connection: Connection, device_name: str, on_ready: Callable[[], None]) -> None:
    """With no `device_name`, it takes only calls."""
    with _Runs(device_name) as runs, suppress(EOFError, ConnectionError):
        on_ready()
        while True:
            match connection.recv():
                case "open", run, count:
                    runs.files[run] = _receive_files(connection, count)
                case "job", run, method, arguments:
                    connection.send(_answer(partial(runs.work, run, method, arguments)))
                case "call", function:
                    connection.send(_answer(pickle.loads(function), OSError))
                case "close", run:
                    runs.end(run)
