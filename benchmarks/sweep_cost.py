"""What a bandwidth sweep costs beside one `simulate`: at most 1.5 times as much, with equal results.

python benchmarks/sweep_cost.py [--folder DIR]               Fashion-MNIST, 32 points
python benchmarks/sweep_cost.py --source digits --rounds 3   a quick trial
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GOAL = 1.5
KEY = "network.server.uplink"


def timed(*arguments: object) -> tuple[list[dict], float, float]:
    """A command's runs, and its wall and CPU seconds. CPU time counts only the workers that it waited for."""
    command = [sys.executable, "-m", "firma_net", *map(str, arguments), "--json"]
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["runs"], time.perf_counter() - began, sum(os.times()[2:4]) - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", default="fashion-mnist")
    parser.add_argument("--folder", type=Path, help="where the data set's files lie")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--points", type=int, default=32)
    parser.add_argument("--checked", type=int, default=2, help="points to compare with their own simulate")
    flags = parser.parse_args()
    data = {"source": flags.source} | ({"folder": str(flags.folder.resolve())} if flags.folder else {})
    scenario = {"clients": 10, "rounds": flags.rounds, "data": data, "protocols": ["fedavg", "fibfl++"]}
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "scenario.yaml")).write_text(json.dumps(scenario))
        timed("estimate", file, "--out", Path(scratch, "warm"))  # any download happens here
        vary = f"{KEY}=1 Mbit/s..1 Gbit/s:{flags.points}:log"
        swept, wall, cpu = timed("sweep", file, "--vary", vary, "--out", Path(scratch, "sweep"))
        print(f"sweep of {flags.points} points: {wall:.1f} s ({cpu:.1f} s of CPU)")
        values = list(dict.fromkeys(run["varied"][KEY] for run in swept))
        walls, equal = [], True
        # From the far end, since the first point is the one that trained.
        for value in values[:: -max(len(values) // flags.checked, 1)][: flags.checked]:
            out = Path(scratch, f"simulate-{len(walls)}")
            runs, alone, cpu = timed("simulate", file, "--set", f"{KEY}={value}", "--out", out)
            same = runs == [run | {"varied": {}} for run in swept if run["varied"][KEY] == value]
            print(
                f"simulate at {value}: {alone:.1f} s ({cpu:.1f} s of CPU); {'equal' if same else 'DIFFERS'}"
            )
            walls.append(alone)
            equal &= same
    ratio = wall / min(walls)
    print(f"the sweep costs {ratio:.2f} times one simulate; the goal is at most {GOAL}")
    sys.exit(ratio > GOAL or not equal)


if __name__ == "__main__":
    main()
