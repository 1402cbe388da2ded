"""What `firma-net run` and its node processes tell each other over a socket pair, in msgpack.

A node gets `Start`, and for each run `Prepare`, `Go` and perhaps `Stop`. It sends the run's events, and the
other records here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from firma_net.results.events import EVENTS, as_list

READ_BYTES = 1 << 20
HEARTBEAT_SECONDS = 0.05
# On one machine, a socket that is open but silent means a busy processor, unless the scenario has faults.
QUIET_SECONDS = 60.0


@dataclass
class Start:
    scenario: str  # as JSON
    keys: dict[str, bytes]
    ports: list[int]


@dataclass
class Prepare:
    number: int  # of the protocol


@dataclass
class Go:
    epoch: float  # by `time.monotonic`


@dataclass
class Stop:
    pass


@dataclass
class Ready:
    pass


@dataclass
class Heartbeat:
    """The node has sent all its events up to `time`."""

    time: float
    idle: bool  # its protocol waits for messages alone: it is not training, and has set no timer


@dataclass
class Notice:
    text: str


@dataclass
class Failed:
    text: str


_TYPES = EVENTS | {
    kind.__name__: kind for kind in (Start, Prepare, Go, Stop, Ready, Heartbeat, Notice, Failed)
}


def encode(record: object) -> bytes:
    return bytes(msgpack.packb(as_list(record), default=_write_numpy))


def _write_numpy(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else msgpack.ExtType(0, value.tobytes())


class Decoder:
    def __init__(self) -> None:
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=0, ext_hook=lambda _, data: np.frombuffer(data, np.float32)
        )

    def feed(self, data: bytes) -> Iterator[Any]:
        """The records that `data` completes."""
        self._unpacker.feed(data)
        return (_TYPES[name](*values) for name, *values in self._unpacker)
