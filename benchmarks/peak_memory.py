"""The peak of the summed PSS of this process and its children. It needs Linux, and slows a run down."""

import contextlib
import threading

import psutil


class PeakMemory:
    def __enter__(self):
        self.peak, self._done = 0, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        me = psutil.Process()
        while not self._done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                self.peak = max(self.peak, sum(each.memory_full_info().pss for each in (me, *me.children())))
