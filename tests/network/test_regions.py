"""Regions, what crosses them, prices, and rings that follow them."""

import io
import itertools
import random
from pathlib import Path

import pytest
from pytest import approx
from rich.console import Console

import firma_net
from firma_net.errors import InputError
from firma_net.scenario.draft import load_scenario
from firma_net.studies.inspection import inspect_scenario
from firma_net.views.terminal.comparison import print_comparison
from firma_net.views.terminal.inspection import print_inspection
from firma_net.views.terminal.sweep_table import print_sweep

SCENARIO = Path(__file__).parents[2] / "scenarios" / "three_regions.yaml"
SHAPES = {"clients": 6, "rounds": 2, "model": {"parameters": 1000}, "data": {"samples_per_client": 10}}
REGIONS = {"regions": {"eu": None, "us": None, "asia": None}}
NEAREST = {"name": "rdfl", "label": "near", "order": "nearest"}


def estimate(protocols, network, **more):
    return firma_net.estimate(SHAPES | {"protocols": protocols, "network": network} | more)


def printed(show, *arguments):
    console = Console(file=io.StringIO(), width=200, height=200)
    show(console, *arguments)
    return " ".join(console.file.getvalue().split())


@pytest.mark.parametrize(
    ("network", "regions"),
    [
        (REGIONS, ["eu", "us", "asia"] * 2 + ["eu"]),
        (REGIONS | {"server": {"region": "US"}}, ["eu", "us", "asia"] * 2 + ["us"]),
        (REGIONS | {"nodes": {1: {"region": "eu"}}}, [None, "eu", *[None] * 5]),
        ({"nodes": {0: {"region": "lab"}}}, ["lab", *[None] * 6]),
    ],
)
def test_regions_are_dealt_unless_a_client_names_its_own(network, regions):
    (run,) = estimate("fedavg", network).runs
    assert [node.region for node in run.nodes] == regions


def test_a_star_needs_a_region_for_its_server_if_every_client_has_one():
    network = {"nodes": {client: {"region": "eu"} for client in range(6)}}
    assert estimate("rdfl", network).runs[0].cross_region_bytes == 0
    with pytest.raises(InputError, match=r"network\.server\.region"):
        estimate(["rdfl", "fedavg"], network)


def test_a_shared_link_that_no_node_could_use_is_refused():
    with pytest.raises(InputError, match="no node is in 'us-west'"):
        firma_net.estimate(SCENARIO, {"network.regions.us-west.uplink": "1 Mbit/s"})


def test_bytes_between_regions_are_counted_and_priced():
    results = estimate(
        ["fedavg", "rdfl", NEAREST, "local"], REGIONS | {"price": "2 $/GB"}, compute={"price": "36 $/h"}
    )
    for run, share, nodes in zip(results.runs, (4 / 6, 1, 3 / 6, 0), (7, 6, 6, 6), strict=True):
        assert run.cross_region_bytes == approx(share * run.wire_bytes)
        assert run.cost == approx(2e-9 * run.cross_region_bytes + 0.01 * nodes * run.simulated_seconds)
        assert run.history[0].cross_region_bytes == approx(run.cross_region_bytes / 2)
    assert results.verdict("cross_region_bytes").leader == "near"
    assert "near sends the least between regions" in printed(print_comparison, results)


def test_without_regions_every_byte_is_priced_and_a_node_may_have_its_own_price():
    (run,) = estimate("fedavg", {"price": "$2/GB"}, compute={"server": {"price": "36 $/h"}}).runs
    assert run.cross_region_bytes is None
    assert run.cost == approx(2e-9 * run.wire_bytes + 0.01 * run.simulated_seconds)


def test_nothing_is_shown_of_regions_or_prices_that_a_scenario_lacks():
    results = estimate(["fedavg", "rdfl"], {})
    assert "cost" not in results.summary()["points"][0] and results.summary()["runs"][0]["cost"] is None
    assert not any(word in printed(print_comparison, results).lower() for word in ("cost", "region"))


def test_a_cost_made_of_time_ties_within_the_error_of_time_and_one_made_of_bytes_does_not():
    protocols = [{"name": "rdfl", "epochs": 100}, {"name": "rdfl", "epochs": 105}]
    assert (
        estimate(protocols, {}, compute={"speed": "1 MFLOP/s", "price": "1 $/h"}).verdict("cost").standing
        == "tie"
    )
    fewer = ["fedavg", {"name": "fedavg", "label": "fewer", "fraction": 0.95}]
    assert estimate(fewer, {"price": "1 $/GB"}, clients=20).verdict("cost").leader == "fewer"


