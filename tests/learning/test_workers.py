import mmap
import multiprocessing.reduction
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from firma_net.errors import InputError, RunError
from firma_net.learning.trainer import Phase, Training, Weights
from firma_net.learning.workers import Workers

TWO_PHASE = Training((Phase("head", 1, "adam", 0.01), Phase("extractor", 2, "adam", 0.01)), True)
ENDLESS = Training((Phase("whole", 10**9, "sgd", 0.0),))

SCRIPT = """
import sys
import numpy as np
from firma_net.data.shards import Shards, Split
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.trainer import Phase, Training, Weights
from firma_net.learning.workers import Workers

def make(features, classes):
    import torch
    print("building")
    return torch.nn.Linear(features, classes)

split = Split(np.eye(2, dtype="f4"), np.arange(2), (np.arange(2),))
shards = Shards(("0",), ("a", "b"), (2,), split, split)
model = ModelSettings(factory=make)
with Workers(1) as workers, workers.trainer(shards, model, TrainingSettings(), 0) as run:
    first = Weights(run.first_weights(), np.float32([]))
    endless = run.train(0, first, Training((Phase("whole", 10**9, "sgd", 0.0),)), 0)
    print("training", flush=True)
    endless.result()
"""


def noisy():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(), nn.LazyLinear(3))


def first(trainer):
    return Weights(trainer.first_weights(), np.float32([]))


def three_rounds(run, clients):
    with run as trainer:
        weights = [first(trainer)] * clients
        for round in range(3):
            jobs = [trainer.train(client, weights[client - 1], TWO_PHASE, round) for client in range(clients)]
            weights = [job.result().weights for job in jobs]
        scores = trainer.evaluate(range(clients), weights[0], tuning=TWO_PHASE.phases[0]).result()
    return [each.shared.tobytes() for each in weights], scores


@pytest.mark.parametrize("model", [{}, {"kind": "cnn"}, {"factory": noisy}])
def test_results_are_the_same_in_a_thread_and_in_processes(start, processes, make_shards, model):
    shards = make_shards(sizes=(70, 1, 130, 9, 64), shape=(1, 16, 16), dtype=np.uint8)
    here = three_rounds(start(shards, batch_size=64, **model), 5)
    assert three_rounds(start(shards, processes, batch_size=64, **model), 5) == here


def test_training_needs_nothing_that_macos_lacks(start, make_shards, monkeypatch):
    expected = three_rounds(start(make_shards(), hidden=[4]), 3)
    monkeypatch.setattr(multiprocessing.reduction, "ACKNOWLEDGE", True, raising=False)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.delattr(mmap, "MADV_REMOVE", raising=False)
    with Workers(0) as workers:
        assert three_rounds(start(make_shards(), workers, hidden=[4]), 3) == expected


def test_runs_share_the_workers_without_meeting(start, processes, make_shards):
    shards = make_shards(sizes=[10] * 20, shape=(1, 5, 5))

    def run(seed):
        return three_rounds(start(shards, processes, seed, factory=noisy), 20)

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(run, (1, 2)))
    assert together == [run(1), run(2)]
    assert together[0] != together[1]


def test_leaving_a_run_abandons_its_jobs(start, processes, make_shards):
    shards = make_shards(sizes=[10] * 5)
    with start(shards, processes) as trainer:
        jobs = [trainer.train(client, first(trainer), ENDLESS, 0) for client in range(5)]
    for job in jobs:
        assert job.cancelled() or "ended" in str(job.exception())
    assert isinstance(trainer.evaluate([0], first(trainer)).exception(), RunError)
    assert three_rounds(start(shards, processes), 5) == three_rounds(start(shards), 5)


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_runs_leave_nothing_open(start, processes, make_shards):
    def run():
        three_rounds(start(make_shards(), processes, hidden=[4]), 3)
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    before = run()
    assert [run() for _ in range(8)][-1] < before + 4


@pytest.mark.parametrize("count", [0, 1])
def test_closing_fails_what_is_pending(start, make_shards, count):
    with Workers(count) as workers, start(make_shards(), workers) as trainer:
        jobs = [trainer.train(client, first(trainer), ENDLESS, 0) for client in range(3)]
        workers.close()
        assert all(isinstance(job.exception(), RunError) for job in jobs)


def test_a_worker_ignores_ctrl_c_and_its_death_is_reported(start, make_shards):
    class Fatal(nn.Linear):
        def forward(self, x):
            os.kill(os.getpid(), signal.SIGKILL if len(x) == 9 else signal.SIGINT)
            return super().forward(x)

    with Workers(1) as workers, start(make_shards(), workers, factory=Fatal) as trainer:
        assert not trainer.train(0, first(trainer), TWO_PHASE, 0).result().diverged
        for client in (1, 0):
            with pytest.raises(RunError, match="worker was killed"):
                trainer.train(client, first(trainer), TWO_PHASE, 0).result()


def test_a_plain_script_trains_and_its_workers_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=environment, **pipes) as script:
        line = script.stdout.readline()
        script.kill()
        # The worker holds the pipe too, so it ends only when the worker has.
        assert (line, *script.communicate(timeout=60)) == ("training\n", "", "building\n")
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


@pytest.mark.parametrize(("count", "device"), [(1, "gpu"), (1, "cuda:99"), (-1, "cpu"), (10**6, "cpu")])
def test_bad_arguments_start_nothing(count, device):
    with pytest.raises(InputError, match=r"no device|number of workers"):
        Workers(count, device)


def test_a_size_alone_cannot_be_trained(start, make_shards):
    with pytest.raises(InputError, match="only estimate"), start(make_shards(), parameters=5):
        pass


@pytest.mark.parametrize("device", ["AUTO", "cuda"])
def test_other_devices_agree_with_the_cpu(start, make_shards, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    with Workers(0, device) as workers:
        there, _ = three_rounds(start(make_shards(), workers, hidden=[8]), 3)
    here, _ = three_rounds(start(make_shards(), hidden=[8]), 3)
    np.testing.assert_allclose(np.frombuffer(there[0], "f4"), np.frombuffer(here[0], "f4"), atol=1e-3)
