"""A message as msgpack bytes, and back.

    frame  = [body, [stamp, kind, metadata, {name: field}]]
    body   = bin32: the arrays' raw little-endian buffers, back to back, each padded to 8 bytes
    stamp  = bin: round (uint32), step (uint32), flags (uint8)
    flags  = `asks` in bit 0, and the channel's number above it
    kind   = str; on a channel that has no number, "channel/kind"
    field  = float64 | bin | [dtype, shape] for the next array in the body

Invariants:
- A frame is one msgpack value, which any msgpack library reads.
- Its size follows from shapes alone: numbers have a fixed width. Whole numbers come back as floats.
- The body starts at byte 8, so that arrays are read in place, aligned and without a copy.
- `unpack` takes any bytes, and either returns a message or raises FrameError.
"""

import math
import struct
from typing import Any

import msgpack
import numpy as np

from firma_net.errors import RunError
from firma_net.wire.message import DIRECT, GRAPH, RING, STAR, Fields, Message
from firma_net.wire.shape_only import ARRAYS, ShapeOnlyArray

MAX_FRAME_BYTES = 2**32 - 1
_OPENING = b"\xdc\x00\x02\xc6"  # an array of two, and then a bin32
_PREFIX = struct.Struct(">4sI")
_STAMP = struct.Struct("<IIB")
_DTYPE_NAMES = {
    np.dtype(name): name for name in ("<f2", "<f4", "<f8", "<i2", "<i4", "<i8", "<u2", "<u4", "<u8")
}
_DTYPE_NAMES |= {np.dtype(name): name for name in ("|b1", "|i1", "|u1")}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}
_SCALARS = (float, int, np.number, np.bool_)
_MAX_ITEMS = 1024
_CHANNELS = (RING, GRAPH, STAR, DIRECT)
_NUMBERS = {name: number for number, name in enumerate(_CHANNELS)}
_NAMED = 127  # the number that stands for any other channel


class FrameError(ValueError):
    """These bytes are no frame of ours."""


def _lay_out(message: Message) -> tuple[bytes, list[Any], int]:
    """The header, the arrays, and the length of the body that holds them."""
    described: dict[str, object] = {}
    arrays, length = [], 0
    for name, value in message.fields.items():
        if isinstance(value, ARRAYS) and value.shape and value.dtype in _DTYPE_NAMES:
            described[name] = _DTYPE_NAMES[value.dtype], value.shape
            arrays.append(value)
            length += _padded(value.size * value.dtype.itemsize)
        elif isinstance(value, bytes):
            described[name] = value
        elif isinstance(value, _SCALARS):
            described[name] = float(value)
        elif isinstance(value, ShapeOnlyArray):
            described[name] = 0.0
        else:
            raise TypeError(
                f"'{name}' is a {type(value).__name__}; send numbers, bytes or numeric numpy arrays"
            )
    number = _NUMBERS.get(message.channel, _NAMED)
    stamp = _STAMP.pack(message.round, message.step, message.asks | number << 1)
    kind = f"{message.channel}/{message.kind}" if number == _NAMED else message.kind
    return msgpack.packb((stamp, kind, message.metadata, described)), arrays, length


def _padded(length: int) -> int:
    return length + -length % 8


def pack(message: Message) -> bytes:
    header, arrays, length = _lay_out(message)
    if _PREFIX.size + length + len(header) > MAX_FRAME_BYTES:
        raise RunError("a message is over the limit of 4 GiB; `estimate` takes models of any size")
    parts = [
        part for array in arrays for part in (np.ascontiguousarray(array).data, bytes(-array.nbytes % 8))
    ]
    return b"".join((_PREFIX.pack(_OPENING, length), *parts, header))


def measure(message: Message) -> int:
    """`len(pack(message))`, for a message whose arrays may have only a shape."""
    header, _, length = _lay_out(message)
    return _PREFIX.size + length + len(header)


def unpack(frame: bytes) -> Message:
    """The message's arrays are read-only views of `frame`."""
    try:
        opening, length = _PREFIX.unpack_from(frame)
        if opening != _OPENING:
            raise ValueError("it does not open as one")
        body, header = memoryview(frame)[_PREFIX.size :][:length], memoryview(frame)[_PREFIX.size + length :]
        limits = {"max_array_len": _MAX_ITEMS, "max_map_len": _MAX_ITEMS}
        stamp, kind, metadata, described = msgpack.unpackb(header, **limits)
        if (type(kind), type(metadata), type(described)) != (str, bytes, dict):
            raise ValueError("its header has a part of the wrong type")
        round, step, flags = _STAMP.unpack(stamp)
        channel, kind = kind.rsplit("/", 1) if flags >> 1 == _NAMED else (_CHANNELS[flags >> 1], kind)
        return Message(kind, round, step, _read_fields(described, body), bool(flags & 1), metadata, channel)
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        struct.error,
        msgpack.UnpackException,
    ) as error:
        raise FrameError(f"not a valid frame: {error}") from None


def _read_fields(described: dict[str, Any], body: memoryview) -> Fields:
    fields, offset = {}, 0
    for name, value in described.items():
        if type(name) is not str:
            raise ValueError("a field's name is not text")
        if type(value) not in (float, bytes):
            dtype_name, shape = value
            if not shape or not all(type(extent) is int and extent >= 0 for extent in shape):
                raise ValueError(f"'{name}' has no valid shape")
            value = np.frombuffer(body, _DTYPES[dtype_name], math.prod(shape), offset).reshape(shape)
            offset += _padded(value.nbytes)
        fields[name] = value
    if offset != len(body):
        raise ValueError("its body is not as long as its arrays")
    return fields
