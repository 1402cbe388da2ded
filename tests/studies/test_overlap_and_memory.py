"""Runs that go side by side give what they give one after another."""

import threading
from pathlib import Path

import pytest

import firma_net
from firma_net import InputError, RunError
from firma_net.results.watcher import Watcher
from firma_net.runtime import host_memory
from firma_net.runtime.federation import prepare
from firma_net.scenario.draft import load_scenario
from firma_net.studies import overlap
from firma_net.studies.comparison import compare
from firma_net.studies.progress import ComparisonProgress

SMALL = {"clients": 4, "rounds": 3, "data": {"samples": 300}, "model": {"hidden": [16]}}
LOSSY = SMALL | {"network": {"loss": "1%"}, "dropouts": [{"node": 1, "at": "0.1 s", "duration": "6 s"}]}
FAILING = """
async def failing(node, options):
    async for _ in node.rounds():
        1 / 0
"""


def files(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_two_protocols_train_at_once_and_the_folder_is_the_same(tmp_path):
    both_begun = threading.Barrier(2, timeout=60)

    class Meeting(Watcher):
        def run_began(self, recorder):
            if recorder.info.label != "local":
                both_begun.wait()

    scenario = load_scenario(LOSSY | {"protocols": ["fibfl++", "fedavg", "local"]})
    compare(scenario, training=True, out=tmp_path / "two", workers=1, watcher=Meeting())
    compare(scenario, training=True, out=tmp_path / "one", workers=0)
    assert files(tmp_path / "two") == files(tmp_path / "one")


def test_a_failure_keeps_the_run_that_was_under_way_before_it(tmp_path):
    (tmp_path / "failing.py").write_text(FAILING)
    protocols = ["fedavg", f"{tmp_path}/failing.py:failing", "rdfl"]
    with pytest.raises(RunError, match="ZeroDivisionError"):
        firma_net.simulate(SMALL | {"rounds": 30, "protocols": protocols}, out=tmp_path / "out", workers=1)
    stored = firma_net.load(tmp_path / "out")
    assert [(run.label, len(run.history)) for run in stored.runs] == [("fedavg", 30)]
    assert [failure.label for failure in stored.failures] == ["failing"]


def test_estimates_in_workers_give_the_same_folder_and_the_longest_stays_in_view(tmp_path, monkeypatch):
    monkeypatch.setattr(overlap, "LEAST_MESSAGES", 0)
    scenario = load_scenario(LOSSY | {"protocols": ["fedavg", "fibfl++", "butterfly"]})
    progress = ComparisonProgress(scenario, training=False)
    compare(scenario, training=False, out=tmp_path / "spread", workers=2, watcher=progress)
    assert [label for label, run in progress.runs.items() if run.elsewhere] == ["fedavg", "butterfly"]
    firma_net.estimate(scenario.model_dump(mode="json"), out=tmp_path / "here", workers=0)
    assert files(tmp_path / "spread") == files(tmp_path / "here")


@pytest.mark.parametrize("training", [False, True])
def test_a_sweeps_estimates_in_workers_give_the_same_runs(monkeypatch, training):
    monkeypatch.setattr(overlap, "LEAST_MESSAGES", 0)
    scenario, vary = SMALL | {"protocols": ["fedavg", "fibfl"]}, {"network.loss": [0, 0.01, 0.02]}
    spread, here = (firma_net.sweep(scenario, vary, training=training, workers=n) for n in (1, 0))
    assert spread.runs == here.runs and len(here.runs) == 6


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts the process into a job's step, below the job's limit of memory."""

    def limit(size, version=2):
        group, name = ("", "memory.max") if version == 2 else ("memory", "memory.limit_in_bytes")
        (tmp_path / group / "job/step").mkdir(parents=True, exist_ok=True)
        (tmp_path / group / "job/step" / name).write_text("max\n" if version == 2 else f"{2**63 - 4096}\n")
        (tmp_path / group / "job" / name).write_text(f"{size}\n")
        (tmp_path / "cgroup").write_text(f"5:cpu,cpuacct:/other\n0:{group}:/job/step\n")
        monkeypatch.setattr(host_memory, "OWN_CGROUPS", tmp_path / "cgroup")
        monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)

    return limit


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_that_a_container_cannot_hold_is_refused(container, version):
    container(10**9, version)
    scenario = {"clients": 40, "model": {"hidden": [1000, 930]}, "protocols": ["fedavg", "fibfl-lean"]}
    with pytest.raises(InputError, match=r"fibfl-lean with 40 clients .* about 1.20 GB .* may use 1.00 GB"):
        firma_net.simulate(scenario, workers=0)


def test_runs_overlap_only_with_memory_to_spare(container):
    federation = prepare(load_scenario({"protocols": ["fibfl-lean", "fedavg"]}), training=True)
    container(10**9)
    assert overlap.trainings_at_once(federation, workers=2) == 2
    container(10**8)
    assert overlap.trainings_at_once(federation, workers=2) == 1


def test_a_sweep_checks_memory_and_the_servers_region_at_every_point(container):
    container(8 * 10**8)
    scenario = {"clients": 40, "model": {"hidden": [1000, 930]}, "protocols": ["fibfl"]}
    with pytest.raises(InputError, match=r"needs about 88\d MB"):
        firma_net.sweep(scenario, {"protocols.fibfl.codec": ["float32", "int8"]}, workers=0)
    network = {"regions": {"eu": {}}, "nodes": {0: {"region": "eu"}}, "server": {"region": "eu"}}
    scenario = {"clients": 1, "protocols": ["fedavg"], "network": network}
    with pytest.raises(InputError, match="the server has none"):
        firma_net.sweep(scenario, {"network.server.region": ["eu", None]}, training=False)
