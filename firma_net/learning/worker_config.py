"""The configuration that a worker receives once for each run."""

import inspect
import io
import marshal
import mmap
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import IO

import numpy as np

from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.settings import ModelSettings, TrainingSettings

_BY_VALUE = threading.Lock()  # cloudpickle has one global registry of modules


@dataclass(frozen=True)
class WorkerConfig:
    shards: Shards  # with an empty x, since the samples are in shared files
    model: ModelSettings
    training: TrainingSettings
    seed: int
    slots: int

    def with_samples(self, files: Sequence[IO[bytes]]) -> Shards:
        """The shards, with x mapped from the files of training and test samples."""
        splits = []
        for split, file in zip((self.shards.train, self.shards.test), files, strict=True):
            assert split.x is not None
            x = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), split.x.dtype)
            splits.append(replace(split, x=x.reshape(-1, *split.x.shape[1:])))
        return replace(self.shards, train=splits[0], test=splits[1])


def pickled(value: WorkerConfig | ModelSettings) -> bytes:
    """Pickles `value`. A factory that workers cannot import, as from a notebook, is pickled by value."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which tracebacks need
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    code = [value.model.factory, value.training.loss] if isinstance(value, WorkerConfig) else [value.factory]
    modules = {inspect.getmodule(each) for each in code if callable(each)}
    with _BY_VALUE, ExitStack() as undo:
        for module in (module for module in modules if module and not _importable(module)):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(file := io.BytesIO()).dump(value)
            return file.getvalue()
        except Exception as error:
            what = "model.factory" if isinstance(value, ModelSettings) else "training.loss or a Dataset"
            raise InputError(f"{what} holds something that cannot be copied: {error}") from error


def _importable(module: ModuleType) -> bool:
    places = (Path(folder, *module.__name__.split(".")) for folder in sys.path)
    return any(place.is_dir() or place.with_suffix(".py").is_file() for place in places)
