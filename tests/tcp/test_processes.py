"""`firma-net run` as users start it, and as they kill it."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tcp.federations import PATIENCE, SMALL, free_ports, paced, scores, small

import firma_net
from firma_net.errors import InputError, RunError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.watcher import Watcher
from firma_net.runtime.tcp.keys import make_keys
from firma_net.studies.live import run_here

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes through /proc")


@pytest.fixture
def start(tmp_path):
    """Start `firma-net run` on a scenario. Whatever is left of it is killed afterwards."""
    with contextlib.ExitStack() as stack:

        def start(scenario, *flags):
            if not (file := tmp_path / "s.yaml").exists():
                file.write_text(json.dumps(scenario))
            command = [sys.executable, "-m", "firma_net", "run", "s.yaml", *flags]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def finish(process, status=0):
    out, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return out, errors


def wait_for(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def node_processes(parent):
    """By node."""
    lists = Path(f"/proc/{parent.pid}/task").glob("*/children")
    pids = [int(pid) for file in lists for pid in file.read_text().split()]
    return {Path(f"/proc/{pid}/cmdline").read_text().split("\0")[4]: pid for pid in pids}


def held_ring(tmp_path, **changes):
    """A scenario that stands still in round 4 until its file `hold` is removed."""
    (hold := tmp_path / "hold").touch()
    return SMALL | {"protocols": {"name": paced("ring"), "hold": str(hold)}} | changes, hold


def test_every_protocol_gives_what_simulate_gives(start, tmp_path):
    in_step = [name for name, entry in BUILT_IN.items() if not entry.options.asynchronous]
    protocols = [*in_step, {"name": "fedrep", "codec": "int4", "fraction": 0.5}]
    # With no faults, no timeout is too short: a busy processor is not taken for one.
    scenario = SMALL | {"clients": 3, "protocols": protocols, "network": {"failure_timeout": "1 ms"}}
    process = start(scenario, "--json", "--out", "real")
    expected = firma_net.simulate(scenario, workers=0)
    out, errors = finish(process)
    results = firma_net.load(tmp_path / "real")
    assert [*map(scores, results.runs)] == [*map(scores, expected.runs)]
    assert json.loads(out) == results.summary()
    assert (results.clock, results.runs[1].server_uplink) == ("real", None)
    assert "Link figures are the real network's" in " ".join(errors.split())
    rows = (tmp_path / "real" / "messages.csv").read_text().splitlines()[1:]
    assert [row.endswith("True") for row in rows] == [True] * sum(run.messages for run in expected.runs)


@on_linux
def test_a_killed_process_is_on_record_and_ctrl_c_leaves_none(start, tmp_path):
    scenario, hold = held_ring(tmp_path, clients=3, rounds=6, network={"failure_timeout": "0.5 s"})
    scenario["protocols"] = [scenario["protocols"], {"name": paced("star"), "hold": f"{hold}2"}]
    Path(f"{hold}2").touch()
    process = start(scenario, "--out", "real")
    wait_for(Path(f"{hold}-1").exists, process)
    nodes = node_processes(process)
    os.kill(nodes["1"], signal.SIGKILL)
    hold.unlink()
    wait_for(Path(f"{hold}2-3").exists, process)
    process.send_signal(signal.SIGINT)
    assert "node 1's process was killed by signal 9" in finish(process, 130)[1]
    assert not [pid for pid in nodes.values() if Path(f"/proc/{pid}").exists()]
    ring, star = firma_net.load(tmp_path / "real").runs
    assert (ring.stopped, [client.rounds_trained for client in ring.clients]) == (None, [6, 3, 6])
    assert [(outage.what, outage.end) for outage in ring.outages] == [("1", None)]
    assert star.stopped == "interrupted"


def test_a_site_that_is_killed_rejoins_with_its_head_and_optimiser(start, tmp_path):
    scenario, hold = held_ring(tmp_path, clients=3, rounds=7, network={"failure_timeout": "100 s"})
    make_keys(tmp_path, ["0", "1", "2"])
    nodes = {node: f"127.0.0.1:{port}" for node, port in enumerate(free_ports(3))}
    (tmp_path / "peers.yaml").write_text(json.dumps({"nodes": nodes}))

    def site(node):
        return start(scenario, "--node", node, "--peers", "peers.yaml", "--json")

    def saved_round():
        with np.load(state) as file:
            return json.loads(file["figures"].tobytes())["round"]

    sites, state = [site(node) for node in "012"], tmp_path / "runs" / "s-node-1.checkpoint" / "state.npz"
    wait_for(lambda: state.exists() and saved_round() == 3, sites[1])
    wait_for(lambda: all(Path(f"{hold}-{node}").exists() for node in "02"), sites[0])
    sites[1].kill()
    sites[1].wait()
    assert stat.S_IMODE(state.stat().st_mode) == 0o600
    sites[1] = site("1")
    hold.unlink()
    outputs = [finish(process) for process in sites]
    assert "resuming ring after round 3" in outputs[1][1]

    # The others waited, so only a head and an optimiser that were restored exactly can give these figures.
    [whole] = firma_net.simulate(scenario, workers=0).runs
    runs = [firma_net.load(next(tmp_path.glob(f"runs/s-node-{node}-*"))).runs[0] for node in "012"]
    means = [sum(run.history[round].accuracy for run in runs) / 3 for round in range(7)]
    assert means == pytest.approx([round.accuracy for round in whole.history], abs=1e-12)
    assert [run.nodes[0].rounds_trained for run in runs] == [7, 7, 7]
    assert [(outage.what, outage.end is not None) for outage in runs[1].outages] == [("1", True)]


def test_more_processes_than_the_machine_holds_are_refused_at_once():
    with pytest.raises(InputError, match="for each of 200 clients"):
        run_here(small(clients=200))


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_training_does_not_hang_where_passed_files_are_acknowledged(command, tmp_path):
    """As they are on macOS, and everywhere from Python 3.14 on."""
    (tmp_path / "sitecustomize.py").write_text(
        "import multiprocessing.reduction as r\nr.ACKNOWLEDGE = True\n"
    )
    (tmp_path / "s.yaml").write_text(json.dumps(SMALL | {"clients": 2, "rounds": 1, "protocols": "rdfl"}))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "firma_net", command, "s.yaml", "--json", "--workers", "1"],
        cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, timeout=PATIENCE,
    )  # fmt: skip
    assert json.loads(done.stdout)["runs"][0]["accuracy"] > 0


def test_a_local_run_with_no_path_left_ends_and_leaves_no_key_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    cuts, network = [{"between": [0, 1], "at": "0.15 s"}], {"failure_timeout": "0.3 s"}
    scenario = small(clients=2, rounds=50, protocols=paced("ring"), cuts=cuts, network=network)

    class Looking(Watcher):
        def run_began(self, recorder):
            assert not list(scratch.rglob("*.pem"))

    assert "cut off for good" in run_here(scenario, watcher=Looking()).runs[0].stopped


def test_a_deadlock_on_sockets_is_an_error():
    with pytest.raises(RunError, match="deadlocked"):
        run_here(small(clients=2, protocols=paced("deadlocked")))
