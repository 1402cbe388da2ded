"""`run --node`: sites that each hold their own shard. Here each is a thread."""

import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tcp.federations import PATIENCE, SMALL, free_ports, small

import firma_net
from firma_net.cli import main
from firma_net.errors import InputError, RunError
from firma_net.runtime.tcp import site
from firma_net.runtime.tcp.checkpoint import Checkpoint, SavedState
from firma_net.runtime.tcp.keys import Credentials, make_keys
from firma_net.runtime.tcp.peers import Address, Peers, check_reachable
from firma_net.scenario.draft import load_scenario
from firma_net.studies.live import run_site

PATIENT = {"network": {"failure_timeout": "60 s"}}


@pytest.fixture
def federate(tmp_path):
    """Run each of `scenarios` as the node that its key names, and give their results."""

    def federate(scenarios, absent=(), **settings):
        names = [*scenarios, *absent]
        make_keys(tmp_path / "keys", names)
        nodes = {name: f"127.0.0.1:{port}" for name, port in zip(names, free_ports(len(names)), strict=True)}
        peers = Peers.model_validate(
            {"nodes": nodes, "keys": tmp_path / "keys", "wait": f"{PATIENCE} s"} | settings
        )

        def run(name):
            folders = {"out": tmp_path / name, "state": tmp_path / f"{name}.checkpoint"}
            return run_site(scenarios[name], name, peers, **folders)

        with ThreadPoolExecutor(len(scenarios)) as threads:
            return dict(zip(scenarios, threads.map(run, scenarios), strict=True))

    return federate


def test_the_sites_results_add_up_to_the_simulation(federate, tmp_path):
    protocols = ["fibfl++", "fedrep", "local", {"name": "fedavg-ft", "fraction": 0.5, "codec": "int8"}]
    scenario = SMALL | PATIENT | {"clients": 3, "protocols": protocols}
    sites = federate(dict.fromkeys(["2", "server", "0", "1"], load_scenario(scenario)))
    for whole in firma_net.simulate(scenario, workers=0).runs:
        parts = {name: run for name, own in sites.items() for run in own.runs if run.label == whole.label}
        assert sum(part.message_bytes for part in parts.values()) == whole.message_bytes
        for client in whole.clients:
            [own] = parts[client.node].nodes
            assert (own.accuracy, own.rounds_trained) == (client.accuracy, client.rounds_trained)
            assert (own.received_bytes > 0) == (client.received_bytes > 0)
        assert sum(part.nodes[0].received_bytes for part in parts.values()) >= whole.message_bytes
        for number, round in enumerate(whole.history if whole.protocol != "fedavg-ft" else ()):
            assert fmean(parts[name].history[number].accuracy for name in "012") == round.accuracy
    assert firma_net.load(tmp_path / "server").summary() == sites["server"].summary()
    assert not list(tmp_path.glob("*.checkpoint"))
    assert "fedrep" in firma_net.report(tmp_path / "server").read_text()

    # Of fedrep: the server's θ with a head of the site's own.
    one, other = (torch.load(tmp_path / name / "model-1.pt", weights_only=True) for name in "01")
    same = [torch.equal(one[key], other[key]) for key in one]
    assert same == [True] * (len(same) - 2) + [False] * 2
    blank = np.zeros((2, 64), np.float32)
    first, second = (firma_net.predict(tmp_path / name, blank, protocol="fedrep") for name in "01")
    assert first.shape == (2, 11) and not first.equals(second)


