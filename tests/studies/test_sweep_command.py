import io
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from rich.console import Console

import firma_net
from firma_net.scenario.draft import Draft
from firma_net.studies.grid import plan
from firma_net.studies.sweep import run_sweep
from firma_net.views.terminal.sweep_progress import SweepView
from firma_net.views.terminal.sweep_table import print_sweep

SMALL = {"clients": 3, "rounds": 2, "model": {"hidden": [8]}, "protocols": ["fedavg", "fibfl++"]}
COMMAND = [sys.executable, "-m", "firma_net", "sweep", "small.yaml", "--no-training", "--json"]
# With the file `hold` it waits at its third point, and it fails at its fifth.
PROTOCOL = """
import pathlib, time

async def mine(node, options):
    async for _ in node.rounds():
        if node.clients == 4 and pathlib.Path("hold").exists():
            pathlib.Path("holding").touch()
            while pathlib.Path("hold").exists():
                time.sleep(0.01)
        1 / (node.clients - 6)
"""


def shown(results):
    print_sweep(Console(file=(text := io.StringIO()), width=80, markup=False), results)
    return text.getvalue()


def test_the_table_marks_who_ties():
    twin = {"name": "fedavg", "label": "twin"}
    scenario = SMALL | {"protocols": ["fedavg", twin, {"name": "fedavg", "label": "slow", "epochs": 10_000}]}
    lines = shown(firma_net.sweep(scenario, seeds=1, training=False, workers=0)).splitlines()
    marks = {
        line.split()[0]: line.count("=") for line in lines if line.startswith(("fedavg", "twin", "slow"))
    }
    assert marks == {"fedavg": 2, "twin": 2, "slow": 1}  # all tie on bytes, and two on time


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_goes_on_and_reports_failures(tmp_path, stop):
    (tmp_path / "mine.py").write_text(PROTOCOL)
    (tmp_path / "small.yaml").write_text(json.dumps(SMALL | {"protocols": ["fedavg", "mine.py:mine"]}))
    (tmp_path / "hold").touch()
    command, folder = [*COMMAND, "--vary", "clients=2..6"], tmp_path / "runs" / "small-estimate-by-clients"
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
        while not (tmp_path / "holding").exists() and first.poll() is None:
            time.sleep(0.01)
        first.send_signal(stop)
        while not (folder / "summary.json").exists() and first.poll() is None:
            time.sleep(0.01)
        (tmp_path / "hold").unlink()
    if stop == signal.SIGINT:
        assert (first.returncode, len(firma_net.load(folder).runs)) == (130, 5)
    second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    summary = json.loads(second.stdout)
    assert "10 runs, of which 5 are stored" in second.stderr
    assert (second.returncode, summary["partial"], summary["failures"][0]["varied"]) == (
        1,
        True,
        {"clients": 6},
    )
    assert summary == json.loads((folder / "summary.json").read_text())
    with pytest.warns(RuntimeWarning):
        afresh = firma_net.sweep(folder / "scenario.yaml", training=False)
    assert summary["runs"] == afresh.summary()["runs"]


@pytest.mark.parametrize("vary", [{}, {"network.server.uplink": "0.1..100 Mbit/s:32:log"}])
def test_the_table_fits_and_names_what_decides(vary):
    text = shown(firma_net.sweep(SMALL | {"target_accuracy": "99%"}, vary, seeds=2, workers=0))
    assert max(map(len, text.splitlines())) <= 80 and len(text.splitlines()) < 100
    for part in ("server 100 Mbit/s", "busiest", "ahead", "±", "not reached"):
        assert part in text
    assert ("fedavg and fibfl++ break even at" in text) == bool(vary)


def test_a_large_grid_is_summed_up():
    vary = {"network.latency": "1..10 ms", "network.server.uplink": "0.1..100 Mbit/s:20:log"}
    text = shown(firma_net.sweep(SMALL, vary, training=False))
    assert "5 of 200 points" in text and "network.latency = 7 ms" in text and "One seed" in text
    assert len(text.splitlines()) < 110


def test_labels_stay_text():
    results = firma_net.sweep(SMALL, seeds=2, training=False)
    runs = tuple(replace(run, label=f"[red]\x1b{run.label}") for run in results.runs)
    assert "[red]\\x1bfedavg" in shown(replace(results, runs=runs))


def test_a_terminal_shows_a_bar_with_the_time_left(tmp_path):
    console = Console(file=(text := io.StringIO()), force_terminal=True, force_interactive=True, _environ={})
    grid = plan(Draft(SMALL), seeds=2)

    class Refreshing(SweepView):
        def ended(self, task, error):
            self._live.refresh()

    with Refreshing(console, grid, tmp_path) as progress:
        run_sweep(grid, training=False, progress=progress)
    assert "━" in text.getvalue() and "2 of 4 runs, about " in text.getvalue()
