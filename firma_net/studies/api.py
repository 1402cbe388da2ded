"""`simulate`, `estimate` and `load`, as Python calls them."""

import json
from pathlib import Path

from firma_net.results.folder import Results
from firma_net.scenario.draft import Overrides, Source, load_scenario
from firma_net.studies.comparison import compare
from firma_net.studies.findings import Failure, StudyResults, whole


def simulate(
    scenario: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
    save_models: bool = False,
) -> StudyResults:
    """Train each protocol of `scenario`, a YAML file or a mapping, on its simulated network.

    `overrides` changes dotted keys, as in `{"network.loss": "2%"}`. Nothing is written unless `out` names a
    folder. Each run is stored there as it ends, and the same call goes on after a failure or Ctrl-C.
    """
    checked, folder = load_scenario(scenario, overrides), Path(out) if out else None
    return whole(
        compare(checked, training=True, out=folder, workers=workers, device=device, save_models=save_models)
    )


def estimate(
    scenario: Source, overrides: Overrides = (), *, out: str | Path | None = None, workers: int | None = None
) -> StudyResults:
    """The times and bytes of `simulate`, with no training. There are no scores."""
    checked, folder = load_scenario(scenario, overrides), Path(out) if out else None
    return whole(compare(checked, training=False, out=folder, workers=workers))


def load(folder: str | Path) -> StudyResults:
    """A stored run or sweep."""

    results = Results.load(folder)
    summary = json.loads(Path(folder, "summary.json").read_text(encoding="utf-8-sig"))
    failures = tuple(Failure(**failure) for failure in summary.get("failures", ()))
    planned = summary.get("planned_runs", len(results.runs))
    return StudyResults(**vars(results), failures=failures, planned_runs=planned)
