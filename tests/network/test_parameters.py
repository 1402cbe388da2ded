"""Presets, distributions and the order in which settings win."""

from collections import Counter
from statistics import median

import pytest
from pydantic import ValidationError
from pytest import approx

from firma_net.network.settings import ComputeSettings, NetworkSettings

MIXED = {"preset": {"lte": "70%", "3G": "30%"}}


def names(clients):
    return [*map(str, range(clients)), "server"]


def parameters(section, key, clients=3, seed=0):
    settings = NetworkSettings.model_validate(section)
    return [settings.node_parameter(key, node, name, seed) for node, name in enumerate(names(clients))]


@pytest.mark.parametrize(
    ("section", "key", "expected"),
    [
        ({}, "uplink", [20e6, 20e6, 20e6, 100e6]),
        ({}, "latency", [0.02] * 3 + [0]),
        ("LTE", "uplink", [10e6, 10e6, 10e6, 100e6]),
        ("lte", "latency", [0.035] * 3 + [0]),
        ({"preset": "lte", "uplink": "1 MB/s"}, "uplink", [8e6, 8e6, 8e6, 100e6]),
        ({"uplink": "3g", "server": "lan"}, "uplink", [1e6, 1e6, 1e6, 1e9]),
        ({"uplink": "3g"}, "latency", [0.02] * 3 + [0]),
        ({"loss": "1%", "nodes": {1: "lan"}, "server": {"loss": "2%"}}, "loss", [0.01, 0, 0.01, 0.02]),
        (
            {"nodes": {0: {"preset": "3g", "uplink": "2 Mbit/s"}, "Server": "lan"}},
            "uplink",
            [2e6, 2e7, 2e7, 1e9],
        ),
        ({"latency": {"choice": ["1 s"]}}, "latency", [1, 1, 1, 0]),
    ],
)
def test_the_nearest_setting_wins(section, key, expected):
    assert parameters(section, key) == expected


@pytest.mark.parametrize(
    ("distribution", "middle"),
    [
        ({"uniform": ["1 Mbit/s", "99 Mbit/s"]}, 50e6),
        ({"log_uniform": ["1 Mbit/s", "100 Mbit/s"]}, 10e6),
        ({"log_normal": ["8 Mbit/s", 0.5]}, 8e6),
        ({"choice": ["1 Mbit/s", "2 Mbit/s", "9 Mbit/s"]}, 2e6),
    ],
)
def test_a_draw_depends_only_on_seed_node_and_key(distribution, middle):
    many = parameters({"uplink": distribution}, "uplink", 2000)
    assert median(many) == approx(middle, rel=0.1)
    assert parameters({"uplink": distribution, "downlink": distribution}, "uplink", 20)[:20] == many[:20]
    assert parameters({"downlink": distribution}, "downlink", 20)[:20] != many[:20]
    assert parameters({"uplink": distribution}, "uplink", 20, seed=1)[:20] != many[:20]


@pytest.mark.parametrize("seed", range(5))
def test_a_mixed_fleet_keeps_its_shares_and_whole_presets(seed):
    pairs = list(
        zip(parameters(MIXED, "uplink", 100, seed), parameters(MIXED, "latency", 100, seed), strict=True)
    )
    assert Counter(pairs[:-1]) == approx({(10e6, 0.035): 70, (1e6, 0.075): 30}, abs=2)


@pytest.mark.parametrize(
    "section",
    [
        {},
        "satellite",
        {"queue": "FQ-CoDel", "window": "unlimited", "streams": 4, "price": "$0.09/GiB"},
        {"queue": "25 ms", "window": "64 KiB", "regions": {"EU": {"uplink": "1 Gbit/s"}, "us": None}},
        {"uplink": {"trace": __file__, "unit": "kbit/s", "time_unit": "ms"}},
        MIXED | {"loss": {"log_normal": ["1%", 1]}, "server": "fibre", "nodes": {2: {"uplink": "lan"}}},
        {
            "uplink": {"trace": __file__},
            "links": [{"between": [0, "server"], "jitter": {"uniform": [0, "1 s"]}}],
        },
        {"latency_matrix": {"file": __file__, "times": "One-Way"}, "server": {"region": "a"}},
    ],
)
def test_the_filled_in_dump_reads_back_equal(section):
    settings = NetworkSettings.model_validate(section)
    assert NetworkSettings.model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({}, [10e9, 10e9, 500e9]),
        ("laptop", [100e9, 100e9, 500e9]),
        ({"speed": "gpu", "nodes": {0: "phone", 1: "2 GFLOP/s"}}, [10e9, 2e9, 500e9]),
        ({"speed": "gpu", "server": "laptop"}, [10e12, 10e12, 100e9]),
        ({"preset": {"iot": 1}, "nodes": {1: {"speed": {"choice": ["3 GFLOP/s"]}}}}, [1e9, 3e9, 500e9]),
    ],
)
def test_speeds(section, expected):
    settings = ComputeSettings.model_validate(section)
    assert settings.speeds(names(2), 0) == expected
    assert ComputeSettings.model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"loss": "100%"}, "use `cuts`"),
        ({"uplink": "0 Mbit/s"}, "at least 1 bit/s"),
        ({"uplink": "20"}, "unit is missing"),
        ({"uplink": "satelite"}, "did you mean 'satellite'"),
        ({"uplink": "fiber"}, "did you mean 'fibre'"),
        ({"uplink": {"lognormal": [1, 2]}}, "did you mean 'log_normal'"),
        ({"uplink": {"unifrom": [1, 2]}}, "did you mean 'uniform'"),
        ({"uplink": {"trace": "nowhere"}}, "no uplink trace at"),
        ({"latency": {"trace": __file__}}, "unknown key 'trace'"),
        ({"latency": {"uniform": ["2 s", "1 s"]}}, "lower first"),
        ({"latency": {"log_uniform": [0, "1 s"]}}, "above zero"),
        ({"latency": {"log_normal": ["1 s", "1 s"]}}, "sigma"),
        ({"preset": {"lte": "50%", "3g": "30%"}}, "add up to 80%"),
        ({"links": [{"between": [1, 1]}]}, "two different nodes"),
        ({"links": [{"between": [0, 1]}, {"between": [1, 0]}]}, "twice"),
        ({"nodes": {7: "lan"}}, "no node '7'"),
        ({"regions": {"eu": None}, "nodes": {0: {"region": "ue"}}}, "'ue', which `regions` does not list"),
        ({"queue": 100}, "unit is missing.*or fq_codel"),
        ({"window": "0 MB"}, "above zero, or unlimited"),
        ({"window": "2.8 Mb"}, "bits or bytes"),
        ({"streams": 0}, "greater than or equal to 1"),
        ({"price": 0.09}, "unit is missing"),
        ({"price": "1 $/h"}, "unknown unit"),
        ({"uplink": {"trace": __file__, "unit": "kbit"}}, "no unit of a rate"),
        ({"uplink": {"choice": ["1 Mbit/s"], "unit": "kbit/s"}}, "belongs beside a `trace`"),
        ({"failure_timeout": 0}, "greater than 0"),
    ],
)
def test_one_mistake_gives_one_message(section, message):
    with pytest.raises(ValidationError, match=message) as caught:
        NetworkSettings.model_validate(section, context={"nodes": names(3)})
    assert caught.value.error_count() == 1
