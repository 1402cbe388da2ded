"""Lasting streams: the window between transfers, order, pauses and byte counts."""

import random
from functools import partial

import pytest
from pytest import approx

from firma_net.network.clock import Clock
from firma_net.network.model import Network
from firma_net.network.settings import NetworkSettings

SIZE = 1448 * 1000
WIRE = 1502 * 1000 + 54 * 500


class LocalExecutor:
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
            self.stream.when_ready(partial(self.send_in_turn, sizes[1:]))

    def finish(self):
        self.clock.run()
        return list(self.arrivals.values())


def time_of(sizes, **settings):
    bench = LocalExecutor(**settings)
    bench.send_in_turn(sizes)
    return bench.finish()[-1]


def test_wire_bytes_count_headers_and_acknowledgements():
    bench = LocalExecutor()
    transfer = bench.send(SIZE)
    bench.finish()
    assert (transfer.size, transfer.sent_bytes, transfer.wire_bytes) == (SIZE, SIZE, WIRE)


@pytest.mark.parametrize(("size", "count"), [(1448, 4000), (SIZE // 10, 100), (100 * SIZE, 1)])
def test_lost_segments_are_sent_again(size, count):
    bench = LocalExecutor(loss="20%")
    for _ in range(count):
        bench.send(size)
        bench.clock.run()
    segments = size // 1448
    resent = sum(each.wire_bytes - 1502 * segments - 54 * -(-segments // 2) for each in bench.arrivals) / 1502
    assert resent == approx(segments * count * 0.2 / 0.8, rel=0.1)


def test_ready_comes_one_latency_before_arrival():
    bench, ready = LocalExecutor(), []
    bench.send(SIZE // 10)
    assert not bench.stream.ready
    bench.stream.when_ready(lambda: ready.append((bench.clock.now, bench.stream.ready)))
    [arrival] = bench.finish()
    assert ready == [(approx(arrival - 0.02), True)]
    assert bench.stream.round_trip == 0.04


@pytest.mark.parametrize("parts", [2, 10, 200])
def test_the_window_carries_over_between_transfers(parts):
    far = {"latency": "100 ms", "uplink": "100 Mbit/s"}
    assert time_of([SIZE // parts] * parts, **far) == approx(time_of([SIZE], **far), rel=0.05)


def test_late_resends_do_not_hold_up_the_next_transfer():
    slow = {"latency": "10 ms", "uplink": "1 Mbit/s"}
    assert time_of([SIZE // 25] * 25, **slow) == approx(time_of([SIZE], **slow), rel=0.01)


@pytest.mark.parametrize(("idle", "least", "most"), [(0.15, 0, 0.5), (2, 0.5, 0.9), (5, 0.999, 1.001)])
def test_the_window_shrinks_back_over_an_idle_spell(idle, least, most):
    bench = LocalExecutor(latency="100 ms", uplink="100 Mbit/s")
    bench.send(SIZE)
    [first] = bench.finish()
    bench.clock.run(first + idle)
    bench.send(SIZE)
    second = bench.finish()[1] - first - idle
    assert least < second / first < most


def test_jitter_never_reorders_a_stream():
    bench = LocalExecutor(jitter="50 ms")
    bench.send_in_turn(range(1, 300))
    bench.finish()
    assert [transfer.size for transfer in bench.arrivals] == list(range(1, 300))


@pytest.mark.parametrize("loss", ["0%", "2%"])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.9, 0.999])
def test_a_pause_adds_its_own_length_at_any_stage(share, loss):
    settings = {"latency": "100 ms", "loss": loss}
    bench, left = LocalExecutor(**settings), []
    bench.send(SIZE)
    bench.stream.when_ready(lambda: left.append(bench.clock.now))
    [alone] = bench.finish()
    bench = LocalExecutor(**settings)
    transfer = bench.send(SIZE)
    bench.clock.run(share * alone)
    transfer.pause()
    assert transfer.sent_bytes == approx(SIZE * min(1, share * alone / left[0]), abs=2)
    bench.clock.run(share * alone + 100)
    assert bench.stream.ready == (transfer.sent_bytes == SIZE)
    transfer.resume()
    assert bench.finish() == approx([alone + 100])
    assert transfer.sent_bytes == SIZE and bench.stream.ready


def test_a_paused_transfer_leaves_its_share_and_a_reset_drops_it():
    bench = LocalExecutor(latency=0, uplink="12.016 Mbit/s")  # SIZE a second
    dropped = bench.send(SIZE)
    bench.send(SIZE, bench.network.stream(0, 2))
    bench.stream.when_ready(pytest.fail)
    bench.clock.run(1)
    dropped.pause()
    bench.stream.reset()
    bench.clock.run(5)
    bench.send(SIZE)
    assert bench.finish() == approx([1.5, 6])
    assert (dropped.sent_bytes, dropped.wire_bytes) == approx((SIZE / 2, WIRE / 2), abs=1)


@pytest.mark.parametrize("seed", range(60))
def test_everything_arrives_once_and_in_order_under_random_pauses(seed, tmp_path):
    rng = random.Random(seed)
    (tmp_path / "trace").write_text("0 5\n0.1 0\n0.3 40\n")
    bench = LocalExecutor(
        seed,
        uplink={"choice": ["2 Mbit/s", "20 Mbit/s"]},
        latency=rng.choice(["0 ms", "30 ms"]),
        jitter=rng.choice(["0 ms", "20 ms"]),
        loss=rng.choice(["0%", "3%"]),
        nodes={2: {rng.choice(["uplink", "downlink"]): {"trace": tmp_path / "trace"}}},
    )

    def talk(stream, sent):
        for _ in range(12):
            if not stream.ready:
                ready = bench.clock.event()
                stream.when_ready(ready.succeed)
                yield ready
            while not stream.ready or paused[stream]:
                yield bench.clock.timeout(0.01)
            sent.append(bench.send(rng.choice([0, 90, 20_000, 200_000]), stream))

    def interrupt(stream, sent):
        for _ in range(10):
            yield bench.clock.timeout(rng.choice([0, rng.random() / 2]))
            paused[stream] = True
            under_way = [transfer for transfer in sent if transfer not in bench.arrivals]
            for transfer in under_way:
                transfer.pause()
                assert 0 <= transfer.sent_bytes <= transfer.size
            yield bench.clock.timeout(rng.choice([0, 1e-3, rng.random()]))
            for transfer in under_way:
                assert transfer not in bench.arrivals
                transfer.resume()
            paused[stream] = False

    logs = {bench.network.stream(a, b): [] for a in range(4) for b in range(4) if a != b}
    paused = dict.fromkeys(logs, False)
    for stream, sent in logs.items():
        bench.clock.process(talk(stream, sent))
        bench.clock.process(interrupt(stream, sent))
    assert len(bench.finish()) == 12 * len(logs)
    for sent in logs.values():
        assert [transfer for transfer in bench.arrivals if transfer in sent] == sent
