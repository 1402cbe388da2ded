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
from firma_net.wire.known_weights import KnownWeights, SharedArrays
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


class FrameCoder:
    __slots__ = (
        "_buffers", "_codec", "_first", "_has_sent_weights", "_received", "_residual", "_sent",
        "_sent_metadata", "metadata",
    )  # fmt: skip

    def __init__(
        self,
        codec: Codec | None,
        first_weights: Vector,
        buffers: Sequence[range] = (),
        shared: SharedArrays | None = None,
    ) -> None:
        self._codec, self._first, self._buffers = codec, first_weights, buffers
        if codec and isinstance(first_weights, np.ndarray):
            shared = SharedArrays() if shared is None else shared
            self._sent, self._received = (KnownWeights(first_weights, shared) for _ in range(2))
        self._has_sent_weights = False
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
            fields |= self._code_weights(codec, message, weights)
        if (update := fields.pop(UPDATE, None)) is not None:
            part = self._part(fields, update.size)
            owed = update + (self._residual[1] if self._residual and self._residual[0] == part else 0.0)
            coded = self._code(UPDATE, part, update, owed, codec, 0)
            fields |= coded
            if isinstance(owed, np.ndarray):
                owed -= _decoded(UPDATE, coded, codec)
                self._residual = part, owed
        return fields

    def _code_weights(self, codec: Codec, message: Message, weights: Vector) -> Fields:
        # A connection that starts in mid-run is far behind, and a coarse codec would take many messages to
        # close the gap. Without rounds, any may be such a one.
        direct = message.kind == DIRECT
        is_behind = not self._has_sent_weights and (message.round > 1 or direct)
        mode, part = _FINE if message.fine or is_behind else 0, self._part(message.fields, weights.size)
        self._has_sent_weights = True
        if isinstance(self._first, ShapeOnlyArray):
            return self._code(WEIGHTS, part, weights, weights, codec, mode)
        history = self._sent.history
        if message.cached_coding and message.cached_coding[0] == history:  # another peer knows the same
            coded = message.cached_coding[1]
        else:
            difference = weights - self._sent[part]
            # A protocol may send anything as `weights`, such as a gradient, which is small beside a model.
            if direct and weights @ weights < difference @ difference:
                mode, difference = mode | _FROM_ZERO, weights.copy()
            coded = self._code(WEIGHTS, part, weights, difference, codec, mode)
            message.cached_coding = history, coded
        self._apply(self._sent, part, coded, codec)
        return coded

    def _code(self, name: str, part: slice, exact: Any, to_code: Any, codec: Codec, mode: int) -> Fields:
        """The fields for `to_code`, whose buffers become zeros. Those of `exact` go as they are."""
        fields: Fields = {}
        for number, span in enumerate(self._buffers_in(part)):
            fields[f"{name}.buffers{number}"] = exact[span]
            to_code[span] = 0
        fields |= {f"{name}.size": exact.size, f"{name}.mode": mode}
        codec = _in_mode(codec, mode)
        pieces: dict[str, Any]
        if isinstance(to_code, ShapeOnlyArray):
            layout = codec.layout(exact.size).items()
            pieces = {piece: ShapeOnlyArray((size,), np.dtype(dtype)) for piece, (size, dtype) in layout}
        else:
            pieces = codec.encode(to_code.astype(np.float32, copy=False))
        return fields | {f"{name}.{piece}": values for piece, values in pieces.items()}

    def _expand(self, codec: Codec, written: Fields) -> Fields:
        fields = dict(written)
        for name in (WEIGHTS, UPDATE):
            if f"{name}.size" not in fields:
                continue
            size, mode = int(fields[f"{name}.size"]), int(fields[f"{name}.mode"])
            part, layout = self._part(fields, size), _in_mode(codec, mode).layout(size)
            for piece, (length, dtype) in layout.items():
                if (fields[f"{name}.{piece}"].shape, fields[f"{name}.{piece}"].dtype) != ((length,), dtype):
                    raise ValueError(f"'{name}' was written by another codec")
            buffers = (f"buffers{number}" for number in range(len(self._buffers_in(part))))
            keys = (f"{name}.{piece}" for piece in (*buffers, "size", "mode", *layout))
            coded = {key: fields.pop(key) for key in keys}
            if name == WEIGHTS:
                fields[name] = self._apply(self._received, part, coded, codec)
            else:
                fields[name] = self._with_buffers(name, part, coded, _decoded(name, coded, codec))
        return fields

    def _apply(self, known: KnownWeights, part: slice, coded: Fields, codec: Codec) -> Vector:
        """Both ends take this step, and so stay equal."""

        def new_values() -> Vector:
            values = _decoded(WEIGHTS, coded, codec)
            if not int(coded[f"{WEIGHTS}.mode"]) & _FROM_ZERO:
                values += known[part]
            return self._with_buffers(WEIGHTS, part, coded, values)

        # Whole numbers arrive as floats.
        written = (float(value) if type(value) is int else value for value in coded.values())
        return known.change(part, written, new_values)

    def _with_buffers(self, name: str, part: slice, coded: Fields, vector: Vector) -> Vector:
        for number, span in enumerate(self._buffers_in(part)):
            vector[span] = coded[f"{name}.buffers{number}"]
        return vector


def _in_mode(codec: Codec, mode: int) -> Codec:
    return Quantiser(8) if mode & _FINE and not isinstance(codec, Half) else codec


def _decoded(name: str, coded: Fields, codec: Codec) -> Vector:
    size, used = int(coded[f"{name}.size"]), _in_mode(codec, int(coded[f"{name}.mode"]))
    return used.decode({piece: coded[f"{name}.{piece}"] for piece in used.layout(size)}, size)
