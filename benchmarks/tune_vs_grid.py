"""Sets `tune`'s choice among eight rates beside the best of the full grid, on the same validation rows.

Usage: python benchmarks/tune_vs_grid.py [SEED ...]
"""

import contextlib
import sys
import time

import firma_net
from firma_net.scenario.draft import Draft, load_scenario
from firma_net.studies.progress import SweepProgress
from firma_net.studies.search_space import candidates, default_space, entry
from firma_net.studies.tune import VALIDATION_SHARE, Search

SEEDS = [300, 400, 500]
SCENARIO = {
    "data": {"source": "fashion-mnist", "samples": 6000, "partition": "label-skew"},
    "protocols": ["fedavg", "fibfl++", {"name": "fedrep", "schedule": "cosine"}],
}


def compare(seed):
    scenario, stages = SCENARIO | {"seed": seed}, []

    @contextlib.contextmanager
    def timed(_):
        start = time.perf_counter()
        yield SweepProgress()
        stages.append(time.perf_counter() - start)

    search = Search(Draft.read(scenario), "metric", (), 1)
    tuned = search.run(timed, out=None, workers=None, device="cpu", cluster=None)
    entries = [
        entry(options, settings) | {"label": f"{options.name} {settings['learning_rate']}"}
        for options in load_scenario(scenario).protocols
        for settings in candidates(default_space(options, for_cost=False))
    ]
    start = time.perf_counter()
    grid = firma_net.sweep(
        scenario, seeds=1, overrides={"protocols": entries, "data.validation_share": VALIDATION_SHARE}
    )
    print(f"seed {seed}: search {sum(stages[:-1]):.0f} s, grid {time.perf_counter() - start:.0f} s")
    for winner in tuned.runs:
        scores = {
            run.learning_rate: run.accuracy or 0 for run in grid.runs if run.protocol == winner.protocol
        }
        best, chosen = max(scores, key=scores.get), winner.learning_rate
        score = f"{scores[chosen]:.2%}" if chosen in scores else "outside the grid"
        print(f"{winner.label}: chose {chosen}, {score}; best {best}, {scores[best]:.2%}")


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or SEEDS):
        compare(seed)