def test_sites_with_only_their_own_rows_learn_what_the_joint_data_teach(federate, tmp_path):
    random, names, rows = np.random.default_rng(0), ["Oslo 10", "Oslo 2", "Bergen/sør"], {}
    for place, name in enumerate(names):
        y = np.tile(np.delete([2, 10, 11], place), 20)  # each lacks a class
        x = (random.normal(size=(40, 5)) + y[:, None] / 9).astype(np.float32)
        rows[name] = {"x_train": x[:30], "y_train": y[:30], "x_test": x[30:], "y_test": y[30:]}
        np.savez(tmp_path / f"{place}.npz", **rows[name])
    joint = {key: np.concatenate([own[key] for own in rows.values()]) for key in rows[names[0]]}
    np.savez(
        tmp_path / "all.npz", **joint, client_train=np.repeat(names, 30), client_test=np.repeat(names, 10)
    )

    def scenario(file):
        return SMALL | PATIENT | {"clients": 3, "protocols": "fibfl++", "data": {"source": tmp_path / file}}

    own = {name: load_scenario(scenario(f"{place}.npz")) for place, name in enumerate(names)}
    sites = federate(own, own_data=True, classes=[11, 2, 10])
    [whole] = firma_net.simulate(scenario("all.npz"), workers=0).runs
    assert {c.node: c.accuracy for c in whole.clients} == {
        name: results.runs[0].nodes[0].accuracy for name, results in sites.items()
    }
    with pytest.raises(InputError, match="label '10', which the peers file's classes lack"):
        site.own_data(own[names[0]], site.node_names(own[names[0]], names), 0, ["2", "11"])


def test_own_data_cannot_be_a_set_that_is_shared_out():
    with pytest.raises(InputError, match=r"must be an \.npz file"):
        site.own_data(small(), site.node_names(small()), 0, None)


def test_a_site_keeps_only_its_own_rows():
    shards = site.share_of_joint_data(small(), 1)[0].shards
    assert [len(rows) for rows in shards.train.rows] == [0, len(shards.train.x), 0, 0]
    assert len(shards.train.x) < 150


def test_the_terms_are_what_decides_learning_and_no_local_matter():
    def differing(**changes):
        ours, theirs = (
            site.share_of_joint_data(small(), 0)[1],
            site.share_of_joint_data(small(**changes), 3)[1],
        )
        return [key for key in ours if ours[key] != theirs[key]]

    assert differing(network={"uplink": "1 Mbit/s"}, compute="gpu") == []
    assert differing(rounds=4) == ["rounds"]
    assert differing(protocols={"name": "fedavg", "epochs": 3}) == ["protocols"]
    assert differing(data=SMALL["data"] | {"partition": "iid"}) == ["data"]


def test_a_site_that_never_comes_is_waited_for_and_then_on_record(federate):
    scenario = small(clients=3, protocols="fibfl", network={"failure_timeout": "1 s"})
    sites = federate({"0": scenario, "1": scenario}, absent=["2"], wait="3 s")
    for results in sites.values():
        [run] = results.runs
        assert (len(run.history), run.nodes[0].rounds_trained) == (3, 3)
        assert "2" in [outage.what for outage in run.outages]


def test_a_site_whose_peers_are_all_gone_gives_up(federate, tmp_path):
    with pytest.raises(RunError, match="no peer answered"):
        federate({"0": small(clients=2, protocols="fibfl")}, absent=["1"], wait="0.2 s")
    assert [path.name for path in tmp_path.iterdir()] == ["keys"]


def test_keys_are_for_their_owner_and_addresses_start_on_loopback(tmp_path):
    (scenario := tmp_path / "s.yaml").write_text("clients: 2")
    command = ["keys", str(scenario), "--out", str(keys := tmp_path / "keys")]
    assert CliRunner().invoke(main, command).exit_code == 0
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in keys.glob("*.pem")}
    assert modes == dict.fromkeys(["authority.pem", "node-0.pem", "node-1.pem", "node-server.pem"], 0o600)
    assert "PRIVATE" not in (keys / "authority.pem").read_text()
    assert {place.address.host for place in Peers.read(keys / "peers.yaml").nodes.values()} == {"127.0.0.1"}
    assert "already in use" in CliRunner().invoke(main, command).output

    (keys / "node-0.pem").chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        Credentials.load(keys, "0")
    (keys / "node-1.pem").replace(keys / "node-0.pem")
    with pytest.raises(InputError, match="the key of node 1, not of node 0"):
        Credentials.load(keys, "0")
    with pytest.raises(InputError, match=r"needs node-1\.pem"):
        Credentials.load(keys, "1")


