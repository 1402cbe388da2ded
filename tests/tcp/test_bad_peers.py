"""A run goes on whatever a stranger or a faulty peer sends. Each test plays that part on its own sockets."""

import asyncio
import contextlib
import socket
import ssl
import struct

import numpy as np
import pytest
from tcp.federations import TERMS, Sockets, paced, small

from firma_net.actors.validator import MessageValidator
from firma_net.errors import InputError
from firma_net.runtime.federation import prepare
from firma_net.runtime.tcp.connection import Connection, Tag
from firma_net.runtime.tcp.keys import Credentials, make_keys
from firma_net.runtime.tcp.link import check_finite
from firma_net.runtime.tcp.manager import MAX_UNKNOWN_CALLERS, WIRE_VERSION, Hello, cancel_all
from firma_net.wire.frame import FrameError, pack, unpack
from firma_net.wire.message import Message

SIZE = 64 * 16 + 16 + 2 * 16 + 16 * 8 + 8  # θ of the small model
THETA = np.zeros(SIZE, np.float32)
AGREED = {"wire version": str(WIRE_VERSION), **TERMS}


def record(frame, tag=Tag.MESSAGE):
    return struct.pack(">BI", tag, len(frame)) + frame


def weights(round=1, step=0, **fields):
    return record(pack(Message("weights", round, step, {"weights": THETA, "accuracy": 0.5} | fields)))


async def connect(address, context):
    return await asyncio.open_connection(*address, ssl=context, server_hostname="")


async def heard_before_hang_up(reader):
    heard = b""
    with contextlib.suppress(OSError):
        while piece := await reader.read(1 << 16):
            heard += piece
    return heard


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (struct.pack(">BI", Tag.MESSAGE, 2**32 - 1), "over the limit"),
        (weights()[:-9], "cut short"),
        (record(b"no frame at all"), "not a valid frame"),
        (weights(weights=THETA[1:]), "does not fit"),
        (weights(weights=THETA + np.nan), "not finite"),
        (weights(accuracy=b"high"), "lacks a field"),
        (weights(round=2**32 - 1), "has no round"),
        (record(b"", 99), "out of turn"),
        (record(b"", Tag.ACK) * 9, "out of turn"),
        (record(b"a model", Tag.MODEL), "nobody here expects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_peer_that_keeps_sending_bad_frames_counts_as_gone(workers, tmp_path, sent, reason):
    # It is always back within the timeout, so silence alone would never rid the others of it.
    scenario = small(clients=2, protocols="fibfl+", network={"failure_timeout": "100 s"})
    sockets = Sockets(scenario, workers, tmp_path, absent=[1])
    hello = Hello(terms=AGREED, clock=0, joining=True).model_dump_json().encode()

    async def misbehave():
        context = Credentials.load(tmp_path, "1").calling
        while not (sockets.parts and sockets.parts[0].runner.rounds.isolated):
            with contextlib.suppress(OSError):
                reader, writer = await connect(sockets.addresses[0], context)
                with contextlib.closing(writer):
                    writer.write(record(hello, Tag.HELLO) + sent)
                    await (reader.read(1) if reason == "cut short" else heard_before_hang_up(reader))
            await asyncio.sleep(0.01)
        sockets.parts[0].stop("it has no peer left")

    faulty = asyncio.create_task(misbehave())
    run = await sockets.play()
    await cancel_all([faulty])
    assert (run.stopped, run.clients[0].rounds_trained, run.divergences) == ("it has no peer left", 1, ())
    assert run.simulated_seconds < 100
    assert [notice for notice in sockets.notices if "node 1" in notice and reason in notice]


async def test_strangers_that_stall_are_few_and_keep_nobody_out(workers, tmp_path):
    sockets = Sockets(small(clients=2, protocols="fibfl"), workers, tmp_path)
    strangers = [socket.create_connection(sockets.addresses[0]) for _ in range(3 * MAX_UNKNOWN_CALLERS)]
    playing = asyncio.create_task(sockets.play())
    loop = asyncio.get_running_loop()
    for stranger in strangers[:MAX_UNKNOWN_CALLERS]:
        stranger.setblocking(False)
        assert await loop.sock_recv(stranger, 1) == b""
    run = await playing
    for stranger in strangers:
        stranger.close()
    assert (run.messages, run.outages) == (6, ())


@pytest.mark.parametrize("who", ["plain text", "no certificate", "another federation", "TLS 1.2"])
async def test_a_stranger_is_told_nothing(workers, tmp_path, who):
    sockets = Sockets(small(clients=2, protocols=paced("ring")), workers, tmp_path / "ours")
    make_keys(tmp_path / "theirs", ["1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if who == "another federation":
        context.load_cert_chain(tmp_path / "theirs" / "node-1.pem")
    if who == "TLS 1.2":
        context.load_cert_chain(tmp_path / "ours" / "node-1.pem")
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    playing, heard = asyncio.create_task(sockets.play()), b""
    with contextlib.suppress(OSError):
        address = sockets.addresses[0]
        opening = asyncio.open_connection(*address) if who == "plain text" else connect(address, context)
        reader, writer = await opening
        with contextlib.closing(writer):
            writer.write(record(Hello(terms=AGREED, joining=True).model_dump_json().encode(), Tag.HELLO))
            heard = await heard_before_hang_up(reader)
    assert b"terms" not in heard
    assert (await playing).messages == 6


async def test_a_node_is_who_its_certificate_says_and_not_who_answers_at_its_address(workers, tmp_path):
    sockets = Sockets(small(clients=3, protocols="fibfl"), workers, tmp_path, absent=[0, 1])
    serving = asyncio.create_task(sockets.manager(2).serve(sockets.listeners[2]))
    sockets.addresses[1] = sockets.addresses[2]
    assert await sockets.manager(0).rendezvous([1], 0.01, 0.01) is None
    await sockets.manager(0).call(1)
    assert sockets.notices[-1] == f"node 1 is not at {sockets.addresses[2]}: node 2 answers there"
    await cancel_all([serving])
    sockets.listeners[2].close()


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"seed": "1"}, "differ in: seed"), ({"wire version": "0"}, "another wire version")],
)
async def test_other_terms_are_refused_at_the_handshake(workers, tmp_path, change, reason):
    sockets = Sockets(small(clients=2, protocols="fibfl"), workers, tmp_path, absent=[1])
    board = sockets.manager(0)
    serving = asyncio.create_task(board.serve(sockets.listeners[0]))
    plain = socket.create_connection(sockets.addresses[0])
    connection = await Connection.secure(plain, Credentials.load(tmp_path, "1").calling)
    connection.write(Tag.HELLO, Hello(terms=AGREED | change).model_dump_json().encode())
    with pytest.raises(InputError, match=f"node 1 .*{reason}"):
        await board.rendezvous([1], 60, 60)
    connection.close()
    await cancel_all([serving])
    sockets.listeners[0].close()