def test_a_sweep_of_a_price_has_a_break_even_and_a_report(tmp_path):
    scenario = SHAPES | {
        "protocols": ["fedavg", NEAREST | {"epochs": 8}],
        "network": REGIONS,
        "compute": {"speed": "1 MFLOP/s", "price": "1 $/h"},
    }
    vary = {"network.price": "0.01..10000 $/GB:4:log"}
    scenario["protocols"][1]["codec"] = "int4"
    results = firma_net.sweep(scenario, vary=vary, training=False, out=tmp_path / "sweep")
    (found,) = [found for found in results.break_evens() if found.metric.name == "cost"]
    assert len(found.crossings) == 1 and "$/GB" in found.sentence()
    assert "bytes cost busiest" in printed(print_sweep, results)
    assert firma_net.load(tmp_path / "sweep").runs == results.runs
    assert "Cost against network.price" in firma_net.report(tmp_path / "sweep").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_the_nearest_ring_goes_round_clients_that_lie_on_a_circle(seed):
    places = random.Random(seed).sample(range(9), 9)
    links = [
        {"between": [a, b], "latency": f"{min((places[a] - places[b]) % 9, (places[b] - places[a]) % 9)} ms"}
        for a, b in itertools.combinations(range(9), 2)
    ]
    (run,) = estimate(NEAREST, {"links": links}, clients=9).runs
    order = [places[int(name)] for name in run.ring_order]
    assert {(b - a) % 9 for a, b in itertools.pairwise(order)} in ({1}, {8})


def test_the_nearest_ring_stays_in_a_region_even_where_leaving_it_is_quicker():
    slow = [{"between": [0, 3], "latency": "1 s"}]
    (run,) = estimate(NEAREST, REGIONS | {"links": slow}).runs
    assert run.cross_region_bytes == approx(run.wire_bytes / 2)


@pytest.mark.parametrize("protocol", ["rdfl", "fibfl++", "fibfl-lean"])
def test_a_listed_order_decides_who_hears_whom(protocol, tmp_path):
    order = [0, 2, 4, 1, 5, 3]
    firma_net.estimate(SHAPES | {"protocols": {"name": protocol, "order": order}}, out=tmp_path / "run")
    rows = [line.split(",") for line in (tmp_path / "run/messages.csv").read_text().splitlines()[1:]]
    edges = {frozenset(map(int, row[5:7])) for row in rows}
    assert edges == set(map(frozenset, itertools.pairwise([*order, 0])))
    assert firma_net.estimate(tmp_path / "run/scenario.yaml").runs[0].ring_order == tuple(map(str, order))


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0, 1, 2], "lacks 3: 3, 4, 5"),
        ([0, 1, 2, 3, 4, 4], "client 4 twice"),
        ([0, 1, 2, 3, 4, 9], "no node '9'"),
        ([0, 1, 2, 3, 4, 5, "server"], "no server"),
        ("neares", "did you mean 'nearest'"),
    ],
)
def test_a_bad_order_is_named(order, message):
    with pytest.raises(InputError, match=message):
        estimate({"name": "rdfl", "order": order}, {})


def test_a_sweep_trains_again_where_the_network_changes_the_nearest_order():
    scenario = {"clients": 4, "rounds": 2, "protocols": NEAREST, "data": {"partition": "label-skew"}}
    scenario["network"] = {"nodes": {0: {"region": "a"}, 2: {"region": "a"}, 3: {"region": "c"}}}
    swept = firma_net.sweep(scenario, vary={"network.nodes.2.region": ["a", "c"]}, workers=0).runs
    alone = firma_net.simulate(scenario, {"network.nodes.2.region": "c"}, workers=0).runs[0]
    assert swept[0].ring_order != swept[1].ring_order == alone.ring_order
    assert swept[1].history == alone.history


def test_a_star_in_a_key_stands_for_every_region():
    regions = load_scenario(SCENARIO, {"network.regions.*.uplink": "1 Mbit/s"}).network.regions
    assert [region.uplink for region in regions.values()] == [1e6] * 3


def test_inspect_shows_the_regions_and_the_order():
    text = printed(print_inspection, "sites", inspect_scenario(load_scenario(SCENARIO)))
    assert "europe: the server, 0, 3, 6 and 9" in text and "has its own order: 0, 3, 6, 9," in text
