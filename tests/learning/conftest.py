import numpy as np
import pytest

from firma_net.data.shards import Shards, Split
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.workers import Workers


@pytest.fixture(scope="session")
def make_shards():
    """Three classes that a model can learn: each is a fixed pattern, with noise."""

    def make(sizes=(40, 25, 33), shape=(12,), dtype=np.float32):
        random = np.random.default_rng(0)
        patterns = random.uniform(2, 7, (3, *shape))

        def split(sizes):
            y = random.integers(3, size=sum(sizes))
            x = (patterns[y] + random.uniform(-2, 2, (len(y), *shape))).astype(dtype)
            return Split(x, y, tuple(np.split(random.permutation(len(y)), np.cumsum(sizes)[:-1])))

        scaling = (np.float32([0.25]), np.float32([-1])) if dtype == np.uint8 else ()
        names = tuple(map(str, range(len(sizes))))
        return Shards(names, ("a", "b", "c"), shape, split(sizes), split([20] * len(sizes)), *scaling)

    return make


@pytest.fixture(scope="package")
def thread():
    with Workers(0) as workers:
        yield workers


@pytest.fixture(scope="package")
def processes():
    with Workers(2) as workers:
        yield workers


@pytest.fixture
def start(thread):
    def start(shards, workers=thread, seed=0, batch_size=16, **model):
        return workers.trainer(shards, ModelSettings(**model), TrainingSettings(batch_size=batch_size), seed)

    return start
