"""`simulate`, `estimate` and `load`, as Python calls them."""

import json
from pathlib import Path

from firma_net.results.folder import Results
from firma_net.scenario.draft import Overrides, Source, load_scenario
from firma_net.studies.comparison import compare


def simulate(
    scenario: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    device: str = "cpu",
) -> Results:
    """Train each protocol of `scenario`, a YAML file or a mapping, on its simulated network.

    `overrides` changes dotted keys, as in `{"network.loss": "2%"}`. Nothing is written unless `out` names a
    new folder. Ctrl-C is passed on, after the finished rounds have been stored there.
    """
    checked, folder = load_scenario(scenario, overrides), Path(out) if out else None
    return _whole(compare(checked, training=True, out=folder, workers=workers, device=device))


def estimate(scenario: Source, overrides: Overrides = (), *, out: str | Path | None = None) -> Results:
    """The times and bytes of `simulate`, with no training. Accuracies are None."""
    return _whole(compare(load_scenario(scenario, overrides), training=False, out=Path(out) if out else None))


def load(folder: str | Path) -> Results:
    """A stored run or sweep."""
    from firma_net.studies.findings import Failure, SweepResults

    results = Results.load(folder)
    summary = json.loads(Path(folder, "summary.json").read_text(encoding="utf-8-sig"))
    if "failures" not in summary:
        return results
    failures = tuple(Failure(**failure) for failure in summary["failures"])
    return SweepResults(**vars(results), failures=failures, planned_runs=summary["planned_runs"])


def _whole(results: Results) -> Results:
    if results.interrupted:  # a script's loop must stop, and not go on with half a run for a whole one
        raise KeyboardInterrupt
    return results
