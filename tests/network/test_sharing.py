"""Transfer times that can be worked out by hand, or by a slow and plain rule."""

import itertools
import random

import numpy as np
import pytest
from pytest import approx

from firma_net.errors import InputError
from firma_net.network.model import time_transfers
from firma_net.units import RATE

SIZE = 1448 * 1000
BITS = 1514 * 1000 * 8  # SIZE with its headers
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
    expected = fair_times([rate * 1e6 for rate in mbits], [1514 * 8 * n for n in segments], starts, 100e6)
    assert time_transfers(with_uplinks(*mbits), flows) == approx(expected)


@pytest.mark.parametrize(("segments", "round_trips"), [(0, 0), (10, 0), (11, 1), (30, 1), (31, 2), (630, 5)])
def test_slow_start_doubles_from_ten_segments(segments, round_trips):
    network = {"latency": "50 ms", "uplink": "1 Tbit/s", "downlink": "1 Tbit/s"}
    assert time_transfers(network, [(0, 1, 1448 * segments, 3)]) == approx(
        [0.1 + 0.2 * round_trips], abs=1e-4
    )


def max_min_times(routes, capacities, bits):
    """Progressive filling over any links, worked out afresh whenever a flow ends."""
    left, ends, now = dict(enumerate(bits)), {}, 0.0
    while left:
        spare, rates = dict(capacities), {}
        while rising := [flow for flow in left if flow not in rates]:
            users = {link: [flow for flow in rising if link in routes[flow]] for link in spare}
            share, full = min((spare[link] / len(flows), link) for link, flows in users.items() if flows)
            for flow in users[full]:
                rates[flow] = share
                for link in routes[flow]:
                    spare[link] -= share
        step = min(left[flow] / rates[flow] for flow in left)
        now += step
        left = {flow: size - rates[flow] * step for flow, size in left.items()}
        ends |= {flow: now for flow, size in left.items() if size < 1e-3}
        left = {flow: size for flow, size in left.items() if flow not in ends}
    return [ends[flow] for flow in range(len(bits))]


@pytest.mark.parametrize("seed", range(40))
def test_any_traffic_between_regions_is_max_min_fair(seed):
    rng = random.Random(seed)
    home = [rng.choice("ab") for _ in range(6)]
    mbits = {(str(place), way): rng.choice([2, 10, 15, 60]) for place in [*range(6), *"ab"] for way in "ud"}

    def rates(place):
        return {"uplink": f"{mbits[str(place), 'u']} Mbit/s", "downlink": f"{mbits[str(place), 'd']} Mbit/s"}

    network = {
        "latency": 0,
        "regions": {region: rates(region) for region in "ab"},
        "nodes": {node: rates(node) | {"region": home[node]} for node in range(6)},
    }
    flows = [(*rng.sample(range(6), 2), 1448 * rng.randint(1, 3000), 0) for _ in range(12)]
    routes = [
        {(str(a), "u"), (str(b), "d")} | ({(home[a], "u"), (home[b], "d")} if home[a] != home[b] else set())
        for a, b, _, _ in flows
    ]
    bits = [size / 1448 * 1514 / 1e6 * 8 for _, _, size, _ in flows]
    assert time_transfers(network, flows) == approx(max_min_times(routes, mbits, bits), rel=1e-3)


def test_a_path_crosses_both_ends_links_unless_the_pair_is_named():
    network = INSTANT | {
        "latency": "10 ms",
        "nodes": {1: {"latency": "50 ms"}},
        "links": [{"between": [2, 1], "latency": "3 ms"}],
    }
    flows = [(0, 1, 1, 0), (1, 0, 1, 0), (1, 2, 1, 0), (2, 1, 1, 0), (0, "server", 1, 0)]
    assert time_transfers(network, flows) == approx([0.06, 0.06, 0.003, 0.003, 0.01], abs=1e-5)
    network["server"] = {"latency": "7 ms"}
    assert time_transfers(network, flows[-1:]) == approx([0.017], abs=1e-5)


@pytest.mark.parametrize(("round_trip", "mbits"), [(0.103, 210), (0.157, 133), (0.272, 69)])
def test_socket_buffers_cap_a_connection_as_between_real_clouds(round_trip, mbits):
    """The rates are those that Erben et al. measured (arXiv 2306.03163)."""
    network = {"uplink": "7 Gbit/s", "downlink": "7 Gbit/s", "latency": f"{round_trip / 4} s"}

    def rate(**more):
        return 8000 / time_transfers(network | more, [(0, 1, 10**9, 0)])[0]

    assert rate() == approx(mbits, rel=0.2)
    assert rate(window="5.6 MB") == approx(2 * rate(), rel=0.1)
    assert rate(streams=4) == approx(4 * rate(), rel=0.15)
    assert rate(window="unlimited") > 10 * rate()