CHUNK = {"weights": THETA[: SIZE // 4], "offset": SIZE // 4, "number": 1, "samples": 9, "contributors": b"\3"}
ROWS = np.ones((2, 11), np.int32)
GOOD = {
    "weights": {"weights": THETA, "accuracy": 0.5},
    "update": {"update": THETA, "samples": 9},
    "chunk": CHUNK,
    "histograms": {"histograms": ROWS},
}
WRONG = [b"text", np.inf, -1.0, 1e300, np.ones(2), np.ones((2, 11), np.int64), -ROWS, 4 * ROWS]


@pytest.mark.parametrize("kind", GOOD)
def test_each_field_that_a_protocol_reads_is_validated(kind):
    scenario = small(protocols="fedrep" if kind == "update" else "fibfl++")
    (options,) = scenario.protocols
    validator = MessageValidator(
        prepare(scenario, training=False).config(options), options.message_schema(4, 10)
    )

    def check(fields, kind=kind, step=0):
        validator.check(message := unpack(pack(Message(kind, 1, step, fields))))
        check_finite(message)

    check(good := GOOD[kind])
    for name in good:
        others = {key: value for key, value in good.items() if key != name}
        wrong = [good[name] + np.inf] if name in ("weights", "update") else WRONG
        for fields in [others, *(others | {name: value} for value in wrong)]:
            with pytest.raises(FrameError):
                check(fields)
    for change in ({"kind": "unheard of"}, {"step": 10**6}):
        with pytest.raises(FrameError):
            check(good, **change)
