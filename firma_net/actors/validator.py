"""What a message from a real peer must look like before a protocol may see it."""

from typing import Any

import numpy as np

from firma_net.actors.allreduce import CHUNK
from firma_net.actors.star import UNDONE
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.fibfl import FibflOptions
from firma_net.protocols.options import Options
from firma_net.protocols.ordering import HISTOGRAMS
from firma_net.runtime.federation import Federation
from firma_net.wire.frame import MAX_FRAME_BYTES, FrameError
from firma_net.wire.message import UPDATE, WEIGHTS, Message

MOST_STEPS = 1 << 20  # in a round of a user's protocol
MOST_SAMPLES = 2**40


class MessageValidator:
    """Of a user's protocol, it knows the kinds that `Ring`, `Graph` and `Star` send, and not their extras."""

    def __init__(self, federation: Federation, options: Options) -> None:
        self._clients, self._rounds = federation.scenario.clients, federation.scenario.rounds
        self._classes, self._size = len(federation.shards.classes), federation.shared_size(options)
        self._built_in = options.name in BUILT_IN
        self._steps, self._gated = 2 * self._clients if self._built_in else MOST_STEPS, False
        if self._built_in and isinstance(options, FibflOptions):
            self._steps += options.pass_count(self._clients)
            self._gated = options.gate is not None
        # Room for four float32 copies of the model, all histograms, the ring's order and small extras.
        room = 16 * self._size + 4 * self._clients * (self._classes + 2) + (1 << 20)
        self.frame_limit = min(room, MAX_FRAME_BYTES)

    def check(self, message: Message) -> None:
        """Raises FrameError, with the reason."""
        if message.round > self._rounds or message.step > self._steps:
            raise FrameError(f"this run has no round {message.round}, step {message.step}")
        for name, value in message.fields.items():
            if not isinstance(value, bytes) and not np.isfinite(value).all():
                raise FrameError(f"{name!r:.40} is not finite")
        if not self._fits(message.kind, message.fields):
            raise FrameError(f"a message of kind {message.kind!r:.40} lacks a field, or has a wrong one")

    def _fits(self, kind: str, fields: dict[str, Any]) -> bool:
        # `FrameCoder.decode` has seen to it that weights with no offset are a whole model's.
        kind = UPDATE if kind == UNDONE else kind
        if kind in (WEIGHTS, UPDATE) and (kind not in fields or "offset" in fields):
            return False
        if kind == WEIGHTS:
            accuracy = fields.get("accuracy")
            return not self._gated or (type(accuracy) is float and 0 <= accuracy <= 1)
        if kind == UPDATE:
            return not self._built_in or _whole(fields.get("samples"), 1, MOST_SAMPLES)
        if kind == CHUNK:
            return self._is_chunk(fields)
        if kind == HISTOGRAMS:
            rows = fields.get(HISTOGRAMS)
            return (
                isinstance(rows, np.ndarray)
                and (rows.dtype, rows.shape[1:]) == (np.int32, (1 + self._classes,))
                and bool((rows >= 0).all() and (rows[:, 0] < self._clients).all())
            )
        return kind == "empty" or not self._built_in

    def _is_chunk(self, fields: dict[str, Any]) -> bool:
        count, contributors = self._clients, fields.get("contributors")
        if not (WEIGHTS in fields and _whole(fields.get("number"), 0, count - 1)):
            return False
        start, end = (self._size * (int(fields["number"]) + more) // count for more in (0, 1))
        return (
            _whole(fields.get("offset"), start, start)
            and fields[WEIGHTS].size == end - start
            and _whole(fields.get("samples"), 1, MOST_SAMPLES)
            and isinstance(contributors, bytes)
            and 0 < int.from_bytes(contributors) < 1 << count
        )


def _whole(value: object, least: int, most: int) -> bool:
    return type(value) is float and value.is_integer() and least <= value <= most
