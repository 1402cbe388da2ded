import msgpack
import numpy as np
import pytest

from firma_net.errors import RunError
from firma_net.wire.codecs import CodecSettings
from firma_net.wire.coder import FrameCoder
from firma_net.wire.frame import measure, pack, unpack
from firma_net.wire.known_weights import SharedArrays
from firma_net.wire.message import Message
from firma_net.wire.shape_only import ShapeOnlyArray

CODECS = ["float16", "int8", "int4", "int2", "sign", {"kind": "top-k", "keep": "10%"}]


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size).astype(np.float32)


def connection(codec, first):
    return [FrameCoder(CodecSettings.model_validate(codec).build(), first) for _ in range(2)]


def test_a_frame_is_plain_msgpack_and_reads_back():
    fields = {"odd": np.arange(3, dtype=np.uint8), "table": noise((2, 5)).T, "count": 7, "raw": b"\x00\x01"}
    frame = pack(Message("kind", 3, 70_000, fields, asks=False, metadata=b"order"))
    body, (_, kind, metadata, described) = msgpack.unpackb(frame)
    assert (kind, metadata, described["table"]) == ("kind", b"order", ["<f4", [5, 2]])
    assert body[8:] == fields["table"].astype("<f4").tobytes()
    message = unpack(frame)
    assert (message.round, message.step, message.asks, message["count"]) == (3, 70_000, False, 7)
    assert np.array_equal(message["table"], fields["table"]) and message["table"].flags.aligned


@pytest.mark.parametrize("size", [0, 1, 63, 64, 20_000, 70_000])
def test_a_size_follows_from_shapes_alone(size):
    real = Message("weights", 1, 0, {"weights": noise(size), "samples": 1})
    blank = Message("weights", 99_999, 500, {"weights": ShapeOnlyArray((size,)), "samples": 10**12})
    assert len(pack(real)) == measure(real) == measure(blank)


def test_what_cannot_travel_is_refused_by_name():
    with pytest.raises(TypeError, match="'peers' is a list"):
        pack(Message("weights", 1, 0, {"peers": [1, 2]}))


def test_the_metadata_field_travels_only_when_it_changes():
    sender, receiver = connection("float32", noise(4))
    frames = [
        sender.encode(Message("m", 1, step, {}, metadata=text))
        for step, text in enumerate([b"aaaa", b"aaaa", b"bbbb"])
    ]
    assert [len(frame) - len(frames[1]) for frame in frames] == [4, 0, 4]
    assert [receiver.decode(unpack(frame)).metadata for frame in frames] == [b"aaaa", b"aaaa", b"bbbb"]


@pytest.mark.parametrize(
    ("codec", "bits", "error"),
    list(
        zip(CODECS, [16, 8.125, 4.125, 2.125, 1.125, 6.4], [3e-4, 0.01, 0.14, 0.36, 0.62, 0.76], strict=True)
    ),
)
def test_a_codec_really_loses_and_really_saves(codec, bits, error):
    weights = noise(100_001)
    sender, receiver = connection(codec, np.zeros_like(weights))
    frame = sender.encode(Message("weights", 1, 0, {"weights": weights}))
    assert len(frame) * 8 / len(weights) == pytest.approx(bits, abs=0.02)
    assert error / 2 < np.std(receiver.decode(unpack(frame))["weights"] - weights) < error


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [1, 255, 256, 257, 1001])
def test_later_messages_make_good_what_earlier_ones_lost(codec, size):
    weights, updates = (
        noise(size),
        [noise(size, seed) for seed in range(3)]
        + [np.zeros(size, np.float32)] * (12 if codec not in ("int2", "sign") else 3000),
    )
    sender, receiver = connection(codec, noise(size, 9))
    heard = [
        receiver.decode(unpack(sender.encode(Message("m", 1, 0, {"weights": weights, "update": u}))))
        for u in updates
    ]
    np.testing.assert_allclose(heard[-1]["weights"], weights, atol=1e-4)
    np.testing.assert_allclose(sum(message["update"] for message in heard), sum(updates), atol=1e-4)


