"""Users' own models."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from firma_net.errors import InputError, RunError
from firma_net.learning.profile import profile_model
from firma_net.learning.settings import ModelSettings
from firma_net.learning.trainer import Phase, Training, Weights

JOINT = Training((Phase("whole", 2, "adam", 0.01),), measure_accuracy=True)


@pytest.fixture
def states(start, make_shards):
    """A client's saved model before and after one training."""

    def states(factory, training=JOINT, shards=None, client=0, round=0, **model):
        with start(shards or make_shards(), factory=factory, **model) as trainer:
            first = Weights(trainer.first_weights(), np.float32([]))
            before = trainer.state_dict(client, first)
            trained = trainer.train(client, first, training, round).result()
            after = trainer.state_dict(client, trained.weights)
        assert not trained.diverged
        return [torch.load(io.BytesIO(saved), weights_only=True) for saved in (before, after)]

    return states


@pytest.fixture
def sizes(make_shards):
    def sizes(factory, shards=None, **model):
        found = profile_model(ModelSettings(factory=factory, **model), shards or make_shards())
        return found.extractor_size, found.head_size

    return sizes


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def normed():
    return nn.Sequential(nn.Linear(12, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 3))


@pytest.mark.parametrize(
    "factory",
    [
        lambda: nn.Linear(24, 3),
        lambda d, k: nn.Linear(d, k),
        lambda features, classes, /: nn.Linear(features, classes),
        lambda *, num_classes=10, input_dim=1, bias=True: nn.Linear(input_dim, num_classes, bias),
        lambda input_shape, n: nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), n)),
        lambda classes: nn.Sequential(nn.Flatten(), nn.LazyLinear(classes)),
        lambda in_channels, classes: nn.Sequential(nn.Conv2d(in_channels, classes, (3, 4)), nn.Flatten()),
        lambda: nn.Linear(24, 3).double(),
        nn.Linear,
    ],
)
def test_factories_are_called_as_they_are_written(sizes, make_shards, factory):
    assert sizes(factory, make_shards(shape=(2, 3, 4))) == (0, 75)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"factory": lambda width: nn.Linear(12, width)}, "takes 'width'"),
        ({"factory": lambda: None}, "returned NoneType"),
        ({"factory": lambda: nn.Linear(12, 2)}, r"each of the 3 classes, not 2"),
        ({"factory": lambda: nn.Linear(13, 3)}, r"(?s)shape \(12,\).*cannot be multiplied"),
        ({"factory": lambda: nn.Linear(12, 3).requires_grad_(False)}, "no parameter that can be trained"),
        ({"factory": lambda: 1 / 0}, r"(?s)test_factories.py.*1 / 0.*ZeroDivisionError"),
        ({"factory": normed, "private": "head"}, "no layer 'head'; valid: 0, 1, 3"),
        ({"factory": normed, "private": 2}, "has no weights"),
    ],
)
def test_a_bad_factory_is_refused_with_the_cause(start, make_shards, model, message):
    with pytest.raises(InputError, match=message), start(make_shards(), **model):
        pass


@pytest.mark.parametrize("samples", [1, 15, 17])
def test_batch_norm_trains_on_any_shard(states, make_shards, samples):
    before, after = states(normed, shards=make_shards(sizes=[samples]))
    assert {"0.weight", "3.weight"} <= changed(before, after)
    assert ("1.running_mean" in changed(before, after)) == (samples > 1)
    assert after["1.num_batches_tracked"].dtype == torch.int64
    assert after["1.num_batches_tracked"] == 2 * (samples > 1)


def test_statistics_lie_with_their_layer(sizes):
    assert sizes(normed) == (52 + 8 + 8, 15)
    assert sizes(normed, private=[1, 3]) == (52, 8 + 8 + 15)
    assert sizes(normed, private="3.bias") == (52 + 8 + 8 + 12, 3)


@pytest.mark.parametrize(
    ("private", "part", "layers"),
    [(3, "head", "3"), (3, "extractor", "01"), ([1, 3], "head", "13"), ([1, 3], "extractor", "0")],
)
def test_a_phase_changes_its_part_alone(states, private, part, layers):
    before, after = states(normed, Training((Phase(part, 1, "adam", 0.01),)), private=private)
    assert changed(before, after) | {"0.bias"} == {name for name in before if name[0] in layers} | {"0.bias"}


