"""The figures of docs/paper.md, from docs/paper.csv.

Usage: python benchmarks/paper_claims.py [FOLDER]

With FOLDER, which holds a sweep folder named after each file of scenarios/paper, the CSV is written first.
"""

import sys
from pathlib import Path

import pandas as pd
from scipy import stats

import firma_net

ROOT = Path(__file__).parents[1]
CSV = ROOT / "docs/paper.csv"
GRID = ["digits", "mnist", "fashion-mnist", "cifar10"]
SCORES = ["accuracy", "worst_accuracy", "gini", "unsteadiness", "pooled_accuracy"]
SERVER_FREE = ["rdfl", "fibfl", "fibfl+", "fibfl++"]


def rows(folder):
    for study in sorted(path.stem for path in (ROOT / "scenarios/paper").glob("*.yaml")):
        for run in firma_net.load(folder / study).summary()["runs"]:
            regime = " ".join(map(str, run["varied"].get("data.partition", {0: "label-skew 1"}).values()))
            yield {"study": study, "regime": regime} | {key: run[key] for key in ("label", "seed", *SCORES)}


def interval(values):
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else float("nan")
    return f"{values.mean():.2f} ± {half:.2f}"


def show(title, figure):
    print(f"\n{title}\n{figure.round(2).to_string() if hasattr(figure, 'to_string') else figure}")


pd.set_option("display.width", 200)
if len(sys.argv) > 1:
    pd.DataFrame(rows(Path(sys.argv[1]))).to_csv(CSV, index=False, float_format="%.4f")
runs = pd.read_csv(CSV)
runs[SCORES] *= 100
grid = runs[runs.study.isin(GRID)].pivot_table(SCORES, ["study", "regime"], "label", sort=False)
accuracy, kinds = grid.accuracy, grid.index.get_level_values("regime").str.split().str[0]
skewed = kinds == "label-skew"

show("accuracy", accuracy)
show("FIBFL++ less FedAvg, label skew", (accuracy["fibfl++"] - accuracy.fedavg)[skewed].unstack())
show("FIBFL++ less FedRep at 0.001", (accuracy["fibfl++"] - accuracy["fedrep 0.001"])[skewed].unstack())
show("best server-free method", pd.crosstab(accuracy[SERVER_FREE].idxmax(axis=1), kinds))
show("best of all", pd.crosstab(accuracy.idxmax(axis=1), kinds))
show("Gini × 100, label skew", grid.gini[["fedavg", "fibfl++"]][skewed])
show("pooled accuracy, label skew", grid.pooled_accuracy[skewed].groupby("study").mean())
show("FIBFL+ less FIBFL, over the grid", interval(accuracy["fibfl+"] - accuracy.fibfl))
for study, own in runs[~runs.study.isin(GRID)].groupby("study"):
    show(study, own.groupby("label", sort=False)[SCORES].agg(interval))
    paired = own.pivot_table("accuracy", "seed", "label", sort=False)
    show("less fibfl++, paired by seed", paired.sub(paired["fibfl++"], axis=0).agg(interval))
