"""The many ways in which users' models take samples, give scores and use their weights."""

import io
from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from firma_net.data.load import load_shards
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError
from firma_net.learning.channels_last import suits_channels_last
from firma_net.learning.model import Model
from firma_net.learning.profile import profile_model
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Phase, Training, Weights

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|weight_norm).*deprecated")
PHASES = tuple(Phase(part, 2, "adam", 0.02) for part in ("whole", "head", "extractor"))


class Net(nn.Module):
    """Has a body and the given layers, and `finish(self, features)` gives its output."""

    def __init__(self, finish, **layers):
        super().__init__()
        self.finish, self.body = finish, nn.Linear(12, 8)
        for name, layer in ({"out": nn.Linear(8, 3)} | layers).items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.finish(self, self.body(x - 4.5).tanh())


def profile(factory, shards):
    return profile_model(ModelSettings(factory=factory), shards)


@pytest.fixture
def fit(start, make_shards):
    """The weights after one training, and their test accuracy."""

    def fit(shards=None, phases=PHASES, **model):
        with start(shards or make_shards(), **model) as trainer:
            first = Weights(trainer.first_weights(), np.float32([]))
            trained = trainer.train(0, first, Training(phases, measure_accuracy=True), 0).result()
            assert not trained.diverged
            return trained.weights.shared, trainer.evaluate([0], trained.weights).result()[0].values[
                "accuracy"
            ]

    return fit


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_a_grouped_convolution_costs_three_forward_passes(make_shards, kind, axes):
    def make():
        grouped = getattr(nn, f"{kind}{axes}d")(8, 16, 3, stride=2, groups=8)
        return nn.Sequential(nn.GroupNorm(1, 8), grouped, nn.Flatten(), nn.LazyLinear(3))

    found = profile(make, make_shards(shape=(8, *[4] * axes)))
    assert found.step_operations["whole"] == 3 * found.forward_operations


def pretrained():
    layer = nn.Linear(10, 10, bias=False)
    nn.init.eye_(layer.weight)
    return layer


def labelled(labels, outputs):
    """Samples for which `pretrained` picks the given outputs."""
    source = {"x_train": np.eye(10)[np.tile(outputs, 6)], "y_train": np.tile(labels, 6)}
    return load_shards(DataSettings(source=source), 1, 0)


@pytest.mark.parametrize("factory", [pretrained, lambda classes: pretrained()])
@pytest.mark.parametrize(
    ("labels", "outputs"),
    [
        ([0, 4, 9], [0, 4, 9]),
        ([1.0, 2.0, 3.0], [1, 2, 3]),
        (["2", "07"], [2, 7]),
        (range(1, 11), range(10)),
        (list("abcdefghij"), range(10)),
    ],
)
def test_labels_keep_their_meaning_for_a_pretrained_model(fit, factory, labels, outputs):
    assert fit(labelled(labels, outputs), (Phase("whole", 1, "sgd", 0.01),), factory=factory)[1] == 1


def test_a_tables_labels_keep_their_meaning(fit, tmp_path):
    (tmp_path / "rows.csv").write_text("size,grade\n" + "-1.5,3\n1.5,7\n" * 10)

    def make():
        layer = nn.Linear(1, 10, bias=False)
        layer.weight.data = (torch.eye(10)[7] - torch.eye(10)[3])[:, None]
        return layer

    shards = load_shards(DataSettings(source=tmp_path / "rows.csv", label="grade"), 1, 0)
    assert fit(shards, (), factory=make)[1] == 1


@pytest.mark.parametrize("labels", [["cat", "dog"], [1, 10], [-1, 1]])
def test_labels_that_name_no_output_are_refused_unless_the_factory_takes_classes(fit, labels):
    shards = labelled(labels, [0, 1])
    with pytest.raises(InputError, match="10 outputs and the data have 2 classes"):
        profile(pretrained, shards)
    assert fit(shards, (), factory=lambda classes: pretrained())[1] == 1
    assert fit(replace(shards, numbered=True), (), factory=pretrained)[1] == 1


