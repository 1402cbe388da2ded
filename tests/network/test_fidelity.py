"""The model against timings from elsewhere."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "network_fidelity.py"))


def cases_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_times_agree_with_ns3(shared, benchmark):
    errors = np.abs(
        [benchmark["transfer_error"](case, 50) for case in cases_in(shared / "reference/ns3.jsonl")]
    )
    assert np.median(errors) <= 0.06
    assert np.percentile(errors, 90) <= 0.25


def test_rings_and_stars_agree_with_linux_alike(shared, benchmark):
    cases = cases_in(shared / "reference/linux_tcp.jsonl")
    ring, star, *wire = np.array([benchmark["round_errors"](case, 6) for case in cases]).T
    assert np.median(np.abs([ring, star])) <= 0.08
    assert np.percentile(np.abs([ring, star]), 90) <= 0.25
    assert abs(np.median((1 + ring) / (1 + star)) - 1) <= 0.04
    assert np.median(np.abs(wire)) <= 0.02
