"""One end of a connection: turns messages into frames and back, and remembers what both ends know.

With a codec, weights travel as the difference from what the receiver holds of the sender's last weights, so
whatever one message loses the next one makes good. Updates use error feedback. Buffers, such as BatchNorm's
variances, are never coded: an error of either sign could make them invalid.

Invariants:
- Every frame that `encode` returns reaches the other end's `decode`, in order, or both ends start afresh.
- A fresh channel knows only the first weights, which every node makes from the seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firma_net.wire.codecs import Codec, Half, Quantiser, Vector
from firma_net.wire.frame import FrameError, measure, pack, unpack
from firma_net.wire.message import UPDATE, WEIGHTS, Fields, Message
from firma_net.wire.shape_only import ShapeOnlyArray


@dataclass(slots=True)
class SizedFrame:
    """Stands for a frame when the arrays are blank: the message itself, and the length of its frame."""

    message: Message
    size: int

    def __len__(self) -> int:
        return self.size


Frame = bytes | SizedFrame


class FrameCoder:
    __slots__ = ("_buffers", "_codec", "_first", "_heard", "_residual", "_said", "_sent_standing", "standing")

    def __init__(self, codec: Codec | None, first_weights: Vector, buffers: Sequence[range] = ()) -> None:
        self._codec, self._first, self._buffers = codec, first_weights, buffers
        self._said: Vector | None = None  # our weights, as the other end has them
        self._heard: Vector | None = None
        self._residual: Vector | float = 0.0
        self._sent_standing = self.standing = b""

    def encode(self, message: Message) -> Frame:
        news = message.standing if message.standing != self._sent_standing else b""
        if news or self._codec:
            self._sent_standing = message.standing
            written = self._write(message, news)
        elif not (written := message.written):  # the same on every connection, and so made once
            written = message.written = self._write(message, b"")
            if isinstance(written, bytes):  # a message that is kept for repeating holds its arrays once
                message.fields = unpack(written).fields
        return written if isinstance(written, bytes) else SizedFrame(message, written)

    def _write(self, message: Message, standing: bytes) -> bytes | int:
        if self._codec or standing != message.standing:
            fields = self._compress(self._codec, message) if self._codec else message.fields
            message = Message(message.kind, message.round, message.step, fields, message.asks, standing)
        return measure(message) if isinstance(self._first, ShapeOnlyArray) else pack(message)

    def decode(self, frame: Frame) -> Message:
        """Raises FrameError if the frame is malformed, or its weights do not fit the model."""
        if isinstance(frame, SizedFrame):
            self.standing = frame.message.standing
            return frame.message
        message = unpack(frame)
        self.standing = message.standing or self.standing
        try:
            fields = self._expand(self._codec, message.fields) if self._codec else message.fields
            for name in (WEIGHTS, UPDATE):
                if name in fields and not (fields[name].ndim == 1 and fields[name].dtype == np.float32):
                    raise ValueError(f"'{name}' is no float32 vector")
                if name in fields:
                    self._stretch(fields, fields[name].size)
        except (ValueError, KeyError, IndexError, TypeError, AttributeError, OverflowError) as error:
            raise FrameError(f"a frame does not fit this run: {error}") from None
        return replace(message, fields=fields, standing=self.standing)

    def _stretch(self, fields: Fields, size: int) -> slice:
        """Where in the shared weights a field of `size` values belongs."""
        start = int(fields.get("offset", 0))
        whole = "offset" not in fields
        if not (size == self._first.size if whole else 0 <= start <= start + size <= self._first.size):
            raise ValueError(f"{size} values from {start} on, for a model of {self._first.size}")
        return slice(start, start + size)

    def _buffers_in(self, stretch: slice) -> list[slice]:
        """Where a stretch of the shared weights holds buffers, counted from its start."""
        ends = ((max(span.start, stretch.start), min(span.stop, stretch.stop)) for span in self._buffers)
        return [slice(start - stretch.start, stop - stretch.start) for start, stop in ends if start < stop]

    def _compress(self, codec: Codec, message: Message) -> Fields:
        fields = dict(message.fields)
        if (weights := fields.pop(WEIGHTS, None)) is not None:
            # A connection that starts in mid-run is far behind, and a coarse codec would take many messages
            # to close the gap.
            catching_up = self._said is None and message.round > 1
            self._said = self._first.copy() if self._said is None else self._said
            stretch = self._stretch(fields, weights.size)
            said = self._said[stretch]
            difference = weights - said
            self._set_buffers_aside(fields, WEIGHTS, weights, difference)
            said += _put(fields, WEIGHTS, difference, codec, catching_up)
        if (update := fields.pop(UPDATE, None)) is not None:
            owed = update + self._residual
            self._set_buffers_aside(fields, UPDATE, update, owed)
            self._residual = owed - _put(fields, UPDATE, owed, codec, False)
        return fields

    def _set_buffers_aside(self, fields: Fields, name: str, exact: Vector, to_code: Vector) -> None:
        """Put the buffers into `fields` as they are, and zeros in their place in what is to be coded."""
        for number, span in enumerate(self._buffers_in(self._stretch(fields, exact.size))):
            fields[f"{name}.buffers{number}"] = exact[span]
            to_code[span] = 0

    def _expand(self, codec: Codec, written: Fields) -> Fields:
        fields = dict(written)
        for name in (WEIGHTS, UPDATE):
            if f"{name}.size" not in fields:
                continue
            size = int(fields.pop(f"{name}.size"))
            stretch = self._stretch(fields, size)
            used = _finer(codec) if fields.pop(f"{name}.fine") else codec
            parts = {part: fields.pop(f"{name}.{part}") for part in used.layout(size)}
            if any((parts[p].shape, parts[p].dtype) != ((n,), d) for p, (n, d) in used.layout(size).items()):
                raise ValueError(f"'{name}' was written by another codec")
            fields[name] = used.decode(parts, size)
            if name == WEIGHTS:
                self._heard = self._first.copy() if self._heard is None else self._heard
                self._heard[stretch] += fields[name]
                fields[name] = self._heard[stretch].copy()
            for number, span in enumerate(self._buffers_in(stretch)):
                fields[name][span] = fields.pop(f"{name}.buffers{number}")
        return fields


def _finer(codec: Codec) -> Codec:
    return codec if isinstance(codec, Half) else Quantiser(8)


def _put(fields: Fields, name: str, vector: Any, codec: Codec, fine: bool) -> Any:
    """Put `vector` into `fields` in coded parts, and return what the receiver will make of them."""
    codec = _finer(codec) if fine else codec
    fields |= {f"{name}.size": vector.size, f"{name}.fine": fine}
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
