import importlib.metadata
from dataclasses import replace

import numpy as np
import pytest

import firma_net
from firma_net.errors import InputError, RunError
from firma_net.scenario.draft import Draft
from firma_net.studies import tasks
from firma_net.studies.grid import plan
from firma_net.studies.progress import SweepProgress
from firma_net.studies.store import SweepFolder
from firma_net.studies.sweep import run_sweep

SMALL = {"clients": 3, "rounds": 2, "model": {"hidden": [8]}, "protocols": ["fedavg", "fibfl++"]}
UPLINKS = {"network.server.uplink": ["100 kbit/s", "1 Mbit/s", "100 Mbit/s"]}
PROTOCOL = """
import firma_net

class Options(firma_net.JointOptions):
    topology, lock_step = "none", True

async def mine(node, options: Options):
    async for _ in node.rounds():
        {step}
        await node.train(options.training)
"""


class Counting(SweepProgress):
    """Counts trainings, and calls `hook` as each run ends."""

    def __init__(self, hook=lambda progress: None):
        super().__init__()
        self.hook, self.trainings, self.before = hook, 0, 0

    def ended(self, task, error):
        self.trainings += self.work_done - self.before >= 1  # an estimate counts as far less work
        self.before = self.work_done
        self.hook(self)


def counted_sweep(scenario, vary, seeds=None, hook=lambda progress: None, **flags):
    progress = Counting(hook)
    results = run_sweep(plan(Draft(scenario), vary, seeds), progress=progress, **{"workers": 0} | flags)
    return results, progress


def own_protocol(folder, step="pass"):
    (folder / "mine.py").write_text(PROTOCOL.format(step=step))
    return f"{folder / 'mine.py'}:mine"


def alone(scenario, run):
    runs = firma_net.simulate(scenario, run.varied | {"seed": run.seed}, workers=0).runs
    return replace(next(other for other in runs if other.label == run.label), varied=run.varied)


def test_points_share_a_training_and_equal_their_own_simulate():
    scenario = SMALL | {"protocols": ["fedavg", "fibfl++", "fibfl-lean"], "network": {"loss": "2%"}}
    vary = UPLINKS | {"target_accuracy": ["20%", "99%"], "protocols.fibfl++.passes": [1, 2]}
    results, progress = counted_sweep(scenario, vary, 2)
    assert (len(results.runs), progress.trainings) == (72, 8)
    for run in results.runs[::11]:
        assert run == alone(scenario, run)


@pytest.mark.parametrize(
    "change",
    [
        {"dropouts": [{"node": 1, "at": "50 ms", "duration": "8 s"}]},
        {"protocols": [{"name": "fedavg", "deadline": "200 ms"}]},
    ],
)
def test_where_the_network_can_change_learning_every_point_trains(change):
    results, progress = counted_sweep(SMALL | change, UPLINKS)
    assert progress.trainings == len(results.runs)
    assert results.runs[-1] == alone(SMALL | change, results.runs[-1])


def test_a_protocol_that_needs_real_weights_is_trained_at_each_point(tmp_path):
    scenario = SMALL | {"protocols": [own_protocol(tmp_path, "assert float(node.shared[0]) < 9")]}
    results, _ = counted_sweep(scenario, {"compute.speed": "1 GFLOP/s,2 GFLOP/s"})
    assert list(results.runs) == [alone(scenario, run) for run in results.runs] != []
    assert not results.failures


def test_no_training_gives_estimates():
    results = firma_net.sweep(SMALL, UPLINKS, training=False)
    last = firma_net.estimate(SMALL, results.runs[-1].varied).runs
    assert [replace(run, varied={}) for run in results.runs[-2:]] == list(last)
    assert results.break_evens()[0].crossings[0].leader_below == "fibfl++"


