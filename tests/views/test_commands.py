import csv
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from firma_net import estimate
from firma_net.cli import main
from firma_net.scenario.draft import load_scenario
from firma_net.studies import inspection

SCENARIOS = Path(__file__).parents[2] / "scenarios"
EXAMPLES = sorted({path.relative_to(SCENARIOS).parts[0] for path in SCENARIOS.glob("**/*.yaml")})
COMMAND = [sys.executable, "-m", "firma_net"]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def firma(*words, code=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False, env={"COLUMNS": "80"})
    assert result.exit_code == code, result.output
    return result


def scenario(**keys):
    Path("s.yaml").write_text(json.dumps(keys))
    return "s.yaml"


def test_with_json_stdout_holds_nothing_else():
    Path("p.py").write_text(
        "async def noisy(node, options):\n    async for _ in node.rounds(): print('hi')\n"
    )
    result = firma("estimate", scenario(rounds=2, protocols=["fedavg", "p.py:noisy"]), "--json", "--out", "o")
    assert json.loads(result.stdout) == json.loads(Path("o/summary.json").read_text())
    assert "Results are in o" in result.stderr


def test_a_server_that_is_gone_for_good_is_a_result():
    output = firma("estimate", scenario(dropouts=[{"node": "server", "at": "1 s"}])).output
    assert "the server went offline for good at 1.00 s" in output


def test_ctrl_c_restores_the_terminal_and_keeps_the_finished_rounds():
    ours, theirs = pty.openpty()
    file = scenario(rounds=100_000, protocols=["fedavg"])
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "LC_ALL": "C"}
    with subprocess.Popen(
        [*COMMAND, "estimate", file, "--out", "o"], stdout=theirs, env=environment
    ) as child:
        os.close(theirs)
        seen = b""
        try:
            while b"MB+" not in seen:
                seen += os.read(ours, 65536)
        finally:
            child.send_signal(signal.SIGINT)
        while b"Results are in" not in seen:
            seen += os.read(ours, 65536)
    os.close(ours)
    _, after = seen.split(b"\x1b[?25h\x1b[?1049l")  # the cursor shown, and the first screen back
    summary = json.loads(Path("o/summary.json").read_text())
    assert (child.returncode, summary["partial"]) == (130, True)
    assert b"partial" in after
    assert f"{summary['runs'][0]['rounds']:,} of 100,000".encode() in after
    assert seen.isascii()


def test_inspect_gives_the_order_and_spectrum_and_writes_nothing():
    file = scenario(data={"partition": "label-skew"}, protocols=["fibfl", "fibfl++"])
    found = json.loads(firma("inspect", file, "--json").stdout)
    plain, plus = (protocol["mixing"] for protocol in found["protocols"])
    assert [round(row["spectrum"]["second_modulus"], 4) for row in plain] == [0.9072, 0.9045]
    assert plus[0]["spectrum"]["far_weight"] == pytest.approx(1.3e-5, rel=0.05)
    assert plus[2]["spectrum"]["true_retention"] == pytest.approx(0.247, abs=5e-4)
    before, after = found["ring_before"], found["ring_after"]
    assert sum(after["similarities"]) == pytest.approx(after["cost"])
    assert f"2-opt saves {1 - after['cost'] / before['cost']:.1%}" in firma("inspect", file).output
    assert [path.name for path in Path().iterdir()] == [file]


@pytest.mark.parametrize("most_messages", [30_000, 0])
@pytest.mark.parametrize(
    "protocol", ["fibfl++", "fibfl-lean", "rdfl", {"name": "fedrep", "fraction": 0.5, "codec": "float16"}]
)
def test_inspects_bytes_a_round_are_those_of_a_run(protocol, most_messages, monkeypatch):
    monkeypatch.setattr(inspection, "MAX_MESSAGES", most_messages)
    monkeypatch.setattr(inspection, "FEWER_CLIENTS", 4)
    source = {"clients": 9, "rounds": 4, "protocols": [protocol]}
    *_, before, last = estimate(source).runs[0].history
    traffic = inspection.inspect_scenario(load_scenario(source)).protocols[0].traffic[-1]
    assert traffic.messages == last.messages - before.messages
    assert traffic.message_bytes == last.message_bytes - before.message_bytes