@pytest.mark.parametrize(
    ("wrap", "size"),
    [
        (nn.utils.weight_norm, 27 + 3),
        (parametrizations.weight_norm, 27 + 3),
        (nn.utils.spectral_norm, 27 + 11),
        (parametrizations.spectral_norm, 27 + 11),
        (parametrizations.orthogonal, 27),
    ],
)
def test_a_parametrized_layer_is_counted_trained_and_the_head(fit, make_shards, wrap, size):
    def make():
        return Net(lambda net, h: net.out(h), out=wrap(nn.Linear(8, 3)))

    found = profile(make, make_shards())
    assert (found.head_layers, found.head_size) == (("out",), size)
    assert found.forward_operations >= 2 * (96 + 24)
    assert fit(factory=make)[1] > 0.9


def test_spectral_norms_vectors_travel_even_if_they_start_converged(make_shards):
    def make():
        layer = nn.Linear(12, 3, bias=False)
        layer.weight.data = torch.eye(3, 12) * torch.tensor([[1.0], [0], [0]]) + 1e-3
        return parametrizations.spectral_norm(layer)

    assert profile(make, make_shards()).buffers == (range(36, 36 + 15),)


def parameter(*shape):
    return nn.Parameter(torch.rand(shape) + 0.5)


HEADS = {
    "convolution after a gate": (
        lambda net, h: net.last((h * net.gate(h).sigmoid())[..., None]).flatten(1),
        lambda: {"gate": nn.Linear(8, 8), "last": nn.Conv1d(8, 3, 1)},
        ("last",),
    ),
    "gate on the scores": (
        lambda net, h: net.out(h)[..., None].mean(2).relu() * net.gate(h).sigmoid(),
        lambda: {"gate": nn.Linear(8, 3)},
        ("out",),
    ),
    "auxiliary head": (lambda net, h: (net.out(h), net.aux(h)), lambda: {"aux": nn.Linear(8, 3)}, ("out",)),
    "unused head": (lambda net, h: [net.out(h), net.aux(h)][0], lambda: {"aux": nn.Linear(8, 3)}, ("out",)),
    "temperature": (lambda net, h: net.out(h) / net.heat, lambda: {"heat": parameter(1, 1)}, ("out",)),
    "norm": (lambda net, h: net.norm(net.out(h)), lambda: {"norm": nn.LayerNorm(3)}, ("out",)),
    "bare weight": (
        lambda net, h: h @ net.w + net.b,
        lambda: {"w": parameter(8, 3), "b": parameter(3)},
        ("w", "b"),
    ),
    "parameter into a layer": (
        lambda net, h: h @ net.project(net.prototypes).T,
        lambda: {"prototypes": parameter(3, 5), "project": nn.Linear(5, 8)},
        ("prototypes",),
    ),
    "one for each class": (
        lambda net, h: torch.cat([each(h) for each in net.each], 1),
        lambda: {"each": nn.ModuleList(nn.Linear(8, 1) for _ in range(3))},
        ("each.0", "each.1", "each.2"),
    ),
}


@pytest.mark.parametrize("case", HEADS)
def test_the_head_is_what_gives_the_scores(make_shards, case):
    finish, layers, names = HEADS[case]
    assert profile(lambda: Net(finish, **layers()), make_shards()).head_layers == names