def test_a_peers_file_as_people_write_it(tmp_path):
    text = "nodes:\r\n  0: Example.ORG:1\r\n  Server: {address: '[::1]:2', listen: 127.0.0.1:3}\r\n"
    (path := tmp_path / "peers.yaml").write_text(text, encoding="utf-8-sig")
    places = Peers.read(path).places(["0", "1", "server"], ["0"])
    assert (places[0].address, places[2].address) == (Address("example.org", 1), Address("::1", 2))
    with pytest.raises(InputError, match="no address for node 1"):
        Peers.read(path).places(["0", "1", "server"], ["0", "1"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("nodes:\n  0: localhost", "line 2: nodes.0.address: expected host:port"),
        ("nodes: {0: 'a:70000'}", "expected host:port"),
        ("nodes: {0: 'tcp://a:1'}", "expected host:port"),
        ("nodes: {0: 'a:1', 1: 'A:1'}", "nodes 0 and 1 are both at a:1"),
        ("nodes:\n  0: a:1\n  0: b:1", "line 3: nodes.0 is given twice"),
        ("nodes: {}\nwiat: 1 min", "line 2: wiat: unknown key; did you mean 'wait'"),
        ("nodes: {}\nclasses: [a, b]", "goes with `own_data"),
    ],
)
def test_a_mistake_in_a_peers_file_is_named(tmp_path, text, complaint):
    (path := tmp_path / "peers.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        Peers.read(path)


def test_a_checkpoint_drops_what_came_after_it_and_refuses_what_is_not_its_own(tmp_path):
    checkpoint = Checkpoint(tmp_path, {"seed": "0"})
    checkpoint.note(["kept"])
    checkpoint.save(SavedState(round=2, journal_bytes=checkpoint.mark()))
    checkpoint.note(["lost"])
    checkpoint.close()
    again = Checkpoint(tmp_path, {"seed": "0"})
    assert (again.saved.round, list(again.entries())) == (2, [["kept"]])
    again.close()
    with pytest.raises(InputError, match="another scenario"):
        Checkpoint(tmp_path, {"seed": "1"})
    (tmp_path / "state.npz").write_bytes((tmp_path / "state.npz").read_bytes()[:99])
    with pytest.raises(InputError, match="cannot be resumed"):
        Checkpoint(tmp_path, {"seed": "0"})


def test_a_name_that_resolves_to_loopback_is_refused_if_peers_are_elsewhere(monkeypatch):
    hosts = {"here": "127.0.1.1", "beside": "127.0.0.1", "far": "192.0.2.7"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: [(0, 0, 0, "", (hosts[host], 0))])

    def check(own, other):
        places = Peers.model_validate({"nodes": {0: own, 1: other}}).nodes
        check_reachable(places["0"], places.values())

    with pytest.raises(InputError, match=r"here resolves to 127\.0\.1\.1.*listen: '0\.0\.0\.0:7600'"):
        check("here:7600", "far:7600")
    check("here:7600", "beside:7601")
    check({"address": "here:7600", "listen": "127.0.0.1:7600"}, "far:7600")


def test_sites_run_to_a_time_budget_with_and_without_rounds(federate):
    asynchronous = f"{Path(__file__).parents[2]}/scenarios/examples/fedasync.py:fedasync"
    scenario = (
        SMALL
        | PATIENT
        | {"clients": 2, "rounds": None, "duration": "1 s", "protocols": ["rdfl", asynchronous]}
    )
    sites = federate(dict.fromkeys(["server", "0", "1"], load_scenario(scenario)))
    in_rounds, by_clock = sites["0"].runs
    assert (in_rounds.stopped, in_rounds.by_clock, by_clock.stopped, by_clock.by_clock) == (
        None,
        False,
        None,
        True,
    )
    assert in_rounds.accuracy > 0.3 and by_clock.accuracy > 0.3
    assert len(sites["server"].runs[0].history) == 20
