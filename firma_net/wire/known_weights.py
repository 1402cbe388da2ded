"""A sender's weights as its receiver has them, which both ends of a coded connection keep.

Ends that have taken the same differences hold the same values. In one process they share one array, found by
a hash of those differences. Otherwise a simulated client would hold two models for each of its peers.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from firma_net.wire.message import Vector

SharedArrays: TypeAlias = WeakValueDictionary[bytes, Vector]  # by history, for the coders of one run


class KnownWeights:
    """It holds only the stretch that has ever been sent. An array that may be shared is read-only."""

    __slots__ = ("_first", "_shared", "_start", "_values", "history")

    def __init__(self, first: Vector, shared: SharedArrays) -> None:
        self._first, self._shared = first, shared
        self._start, self._values = 0, first[:0]
        self.history = b""  # empty until the first change

    def __getitem__(self, part: slice) -> Vector:
        if not self.history:
            return self._first[part]
        start, stop = self._start, self._start + self._values.size
        if part.start < start or part.stop > stop:
            self._start = min(start, part.start)
            ends = self._first[self._start : start], self._first[stop : max(stop, part.stop)]
            self._values = np.concatenate([ends[0], self._values, ends[1]])
        return self._values[part.start - self._start : part.stop - self._start]

    def change(self, part: slice, written: Iterable[Any], new_values: Callable[[], Vector]) -> Vector:
        """Gives `part` its new values, and returns them. They must follow from what was `written`."""
        digest = hashlib.sha256(self.history + f"{part.start} {part.stop}".encode())
        for piece in written:
            digest.update(np.ascontiguousarray(piece).data)
        history = digest.digest()
        if (values := self._shared.get(history)) is None:
            values = self._shared[history] = new_values()
            values.flags.writeable = False
        if not self.history or part.start <= self._start <= part.stop - self._values.size:
            self._start, self._values = part.start, values
        else:
            if not self._values.flags.writeable:
                self._values = self._values.copy()
            self[part][:] = values
        self.history = history
        return values
