"""The interface through which live views follow runs."""

from firma_net.results.recorder import Recorder
from firma_net.results.records import Run


class Watcher:
    """Told of each run's start and end, from the thread that runs it. This one ignores them."""

    def run_began(self, recorder: Recorder) -> None: ...

    def run_began_elsewhere(self, label: str) -> None:
        """In another process, of which nothing is heard until the run ends."""

    def run_ended(self, run: Run) -> None: ...
