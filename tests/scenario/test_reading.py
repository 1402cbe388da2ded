import pickle
import textwrap
from pathlib import Path

import pytest
from pydantic import ValidationError

from firma_net.errors import InputError, SettingsError
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.scenario.draft import load_scenario
from firma_net.scenario.overrides import read_assignment

SCENARIOS = Path(__file__).parents[2] / "scenarios"


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        path = tmp_path / "s.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return load_scenario(path, map(read_assignment, assignments))

    return load


def refusal(load, *args):
    with pytest.raises(InputError) as caught:
        load(*args)
    return str(caught.value)


def test_all_mistakes_are_reported_together_with_line_key_value_and_remedy(load):
    text = """
        clients: 10
        ronds: 5
        protocols:
          - fedavgg
          - {name: fibfl++, passes: 0, gat: 1}
        network:
          uplink: 20
          loss: 1%
          loss: 2%
          nodes: {12: {latency: 5 ms}}
        dropouts:
          - {node: 3}
    """
    assert refusal(load, text, "compute.speed=fast").splitlines()[2:] == [
        "  line 2: ronds = 5: unknown key; did you mean 'rounds'?",
        "  line 4: protocols.0.name = fedavgg: no such protocol; did you mean 'fedavg'?",
        "  line 5: protocols.1.passes = 0: must be greater than or equal to 1",
        "  line 5: protocols.1.gat = 1: unknown key; did you mean 'gate'?",
        "  line 7: network.uplink = 20: the unit is missing; expected a rate, such as 20 Mbit/s or 2.5 MB/s",
        "  line 9: network.loss is given twice, here and on line 8",
        "  line 10: network.nodes.12: there is no node '12'; valid: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, server",
        "  line 12: dropouts.0.at: is missing",
    ]
    assert "\n  --set compute.speed = fast: " in refusal(load, "", "compute.speed=fast")


def test_the_error_carries_its_mistakes_also_through_pickle(load):
    with pytest.raises(SettingsError) as caught:
        load("rounds: 2.5\nseed: 1\nseed: 2", "clients=0")
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value)
    assert [(mistake.path, mistake.kind, mistake.line, mistake.origin) for mistake in error.mistakes] == [
        (("clients",), "greater_than_equal", 0, "--set"),
        (("rounds",), "int_from_float", 1, ""),
        (("seed",), "repeated_key", 3, ""),
    ]


def test_a_file_as_people_save_it_is_the_same_scenario(load):
    clean = load(
        "protocols: [fedavg, fibfl++]\ndata: {partition: {kind: label-skew}}\nnetwork: {loss: 0.1%}\n"
    )
    typed = (
        "\ufeff---\r\nprotocols:\r\n- FedAvg\r\n- name: FibFL++\r\nmodel:\r\ndata:\r\n  source: Digits\r\n"
    )
    typed += "  partition: Label-Skew \r\nnetwork: {loss: 1e-3}"
    assert load(typed.encode()) == clean


def test_anchors_and_merges_are_copies(load):
    text = """
        x-slow: &slow {uplink: 1 Mbit/s, latency: 90 ms}
        network:
          nodes: {1: *slow, 2: *slow, 3: {<<: *slow, latency: 5 ms}}
    """
    nodes = load(text, "network.nodes.2.uplink=3 Mbit/s").network.nodes
    assert [(node.uplink, node.latency) for node in nodes.values()] == [
        (1e6, 0.09),
        (3e6, 0.09),
        (1e6, 0.005),
    ]