@pytest.mark.parametrize(
    "finish",
    [
        lambda net, h: SimpleNamespace(logits=net.out(h)),
        lambda net, h: namedtuple("Output", "aux logits")(net.aux(h), net.out(h)),
        lambda net, h: {"features": h, "prediction": net.out(h)},
        lambda net, h: (net.out(h), h),
        lambda net, h: (net.out(h).softmax(1), net.out(h)),
        lambda net, h: [None, h[:, :3], net.out(h)],
        lambda net, h: (net.aux(h), net.out(h)) if net.training else net.out(h),
        lambda net, h: net.out(h).squeeze(),
    ],
)
def test_scores_are_found_in_any_output(fit, make_shards, finish):
    def trained(finish):
        return fit(make_shards(sizes=[17]), factory=lambda: Net(finish, aux=nn.Linear(8, 3)))[0]

    np.testing.assert_array_equal(trained(finish), trained(lambda net, h: net.out(h)))


def test_outputs_of_which_either_could_be_the_scores_are_refused(make_shards):
    def make():
        return Net(lambda net, h: (net.a(h), net.b(h)), a=nn.Linear(8, 4), b=nn.Linear(8, 5))

    with pytest.raises(InputError, match="unclear which holds the scores"):
        profile(make, make_shards())


@pytest.mark.parametrize("last", [[], [nn.Flatten(0)]])
def test_one_logit_trains_by_binary_cross_entropy(fit, make_shards, last):
    def make():
        layer = nn.Linear(12, 1, bias=False)
        nn.init.constant_(layer.weight, 0.01)
        return nn.Sequential(layer, *last)

    shards = make_shards(sizes=[9])
    train, test = (replace(split, y=split.y % 2) for split in (shards.train, shards.test))
    shards = replace(shards, classes=("no", "yes"), train=train, test=test)
    model = make()
    logits = model(torch.from_numpy(train.x)).flatten()
    nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(train.y).float()).backward()
    expected = (model[0].weight - 0.1 * model[0].weight.grad).detach().numpy()[0]
    weights, accuracy = fit(shards, (Phase("whole", 1, "sgd", 0.1),), factory=make)
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    assert accuracy == np.mean((test.x @ expected > 0) == test.y)


def test_autocast_trains(fit, make_shards):
    def make():
        return Net(torch.autocast("cpu", torch.bfloat16)(lambda net, h: net.out(h)))

    assert profile(make, make_shards()).forward_operations == 2 * (96 + 24)
    assert fit(factory=make)[1] > 0.9


def normed(**options):
    return nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8, **options), nn.ReLU(), nn.Linear(8, 3))


def reloaded(module):
    torch.jit.save(torch.jit.script(module), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("convert", [torch.jit.script, reloaded])
def test_torchscript_trains_as_its_source_does(fit, make_shards, convert):
    shards = make_shards(sizes=[17])
    assert profile(lambda: convert(normed()), shards) == profile(normed, shards)
    phases = tuple(replace(phase, optimizer="sgd") for phase in PHASES)
    scripted = fit(shards, phases, factory=lambda: convert(normed()))[0]
    np.testing.assert_allclose(scripted, fit(shards, phases, factory=normed)[0], atol=1e-4)


def test_a_traced_model_trains(fit):
    assert (
        fit(factory=lambda: torch.jit.trace(Net(lambda net, h: (h, net.out(h))), torch.ones(2, 12)))[1] > 0.9
    )


def test_batch_norm_without_statistics_trains_on_a_last_batch_of_one(fit, make_shards):
    assert fit(make_shards(sizes=[65]), factory=lambda: normed(track_running_stats=False))[1] > 0.7


@pytest.mark.parametrize(("labels", "accuracy"), [([1, 0] * 128 + [1], 1), ([1], 0)])
def test_batch_norm_without_statistics_scores_a_last_batch_of_one(fit, labels, accuracy):
    """A sample that is normalised alone loses its features, and gets the first class."""
    source = {"train": (np.eye(10)[:2], np.arange(2)), "test": (np.eye(10)[labels], np.array(labels))}
    shards = load_shards(DataSettings(source=source), 1, 0)

    def make():
        return nn.Sequential(nn.BatchNorm1d(10, affine=False, track_running_stats=False), pretrained())

    assert fit(shards, (), factory=make)[1] == accuracy


@pytest.mark.parametrize(
    ("finish", "name"),
    [
        (lambda net, h: net.out(h).softmax(1), "Softmax"),
        (lambda net, h: net.out(h).log_softmax(1).exp(), "Softmax"),
        (lambda net, h: net.out(h) if net.training else net.out(h).softmax(1), "Softmax"),
        (lambda net, h: {"out": net.out(h).sigmoid().view(-1, 3)}, "Sigmoid"),
    ],
)
def test_probabilities_are_refused(make_shards, finish, name):
    with pytest.raises(InputError, match=f"ends in {name}"):
        profile(lambda: Net(finish), make_shards())


def test_log_softmax_trains(fit):
    assert fit(factory=lambda: Net(lambda net, h: net.out(h).log_softmax(1)))[1] > 0.9


def test_channels_last_is_named_when_a_users_convolution_fails(make_shards):
    with pytest.raises(InputError, match="channels last"):
        profile(lambda: nn.Conv2d(3, 3, 8), make_shards(shape=(8, 8, 3)))


@pytest.mark.parametrize("model", [{"hidden": [8]}, {"kind": "cnn"}, {"factory": lambda: nn.Linear(16, 3)}])
def test_whole_numbers_train_as_the_same_floats_do(fit, make_shards, model):
    whole = make_shards(shape=(4, 4), dtype=np.int64)
    train, test = (replace(split, x=np.float32(split.x)) for split in (whole.train, whole.test))
    floats = replace(whole, train=train, test=test)
    np.testing.assert_array_equal(fit(whole, **model)[0], fit(floats, **model)[0])


def words():
    return nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), nn.Linear(48, 3))