@pytest.mark.parametrize(
    ("clients", "classes"), [(1, 2), (2, 10), (10, 100), (200, 10), (200, 100), (300, 300)]
)
def test_inspect_fits_80_columns(clients, classes):
    data = {"samples_per_client": 2000, "classes": classes}
    lines = firma(
        "inspect", scenario(clients=clients, data=data, protocols=["fedavg", "fibfl"])
    ).output.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 300


def test_sites_go_by_name():
    with Path("t.csv").open("w", newline="") as file:
        rows = [[["[red]Oslo", "Zürich"][n % 2], n % 7, ["ill", "well"][n % 3 > 0]] for n in range(60)]
        csv.writer(file).writerows([["site", "age", "state"], *rows])
    data = {"source": "t.csv", "label": "state", "client_column": "site"}
    file = scenario(data=data, dropouts=[{"node": "Zürich", "at": "0 s", "duration": "2 s"}])
    assert "[red]Oslo" in firma("inspect", file).output
    assert "Zürich was offline for 2.00 s" in " ".join(firma("estimate", file).output.split())


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_is_written_with_all_that_it_needs(example):
    command = shlex.split(firma("init", example.removesuffix(".yaml")).output.splitlines()[-1])
    assert command[0] == "firma-net"
    assert Path(command[2]).is_file()
    for path in Path().glob("**/*.yaml"):
        assert load_scenario(path).protocols


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("my-study", "my-study.yaml"),
        ("my.yaml", "my.yaml"),
        ("a/b c.yml", "a/b c.yml"),
        ("Lossy-Ring", "lossy_ring.yaml"),
    ],
)
def test_init_takes_a_file_name(name, file):
    output = firma("init", name).output
    assert f"firma-net simulate {shlex.quote(file)}" in output
    assert "server_outage" in output
    assert load_scenario(file, {"name": "lossy_ring"}) == load_scenario(SCENARIOS / "lossy_ring.yaml")


def test_init_suggests_for_a_near_miss_and_never_overwrites():
    assert "did you mean 'server_outage'" in firma("init", "sever_outage", code=2).output
    Path("lossy_ring.yaml").write_text("mine")
    assert "nothing was written" in firma("init", code=2).output
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_init_brings_the_files_that_examples_name(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("folder").resolve()
    files = {
        "own.yaml": "data: {source: data/t.csv}\nprotocols: [{name: 'examples/p.py:gossip'}]\n",
        "paper/grid.yaml": "# firma-net sweep scenarios/paper/grid.yaml\ndata: {source: ../data/t.csv}\n",
        **dict.fromkeys(["data/t.csv", "data/unused.csv", "examples/p.py"], "content"),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.setattr(sys.modules["firma_net.cli.init"], "_examples_folder", lambda: folder)
    firma("init", "own")
    assert firma("init", "paper").output.endswith("firma-net sweep paper/grid.yaml\n")
    assert {str(path) for path in Path().glob("**/*.*")} == files.keys() - {"data/unused.csv"}
    assert "scenarios/" not in Path("paper/grid.yaml").read_text()
    Path("data/t.csv").write_text("edited")
    assert "data/t.csv would be overwritten" in firma("init", "own.yml", code=2).output
    assert not Path("own.yml").exists()


def test_inspect_refuses_an_absurd_size():
    file = scenario(clients=1000, protocols=["local"], data={"samples_per_client": 9, "classes": 100_000})
    assert "too many to inspect" in firma("inspect", file, code=2).output


def test_without_a_checkout_init_writes_the_examples_where_the_manual_has_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimate = ["estimate", "scenarios/ideal.yaml", "--set", "rounds=1"]
    assert "`firma-net init scenarios/ideal.yaml`" in CliRunner().invoke(main, estimate).output
    for line in (["init", "scenarios/ideal.yaml"], estimate, ["init", "scenarios/paper"]):
        assert CliRunner().invoke(main, line).exit_code == 0
    assert (tmp_path / "scenarios/paper/digits.yaml").is_file()
