import numpy as np
import pytest
from ruamel.yaml import YAML

import firma_net
from firma_net.errors import InputError, SettingsError
from firma_net.scenario.draft import Draft
from firma_net.studies.grid import check_each, plan
from firma_net.studies.ranges import read_values


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("1..4", [1, 2, 3, 4]),
        ("3..1", [3, 2, 1]),
        ("10..35 by 10", [10, 20, 30]),
        ("0.1..0.3 by 0.1", [0.1, 0.2, 0.3]),
        ("0..3%", ["0%", "1%", "2%", "3%"]),
        ("0, 0.1%..10%:3:log", [0, "0.1%", "1%", "10%"]),
        ("1..100Mbit/s:3:LOG", ["1 Mbit/s", "10 Mbit/s", "100 Mbit/s"]),
        ("100 kbit/s .. 1 Mbit/s:3:log", ["100 kbit/s", "316 kbit/s", "1 Mbit/s"]),
        ("500 ms..1.5 s:3", ["500 ms", "1 s", "1.5 s"]),
        ("1e-4..1e-2:3:log", [0.0001, 0.001, 0.01]),
        ("iid,{kind: dirichlet, alpha: 0.5}", ["iid", {"kind": "dirichlet", "alpha": 0.5}]),
        ("[8, 4],[8],../a.csv,null", [[8, 4], [8], "../a.csv", None]),
        (["1..2", 7], [1, 2, 7]),
        (np.arange(2), [0, 1]),
    ],
)
def test_values(given, values):
    assert read_values(given, "here") == values


def test_a_dense_range_keeps_its_values_apart():
    assert len(set(read_values("1..1.01 Mbit/s:500:log", "here"))) == 500


def test_a_range_is_rounded_only_for_a_count():
    grid = plan(Draft({}), {"clients": "2..20:3:log", "protocols.fedavg.learning_rate": "2..20:3:log"})
    assert list(grid.vary.values()) == [[2, 6, 20], [2, 6.32, 20]]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({}, "nothing is varied"),
        ({"seed": "1,2"}, "--seeds N"),
        ({"clients": ""}, "has no values"),
        ({"clients": "1..1e300"}, "more than 10,000 values"),
        ({"clients": "1..200", "rounds": "1..200"}, "200 × 200 = 40,000 points"),
        ({"clients": "4,4"}, "clients=4 gives the same scenario as clients=4"),
        ({"network.uplink": "1 Mbit/s,1000 kbit/s"}, "gives the same scenario"),
        ({"network.loss": "0.5,1,2%"}, "give each value its unit"),
        ({"network.loss": "0..5%:3:log"}, "cannot reach zero"),
        ({"network.loss": "0.5..5%"}, "how many values"),
        ({"network.latency": "1 ms..5 Mbit/s:3"}, "units of one kind"),
        ({"network": {"loss": ["1%"]}}, "write a key in full"),
        ({"model.factory": [print]}, "a scenario file could hold"),
        ([("rounds", "1,2"), ("rounds", "3")], "given twice"),
    ],
)
def test_refusals(vary, message):
    with pytest.raises(InputError, match=message):
        plan(Draft({}), vary)


def test_each_mistake_is_reported_once():
    with pytest.raises(InputError) as caught:
        plan(Draft({"rouds": 3}), {"clients": "0,2,3", "network.loss": "1%,2%,3 parsecs"})
    heading, *mistakes = str(caught.value).splitlines()
    assert (heading, len(mistakes)) == ("the sweep has 3 mistakes:", 3)


def test_a_mistake_of_several_lines_stays_whole():
    def check(varied, _):
        if varied["clients"] > 2:
            raise InputError("your file has 1 mistake:\n  here")

    with pytest.raises(SettingsError) as caught:
        check_each([({"clients": clients}, None) for clients in (2, 3, 4)], check)
    assert list(map(str, caught.value.mistakes)) == ["with clients=3: your file has 1 mistake:\n  here"]


def test_a_mistake_that_only_the_data_show_comes_before_any_run(tmp_path):
    with pytest.raises(InputError, match="with clients=5000: 5,000 clients need"):
        firma_net.sweep(
            {"protocols": ["fedavg"]}, {"clients": [2, 5000]}, training=False, out=tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_flags_win_over_the_file():
    draft = Draft({"sweep": {"vary": {"rounds": "1..2", "clients": [3, 4]}, "seeds": 3}})
    assert (plan(draft).vary, plan(draft).seeds) == ({"rounds": [1, 2], "clients": [3, 4]}, 3)
    assert (plan(draft, {"rounds": [5]}).vary, plan(draft, seeds=1).seeds) == ({"rounds": [5]}, 1)
    assert plan(draft.changed({"clients": 7})).vary == {"rounds": [1, 2]}
    with pytest.raises(InputError, match="--set fixes the same key"):
        plan(draft.changed({"clients": 7}), {"clients": [2, 3]})


def test_labels_last_while_options_vary():
    draft = Draft({"protocols": ["fibfl", {"name": "fibfl", "codec": "int8"}]})
    for _, scenario in plan(draft, {"protocols.fibfl.passes": "1,2"}).points:
        assert [options.label for options in scenario.protocols] == ["fibfl", "fibfl codec=int8"]


@pytest.mark.parametrize(
    "vary",
    [
        {"protocols.*.epochs": [1, 3]},
        {"data.partition.kind": ["dirichlet", "iid"], "model.kind": ["mlp", "cnn"]},
        {"data": [{"source": "sites.csv", "label": "y", "client_column": "site"}, {"source": "digits"}]},
    ],
)
def test_the_stored_scenario_gives_the_same_points_from_anywhere(tmp_path, vary):
    (tmp_path / "sites.csv").write_text(
        "site,x,y\n" + "".join(f"s{n % 3},{n % 7},{n % 2}\n" for n in range(60))
    )
    grid = plan(Draft({"protocols": ["fedavg", "fibfl"]}, tmp_path / "first.yaml"), vary, 2)
    (tmp_path / "elsewhere").mkdir()
    YAML().dump(grid.dump(), stored := tmp_path / "elsewhere" / "scenario.yaml")
    again = plan(Draft.read(stored))
    assert [s.to_yaml() for _, s in again.points] == [s.to_yaml() for _, s in grid.points]
    assert again.seeds == 2
