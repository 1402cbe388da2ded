"""Lasting streams: the window between transfers, order, pauses and byte counts."""

import random
from functools import partial

import pytest
from pytest import approx

from firma_net.network.clock import Clock
from firma_net.network.model import Network
from firma_net.network.settings import NetworkSettings
from firma_net.network.tcp import CongestionWindow

SIZE = 1448 * 1000
WIRE = 1514 * 1000 + 66 * 500


class Rig:
    def __init__(self, seed=0, **settings):
        self.clock = Clock()
        self.network = Network(self.clock, NetworkSettings(**settings), ["0", "1", "2", "server"], seed)
        self.stream = self.network.stream(0, 1)
        self.arrivals = {}

    def send(self, size, stream=None):
        return (stream or self.stream).send(size, self.arrive)

    def arrive(self, transfer):
        assert transfer not in self.arrivals
        self.arrivals[transfer] = self.clock.now

    def send_in_turn(self, sizes):
        if sizes:
            self.send(sizes[0])
            rest = partial(self.send_in_turn, sizes[1:])
            if self.stream.ready:
                self.clock.call_later(0, lambda _: rest())
            else:
                self.stream.when_ready(rest)

    def finish(self):
        self.clock.run()
        return list(self.arrivals.values())


def time_of(sizes, **settings):
    rig = Rig(**settings)
    rig.send_in_turn(sizes)
    return rig.finish()[-1]


def test_wire_bytes_count_headers_and_acknowledgements():
    rig = Rig(queue="10 s")  # which drops nothing
    transfer = rig.send(SIZE)
    rig.finish()
    assert (transfer.size, transfer.sent_bytes, transfer.wire_bytes) == (SIZE, SIZE, WIRE)


