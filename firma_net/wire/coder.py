"""One end of a connection's channel. It turns messages into frames and back, and holds the codec's state.

With a codec, weights travel as the difference from the receiver's copy of the sender's last weights, so each
message corrects the last one's error. Updates use error feedback. Buffers, such as BatchNorm's variances, are
never coded, since an error could make them invalid.

Invariants:
- Every frame that `encode` returns reaches the other end's `decode`, in order, or both ends start afresh.
- A fresh coder knows only the first weights, which every node makes from the seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firma_net.wire.codecs import Codec, Half, Quantiser
from firma_net.wire.frame import FrameError, measure, pack, unpack
from firma_net.wire.message import DIRECT, UPDATE, WEIGHTS, Fields, Message, Vector
from firma_net.wire.shape_only import ShapeOnlyArray

# Flags of a coded vector, in the field `<name>.mode`.
_FINE = 1  # it has at least 8 bits a value, whatever the run's codec
_FROM_ZERO = 2  # it is the weights themselves, and no difference


@dataclass(slots=True)
class SizedFrame:
    """Stands for a frame whose arrays have only shapes: the message itself, and the length of its frame."""

    message: Message
    size: int

    def __len__(self) -> int:
        return self.size


Frame = bytes | SizedFrame


class _KnownWeights:
    """One end's weights as the other has them. It holds only the stretch that has ever been sent."""

    __slots__ = ("_first", "_start", "_values")

    def __init__(self, first: Vector, part: slice) -> None:
        self._first, self._start, self._values = first, part.start, first[part].copy()

    def __getitem__(self, part: slice) -> Vector:
        """A view, through which they are changed."""
        start, stop = self._start, self._start + self._values.size
        if part.start < start or part.stop > stop:
            self._start = min(start, part.start)
            ends = self._first[self._start : start], self._first[stop : max(stop, part.stop)]
            self._values = np.concatenate([ends[0], self._values, ends[1]])
        return self._values[part.start - self._start : part.stop - self._start]


