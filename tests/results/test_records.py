import csv
import json
from dataclasses import replace

import pytest

import firma_net
from firma_net.errors import InputError
from firma_net.files import make_numbered_folder, staged_files
from firma_net.results.scores import gini, unsteadiness

IDEAL = {"uplink": "1000 Tbit/s", "downlink": "1000 Tbit/s", "latency": "100 ms"}
FAULTY = {
    "rounds": 6,
    "protocols": [{"name": "fedavg", "label": '=cmd|"x", y'}, {"name": "fibfl++", "label": "'quoted"}],
    "dropouts": [{"node": 3, "at": "1 s", "duration": "8 s"}],
    "network": {"uplink": "2 Mbit/s"},
}


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_gini_and_unsteadiness():
    assert gini([0.7] * 3) == gini([0, 0]) == 0
    assert gini([0, 0, 0, 1]) == pytest.approx(0.75)
    assert gini([0.2, 0.6]) == pytest.approx(0.25)
    assert unsteadiness([0, 0.5, 0.5, 0.5, 0.5, 1]) == pytest.approx(0.2)
    assert unsteadiness([0.5]) is None


@pytest.mark.parametrize(
    ("protocol", "trips", "compute"), [("fedavg", 2 + 3 * 2, 3.6), ("rdfl", 3, 3.6), ("local", 0, 3.6)]
)
def test_exact_time_of_a_small_case(protocol, trips, compute):
    """A training is 2 epochs × 1,000 samples × 600 operations at 1 MFLOP/s. A star waits for a handshake."""
    scenario = {
        "clients": 3, "rounds": 3, "protocols": [protocol], "network": IDEAL | {"server": IDEAL},
        "model": {"parameters": 100}, "data": {"samples_per_client": 1000}, "compute": {"speed": "1 MFLOP/s"},
    }  # fmt: skip
    (run,) = firma_net.estimate(scenario).summary()["runs"]
    assert run["compute_seconds"] == pytest.approx(compute)
    assert run["simulated_seconds"] == pytest.approx(compute + trips * 0.2)
    assert run["waiting_seconds"] == pytest.approx(0.4 if protocol == "fedavg" else 0)


def test_the_target_is_the_first_round_that_reaches_it():
    (run,) = firma_net.estimate({"rounds": 6, "protocols": ["fibfl++"]}).runs

    def summary(*accuracies):
        history = tuple(
            replace(r, metrics={"accuracy": a}) for r, a in zip(run.history, accuracies, strict=True)
        )
        return replace(run, history=history).summary()

    reached, third = summary(0.5, 0.89, 0.3 + 0.6, 0.8, 0.95, 0.95), run.history[2]
    assert (reached["seconds_to_target"], reached["bytes_to_target"]) == (
        third.simulated_seconds,
        third.message_bytes,
    )
    assert not reached["target_in_warm_up"] and summary(*[0.9] * 6)["target_in_warm_up"]
    assert summary(*[0.89] * 6)["seconds_to_target"] is None


def test_the_run_folder_adds_up_and_loads_again(tmp_path):
    results = firma_net.estimate(FAULTY, out=tmp_path / "run")
    assert firma_net.load(tmp_path / "run") == results
    assert firma_net.estimate(tmp_path / "run/scenario.yaml").runs == results.runs
    messages = rows(tmp_path / "run/messages.csv")
    for number, run in enumerate(json.loads((tmp_path / "run/summary.json").read_text())["runs"]):
        own = [row for row in messages if row["run"] == str(number)]
        assert len(own) == run["messages"] and "False" in {row["delivered"] for row in own}
        assert [sum(int(row[key]) for row in own) for key in ("message_bytes", "wire_bytes")] == [
            run["message_bytes"], run["wire_bytes"]
        ]  # fmt: skip
    for table in ("rounds", "clients", "messages", "compute"):
        assert rows(tmp_path / f"run/{table}.csv")[0]["label"] == '\'=cmd|"x", y'


def test_a_run_never_overwrites_another(tmp_path):
    (tmp_path / "empty").mkdir()
    firma_net.estimate({"rounds": 1}, out=tmp_path / "empty")
    with pytest.raises(InputError, match="already in use"):
        firma_net.estimate({"rounds": 2}, out=tmp_path / "empty")
    assert len(firma_net.load(tmp_path / "empty").runs[0].history) == 1
    assert [make_numbered_folder(tmp_path / "empty").name for _ in range(2)] == ["empty-2", "empty-3"]


def test_files_are_replaced_whole_or_not_at_all(tmp_path):
    (tmp_path / "table").write_text("old")
    with pytest.raises(OSError, match="No space left"), staged_files(tmp_path) as staging:
        (staging / "table").write_text("ha")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"table": "old"}


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda folder: (folder / "rounds.csv").unlink(), "rounds.csv"),
        (lambda folder: (folder / "rounds.csv").write_text("run,round\n"), "lack rows"),
        (lambda folder: (folder / "summary.json").write_text('{"format": 9}'), "has format 9"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(tmp_path, damage, why):
    damage(firma_net.estimate({"rounds": 1}, out=tmp_path / "run").folder)
    with pytest.raises(InputError, match=why):
        firma_net.load(tmp_path / "run")


def test_a_run_with_too_many_messages_is_left_out_of_the_log_and_the_output_says_so(tmp_path):
    scenario = {"clients": 4, "rounds": 3, "protocols": ["fedavg", "fibfl++", "rdfl"]}
    short = firma_net.estimate(scenario | {"max_logged_messages": 24}, out=tmp_path / "short")
    firma_net.estimate(scenario | {"max_logged_messages": "unlimited"}, out=tmp_path / "whole")
    assert [run.too_many_to_log for run in firma_net.load(short.folder).runs] == [False, True, False]
    whole = rows(tmp_path / "whole/messages.csv")
    assert rows(tmp_path / "short/messages.csv") == [row for row in whole if row["label"] != "fibfl++"]
    page = firma_net.report(short.folder).read_text()
    assert (
        "fibfl++: too many messages for messages.csv" in page
        and "fibfl++ sent too many messages to log" in page
    )