@pytest.mark.parametrize(("size", "count"), [(1448, 4000), (SIZE // 10, 100), (100 * SIZE, 1)])
def test_lost_segments_are_sent_again(size, count):
    rig = Rig(links=[{"between": [0, 1], "loss": "20%"}])
    for _ in range(count):
        rig.send(size)
        rig.clock.run()
    segments = size // 1448
    resent = sum(each.wire_bytes - 1514 * segments - 66 * -(-segments // 2) for each in rig.arrivals) / 1514
    assert resent == approx(segments * count * 0.2 / 0.8, rel=0.1)


def test_a_stream_is_ready_once_the_window_has_taken_the_whole_message():
    rig, ready = Rig(uplink="1 Tbit/s", downlink="1 Tbit/s"), []
    rig.send(1448 * 10)
    assert rig.stream.ready
    rig.send(1448 * 20)
    assert not rig.stream.ready
    rig.stream.when_ready(lambda: ready.append((rig.clock.now, rig.stream.ready)))
    assert rig.finish() == approx([0.04, 0.12], abs=1e-5)
    assert ready == [(approx(0.08, abs=1e-5), True)]
    assert rig.stream.round_trip == 0.08


@pytest.mark.parametrize("parts", [2, 10, 200])
def test_the_window_carries_over_between_transfers(parts):
    far = {"latency": "50 ms", "uplink": "100 Mbit/s"}
    assert time_of([SIZE // parts] * parts, **far) == approx(time_of([SIZE], **far), rel=0.05)


def test_late_resends_do_not_hold_up_the_next_transfer():
    slow = {"latency": "10 ms", "uplink": "1 Mbit/s"}
    assert time_of([SIZE // 25] * 25, **slow) == approx(time_of([SIZE], **slow), rel=0.01)


@pytest.mark.parametrize(("idle", "least", "most"), [(0.15, 0, 0.6), (2, 0.6, 0.9), (5, 0.999, 1.001)])
def test_the_window_shrinks_back_over_an_idle_spell(idle, least, most):
    rig = Rig(latency="50 ms", uplink="100 Mbit/s")
    rig.send(SIZE)
    [first] = rig.finish()
    rig.clock.run(first + idle)
    rig.send(SIZE)
    second = rig.finish()[1] - first - idle
    assert least < second / first < most


@pytest.mark.parametrize(("idle", "flights"), [(1.2, 1), (1.4, 2)])
def test_a_new_connection_on_a_long_path_keeps_its_window_for_longer(idle, flights):
    """After one round trip of 0.5 s, the timeout is that and 0.8 s."""
    rig = Rig(latency="125 ms", uplink="1 Tbit/s", downlink="1 Tbit/s")
    rig.send(1448 * 10)
    rig.clock.run(idle)
    rig.send(1448 * 20)
    assert rig.finish()[1] - idle == approx(0.5 * flights - 0.25, abs=1e-5)


def test_hystart_sets_the_threshold_once_until_a_timeout():
    def slow_start_into_a_queue(now):
        window.slow_start(now, 10, now - 0.1, 0, 1000)
        window.slow_start(now + 1, 40, now + 0.8, 0, 1000)
        return window.threshold

    window = CongestionWindow()
    window.size = 100
    assert slow_start_into_a_queue(1) == 126
    window.restart(idle=10, timeout=0.3)
    assert slow_start_into_a_queue(20) == 126
    window.time_out()
    assert slow_start_into_a_queue(30) == 27


def test_jitter_never_reorders_a_stream():
    rig = Rig(jitter="50 ms")
    rig.send_in_turn(range(1, 300))
    rig.finish()
    assert [transfer.size for transfer in rig.arrivals] == list(range(1, 300))


@pytest.mark.parametrize("segments", [1000, 100_000])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.9, 0.999])
def test_a_pause_adds_its_own_length_and_a_new_slow_start(share, segments):
    rig = Rig()
    rig.send(1448 * segments)
    [alone] = rig.finish()
    rig = Rig()
    transfer = rig.send(1448 * segments)
    rig.clock.run(share * alone)
    rig.stream.pause()
    assert transfer.sent_bytes == approx(share * transfer.size, abs=500 * 1448, rel=0.02)
    rig.clock.run(share * alone + 100)
    rig.stream.resume()
    [paused] = rig.finish()
    assert alone + 99.9 < paused < alone + 101
    assert transfer.sent_bytes == transfer.size and rig.stream.ready


def test_a_paused_transfer_leaves_its_share_and_a_reset_drops_it():
    rig = Rig(latency=0, uplink="12.112 Mbit/s")  # SIZE a second
    dropped = rig.send(SIZE)
    rig.send(SIZE, rig.network.stream(0, 2))
    rig.stream.when_ready(pytest.fail)
    rig.clock.run(1)
    rig.stream.reset()
    rig.clock.run(5)
    rig.send(SIZE)
    assert rig.finish() == approx([1.5, 6])
    assert (dropped.sent_bytes, dropped.wire_bytes) == approx((SIZE / 2, WIRE / 2), abs=1)


@pytest.mark.parametrize("seed", range(60))
def test_everything_arrives_once_and_in_order_under_random_pauses(seed, tmp_path):
    rng = random.Random(seed)
    (tmp_path / "trace").write_text("0 5\n0.1 0\n0.3 40\n")
    rig = Rig(
        seed,
        uplink={"choice": ["2 Mbit/s", "20 Mbit/s"]},
        latency=rng.choice(["0 ms", "30 ms"]),
        jitter=rng.choice(["0 ms", "20 ms"]),
        loss=rng.choice(["0%", "3%", "30%"]),
        queue=rng.choice(["5 ms", "100 ms", "fq_codel"]),
        window=rng.choice(["3 kB", "2.8 MB"]),
        streams=rng.choice([1, 1, 3]),
        nodes={2: {rng.choice(["uplink", "downlink"]): {"trace": tmp_path / "trace"}}},
    )

    def talk(stream, sent):
        for _ in range(12):
            if not stream.ready:
                ready = rig.clock.event()
                stream.when_ready(ready.succeed)
                yield ready
            while not stream.ready or paused[stream]:
                yield rig.clock.timeout(0.05)
            sent.append(rig.send(rng.choice([0, 90, 20_000, 200_000]), stream))

    def interrupt(stream, sent):
        for _ in range(10):
            yield rig.clock.timeout(rng.choice([0, rng.random() / 2]))
            paused[stream] = True
            under_way = [transfer for transfer in sent if transfer not in rig.arrivals]
            stream.pause()
            for transfer in under_way:
                assert 0 <= transfer.sent_bytes <= transfer.size
            yield rig.clock.timeout(rng.choice([0, 1e-3, rng.random()]))
            assert not any(transfer in rig.arrivals for transfer in under_way)
            stream.resume()
            paused[stream] = False

    logs = {rig.network.stream(a, b): [] for a in range(4) for b in range(4) if a != b}
    paused = dict.fromkeys(logs, False)
    for stream, sent in logs.items():
        rig.clock.process(talk(stream, sent))
        rig.clock.process(interrupt(stream, sent))
    assert len(rig.finish()) == 12 * len(logs)
    for sent in logs.values():
        assert [transfer for transfer in rig.arrivals if transfer in sent] == sent
        assert all(transfer.sent_bytes == transfer.size <= transfer.wire_bytes for transfer in sent)


@pytest.mark.parametrize("loss", ["0.5%", "1%", "1.5%"])
def test_stretches_on_a_lossy_path_take_as_long_as_bursts_would(loss, monkeypatch):
    def seconds_and_events():
        rig, seconds = Rig(loss=loss), 0
        for _ in range(150):
            rig.clock.run(rig.clock.now + 3)  # idle, as between two rounds
            began = rig.clock.now
            rig.send(470_000)
            seconds += rig.finish()[-1] - began
        return seconds, next(rig.clock._eid)

    seconds, events = seconds_and_events()
    monkeypatch.setattr("firma_net.network.sender.LOSS_LIMITED_STRETCH_WINDOWS", 10**9)
    in_bursts, their_events = seconds_and_events()
    assert seconds == approx(in_bursts, rel=0.08)
    assert events < their_events / 10
