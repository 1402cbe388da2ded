"""The one kind of message that nodes exchange."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.results.events import DIRECT as DIRECT

Vector = NDArray[np.float32]
Fields = dict[str, Any]  # numbers, bytes and numpy arrays

# The two fields that a codec compresses. Any other array travels as it is.
WEIGHTS = "weights"  # the sender's shared weights, or the part of them that starts at the field `offset`
UPDATE = "update"  # a change to the shared weights

# The kinds of message that hold a part of the weights, or none of them.
CHUNK, SLICE, EMPTY = "chunk", "slice", "empty"

# The default channels of `Ring`, `Graph` and `Star`. That of `node.send` is DIRECT.
RING, GRAPH, STAR = "ring", "graph", "star"


@dataclass(slots=True)
class Message:
    """Its content never changes once it is sent, since several connections may hold the same one."""

    kind: str
    round: int  # the sender's; 0 before the first
    step: int  # which exchange of that round; of a direct message, its sequence number
    fields: Fields
    asks: bool = True  # the sender waits for the receiver's value; an answer does not
    metadata: bytes = b""  # travels on a connection only when it differs from the last message's
    channel: str = RING
    fine: bool = field(default=False, compare=False)  # the receiver's copy is old: use at least 8 bits
    sender: int = field(default=-1, compare=False)  # known from the connection, and not part of the frame
    cached_frame: bytes | int = field(default=0, compare=False, repr=False)  # without a codec; or its size
    # With a codec: what a receiver had known, and the weights as they were coded for it.
    cached_coding: tuple[bytes, Fields] | None = field(default=None, compare=False, repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]
