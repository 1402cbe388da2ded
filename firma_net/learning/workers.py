"""Trains on all cores, in single-threaded processes that share the samples and the clients' state."""

import itertools
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.memory import RunMemory, anonymous_file
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.worker_config import WorkerConfig, pickled
from firma_net.learning.worker_pool import JOBS_AHEAD, Job, WorkerPool

MAX_WORKERS = 256
MAX_DEFAULT_WORKERS = 8  # each costs some 200 MB


def worker_count(wanted: int | None) -> int:
    if wanted is None:
        from joblib import cpu_count  # unlike os.cpu_count, it respects affinity and CPU quotas

        return min(cpu_count(), MAX_DEFAULT_WORKERS)
    if not 0 <= wanted <= MAX_WORKERS:
        raise InputError(f"the number of workers must be from 0 to {MAX_WORKERS}, not {wanted}")
    return wanted


class Workers:
    """Starts `count` processes without waiting for them. The default is one a core; 0 means one thread.

    They serve any number of runs, from any thread, and results do not depend on their number. With no
    `device` they do not load torch, and take only calls.
    """

    def __init__(self, count: int | None = None, device: str | None = "cpu") -> None:
        device = "" if device is None else _checked(device)
        self.count = worker_count(count)
        self._pool = WorkerPool(self.count, device)
        self.call = self._pool.call
        self._runs = itertools.count()
        self._memories: set[RunMemory] = set()
        self._sample_files: dict[int, IO[bytes]] = {}
        self._sharing = threading.Lock()

    @property
    def failed(self) -> bool:
        """Whether a worker has died, or they were stopped."""
        return self._pool.failure is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the workers. Jobs under way fail with a RunError."""
        for memory in list(self._memories):
            memory.abandon()  # a thread cannot be killed
        self._pool.close()
        while self._sample_files:
            self._sample_files.popitem()[1].close()

    @contextmanager
    def trainer(
        self, shards: Shards, model: ModelSettings, training: TrainingSettings, seed: int
    ) -> Iterator[TorchTrainer]:
        """One run's trainer. Entering waits until a worker has built the model."""
        if model.parameters:
            raise InputError("model.parameters gives a size but no model to train; only estimate can use it")
        train, test = shards.train.x, shards.test.x
        assert train is not None and test is not None
        bare = replace(
            shards, train=replace(shards.train, x=train[:0]), test=replace(shards.test, x=test[:0])
        )
        config = WorkerConfig(
            shards=bare, model=model, training=training, seed=seed, slots=self._pool.size * JOBS_AHEAD
        )
        run = next(self._runs)
        with anonymous_file(pickled(config)) as config_file, anonymous_file() as memory_file:
            self._pool.open_run(run, [config_file, memory_file, self._shared(train), self._shared(test)])
            memory = None
            try:
                layout, first_weights = self._pool.submit(Job(run, "describe")).result()
                self._memories.add(memory := RunMemory(memory_file, layout, len(shards.names), config.slots))
                yield TorchTrainer(self._pool, run, memory, shards, first_weights)
            finally:
                self._pool.close_run(run)
                if memory:
                    self._memories.remove(memory)
                    memory.abandon()

    def _shared(self, x: NDArray[Any]) -> IO[bytes]:
        """A file with the content of `x`, written once and kept for as long as `x` lives."""
        with self._sharing:
            if id(x) not in self._sample_files:
                self._sample_files[id(x)] = anonymous_file(np.ascontiguousarray(x).data)
                weakref.finalize(x, _drop, self._sample_files, id(x))
            return self._sample_files[id(x)]


def _drop(files: dict[int, IO[bytes]], key: int) -> None:
    if file := files.pop(key, None):
        file.close()


def _checked(device: str) -> str:
    name = device.strip().lower()
    if not re.fullmatch(r"cpu|auto|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"there is no device '{device}'; valid: cpu, auto, cuda, cuda:N")
    if name.startswith("cuda"):
        from firma_net.learning.devices import find

        find(name)
    return name
