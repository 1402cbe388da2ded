import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError
from torch import nn

from firma_net.errors import InputError
from firma_net.learning.factory import make_module
from firma_net.learning.profile import profile_model
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.scenario.draft import load_scenario


@pytest.mark.parametrize(
    ("given", "dump"),
    [
        ({}, {"kind": "mlp", "hidden": [256, 256, 128], "layer_norm": True}),
        ({"kind": "CNN", "layer_norm": False}, {"kind": "cnn", "hidden": [128], "layer_norm": False}),
        ({"hidden": 32}, {"kind": "mlp", "hidden": [32], "layer_norm": True}),
        ({"parameters": "7e9"}, {"parameters": 7 * 10**9, "operations_per_sample": 14e9}),
        (
            {"parameters": 5.0, "operations_per_sample": "1e3"},
            {"parameters": 5, "operations_per_sample": 1e3},
        ),
        ({"factory": f"{__file__}:make", "private": 2}, {"factory": f"{__file__}:make", "private": ["2"]}),
    ],
)
def test_a_dump_holds_the_defaults_and_reads_back(given, dump):
    model = ModelSettings.model_validate(given)
    assert model.model_dump(mode="json") == dump
    assert ModelSettings.model_validate(dump) == model


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kind": "mlp", "parameters": 5}, "kind and parameters each give a model"),
        ({"parameters": 5, "hidden": [3]}, "'hidden' would do nothing"),
        ({"private": "head"}, "goes with 'factory'"),
        ({"operations_per_sample": 5}, "goes with 'parameters'"),
        ({"hidden": [0]}, "greater than or equal to 1"),
        ({"hidden": [True]}, "expected a number"),
        ({"hidden": [10**9]}, "65536"),
        ({"parameters": "7B"}, "such as 25000000 or 7e9"),
        ({"parameters": 1.5}, "fractional"),
        ({"parameters": "1e999"}, "finite"),
        ({"factory": "model.py"}, "file.py:function"),
        ({"factory": nn.Linear(1, 1)}, "function that returns a new model"),
    ],
)
def test_one_mistake_gives_one_message(given, message):
    with pytest.raises(ValidationError, match=message) as caught:
        ModelSettings.model_validate(given)
    assert caught.value.error_count() == 1


def test_the_schema_describes_every_key():
    for section in (ModelSettings, TrainingSettings):
        assert all(key["description"] for key in section.model_json_schema()["properties"].values())


def test_the_papers_model_has_its_size(make_shards):
    found = profile_model(ModelSettings(), make_shards(shape=(1, 28, 28)))
    assert (found.extractor_size, found.head_size) == (785 * 256 + 257 * 256 + 257 * 128 + 4 * 256, 129 * 3)


@pytest.mark.parametrize(
    "given", [{}, {"hidden": [3, 1]}, {"hidden": [7]}, {"layer_norm": False}, {"kind": "cnn"}]
)
def test_closed_forms_equal_torchs_counter(make_shards, given):
    shards, model = make_shards(shape=(3, 9, 10)), ModelSettings(**given)
    counted = ModelSettings(factory=lambda shape, classes: make_module(model, shape, classes))
    assert profile_model(model, shards) == replace(profile_model(counted, shards), head_layers=())


def test_a_size_alone_gives_a_profile():
    found = profile_model(ModelSettings(parameters="7e9"), None)
    assert (found.extractor_size, found.forward_operations) == (7 * 10**9, 14e9)
    assert found.step_operations == {"head": 14e9, "extractor": 42e9, "whole": 42e9}


@pytest.mark.parametrize(
    ("given", "message"), [({"kind": "cnn"}, "needs images"), ({"hidden": [65536] * 2}, "may have")]
)
def test_a_built_in_model_that_cannot_be_is_refused(make_shards, given, message):
    with pytest.raises(InputError, match=message):
        profile_model(ModelSettings(**given), make_shards())


def test_the_main_process_does_without_torch():
    script = "import sys, firma_net.learning.profile, firma_net.learning.workers; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.parametrize("shape", [(28, 28, 1), (20, 30, 3), (32, 32, 4), (64, 64, 13)])
def test_the_cnn_refuses_images_with_their_channels_last(make_shards, shape):
    with pytest.raises(InputError, match=r"channels last.*transpose\(0, 3, 1, 2\)"):
        profile_model(ModelSettings(kind="cnn"), make_shards(sizes=[1], shape=shape))


def test_a_loss_is_refused_with_the_reason_beside_other_mistakes():
    with pytest.raises(InputError, match="2 mistakes") as caught:
        load_scenario({"training": {"loss": "mse", "batch_size": 0}})
    assert "training.loss = mse: expected file.py:function" in str(caught.value)
