"""The docs' examples run, and their reference is the code's."""

import io
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from rich.console import Console
from ruamel.yaml import YAML

import firma_net
from firma_net.scenario.draft import load_scenario
from firma_net.scenario.schema import json_schema
from firma_net.units import format_bytes, format_seconds
from firma_net.views.terminal.comparison import print_comparison

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCENARIOS = sorted((ROOT / "scenarios").rglob("*.yaml"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def command(line, folder):
    arguments = [sys.executable, "-m", "firma_net", *shlex.split(line, comments=True)[1:], "--json"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["runs"]


def test_the_protocol_in_the_docs_runs_as_it_is_printed(tmp_path):
    code, scenario, commands = (blocks("docs/extending.md", kind)[0] for kind in ("python", "yaml", "sh"))
    assert len(code.splitlines()) < 40
    assert code.partition("\n")[2] == (ROOT / "scenarios/examples/dpsgd.py").read_text()
    (tmp_path / "dpsgd.py").write_text(code)
    (tmp_path / "dpsgd.yaml").write_text(scenario)
    (_, estimated), (_, trained) = (command(line, tmp_path) for line in commands.splitlines())
    assert trained["accuracy"] > 0.9 and trained["messages"] == 10 * 2 * 4
    assert [estimated[key] for key in ("simulated_seconds", "wire_bytes")] == [
        trained["simulated_seconds"],
        trained["wire_bytes"],
    ]


def test_the_asynchronous_star_in_the_docs_runs_simulated_and_on_sockets(tmp_path):
    code, scenario, commands = (blocks("docs/extending.md", kind)[1] for kind in ("python", "yaml", "sh"))
    assert code.partition("\n")[2] == (ROOT / "scenarios/examples/fedasync.py").read_text()
    (tmp_path / "fedasync.py").write_text(code)
    (tmp_path / "fedasync.yaml").write_text(scenario)
    for line in commands.splitlines():
        in_rounds, by_clock = command(line, tmp_path)
        assert not in_rounds["partial"] and not by_clock["partial"]
        assert in_rounds["simulated_seconds"] == 3 == pytest.approx(by_clock["simulated_seconds"], abs=0.5)
        assert (by_clock["by_clock"], by_clock["rounds"], by_clock["clients_scored"]) == (True, 20, 4)
        assert by_clock["accuracy"] > 0.7 and by_clock["recorded"]["staleness"]["mean"] > 0


def test_the_commands_of_the_scenario_page_run(tmp_path):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    for line in blocks("docs/scenario.md", "sh")[0].splitlines():
        assert {run["rounds"] for run in command(line, tmp_path)} == {20}


@pytest.mark.parametrize("page", ["docs/results.md", "docs/network.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks(page, "python")
    exec(code, {})


def test_the_scenario_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]()
    assert page == (ROOT / "docs/scenario.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_schema_takes_each_shipped_scenario_and_its_dump(path):
    for text in (path.read_text(), load_scenario(path).to_yaml()):
        jsonschema.validate(YAML(typ="safe").load(text), json_schema())


@pytest.mark.parametrize(
    "wrong",
    [{"client": 3}, {"network": {"upink": "1 Mbps"}}, {"protocols": [{"name": "fedavg", "passes": 2}]}],
)
def test_the_schema_flags_unknown_keys(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, json_schema())


def test_the_first_example_fits_a_small_window():
    results = firma_net.simulate(ROOT / "scenarios/lossy_ring.yaml")
    console = Console(file=io.StringIO(), width=80, height=24)
    print_comparison(console, replace(results, folder=Path("runs/lossy_ring-20270101-120000")))
    assert len(console.file.getvalue().splitlines()) < 24


def test_the_readme_quotes_the_first_examples_times_and_bytes():
    """They depend on neither the tuned rates nor the processor, as accuracies do."""
    readme, same_rows = (ROOT / "README.md").read_text(), {"data.test_seed": 0}
    results = firma_net.sweep(
        ROOT / "scenarios/lossy_ring.yaml", seeds=3, overrides=same_rows, training=False
    )
    for _, means in (
        results.to_pandas().groupby("label")[["simulated_seconds", "message_bytes"]].mean().iterrows()
    ):
        assert (
            format_seconds(means.simulated_seconds) in readme and format_bytes(means.message_bytes) in readme
        )


def test_the_tutorial_runs(tmp_path):
    (tmp_path / "study.yaml").write_text(*blocks("docs/tutorial.md", "yaml"))
    outputs = {}
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        arguments = [sys.executable, "-m", "firma_net", *shlex.split(line)[1:]]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        outputs[arguments[3]] = done.stdout
    assert "(AUC: " in outputs["tune"] and "riverside" in (tmp_path / "tuned/report.html").read_text()
    header, *rows = outputs["predict"].splitlines()
    assert (header, len(rows)) == ("row,prediction,probability_other,probability_high", 600)
