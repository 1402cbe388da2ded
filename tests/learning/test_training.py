"""Training against the plain PyTorch loop that it stands for."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from firma_net.errors import InputError
from firma_net.learning import kernels
from firma_net.learning.dense.stack import DenseStack
from firma_net.learning.factory import make_module
from firma_net.learning.gradients import Autograd, gradients_of
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Phase, Training, Weights
from firma_net.streams import stream

TWO_PHASE = Training((Phase("head", 2, "adam", 0.001), Phase("extractor", 2, "adam", 0.001)), True)
JOINT = Training((Phase("whole", 2, "sgd", 0.01),), True)
AFRESH = Training((Phase("whole", 1, "sgd", 0.01, lasting=False),), True)
PLAIN_SGD = Training((Phase("whole", 1, "sgd", 0.05, momentum=0.0),), True)
PROXIMAL = Training(
    (Phase("head", 2, "adam", 0.01, proximal=2), Phase("whole", 2, "sgd", 0.01, proximal=5)), True
)


def whole(vector):
    return Weights(vector, vector[:0])


def tensors(shards, split, client):
    rows = split.rows[client]
    x = np.float32(split.x[rows] * shards.scale + shards.shift)
    return torch.from_numpy(x), torch.from_numpy(split.y[rows])


def accuracies(future):
    return [scores.values["accuracy"] for scores in future.result()]


def accuracy(module, x, y):
    return (module(x).argmax(1) == y).sum().item() / len(y)


@pytest.fixture(params=[False, True], ids=["default products", "oneDNN"])
def _either_products(request, monkeypatch):
    if request.param and not kernels._ONEDNN:
        pytest.skip("this build of torch, or this processor, has no oneDNN")
    monkeypatch.setattr(kernels, "_ONEDNN_GAINS", request.param)


@pytest.mark.usefixtures("_either_products")
@pytest.mark.parametrize("batch", [1, 7, 35, 64])
@pytest.mark.parametrize("learning", [slice(None), slice(-2), slice(-2, None), slice(1, None, 3)])
@pytest.mark.parametrize("given", [{}, {"layer_norm": False}, {"hidden": [5]}])
def test_gradients_by_hand_equal_autograds(given, learning, batch):
    torch.manual_seed(batch + 1)  # no unit lies within rounding of ReLU's corner, where the two may differ
    module = make_module(ModelSettings(**given), (1, 28, 28), 10)
    for norm in (layer for layer in module if isinstance(layer, nn.LayerNorm)):
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    parameters = list(module.parameters())[learning]
    x, y = torch.randn(batch, 1, 28, 28), torch.randint(10, (batch,))
    by_hand = gradients_of(list(module), parameters, x)
    assert isinstance(by_hand, DenseStack)
    torch.testing.assert_close(by_hand.scores(x), module(x))
    found = by_hand(x, y)
    torch.testing.assert_close(found, Autograd(module, parameters)(x, y))
    assert all(gradient.is_contiguous() for gradient in found)


@pytest.mark.usefixtures("_either_products")
def test_the_cnns_quick_products_equal_torchs():
    torch.manual_seed(0)
    module = make_module(ModelSettings(kind="cnn"), (1, 28, 28), 10)
    parameters, x, y = list(module.parameters()), torch.randn(64, 1, 28, 28), torch.randint(10, (64,))
    found = gradients_of(list(module), parameters, x)(x, y)
    torch.testing.assert_close(found, Autograd(module, parameters)(x, y), atol=1e-4, rtol=0)


def test_layers_that_do_more_than_their_class_says_go_to_autograd():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked, twice = nn.Linear(3, 3), nn.Linear(3, 3)
    hooked.register_forward_hook(lambda layer, x, output: 2 * output)
    for layers in ([Doubled(3, 3)], [hooked], [twice, nn.ReLU(), twice], [nn.ReLU(), twice]):
        assert isinstance(gradients_of(layers, [], torch.zeros(2, 3)), Autograd)


@pytest.mark.parametrize("training", [TWO_PHASE, JOINT, AFRESH, PLAIN_SGD, PROXIMAL])
@pytest.mark.parametrize("given", [{"hidden": [16, 8]}, {"kind": "cnn", "hidden": [8]}])
def test_rounds_equal_a_plain_loop(start, make_shards, given, training):
    shards = make_shards(shape=(2, 4, 5), dtype=np.uint8)
    module = make_module(ModelSettings(**given), shards.sample_shape, 3)
    parts = {"whole": module, "extractor": module[:-1], "head": module[-1]}
    (x, y), optimizers = tensors(shards, shards.train, 1), {}
    with start(shards, seed=5, **given) as trainer:
        weights = whole(trainer.first_weights())
        vector_to_parameters(torch.tensor(weights.shared), module.parameters())
        for round in range(2):
            trainer.train(0, weights, training, round).result()  # another client must leave no trace
            trained = trainer.train(1, weights, training, round).result()
            weights = trained.weights
            for index, phase in enumerate(training.phases):
                if not (round and phase.lasting):
                    parameters, rate = parts[phase.part].parameters(), phase.learning_rate
                    optimizers[index] = (
                        torch.optim.Adam(parameters, rate)
                        if phase.optimizer == "adam"
                        else torch.optim.SGD(parameters, rate, phase.momentum)
                    )
                shuffles = stream(5, "shuffle", 1, round, index)
                anchor = parameters_to_vector(parts[phase.part].parameters()).detach().clone()
                for _ in range(phase.epochs):
                    for batch in torch.from_numpy(shuffles.permutation(len(y))).split(16):
                        module.zero_grad()
                        drift = parameters_to_vector(parts[phase.part].parameters()) - anchor
                        loss = nn.functional.cross_entropy(module(x[batch]), y[batch])
                        (loss + phase.proximal / 2 * drift.square().sum()).backward()
                        optimizers[index].step()
            expected = parameters_to_vector(module.parameters()).detach()
            np.testing.assert_allclose(weights.shared, expected, atol=2e-5)
            assert trained.accuracy == accuracy(module, x, y)
        scores = [accuracy(module, *tensors(shards, shards.test, client)) for client in (2, 0, 1)]
        assert accuracies(trainer.evaluate([2, 0, 1], weights)) == scores
        assert accuracies(trainer.evaluate([0, 2], weights, pooled=True)) == pytest.approx(
            [np.mean(scores)] * 2
        )
        assert trainer.evaluate([], weights).result() == []


def test_weights_come_back_cut_as_they_went_and_stay_valid(start, make_shards):
    with start(make_shards(), hidden=[8]) as trainer:
        first = trainer.first_weights()
        first.flags.writeable = False
        weights = trainer.train(0, Weights(first[:-27], first[-27:]), TWO_PHASE, 0).result().weights
        kept = np.concatenate([weights.shared, weights.private])
        trainer.train(1, weights, TWO_PHASE, 1).result()
        with pytest.raises(ValueError, match=f"vector of {len(first)} floats"):
            trainer.train(0, whole(first[1:]), JOINT, 0)
    assert len(weights.private) == 27
    assert np.array_equal(np.concatenate([weights.shared, weights.private]), kept)


def test_tuning_fits_a_copy_for_each_client(start, make_shards):
    tuning = Phase("head", 20, "adam", 0.05)
    with start(make_shards(), hidden=[32]) as trainer:
        weights = whole(trainer.first_weights())
        tuned = accuracies(trainer.evaluate([0, 1, 2], weights, tuning=tuning))
        assert min(tuned) > 0.7 > max(accuracies(trainer.evaluate([0, 1, 2], weights)))
        assert accuracies(trainer.evaluate([2, 1, 0], weights, tuning=tuning)) == tuned[::-1]
        assert trainer.export_state(0) == {}


def test_divergence_returns_the_old_weights_and_a_fresh_optimizer(start, make_shards):
    with start(make_shards(), hidden=[8], layer_norm=False) as trainer:
        weights = whole(trainer.first_weights())
        fresh = trainer.train(0, weights, JOINT, 0).result()
        wild = trainer.train(0, weights, Training((Phase("whole", 3, "sgd", 1e38),)), 1).result()
        assert wild.diverged and not fresh.diverged
        assert np.array_equal(wild.weights.shared, weights.shared)
        assert np.array_equal(
            trainer.train(0, weights, JOINT, 0).result().weights.shared, fresh.weights.shared
        )


def test_state_can_be_exported_imported_and_forgotten(start, make_shards, tmp_path):
    def make():
        return nn.Sequential(nn.Linear(12, 6), nn.BatchNorm1d(6, momentum=None), nn.Linear(6, 3))

    shards, training = make_shards(), Training((*TWO_PHASE.phases, *JOINT.phases))
    with start(shards, factory=make) as trainer:
        weights = trainer.train(0, whole(trainer.first_weights()), training, 0).result().weights
        np.savez(tmp_path / "state.npz", **trainer.export_state(0))
        expected = trainer.train(0, weights, training, 1).result().weights.shared
        trainer.forget(0, "whole")
        assert {key.split(".")[0] for key in trainer.export_state(0)} == {"buffer", "head", "extractor"}
    with start(shards, factory=make) as trainer, np.load(tmp_path / "state.npz") as state:
        trainer.import_state(0, state)
        assert np.array_equal(trainer.train(0, weights, training, 1).result().weights.shared, expected)
        with start(shards) as other, pytest.raises(InputError, match="another model"):
            other.import_state(0, state)