@pytest.mark.parametrize("queue", ["25 ms", "100 ms", "fq_codel"])
def test_many_flows_keep_a_hub_full_and_loss_does_not_help(queue):
    def makespan(loss):
        return max(
            time_transfers({"latency": "100 ms", "loss": loss, "queue": queue}, uploads(50, 44 * 10**6))
        )

    full = 50 * 44e6 / SIZE * BITS / 100e6
    assert full < makespan(0) < 1.02 * full
    assert makespan(0) < makespan("0.1%")


@pytest.mark.parametrize(
    ("clients", "size", "network"),
    [
        (200, 8000, {"server": {"downlink": "1 Mbit/s"}}),
        (300, 20_000, {"server": {"downlink": "3 Mbit/s"}}),
        (500, 100_000, {"queue": "1 ms"}),
        (10, 5_000_000, {"queue": "5 ms", "uplink": "1 Gbit/s", "streams": 64}),
    ],
)
def test_more_senders_than_a_queue_has_places_still_keep_the_link_full(clients, size, network):
    rate = RATE.parse(network.get("server", {}).get("downlink", "100 Mbit/s"))
    full = clients * size / SIZE * BITS / rate
    assert full < max(time_transfers(network, uploads(clients, size))) < 1.15 * full + 1


def test_a_shallow_queue_runs_empty_after_a_back_off_and_a_deep_one_does_not():
    def utilisation(queue):
        return (
            200
            * BITS
            / 20e6
            / time_transfers({"latency": "40 ms", "queue": queue}, [(0, 1, 200 * SIZE, 0)])[0]
        )

    assert utilisation("10 ms") < 0.92 < 0.98 < utilisation("200 ms") < 1


def test_acknowledgements_wait_behind_data_unless_each_flow_has_its_own_queue():
    def slowdown(queue):
        network, flow = {"downlink": "20 Mbit/s", "queue": queue}, (0, 1, SIZE // 10, 10)
        return time_transfers(network, [flow, (1, 0, 100 * SIZE, 0)])[0] / time_transfers(network, [flow])[0]

    assert slowdown("250 ms") > 2
    assert slowdown("fq_codel") == approx(1)


@pytest.mark.parametrize("latency", [1, 25, 150])
def test_no_transfer_beats_its_link_or_its_path(latency):
    for mbits, segments in itertools.product((0.5, 3, 20, 90), (1, 12, 150, 2000, 40_000)):
        network = {"latency": f"{latency} ms", "uplink": f"{mbits} Mbit/s"}
        seconds = max(time_transfers(network, [(0, 1, 1448 * segments, 0), (0, 2, 1448 * segments, 0)]))
        assert seconds > 0.995 * 2 * segments * 1514 * 8 / (mbits * 1e6) + latency / 500


@pytest.mark.parametrize("loss", ["0%", "0.1%", "2%"])
@pytest.mark.parametrize("latency", ["0 ms", "5 ms", "80 ms"])
def test_more_bandwidth_is_no_slower(loss, latency):
    def mean_time(mbits):
        network = {"uplink": f"{mbits} Mbit/s", "downlink": "1 Gbit/s", "latency": latency, "loss": loss}
        return np.mean([time_transfers(network, [(0, 1, 3 * SIZE, 0)], seed) for seed in range(20)])

    times = [mean_time(mbits) for mbits in (0.5, 1, 2, 4, 10, 25, 100, 1000)]
    assert all(faster < 1.1 * slower for slower, faster in itertools.pairwise(times))  # drops are luck


def test_more_loss_is_slower_up_to_the_limit():
    losses = (0, "0.01%", "1%", "5%", "30%", "99%")
    times = [time_transfers({"loss": loss}, [(0, 1, 50 * SIZE, 0)])[0] for loss in losses]
    assert times == sorted(set(times))


def test_a_huge_lossy_transfer_goes_at_the_rate_of_the_square_root_law():
    [seconds] = time_transfers({"loss": "1%"}, [(0, "server", 28 * 10**9, 0)])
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
