"""What `firma-net run` and its node processes tell each other, over a socket pair: lists, in msgpack.

To a node:   ["start", scenario, keys, ports], and for each run ["prepare", number], ["go", epoch] and
             perhaps ["stop"].
From a node: [time.monotonic(), event, *details]. Beside the ledger's events there are "ready", "tick",
             ["ended", reason], ["notice", text] and ["failed", text].
"""

from typing import Any

import msgpack
import numpy as np

READ_BYTES = 1 << 20


def encode(*items: object) -> bytes:
    return bytes(msgpack.packb(items, default=_write_weights))


def decoder() -> Any:
    """Feed it bytes, and iterate over it for the lists that are complete."""
    return msgpack.Unpacker(max_buffer_size=0, ext_hook=lambda _, data: np.frombuffer(data, np.float32))


def _write_weights(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else msgpack.ExtType(0, value.tobytes())