def test_sign_and_int2_scale_their_levels_to_each_block():
    vector = np.float32([3, -1] * 128 + [-4, 2, 0])  # the second block is short
    sign, int2 = (CodecSettings(kind=kind).build() for kind in ("sign", "int2"))
    np.testing.assert_allclose(sign.decode(sign.encode(vector), 259), [2, -2] * 128 + [-2, 2, 2])
    levels = np.array([1.51, -0.453] * 128 + [-1.51, 0.453, 0.453])
    expected = levels * np.sqrt([5] * 256 + [20 / 3] * 3)
    np.testing.assert_allclose(int2.decode(int2.encode(vector), 259), expected, rtol=1e-6)


@pytest.mark.parametrize("codec", CODECS)
def test_a_connection_made_in_mid_run_starts_with_a_fine_message(codec):
    weights = noise(5000)
    sender, receiver = connection(codec, noise(5000, 1))
    heard = receiver.decode(unpack(sender.encode(Message("weights", 9, 0, {"weights": weights}))))
    assert np.abs(heard["weights"] - weights).max() < 0.03


@pytest.mark.parametrize("codec", ["float32", *CODECS])
def test_blank_arrays_give_frames_of_the_real_length(codec):
    real, blank = connection(codec, noise(999))[0], connection(codec, ShapeOnlyArray((999,)))[0]
    for round, stretch in ((3, slice(0, 999)), (4, slice(10, 311)), (5, slice(7, 7))):
        frames = [
            channel.encode(Message("chunk", round, 0, {"weights": weights[stretch], "offset": stretch.start}))
            for channel, weights in ((real, noise(999, round)), (blank, ShapeOnlyArray((999,))))
        ]
        assert len(frames[0]) == len(frames[1])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x + x * 0.5 - 1) / 3,
        lambda x: np.float64(0.5) * x,
        lambda x: x * np.float32(2) ** 2,
        lambda x: np.mean([1, 2]) * np.sign(x)[3:-4:2],
        lambda x: np.stack([x, x, x]).mean(axis=0),
        lambda x: np.median(np.stack([x, x]), axis=0),
        lambda x: sum([x, x]) / np.linalg.norm(x),
        lambda x: np.concatenate([x[:5], np.zeros_like(x)]).astype(np.float16),
        lambda x: (x > 0).reshape(4, -1),
        lambda x: np.where(x > 0, x, 0),
    ],
)
def test_blank_arithmetic_has_numpys_shapes_and_types(formula):
    real, blank = formula(noise(20)), formula(ShapeOnlyArray((20,)))
    assert (blank.shape, blank.dtype) == (real.shape, real.dtype)


@pytest.mark.parametrize(
    "formula", [lambda x: float(x.sum()), lambda x: bool(x[0] > 0), np.argsort, np.asarray]
)
def test_a_blank_has_no_values_to_give(formula):
    with pytest.raises(RunError, match="use `simulate`"):
        formula(ShapeOnlyArray((20,)))


@pytest.mark.parametrize("codec", CODECS)
def test_coders_that_share_their_arrays_give_what_separate_ones_do(codec):
    """Whole weights and slices, to two peers that hear the same and one that misses some."""
    first, random, shared = noise(600), np.random.default_rng(1), SharedArrays()
    built, buffers = CodecSettings.model_validate(codec).build(), [range(590, 600)]
    together = [[FrameCoder(built, first, buffers, shared) for _ in range(2)] for _ in range(3)]
    apart = [[FrameCoder(built, first, buffers) for _ in range(2)] for _ in range(3)]
    handed_out = []
    for step in range(30):
        start, stop = sorted(random.integers(601, size=2).tolist()) if step % 3 else (0, 600)
        fields = {"weights": noise(600, step)[start:stop], "offset": start}
        message, heard = Message("slice", 1, step, fields), []
        for (sender, receiver), (lone_sender, lone_receiver) in zip(
            together, apart[: 2 + step % 2], strict=False
        ):
            frame = sender.encode(message)
            assert frame == lone_sender.encode(Message("slice", 1, step, fields))
            heard.append(receiver.decode(unpack(frame))["weights"])
            handed_out.append((heard[-1], lone_receiver.decode(unpack(frame))["weights"].copy()))
        assert heard[0] is heard[1]
    assert all(np.array_equal(*pair) for pair in handed_out)