def test_an_embedding_takes_bytes(fit, make_shards):
    as_bytes = replace(make_shards(dtype=np.uint8), scale=np.float32([1]), shift=np.float32([0]))
    expected = fit(make_shards(dtype=np.int64), factory=words)[0]
    np.testing.assert_array_equal(fit(as_bytes, factory=words)[0], expected)


@pytest.mark.parametrize("factory", [normed, words])
def test_a_factory_is_counted_without_samples(make_shards, factory):
    absent = load_shards(DataSettings(samples_per_client=1, sample_shape=[12]), 2, 0)
    assert profile(factory, absent) == profile(factory, make_shards(dtype=np.int64))


class Images(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.flatten = flatten
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1))
        self.out = nn.Linear(4 * 4 * 4, 3)

    def forward(self, x):
        return self.out(self.flatten(self.body(x)))


@pytest.mark.parametrize(
    ("flatten", "layout"),
    [
        (lambda x: x.flatten(1), "last"),
        (lambda x: x.view(len(x), -1), "first"),
        (lambda x: x.as_strided((len(x), 64), (64, 1)), "first"),  # it runs, but gives another answer
    ],
)
def test_any_model_gets_channels_last_if_its_answer_stays_the_same(make_shards, flatten, layout):
    shards = make_shards(shape=(3, 6, 6))
    model = Model(ModelSettings(factory=lambda: Images(flatten)), shards, 0, torch.device("cpu"))
    weights, counters = model.weights().copy(), model.counters()
    assert suits_channels_last(model, model.example) == (layout == "last")
    assert np.array_equal(model.weights(), weights) and model.counters() == counters


def test_a_frozen_rnn_stays_in_training_mode_without_its_dropout(make_shards):
    """cuDNN refuses to backpropagate through one that is in evaluation mode."""

    def make():
        return Net(lambda net, x: net.out(net.rnn(x[:, None])[0][:, 0]), rnn=nn.LSTM(8, 8, 2, dropout=0.5))

    model = Model(ModelSettings(factory=make, private=("rnn", "out")), make_shards(), 0, torch.device("cpu"))
    for part, repeats in (("extractor", True), ("head", False)):
        model.train(part)
        assert model.module.rnn.training
        assert torch.equal(model.module(model.example), model.module(model.example)) == repeats
