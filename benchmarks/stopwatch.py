"""Times a run from its start to its end, and so leaves out imports and reading the data."""

import time

from firma_net.results.watcher import Watcher


class Stopwatch(Watcher):
    def run_began(self, recorder):
        self.began = time.perf_counter()

    def run_ended(self, run):
        self.a_round = (time.perf_counter() - self.began) / len(run.history)
