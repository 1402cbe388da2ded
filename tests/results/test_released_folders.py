"""Folders that a release wrote open whole. Each under format_1/ is named after its command."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import firma_net
from firma_net.scenario.draft import load_scenario

FOLDERS = sorted((Path(__file__).parent / "format_1").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_stored_figure_is_read(folder):
    results, stored = firma_net.load(folder), json.loads((folder / "summary.json").read_text())
    for run, entry in zip(results.summary()["runs"], stored["runs"], strict=True):
        assert {key: run[key] for key in entry} == entry
        assert run["trained"] == (entry["accuracy"] is not None)
    for table in ("rounds", "clients"):
        with (folder / f"{table}.csv").open() as file:
            rows = list(csv.DictReader(file))
        frame = results.to_pandas(table)
        assert [float(row["accuracy"] or -1) for row in rows] == frame.accuracy.fillna(-1).tolist()
    assert load_scenario(folder / "scenario.yaml").protocols


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_it_gives_a_report(folder, tmp_path):
    page = firma_net.report(shutil.copytree(folder, tmp_path / "copy")).read_text()
    assert "fedavg" in page and "<img" in page