def test_an_interrupted_sweep_opens_and_goes_on_without_training_again(tmp_path):
    def interrupt(progress):
        if progress.done == 4:
            raise KeyboardInterrupt

    part, _ = counted_sweep(SMALL, UPLINKS, hook=interrupt, out=tmp_path)
    stored = firma_net.load(tmp_path)
    assert (stored.interrupted, stored.runs, len(stored.runs)) == (True, part.runs, 4)
    whole, progress = counted_sweep(SMALL, UPLINKS, out=tmp_path)
    assert (progress.stored, progress.trainings, progress.moved_aside) == (4, 0, None)
    assert firma_net.load(tmp_path).runs == whole.runs == counted_sweep(SMALL, UPLINKS)[0].runs


def test_damaged_runs_are_run_again(tmp_path):
    first, _ = counted_sweep(SMALL, UPLINKS, training=False, out=tmp_path)
    cut, altered, emptied, *_ = (tmp_path / SweepFolder.store_name).glob("*/*.json")
    cut.write_bytes(cut.read_bytes()[:100])
    altered.write_text(altered.read_text().replace('"messages": ', '"messages": 1'))
    emptied.write_text("[]")
    again, progress = counted_sweep(SMALL, UPLINKS, training=False, out=tmp_path)
    assert (progress.stored, again.runs) == (3, first.runs)


@pytest.mark.parametrize("changed", ["data.npz", "mine.py", "neighbour.py", "online.csv", None])
def test_a_changed_file_is_never_served_from_the_store(tmp_path, changed):
    def save_data(rows):
        x, y = np.ones((rows, 4), np.float32), np.arange(rows) % 2
        np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x, y_test=y)

    save_data(30)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "online.csv").write_text("node,online_from_s,online_until_s\n0,0,100\n1,0,100\n2,0,100\n")
    scenario = SMALL | {"data": {"source": tmp_path / "data.npz"}, "protocols": [own_protocol(tmp_path)]}
    scenario["availability"] = str(tmp_path / "online.csv")
    first, _ = counted_sweep(scenario, {}, 2, training=False, out=tmp_path / "out")
    if changed == "data.npz":
        save_data(60)
    elif changed:
        (tmp_path / changed).write_text((tmp_path / changed).read_text() + "\n")
    _, progress = counted_sweep(scenario, {}, 2, training=False, out=tmp_path / "out")
    assert progress.stored == (0 if changed else 2)
    assert firma_net.load(progress.moved_aside or tmp_path / "out").runs == first.runs


def test_a_changed_trace_is_timed_again_on_the_stored_training(tmp_path):
    scenario, seconds = SMALL | {"network": {"uplink": {"trace": str(tmp_path / "up.trace")}}}, []
    for gap in (1, 50):
        (tmp_path / "up.trace").write_text("".join(f"{n * gap}\n" for n in range(1, 100)))
        results, progress = counted_sweep(scenario, {}, 1, out=tmp_path / "out")
        seconds.append(results.runs[0].simulated_seconds)
    assert (progress.stored, progress.trainings) == (0, 0)
    assert seconds[0] < seconds[1]


def test_a_file_that_changes_in_mid_sweep_fails_the_later_runs(tmp_path):
    scenario = SMALL | {"protocols": [own_protocol(tmp_path)]}
    results, _ = counted_sweep(scenario, {}, 2, lambda _: own_protocol(tmp_path, "...; ..."), training=False)
    assert [run.seed for run in results.runs] == [0]
    assert "mine.py is not what it was" in results.failures[0].error


def test_an_edited_module_beside_a_protocol_takes_effect(tmp_path):
    (tmp_path / "neighbour.py").write_text("STEPS = 1")
    scenario = SMALL | {
        "protocols": [own_protocol(tmp_path, "import neighbour; assert neighbour.STEPS == 1")]
    }
    assert len(firma_net.sweep(scenario, seeds=2, training=False).runs) == 2
    (tmp_path / "neighbour.py").write_text("STEPS = 2")
    with pytest.warns(RuntimeWarning, match="AssertionError"):
        firma_net.sweep(scenario, seeds=2, training=False)


