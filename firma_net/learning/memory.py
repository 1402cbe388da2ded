"""Memory shared by the main process and its workers. It lies in anonymous files, which cannot leak."""

import math
import mmap
import os
import tempfile
from dataclasses import dataclass
from typing import IO, Any, get_args

import numpy as np
from numpy.typing import NDArray

from firma_net.learning.trainer import Part, Vector

PARTS: tuple[Part, ...] = get_args(Part)
_HEADER = 64  # bytes; it keeps what follows aligned


def anonymous_file(content: bytes | memoryview = b"") -> IO[bytes]:
    """A file with no name. On Linux it is in RAM but outside /dev/shm, which containers keep small."""
    in_ram = hasattr(os, "memfd_create")
    file = os.fdopen(os.memfd_create("firma-net"), "r+b") if in_ram else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.flush()
    return file


@dataclass(frozen=True)
class VectorLayout:
    extractor_size: int
    head_size: int
    counters: dict[str, NDArray[Any]]  # the integer buffers that training changes, with initial values

    def size(self, part: Part) -> int:
        if part == "whole":
            return self.extractor_size + self.head_size
        return self.head_size if part == "head" else self.extractor_size


class Moments:
    """A view of one optimiser's state in a block of bytes. A block of zeros is a fresh optimiser."""

    def __init__(self, block: NDArray[np.uint8], size: int) -> None:
        self.header = block[:16].view(np.int64)  # steps taken, and vectors in use
        self.steps = self.header[:1]
        self.vectors = block[_HEADER : Moments.bytes(size)].view(np.float32).reshape(2, size)

    @staticmethod
    def bytes(size: int) -> int:
        return _HEADER + 8 * size

    def use_for(self, optimizer: str) -> Vector:
        """SGD's one state vector or Adam's two. They are reset if another optimiser used the block last."""
        count = 1 if optimizer == "sgd" else 2
        if self.header[1] != count:
            self.header[:] = 0, count
            self.vectors[:count] = 0
        return self.vectors[:count]


class RunMemory:
    """One run's shared memory: an `abandoned` flag, slots for jobs' weights, and each client's state.

    The file is sparse, so only the pages in use cost memory.
    """

    def __init__(self, file: IO[bytes], layout: VectorLayout, clients: int, slots: int) -> None:
        self.layout = layout
        self._slot_bytes = _whole_pages(4 * layout.size("whole"))
        sizes = {part: _whole_pages(Moments.bytes(layout.size(part))) for part in PARTS}
        counters = _whole_pages(sum(_HEADER + counter.nbytes for counter in layout.counters.values()))
        self._sizes: dict[str, int] = {"counters": counters, **{str(part): sizes[part] for part in PARTS}}
        self._clients_start = mmap.PAGESIZE + slots * self._slot_bytes
        length = self._clients_start + clients * sum(self._sizes.values())
        os.ftruncate(file.fileno(), length)
        self._map = mmap.mmap(file.fileno(), length)
        self._bytes = np.frombuffer(self._map, np.uint8)

    @property
    def abandoned(self) -> bool:
        return bool(self._map[0])

    def abandon(self) -> None:
        self._map[0] = 1
        self._release(mmap.PAGESIZE, len(self._map) - mmap.PAGESIZE)

    def slot(self, number: int) -> Vector:
        start = mmap.PAGESIZE + number * self._slot_bytes
        return self._bytes[start : start + 4 * self.layout.size("whole")].view(np.float32)

    def moments(self, client: int, part: Part) -> Moments:
        return Moments(self._bytes[self._start(client, part) :], self.layout.size(part))

    def forget(self, client: int, part: Part) -> None:
        self.moments(client, part).header[:] = 0
        self._release(self._start(client, part), self._sizes[part])

    def counters(self, client: int) -> dict[str, NDArray[Any]]:
        """Views of the client's integer buffers."""
        start, views = self._start(client, "counters"), {}
        for name, first in self.layout.counters.items():
            views[name] = np.ndarray(first.shape, first.dtype, self._bytes, start + _HEADER)
            if not self._bytes[start]:
                views[name][...], self._bytes[start] = first, 1
            start += _HEADER + first.nbytes
        return views

    def _start(self, client: int, block: str) -> int:
        sizes = list(self._sizes.values())
        return self._clients_start + client * sum(sizes) + sum(sizes[: list(self._sizes).index(block)])

    def _release(self, start: int, length: int) -> None:
        if hasattr(mmap, "MADV_REMOVE"):
            self._map.madvise(mmap.MADV_REMOVE, start, length)


def _whole_pages(size: int) -> int:
    return math.ceil(size / mmap.PAGESIZE) * mmap.PAGESIZE
