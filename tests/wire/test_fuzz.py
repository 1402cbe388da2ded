"""Whatever bytes come, a decoder gives a message that fits or raises FrameError."""

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from firma_net.wire.codecs import CodecSettings
from firma_net.wire.coder import FrameCoder
from firma_net.wire.frame import FrameError, measure, pack, unpack
from firma_net.wire.message import UPDATE, WEIGHTS, Message

SIZE = 300
FIRST = np.linspace(-1, 1, SIZE, dtype=np.float32)
quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)
every_codec = pytest.mark.parametrize("kind", ["float32", "float16", "int8", "int4", "top-k"])

dtypes = st.sampled_from(["<f2", "<f4", "<f8", "<i4", "<i8", "<u4", "|u1", "|b1"])
values = (
    st.floats()
    | st.integers(-2, SIZE + 2)
    | st.binary(max_size=9)
    | arrays.arrays(dtypes, arrays.array_shapes(min_side=0, max_side=3))
)
counts = st.integers(0, 2**32 - 1)
fields = st.dictionaries(st.text(max_size=4), values, max_size=4)
messages = st.builds(
    Message, st.text(max_size=9), counts, counts, fields, st.booleans(), st.binary(max_size=9)
)
anything = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.binary(max_size=9) | dtypes,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


def channel(kind):
    return FrameCoder(CodecSettings(kind=kind).build(), FIRST)


def real_frame(kind, name):
    return channel(kind).encode(Message(name, 1, 0, {name: 2 * FIRST, "samples": 7}, metadata=b"order"))


def check_decoding(kind, frame):
    try:
        with np.errstate(all="ignore"):
            message = channel(kind).decode(unpack(frame))
    except FrameError:
        return
    for name in {WEIGHTS, UPDATE} & message.fields.keys():
        assert (message[name].dtype, message[name].ndim) == (np.float32, 1)
        assert message[name].size == SIZE or ("offset" in message.fields and message[name].size < SIZE)


@quick
@given(messages)
def test_a_message_comes_back_as_it_went(message):
    frame = pack(message)
    assert len(frame) == measure(message)
    assert pack(unpack(frame)) == frame
    np.testing.assert_equal(unpack(frame).fields, message.fields)


@every_codec
def test_a_frame_that_is_cut_short_or_too_long_is_refused(kind):
    frame = real_frame(kind, WEIGHTS)
    for wrong in [frame + b"\0", *(frame[:length] for length in range(len(frame)))]:
        with pytest.raises(FrameError):
            channel(kind).decode(unpack(wrong))


@quick
@given(st.binary(max_size=40), st.binary(max_size=24), anything, anything)
def test_any_bytes_and_any_header(noise, body, header, field):
    opening = b"\xdc\x00\x02\xc6" + len(body).to_bytes(4) + body
    shaped = [[bytes(9), "weights", b"", {WEIGHTS: value}] for value in (field, ["<f4", field])]
    for frame in (noise, opening + noise, *(opening + msgpack.packb(each) for each in (header, *shaped))):
        check_decoding("float32", frame)


@pytest.mark.parametrize(
    "header",
    [
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        b"\xc6\xff\xff\xff\xff",
        *(
            msgpack.packb([bytes(9), "", b"", {"a": ["<f4", shape]}])
            for shape in ([2**62, 2**62], [0, 2**64 - 1], [0] * 100, [2**64 - 1] * 1000)
        ),
    ],
    ids=range(7),
)
def test_a_header_that_asks_for_much_is_refused(header):
    with pytest.raises(FrameError):
        unpack(b"\xdc\x00\x02\xc6\0\0\0\0" + header)


@every_codec
@quick
@given(
    st.sampled_from([WEIGHTS, UPDATE]),
    st.lists(st.tuples(st.integers(-160, 160), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_a_real_frame_with_some_bytes_changed(kind, name, changes):
    frame = bytearray(real_frame(kind, name))
    for place, byte in changes:
        frame[place] = byte
    check_decoding(kind, bytes(frame))


@every_codec
@quick
@given(st.sampled_from([WEIGHTS, UPDATE]), st.data())
def test_a_real_frame_with_some_fields_changed(kind, name, data):
    message = unpack(real_frame(kind, name))
    names = st.sampled_from([*message.fields, "offset", WEIGHTS, UPDATE])
    changed = message.fields | data.draw(st.dictionaries(names, st.none() | values, min_size=1, max_size=2))
    message.fields = {key: value for key, value in changed.items() if value is not None}
    check_decoding(kind, pack(message))
