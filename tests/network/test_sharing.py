"""Transfer times that can be worked out by hand, or by a slow and plain rule."""

import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from firma_net.errors import InputError
from firma_net.network.model import time_transfers

SIZE = 1448 * 1000
BITS = 1502 * 1000 * 8  # SIZE with its headers
INSTANT = {"latency": 0, "uplink": "1 Gbit/s", "downlink": "1 Gbit/s"}


def uploads(clients, size=SIZE):
    return [(client, "server", size, 0) for client in range(clients)]


def with_uplinks(*mbits):
    return INSTANT | {"nodes": {node: {"uplink": f"{rate} Mbit/s"} for node, rate in enumerate(mbits)}}


@pytest.mark.parametrize("clients", [1, 2, 7, 1000])
def test_equal_uploads_take_n_times_one(clients):
    assert time_transfers(INSTANT, uploads(clients)) == approx([clients * BITS / 100e6] * clients)


def test_a_fast_client_takes_what_slow_ones_leave():
    times = time_transfers(with_uplinks(*[1] * 9), uploads(10))
    assert times == approx([BITS / 1e6] * 9 + [BITS / 91e6])


def test_a_late_starter_shares_only_from_its_start():
    alone = BITS / 100e6
    times = time_transfers(INSTANT, [(0, "server", SIZE, 0), (1, "server", SIZE, alone / 2)])
    assert times == approx([1.5 * alone, 1.5 * alone])


def test_the_two_directions_do_not_share():
    assert time_transfers(INSTANT, [(0, "server", SIZE, 0), ("server", 0, SIZE, 0)]) == approx(
        [BITS / 100e6] * 2
    )


def fair_times(caps, bits, starts, capacity):
    """Max-min fair sharing of one link, worked out afresh at every change."""
    left, ends, now = list(bits), {}, 0.0
    while len(ends) < len(bits):
        active = sorted(
            (i for i, at in enumerate(starts) if at <= now and i not in ends), key=caps.__getitem__
        )
        spare, rates = capacity, {}
        for done, flow in enumerate(active):
            rates[flow] = min(caps[flow], spare / (len(active) - done))
            spare -= rates[flow]
        then = min([now + left[i] / rates[i] for i in active] + [at for at in starts if at > now])
        for flow in active:
            left[flow] -= rates[flow] * (then - now)
            if left[flow] < 1e-3:
                ends[flow] = then
        now = then
    return [ends[flow] - at for flow, at in enumerate(starts)]


@pytest.mark.parametrize("seed", range(40))
def test_a_star_is_max_min_fair(seed):
    rng = random.Random(seed)
    mbits = [rng.choice([1, 5, 5, 20, 25, 50, 100, 400]) for _ in range(rng.randint(2, 30))]
    segments = [rng.choice([100, 100, rng.randint(1, 3000)]) for _ in mbits]
    starts = [rng.choice([0, rng.random()]) for _ in mbits]
    flows = [(node, "server", 1448 * segments[node], at) for node, at in enumerate(starts)]
    expected = fair_times([rate * 1e6 for rate in mbits], [1502 * 8 * n for n in segments], starts, 100e6)
    assert time_transfers(with_uplinks(*mbits), flows) == approx(expected)


@pytest.mark.parametrize(("segments", "round_trips"), [(0, 0), (10, 0), (11, 1), (30, 1), (31, 2), (630, 5)])
def test_slow_start_doubles_from_ten_segments(segments, round_trips):
    network = {"latency": "100 ms", "uplink": "1 Tbit/s", "downlink": "1 Tbit/s"}
    assert time_transfers(network, [(0, 1, 1448 * segments, 3)]) == approx(
        [0.1 + 0.2 * round_trips], abs=1e-4
    )


@pytest.mark.parametrize(
    ("segments", "resend"),
    [
        (10, 0),  # gone before CoDel's interval ends
        (100, 0.02**2 / (2 * 0.05) + 0.22 * 2 / (100 * 0.05)),  # a drop in the last round trip; a timeout
    ],
)
def test_a_standing_queue_costs_the_mean_wait_for_its_last_drop(segments, resend):
    network = {"latency": "10 ms", "uplink": "1.2016 Mbit/s"}  # 100 segments a second
    for seed in range(3):
        times = time_transfers(network, [(0, 1, 1448 * segments, 0)], seed)
        assert times == approx([segments / 100 + 0.01 + resend])