def test_a_build_suffix_is_no_other_version_of_torch(monkeypatch):
    def versions(torch):
        monkeypatch.setattr(importlib.metadata, "version", lambda name: torch if name == "torch" else "2.0")
        return tasks._versions.__wrapped__()

    assert versions("2.13.0") == versions("2.13.0+cpu")
    assert dict(versions("2.13.0").items() - versions("2.12.0").items()) == {"torch's version": "2.13.0"}


def test_a_factory_and_data_in_memory(tmp_path):
    from torch import nn

    x, y = np.random.default_rng(0).random((30, 4), np.float32), np.arange(30) % 2
    scenario = SMALL | {
        "model": {"factory": lambda: nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))},
        "data": {"source": {"x_train": x, "y_train": y, "x_test": x, "y_test": y}},
    }
    for _ in range(2):
        _, progress = counted_sweep(scenario, UPLINKS | {"data.samples": [20]}, out=tmp_path)
        assert (progress.stored, progress.trainings, progress.failed) == (0, 2, 0)
    assert np.array_equal(np.load(tmp_path / "data.npz")["x_train"], x)


def test_a_failing_point_does_not_stop_the_rest(tmp_path):
    scenario = SMALL | {"protocols": [own_protocol(tmp_path, "1 / (node.clients - 3)"), "local"]}
    with pytest.warns(RuntimeWarning, match="1 of 6 runs failed"):
        results = firma_net.sweep(scenario, {"clients": "2..4"}, training=False)
    (failure,) = results.failures
    assert (len(results.runs), failure.varied, failure.label) == (5, {"clients": 3}, "mine")
    assert "ZeroDivisionError" in failure.error


def test_a_point_that_kills_the_workers_fails_alone(tmp_path):
    (tmp_path / "model.py").write_text(
        "import os\nfrom torch import nn\n\n"
        "class Fragile(nn.Flatten):\n"
        "    def forward(self, x):\n"
        "        if len(x) == 13 and self.training:\n            os._exit(3)\n"
        "        return super().forward(x)\n\n"
        "def make():\n    return nn.Sequential(Fragile(), nn.Linear(64, 4), nn.Linear(4, 10))\n"
    )
    scenario = SMALL | {"model": {"factory": f"{tmp_path / 'model.py'}:make"}, "protocols": ["fedavg"]}
    results, _ = counted_sweep(scenario, {"training.batch_size": [13, 1000]}, workers=1)
    assert [run.varied for run in results.runs] == [{"training.batch_size": 1000}]
    assert "a worker died" in results.failures[0].error


def test_other_folders_and_running_sweeps_are_left_alone(tmp_path):
    firma_net.estimate(SMALL, out=tmp_path / "run")
    with pytest.raises(InputError, match="already in use"):
        firma_net.sweep(SMALL, UPLINKS, training=False, out=tmp_path / "run")
    with SweepFolder(tmp_path / "busy"), pytest.raises(InputError, match="another command is running"):
        firma_net.sweep(SMALL, UPLINKS, training=False, out=tmp_path / "busy")


def test_after_a_failed_write_the_same_call_goes_on(tmp_path):
    obstacle = tmp_path / SweepFolder.store_name / "staging"
    with pytest.raises(RunError, match="the same command goes on"):
        counted_sweep(SMALL, UPLINKS, hook=lambda _: obstacle.touch(), training=False, out=tmp_path)
    obstacle.unlink()
    results, progress = counted_sweep(SMALL, UPLINKS, training=False, out=tmp_path)
    assert (progress.stored, results.runs) == (1, firma_net.sweep(SMALL, UPLINKS, training=False).runs)


def test_tidy_tables_have_numbers_beside_units_and_a_stored_sweep_loads_whole(tmp_path):
    vary = UPLINKS | {"data.partition": [{"kind": "iid"}]}
    results = firma_net.sweep(SMALL, vary, training=False, out=tmp_path)
    table = results.to_pandas("rounds")
    assert sorted(set(table["network.server.uplink [bit/s]"])) == [1e5, 1e6, 1e8]
    assert set(table["data.partition"]) == {'{"kind": "iid"}'}
    assert firma_net.load(tmp_path) == results