def test_dropout_follows_the_round_and_leaves_the_hosts_generator_alone(states, make_shards):
    def make():
        return nn.Sequential(nn.Dropout(), nn.Linear(12, 3))

    shards, host = make_shards(sizes=[1]), torch.get_rng_state()  # one sample has one order
    first, again, other = (states(make, shards=shards, round=round)[1] for round in (0, 0, 1))
    assert not changed(first, again) and changed(first, other)
    assert torch.equal(host, torch.get_rng_state())


def test_a_frozen_backbone_neither_travels_nor_trains(states, sizes, make_shards):
    def make():
        return nn.Sequential(normed().requires_grad_(False), nn.Linear(3, 2), nn.Linear(2, 3))

    assert sizes(make) == (8, 9)
    assert changed(*states(make)) == {"1.weight", "1.bias", "2.weight", "2.bias"}
    operations = profile_model(ModelSettings(factory=make), make_shards()).step_operations["whole"]
    assert operations == 2 * (48 + 12) + 2 * 2 * 6 + 3 * 2 * 6


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 3)  # defined first, applied last
        self.embedding = nn.Embedding(10, 4, sparse=True)
        self.first, self.second, self.unused = (nn.Linear(4, 4, bias=False) for _ in range(3))
        self.second.weight = self.first.weight
        self.register_buffer("positions", torch.randn(12, 4))
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, words):
        x = (self.embedding(words) + self.positions).mean(1)
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        return self.out(self.second(self.first(x - self.mean).tanh()))


def test_embeddings_ties_and_home_made_buffers(states, sizes, make_shards):
    shards = make_shards(dtype=np.int64)
    assert sizes(Words, shards) == (40 + 16 + 16 + 4, 15)
    before, after = states(Words, shards=shards)
    assert set(before) - changed(before, after) == {"positions", "unused.weight"}
    assert torch.equal(after["first.weight"], after["second.weight"])


def test_a_model_may_replace_its_own_weights(states):
    class Clipped(nn.Linear):
        def forward(self, x):
            self.weight.data = self.weight.data.clamp(-0.05, 0.05)
            return super().forward(x)

    before, after = states(Clipped, Training((Phase("whole", 10, "adam", 0.01),)))
    assert "weight" in changed(before, after)
    assert after["weight"].abs().max() < 0.07


def test_recurrent_layers_and_attention_are_counted_and_trained(states, make_shards):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 8, batch_first=True)
            self.attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
            self.out = nn.Linear(8, 3)

        def forward(self, x):
            return self.out(self.attention(self.lstm(x)[0])[:, -1])

    shards = make_shards(shape=(5, 4))
    products = 5 * 4 * 8 * (4 + 8) + 5 * (4 * 8 * 8 + 2 * 5 * 8 + 2 * 8 * 16) + 8 * 3
    assert profile_model(ModelSettings(factory=Reader), shards).forward_operations == 2 * products
    before, after = states(Reader, shards=shards)
    assert changed(before, after) == set(before)


def test_a_module_that_the_factory_holds_stays_as_it_is(states, sizes):
    module = normed()
    assert sizes(lambda: module) == sizes(lambda: module)
    assert not changed(module.state_dict(), states(lambda: module)[0])
    assert module.training and all(parameter.requires_grad for parameter in module.parameters())


def test_a_factory_that_hands_out_trained_layers_again_is_refused(sizes, tmp_path, monkeypatch):
    (tmp_path / "one_net.py").write_text("import torch\nNET = torch.nn.Linear(12, 3)\ndef make(): return NET")
    monkeypatch.syspath_prepend(tmp_path)
    from one_net import make

    sizes(make)
    with pytest.raises(InputError, match="same layers twice"):
        sizes(make)


def test_an_error_in_training_shows_the_users_lines(states):
    class Fussy(nn.Linear):
        def forward(self, x):
            assert len(x) < 10, "too many"
            return super().forward(x)

    with pytest.raises(RunError, match=r"(?s)client 2:.*assert len\(x\) < 10.*too many") as caught:
        states(Fussy, client=2)
    assert "learner.py" not in str(caught.value)


def test_the_manuals_model_learns(start, make_shards, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    (tmp_path / "net.py").write_text(re.search(r"(?s)```python\n(.*?)```", manual)[1])
    with start(make_shards(), factory=f"{tmp_path}/net.py:make", private=["norm", "head"]) as trainer:
        first = Weights(trainer.first_weights(), np.float32([]))
        trained = trainer.train(0, first, Training((Phase("whole", 20, "adam", 0.01),)), 0).result()
        assert trainer.evaluate([0], trained.weights).result()[0].values["accuracy"] > 0.8