class FrameCoder:
    __slots__ = (
        "_buffers",
        "_codec",
        "_first",
        "_received",
        "_residual",
        "_sent",
        "_sent_metadata",
        "metadata",
    )

    def __init__(self, codec: Codec | None, first_weights: Vector, buffers: Sequence[range] = ()) -> None:
        self._codec, self._first, self._buffers = codec, first_weights, buffers
        self._sent: _KnownWeights | None = None
        self._received: _KnownWeights | None = None
        self._residual: tuple[slice, Vector] | None = None  # what coding lost of the last update, and where
        self._sent_metadata = self.metadata = b""

    def encode(self, message: Message) -> Frame:
        news = message.metadata if message.metadata != self._sent_metadata else b""
        if news or self._codec:
            self._sent_metadata = message.metadata
            written = self._write(message, news)
        elif not (written := message.cached_frame):  # it is the same on every connection, and is made once
            written = message.cached_frame = self._write(message, b"")
            if isinstance(written, bytes):  # a message that is kept for repeating holds its arrays once
                message.fields = unpack(written).fields
        return written if isinstance(written, bytes) else SizedFrame(message, written)

    def _write(self, message: Message, metadata: bytes) -> bytes | int:
        if self._codec or metadata != message.metadata:
            fields = self._compress(self._codec, message) if self._codec else message.fields
            message = Message(
                message.kind, message.round, message.step, fields, message.asks, metadata, message.channel
            )
        return measure(message) if isinstance(self._first, ShapeOnlyArray) else pack(message)

    def decode(self, message: Message) -> Message:
        """Takes what `unpack` gave. Raises FrameError if its weights do not fit the model."""
        self.metadata = message.metadata or self.metadata
        try:
            fields = self._expand(self._codec, message.fields) if self._codec else message.fields
            for name in fields.keys() & (WEIGHTS, UPDATE):
                if not (fields[name].ndim == 1 and fields[name].dtype == np.float32):
                    raise ValueError(f"'{name}' is no float32 vector")
                self._part(fields, fields[name].size)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise FrameError(f"a frame does not fit this run: {error}") from None
        return replace(message, fields=fields, metadata=self.metadata)

    def _part(self, fields: Fields, size: int) -> slice:
        """Where in the shared weights a field of `size` values belongs."""
        start = int(fields.get("offset", 0))
        whole = "offset" not in fields
        if not (size == self._first.size if whole else 0 <= start <= start + size <= self._first.size):
            raise ValueError(f"{size} values from {start} on, for a model of {self._first.size}")
        return slice(start, start + size)

    def _buffers_in(self, part: slice) -> list[slice]:
        """Where a part of the shared weights holds buffers, counted from its start."""
        ends = ((max(span.start, part.start), min(span.stop, part.stop)) for span in self._buffers)
        return [slice(start - part.start, stop - part.start) for start, stop in ends if start < stop]

    def _compress(self, codec: Codec, message: Message) -> Fields:
        fields = dict(message.fields)
        if (weights := fields.pop(WEIGHTS, None)) is not None:
            # A connection that starts in mid-run is far behind, and a coarse codec would take many messages
            # to close the gap. Without rounds, any may be such a one.
            direct = message.kind == DIRECT
            mode = _FINE if message.fine or (not self._sent and (message.round > 1 or direct)) else 0
            part = self._part(fields, weights.size)
            self._sent = self._sent or _KnownWeights(self._first, part)
            sent = self._sent[part]
            difference = weights - sent
            # A protocol may send anything as `weights`, such as a gradient, which is small beside a model.
            if direct and isinstance(weights, np.ndarray) and weights @ weights < difference @ difference:
                mode, difference, sent[:] = mode | _FROM_ZERO, weights.copy(), 0
            self._set_buffers_aside(fields, WEIGHTS, weights, difference)
            sent += _put(fields, WEIGHTS, difference, codec, mode)
        if (update := fields.pop(UPDATE, None)) is not None:
            part = self._part(fields, update.size)
            owed = update + (self._residual[1] if self._residual and self._residual[0] == part else 0.0)
            self._set_buffers_aside(fields, UPDATE, update, owed)
            self._residual = part, owed - _put(fields, UPDATE, owed, codec, 0)
        return fields

    def _set_buffers_aside(self, fields: Fields, name: str, exact: Vector, to_code: Vector) -> None:
        """Put the buffers into `fields` as they are, and zeros in their place in what is to be coded."""
        for number, span in enumerate(self._buffers_in(self._part(fields, exact.size))):
            fields[f"{name}.buffers{number}"] = exact[span]
            to_code[span] = 0

    def _expand(self, codec: Codec, written: Fields) -> Fields:
        fields = dict(written)
        for name in (WEIGHTS, UPDATE):
            if f"{name}.size" not in fields:
                continue
            size, mode = int(fields.pop(f"{name}.size")), int(fields.pop(f"{name}.mode"))
            part = self._part(fields, size)
            used = _finer(codec) if mode & _FINE else codec
            pieces = {piece: fields.pop(f"{name}.{piece}") for piece in used.layout(size)}
            if any(
                (pieces[p].shape, pieces[p].dtype) != ((n,), d) for p, (n, d) in used.layout(size).items()
            ):
                raise ValueError(f"'{name}' was written by another codec")
            fields[name] = used.decode(pieces, size)
            if name == WEIGHTS:
                self._received = self._received or _KnownWeights(self._first, part)
                received = self._received[part]
                if mode & _FROM_ZERO:
                    received[:] = 0
                received += fields[name]
                fields[name] = received.copy()
            for number, span in enumerate(self._buffers_in(part)):
                fields[name][span] = fields.pop(f"{name}.buffers{number}")
        return fields


def _finer(codec: Codec) -> Codec:
    return codec if isinstance(codec, Half) else Quantiser(8)


def _put(fields: Fields, name: str, vector: Any, codec: Codec, mode: int) -> Any:
    """Put `vector` into `fields` in coded parts, and return what the receiver will make of them."""
    codec = _finer(codec) if mode & _FINE else codec
    fields |= {f"{name}.size": vector.size, f"{name}.mode": mode}
    if isinstance(vector, ShapeOnlyArray):
        layout = codec.layout(vector.size)
        fields |= {
            f"{name}.{part}": ShapeOnlyArray((size,), np.dtype(dtype))
            for part, (size, dtype) in layout.items()
        }
        return vector
    parts = codec.encode(vector.astype(np.float32, copy=False))
    fields |= {f"{name}.{part}": values for part, values in parts.items()}
    return codec.decode(parts, vector.size)
