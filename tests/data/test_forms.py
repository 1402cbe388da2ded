"""Data as people have it: a file for each site, a central test set, and very small clients."""

import numpy as np
import pandas as pd
import pytest

import firma_net
from firma_net.data.load import load_shards
from firma_net.scenario.draft import load_scenario

ROWS = pd.DataFrame(
    {"site": ["a"] * 20 + ["b"] * 19 + ["c"], "x": np.arange(40) % 7 * 1.5, "y": ["yes", "no"] * 20}
)


def shards_of(data, **keys):
    scenario = load_scenario({"data": data, **keys})
    return load_shards(scenario.data, scenario.clients, scenario.seed)


def same(first, second):
    return first.names == second.names and all(
        np.array_equal(one.x[rows], other.x[others]) and np.array_equal(one.y[rows], other.y[others])
        for one, other in ((first.train, second.train), (first.test, second.test))
        for rows, others in zip(one.rows, other.rows, strict=True)
    )


@pytest.fixture
def pooled(tmp_path):
    ROWS.to_csv(tmp_path / "all.csv", index=False)
    return {"source": tmp_path / "all.csv", "label": "y", "client_column": "site"}


@pytest.mark.parametrize("form", ["folder", "list", "mapping"])
def test_a_file_for_each_site_is_as_one_file_with_a_site_column(tmp_path, pooled, form):
    (folder := tmp_path / "sites").mkdir()
    files = {site: folder / f"{site}.csv" for site in "abc"}
    for site, columns in zip("abc", (["x", "y"], ["y", "x"], ["x", "y"]), strict=True):
        ROWS[ROWS.site == site][columns].to_csv(files[site], index=False)
    source = {"folder": folder, "list": list(files.values()), "mapping": files}[form]
    assert same(shards_of({"source": source, "label": "y"}), shards_of(pooled))


def test_a_sites_file_that_lacks_a_column_is_named(tmp_path):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    ROWS.drop(columns="x").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(firma_net.InputError, match=r"b\.csv.*lacks the column 'x'"):
        shards_of({"source": tmp_path, "label": "y"})


def test_a_client_of_one_row_trains_and_is_not_scored(pooled):
    scenario = {"data": pooled, "model": {"hidden": []}, "rounds": 2, "protocols": ["fedavg"]}
    (run,) = firma_net.simulate(scenario, workers=0).runs
    *others, lone = run.clients
    assert (lone.train_samples, lone.test_samples, lone.rounds_trained, lone.metrics) == (1, 0, 2, {})
    assert run.accuracy == pytest.approx(np.mean([client.accuracy for client in others]))


def test_every_client_is_scored_on_a_central_test_set(tmp_path, pooled):
    ROWS[:9].drop(columns="site").to_csv(tmp_path / "test.csv", index=False)
    scenario = {"data": pooled | {"test": tmp_path / "test.csv"}, "rounds": 1, "protocols": ["local"]}
    (run,) = firma_net.simulate(scenario, workers=0).runs
    assert [(client.train_samples, client.test_samples) for client in run.clients] == [
        (20, 9),
        (19, 9),
        (1, 9),
    ]
    assert all(client.metrics == client.pooled_metrics for client in run.clients)


def test_a_missing_mark_counts_in_its_own_column_only(tmp_path):
    ROWS.assign(z=ROWS.x).to_csv(tmp_path / "all.csv", index=False)
    shards = shards_of({"source": tmp_path / "all.csv", "label": "y", "missing": {"z": 0}}, clients=2)
    flags = {each["column"]: each.get("flags_missing") for each in shards.encoding["features"]}
    assert flags == {"site": None, "x": False, "z": True}


@pytest.mark.parametrize(("clients", "each"), [(5, 2), (10, 1), (7, 3), (20, 10)])
def test_shards_give_each_client_k_classes_and_use_every_row(clients, each):
    shards = shards_of({"partition": {"kind": "shards", "classes_per_client": each}}, clients=clients)
    for train, test in zip(shards.train.rows, shards.test.rows, strict=True):
        assert len(own := set(shards.train.y[train])) == each and set(shards.test.y[test]) <= own
    assert sorted(np.concatenate(shards.train.rows)) == list(range(len(shards.train.y)))


def test_too_many_classes_for_so_many_clients_are_refused():
    data = {"samples_per_client": 10, "classes": 100_000}
    with pytest.raises(firma_net.InputError, match="limit for their product"):
        firma_net.estimate({"data": data, "clients": 20_000, "rounds": 1, "protocols": ["fedavg"]})
