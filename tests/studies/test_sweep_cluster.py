import os
import signal
import socket
import sys

import pytest

import firma_net
from firma_net.errors import InputError
from firma_net.scenario.draft import Draft
from firma_net.studies import cluster
from firma_net.studies.grid import plan
from firma_net.studies.progress import SweepProgress
from firma_net.studies.sweep import run_sweep

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
OWN_PROTOCOL = """
import firma_net

class Options(firma_net.JointOptions):
    topology = "none"

async def mine(node, options: Options):
    async for _ in node.rounds():
        await node.train(options.training)
"""


def test_a_cluster_that_loses_a_worker_gives_the_same_results_and_store(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "mine.py").write_text(OWN_PROTOCOL)
    protocols = ["fedavg", "fibfl++", f"{tmp_path / 'mine.py'}:mine"]
    draft = Draft({"clients": 3, "rounds": 2, "model": {"hidden": [8]}, "protocols": protocols})
    grid = plan(draft, {"network.server.uplink": "1..100 Mbit/s:3:log"}, 2)
    nanny = {"cls": distributed.Nanny, "options": {**LOOPBACK, "nthreads": 1, "death_timeout": 60}}
    scheduler = {"cls": distributed.Scheduler, "options": {**LOOPBACK, "port": 0}}
    with distributed.SpecCluster({0: nanny, 1: nanny}, scheduler, shutdown_on_close=True) as machines:

        class Killing(SweepProgress):
            def ended(self, task, error):
                if self.done == 2:
                    os.kill(machines.workers[0].pid, signal.SIGKILL)

        address = machines.scheduler_address
        remote = run_sweep(grid, out=tmp_path / "out", cluster=address, progress=Killing())
        search = {"scenario": draft.data, "vary": {"learning_rate": [0.001, 0.01, 0.1]}, "seeds": 1}
        assert firma_net.tune(**search, cluster=address).runs == firma_net.tune(**search, workers=0).runs
    assert (len(remote.runs), remote.failures) == (18, ())
    assert remote.runs == run_sweep(grid, workers=0).runs
    run_sweep(grid, out=tmp_path / "out", workers=0, progress=(progress := SweepProgress()))
    assert progress.stored == 18


def test_nobody_answers(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            firma_net.sweep({}, seeds=2, cluster=f"tcp://127.0.0.1:{unheard.getsockname()[1]}")


def test_dask_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with socket.socket() as unheard, pytest.raises(InputError, match="needs Dask"):
        unheard.bind(("127.0.0.1", 0))
        firma_net.sweep({}, seeds=2, cluster=f"tcp://127.0.0.1:{unheard.getsockname()[1]}")
