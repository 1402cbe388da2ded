"""What a worker is told about a run, once."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from firma_net.data.shards import Shards
from firma_net.learning.settings import ModelSettings, TrainingSettings


@dataclass(frozen=True)
class Recipe:
    shards: Shards  # with no rows in x: the samples lie in shared files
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
