"""The report's files, from real runs and sweeps."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

import firma_net
from firma_net import InputError, Results
from firma_net.cli import main
from firma_net.results.logs import COMPUTE_COLUMNS, MESSAGE_COLUMNS

LABEL = "_$\\frac{$ <script>alert(1)</script> 联邦"
SCENARIO = {
    "clients": 4,
    "rounds": 2,
    "model": {"parameters": 50_000},
    "data": {"samples_per_client": 100},
    "protocols": [{"name": "fedavg", "label": LABEL}, "fibfl", "local"],
    "dropouts": [{"node": 1, "at": "50 ms", "duration": "100 ms"}],
}


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.tags, self.sources, self.links, self._parts = set(), [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name == "src"]
        self.links += [value for name, value in attrs if name == "href" and tag == "a"]

    def handle_data(self, data):
        self._parts.append(data)


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = firma_net.estimate(SCENARIO, out=tmp_path_factory.mktemp("report") / "run").folder
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert firma_net.report(str(folder)) == folder / "report.html"
    return folder


@pytest.fixture
def copy(reported, tmp_path):
    return shutil.copytree(reported, tmp_path / "run")


def test_the_page_needs_nothing_else_and_its_links_lead_to_files(reported):
    page = Page(reported / "report.html")
    assert len(page.sources) == 4
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    figures = {f"figures/{path.name}" for path in (reported / "figures").iterdir()}
    assert set(page.links) == figures | {"trace.json"}
    assert {Path(name).stem for name in figures} == {"frontier", "time", "node-bytes", "timeline"}


def test_the_answer_comes_first_and_labels_stay_text(reported):
    page = Page(reported / "report.html")
    assert "script" not in page.tags
    places = [page.text.index(words) for words in ("tie on bytes", "Busiest node", "Timeline", "rounds: 2")]
    assert places == sorted(places)
    assert LABEL in page.text
    assert "server 100 Mbit/s each way" in page.text


def test_pdfs_embed_truetype_fonts(reported):
    pdf = (reported / "figures/time.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_a_second_report_is_the_same_and_spares_other_files(copy):
    (copy / "figures/mine.pdf").write_text("kept")
    (copy / "staging").mkdir()
    (copy / "staging/notes.txt").write_text("kept")
    before = contents(copy)
    result = CliRunner().invoke(main, ["report", str(copy)])
    assert (result.exit_code, result.stdout) == (0, f"{copy / 'report.html'}\n")
    assert contents(copy) == before


def test_a_real_run_that_finished_no_round(copy):
    runs = Results.load(copy).runs[:1]
    cut = {
        "history": (),
        "outages": (),
        "stopped": "interrupted",
        "server_uplink": None,
        "server_downlink": None,
    }
    Results(tuple(replace(run, **cut) for run in runs), interrupted=True, clock="real").write(copy)
    text = Page(firma_net.report(copy)).text
    for words in ("results are partial", "stopped after 0 of 2 rounds", "Real time", "real network"):
        assert words in text
    assert "Simulated" not in text
    assert not list(copy.glob("figures/frontier.*"))  # the last report's


def test_a_sweep_states_its_break_even_and_its_failures(tmp_path):
    changes = {"protocols": ["fedavg", "fibfl"], "dropouts": []}
    vary = {"network.server.uplink": ["1 Mbit/s", "1 Gbit/s"]}
    network = {"network": {"uplink": "2 Mbit/s"}}
    results = firma_net.sweep(SCENARIO | changes | network, vary, seeds=2, training=False, out=tmp_path / "s")
    summary = results.folder / "summary.json"
    failure = {"label": "fibfl", "seed": 0, "varied": {"clients": 9}, "error": "Traceback\nValueError: <b>"}
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"failures": [failure]}))
    text = Page(firma_net.report(results.folder)).text
    assert "On simulated time, fibfl wins at 1 of 2 points and fedavg at 1." in text
    assert results.break_evens()[0].sentence() in text
    assert "fibfl at clients=9: ValueError: <b>" in text
    assert "no log of messages" in text
    assert (results.folder / "figures/sweep-busiest-node-bytes.pdf").is_file()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda folder: (folder / "summary.json").unlink(), "is not a run folder"),
        (lambda folder: Results(()).write(folder), "no finished run"),
        (lambda folder: (folder / "messages.csv").write_text(MESSAGE_COLUMNS), "lacks messages"),
        (
            lambda folder: (folder / "compute.csv").write_text(f"{COMPUTE_COLUMNS}0,x,1,0,0,inf"),
            "not a finite",
        ),
        (lambda folder: (folder / "messages.csv").write_text("run\n0\n"), "messages.csv is not as"),
        (
            lambda folder: (shutil.rmtree(folder / "figures"), (folder / "figures").touch()),
            "figures is a file",
        ),
    ],
)
def test_a_bad_folder_is_refused_and_left_alone(copy, spoil, cause):
    spoil(copy)
    before = contents(copy)
    with pytest.raises(InputError, match=re.escape(cause)):
        firma_net.report(copy)
    assert contents(copy) == before


@pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() == 0, reason="permissions do not bind this user"
)
def test_a_read_only_folder_is_refused(copy):
    copy.chmod(0o555)
    with pytest.raises(InputError, match="cannot write to"):
        firma_net.report(copy)


def test_matplotlib_is_not_loaded_until_there_is_something_to_draw():
    code = "import sys, firma_net.cli; firma_net.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