def test_a_share_of_a_link_suffers_drops_as_a_link_of_that_rate_does():
    def times(mbits, targets):
        network = {"latency": "100 ms", "uplink": f"{mbits} Mbit/s"}
        return time_transfers(network, [(0, target, 5 * SIZE, 0) for target in targets])

    [alone] = times(2, [1])
    assert alone > 1.05 * 5 * BITS / 2e6
    assert times(4, [1, 2]) == approx([alone] * 2)


@pytest.mark.parametrize("latency", [1, 25, 150])
def test_without_loss_time_rises_with_size_and_falls_with_bandwidth(latency):
    def time(mbits, segments):
        network = {"latency": f"{latency} ms", "uplink": f"{mbits:.3f} Mbit/s"}
        return time_transfers(network, [(0, 1, 1448 * segments, 0), (0, 2, 1448 * segments, 0)])[0]

    times = np.array([[time(0.5 * 1.5**i, int(3 * 1.5**j)) for j in range(18)] for i in range(13)])
    assert (np.diff(times, axis=0) < 0).all() and (np.diff(times, axis=1) > 0).all()


def test_a_path_has_its_worse_end_unless_the_pair_is_named():
    network = INSTANT | {
        "latency": "10 ms",
        "nodes": {1: {"latency": "50 ms"}},
        "links": [{"between": [2, 1], "latency": "3 ms"}],
    }
    flows = [(0, 1, 1, 0), (1, 0, 1, 0), (1, 2, 1, 0), (2, 1, 1, 0), (0, "server", 1, 0)]
    assert time_transfers(network, flows) == approx([0.05, 0.05, 0.003, 0.003, 0.01], abs=1e-5)


@pytest.mark.parametrize("loss", ["0%", "0.1%", "2%"])
@pytest.mark.parametrize("latency", ["0 ms", "5 ms", "80 ms"])
def test_more_bandwidth_is_never_slower(loss, latency):
    def mean_time(mbits):
        network = {"uplink": f"{mbits} Mbit/s", "downlink": "1 Gbit/s", "latency": latency, "loss": loss}
        return np.mean([time_transfers(network, [(0, 1, 3 * SIZE, 0)], seed) for seed in range(20)])

    times = [mean_time(mbits) for mbits in (0.5, 1, 2, 4, 10, 25, 100, 1000)]
    assert times == sorted(times, reverse=True)


def test_more_loss_is_slower_up_to_the_limit():
    losses = (0, "0.01%", "1%", "5%", "30%", "99%")
    times = [time_transfers({"loss": loss}, [(0, 1, 50 * SIZE, 0)])[0] for loss in losses]
    assert times == sorted(set(times))


def test_a_huge_lossy_transfer_goes_at_the_rate_of_the_square_root_law():
    [seconds] = time_transfers({"loss": "1%"}, [(0, 1, 28 * 10**9, 0)])
    assert 28e9 / seconds == approx(1448 / 0.04 * 1.22 / 0.01**0.5, rel=0.15)


def test_the_seed_decides_losses_and_jitter():
    network = {"loss": "1%", "jitter": "2 ms"}
    first, again, other = (time_transfers(network, uploads(3), seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == 3


@pytest.mark.parametrize(
    ("network", "transfer", "message"),
    [
        ({}, (0, 0, 1, 0), "both 0"),
        ({}, (0, "hub", 1, 0), "client's number"),
        ({}, (0, -1, 1, 0), "client's number"),
        ({}, (0, 10**9, 1, 0), "below 100,000"),
        ({}, (0, 1, -5, 0), "bytes must"),
        ({}, (0, 1, 10**400, 0), "bytes must"),
        ({}, (0, 1, "1 MB", 0), "bytes must"),
        ({}, (0, 1, 5, float("nan")), "start must"),
        ({}, (0, 1, 5), "expected .source, target"),
        ({"uplink": 20}, (0, 1, 5, 0), "network.uplink: the unit is missing"),
        ({"server": {"uplnk": "1 Mbit/s"}}, (0, 1, 5, 0), "did you mean 'uplink'"),
        ({"nodes": {"sever": "lan"}}, (0, 1, 5, 0), "not 'sever'"),
    ],
)
def test_bad_input_is_named(network, transfer, message):
    with pytest.raises(InputError, match=message):
        time_transfers(network, [transfer])


def test_times_agree_with_ns3(shared):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "network_fidelity.py"))
    cases = list(map(json.loads, (shared / "reference" / "ns3.jsonl").read_text().splitlines()))
    errors = np.array([benchmark["errors"](case, 60)[0] for case in cases])
    assert np.median(abs(errors)) <= 0.08
    assert np.percentile(abs(errors), 90) <= 0.25
    assert abs(errors[[case["family"] == "ring" for case in cases]].mean()) <= 0.08
