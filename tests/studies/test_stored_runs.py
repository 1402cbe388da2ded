"""Finished runs outlive whatever ends a command, and the same command goes on from them."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import firma_net
from firma_net.errors import InputError, RunError
from firma_net.results.logs import Logs
from firma_net.studies import comparison

THIRD = """
import asyncio, pathlib, time

async def third(node, options):
    trouble = pathlib.Path(__file__).with_name("trouble")
    if trouble.exists():
        trouble.with_name("begun").touch()
        exec(trouble.read_text())
    async for _ in node.rounds():
        await asyncio.sleep(1)
"""
SCENARIO = {"clients": 3, "rounds": 2, "protocols": ["fedavg", "rdfl", "third.py:third", "fibfl"]}
COMMAND = [sys.executable, "-m", "firma_net", "estimate", "s.yaml", "--out", "out"]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("third.py").write_text(THIRD)
    Path("s.yaml").write_text(json.dumps(SCENARIO))


@pytest.fixture
def begun(monkeypatch):
    """The labels of the runs that this process starts."""
    labels, run_protocol = [], comparison.run_protocol

    def noting(federation, options, *arguments, **keywords):
        labels.append(options.label)
        return run_protocol(federation, options, *arguments, **keywords)

    monkeypatch.setattr(comparison, "run_protocol", noting)
    return labels


def check_that_it_goes_on(begun):
    assert [run.label for run in firma_net.load("out").runs][:2] == ["fedavg", "rdfl"]
    Path("trouble").unlink(missing_ok=True)
    begun.clear()
    firma_net.estimate("s.yaml", out="out")
    assert begun == ["third", "fibfl"]
    firma_net.estimate("s.yaml", out="whole")
    assert {file.name: file.read_bytes() for file in Path("out").iterdir()} == {
        file.name: file.read_bytes() for file in Path("whole").iterdir()
    }
    assert not list(Path().glob(".*"))


def test_after_a_failure(begun):
    Path("trouble").write_text("1 / 0")
    with pytest.raises(RunError, match=r"(?s)ZeroDivisionError.*--out out goes on"):
        firma_net.estimate("s.yaml", out="out")
    assert [failure["label"] for failure in firma_net.load("out").summary()["failures"]] == ["third"]
    check_that_it_goes_on(begun)


def test_after_a_full_disk(begun, monkeypatch):
    def begin_run(self, label, begin_run=Logs.begin_run):
        if label == "third":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return begin_run(self, label)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(Logs, "begin_run", begin_run)
        firma_net.estimate("s.yaml", out="out")
    check_that_it_goes_on(begun)


@pytest.mark.parametrize(
    ("signals", "trouble"),
    [
        ([signal.SIGKILL], "time.sleep(60)"),
        ([signal.SIGHUP], "time.sleep(0.3)"),
        ([signal.SIGINT, signal.SIGINT], "time.sleep(60)"),
    ],
    ids=["kill -9", "SIGHUP", "Ctrl-C twice"],
)
def test_after_a_signal(begun, signals, trouble):
    Path("trouble").write_text(trouble)

    def default_signals():  # as in a terminal, even if the tests run under nohup
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True, preexec_fn=default_signals) as child:
        while not Path("begun").exists():
            assert child.poll() is None
            time.sleep(0.01)
        for number in signals:
            child.send_signal(number)
            time.sleep(0.3)
        assert "Traceback" not in child.communicate(timeout=30)[1]
    assert child.returncode in (130, -signal.SIGKILL)
    check_that_it_goes_on(begun)


def test_unfinished_results_are_never_overwritten():
    Path("trouble").write_text("1 / 0")
    with pytest.raises(RunError):
        firma_net.estimate("s.yaml", out="out")
    with pytest.raises(InputError, match="unfinished results of another scenario"):
        firma_net.estimate("s.yaml", {"seed": 1}, out="out")
    firma_net.estimate("s.yaml", {"protocols": ["fedavg", "local"]}, out="out")
    assert [run.label for run in firma_net.load("out/earlier/1").runs] == ["fedavg", "rdfl"]


def test_with_nothing_finished_nothing_is_left():
    Path("trouble").write_text("1 / 0")
    with pytest.raises(RunError):
        firma_net.estimate("s.yaml", {"protocols": "third.py:third"}, out="deep/out")
    assert not Path("deep").exists()
