"""The test suite's random fault schedules, many more of them, across all protocols.

Usage: python benchmarks/fault_schedules.py [COUNT]
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from random_faults import check_schedule

endings = Counter()
for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 1000):
    try:
        stopped = check_schedule(seed).record.stopped
    except Exception as error:
        print(f"schedule {seed}: {error!r}")
        stopped = "BROKE AN INVARIANT"
    endings[stopped.partition(" at ")[0] if stopped else "finished"] += 1
for ending, count in endings.most_common():
    print(f"{count:6} {ending}")
sys.exit("BROKE AN INVARIANT" in endings)