def test_overrides_reach_lists_and_bare_words(load):
    scenario = load(
        "protocols: [fedavg, FibFL++, {name: fibfl, label: plain}]\ndata: {partition: dirichlet}",
        *("protocols.*.codec=int8", "protocols.fibfl++.passes=2", "protocols.plain.gate=0.5"),
        *("protocols[0].epochs=7", "data.partition.alpha=0.1", "dropouts=[{node: 1, at: 1 s}]"),
    )
    star, best, plain = scenario.protocols
    assert {options.codec.kind for options in scenario.protocols} == {"int8"}
    assert (star.epochs, best.passes, plain.gate, plain.passes) == (7, 2, 0.5, 1)
    assert (scenario.data.partition.alpha, scenario.dropouts[0].at) == (0.1, 1)
    assert "no entry 'fedprox'" in refusal(load, "", "protocols.fedprox.epochs=1")
    assert "expected KEY=VALUE" in refusal(load, "", "network.loss=")
    assert len(load("", "protocols=fedavg, fibfl").protocols) == 2


def test_a_protocol_listed_twice_is_labelled_by_its_options(load):
    labels = [options.label for options in load("protocols: [fedavg, {name: fedavg, codec: int8}]").protocols]
    assert labels == ["fedavg", "fedavg codec=int8"]
    assert "give each its own label" in refusal(load, "protocols: [fedavg, FedAvg]")


def alias_bomb(merge):
    rows = ["a0: &a0 {x: 1, y: 2}"]
    for n in range(1, 25):
        uses = ", ".join([f"*a{n - 1}"] * 9)
        rows.append(f"a{n}: &a{n} " + (f"{{<<: [{uses}]}}" if merge else f"[{uses}]"))
    return "\n".join(rows)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (alias_bomb(merge=False), "more than 200,000 values"),
        (alias_bomb(merge=True), "more than 200,000 values"),
        ("a: &a [*a]", "an alias holds itself"),
        ("a: " + "[" * 100_000, "nested more than 32 deep"),
        ("#" * 3_000_000, "over the limit"),
        ("network:\n\tloss: 1%", "line 2: .* indent with spaces"),
        ("- fedavg", "is not a scenario"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("label: é".encode("latin-1"), "not UTF-8"),
        ("clients: 1000000000", "less than or equal to 100000"),
        ("clients: true", "expected a number"),
        ("clients: 20000\nprotocols: [fibfl++]", "the limit for each is 100,000,000"),
        ("clients: 20000", "the limit for each is 100,000,000"),
        ('protocols: [{name: local, label: "a\\e[2Jb"}]', "one line"),
        ("protocols: [{name: fedavg, codec: {kind: int8, keep: 1%}}]", "does nothing for int8"),
        ("network: fast", "lan"),
        ("max_logged_messages: all", "expected a number, or unlimited"),
        ("protocols: [{name: fibfl++, gate: none}]", "expected a number, or off"),
        ("loss: 3%", "it belongs under training or network"),
        ("training: {epochs: 3}", "it belongs to a protocol"),
        ("protocols: [{fedavg: {epochs: 3}}]", "its name is missing"),
        ("compute: {preset: iot, speed: 1 GFLOP/s}", "the preset would do nothing"),
        ("network: {server: 3g, nodes: {server: lan}}", "both in `server` and in `nodes`"),
        ("training: 5", "expected a mapping with some of the keys batch_size"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_are_refused_with_the_cause(load, text, why):
    with pytest.raises(InputError, match=why):
        load(text)


def test_a_scenario_is_frozen(load):
    with pytest.raises(ValidationError, match="frozen"):
        load("").network.loss = 0.5


@pytest.mark.parametrize("path", sorted(SCENARIOS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_scenario_loads_and_its_dump_is_the_same_scenario(load, path):
    scenario = load_scenario(path)
    assert load(scenario.to_yaml()).model_dump(mode="json") == scenario.model_dump(mode="json")


def test_the_dump_of_every_protocol_reads_back(load):
    entries = [
        {
            "name": name,
            "codec": {"kind": "top-k", "keep": 0.03},
            "deadline": None if name == "gossip" else "1 s",
        }
        for name in BUILT_IN
    ]
    scenario = load_scenario({"protocols": [*entries, {"name": "fibfl", "label": 1, "weights": [0.7, 0.3]}]})
    assert load(scenario.to_yaml()) == scenario
