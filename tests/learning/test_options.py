"""The training options against a plain loop on torch.optim."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import firma_net
from firma_net.learning.factory import make_module
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.trainer import Phase, Training, Weights
from firma_net.streams import stream

MODEL = ModelSettings(hidden=[8])
OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": lambda *given, **named: torch.optim.SGD(*given, momentum=0.9, **named),
}


def smoothed(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets, label_smoothing=0.2)


def weighted(*weights):
    return nn.CrossEntropyLoss(torch.tensor(weights, dtype=torch.float32))


@pytest.mark.parametrize(
    ("optimizer", "options", "training", "loss"),
    [
        *((name, {"weight_decay": 0.3}, {}, None) for name in OPTIMIZERS),
        ("sgd", {"clip": 0.1}, {}, None),
        ("adamw", {"clip": 0.1, "steps": 7}, {}, None),
        ("sgd", {"steps": 2}, {}, None),
        ("sgd", {}, {"loss": smoothed}, smoothed),
        ("sgd", {}, {"class_weights": {"c": 5}}, weighted(1, 1, 5)),
        ("sgd", {}, {"class_weights": "balanced"}, "balanced"),
    ],
)
def test_training_equals_torchs(thread, make_shards, optimizer, options, training, loss):
    shards = make_shards()
    shards = replace(shards, class_totals=tuple(np.bincount(shards.train.y)))
    with thread.trainer(shards, MODEL, TrainingSettings(batch_size=16, **training), 0) as trainer:
        first = Weights(trainer.first_weights(), np.float32([]))
        last = trainer.train(0, first, Training((Phase("whole", 2, optimizer, 0.01, **options),)), 0).result()
        before, after = (torch.load(io.BytesIO(trainer.state_dict(0, w))) for w in (first, last.weights))
    if loss == "balanced":
        loss = weighted(*len(shards.train.y) / 3 / np.bincount(shards.train.y))
    module = make_module(MODEL, (12,), 3)
    module.load_state_dict(before)
    torchs = OPTIMIZERS[optimizer](module.parameters(), 0.01, weight_decay=options.get("weight_decay", 0))
    x, y = (torch.from_numpy(each[shards.train.rows[0]]) for each in (shards.train.x, shards.train.y))
    shuffles = stream(0, "shuffle", 0, 0, 0)
    batches = [batch for _ in range(3) for batch in torch.from_numpy(shuffles.permutation(40)).split(16)]
    for batch in batches[: options.get("steps", 6)]:
        torchs.zero_grad()
        (loss or nn.functional.cross_entropy)(module(x[batch]), y[batch]).backward()
        nn.utils.clip_grad_norm_(module.parameters(), options.get("clip", np.inf))
        torchs.step()
    torch.testing.assert_close(after, module.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "torchs"),
    [
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)),
        ("linear", lambda optimizer: torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 5)),
    ],
)
def test_a_schedule_runs_over_the_rounds(schedule, torchs, tmp_path):
    """With a gradient of 1, a weight falls by the sum of the rates."""

    def model():
        layer = nn.Linear(1, 1)
        nn.init.zeros_(layer.bias)
        return layer

    scenario = {
        "task": "regression",
        "data": {"source": {"train": (np.ones((20, 1)), np.arange(20.0))}},
        "clients": 2,
        "rounds": 5,
        "model": {"factory": model},
        "training": {"loss": lambda outputs, _: outputs.mean(), "schedule": schedule, "steps": 1},
        "protocols": [{"name": "fedavg", "learning_rate": 0.1, "momentum": 0}],
    }
    firma_net.simulate(scenario, out=tmp_path, workers=0, save_models=True)
    optimizer = torch.optim.SGD(model().parameters(), 0.1)
    scheduler, total = torchs(optimizer), 0
    for _ in range(5):
        total += scheduler.get_last_lr()[0]
        optimizer.step(), scheduler.step()
    assert torch.load(tmp_path / "models/fedavg/model.pt")["bias"].item() == pytest.approx(-total)


def test_a_random_transform_is_drawn_anew_each_epoch_and_repeats_with_the_seed(tmp_path):
    seen = tmp_path / "batches"

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return torch.rand(1), index % 2

    class Spy(nn.Linear):
        def forward(self, x):
            if self.training and len(x) == 4:
                with seen.open("a") as file:
                    print(sorted(x.flatten().tolist()), file=file)
            return super().forward(x)

    scenario = {
        "data": {"source": {"train": Noisy(), "test": Noisy()}},
        "clients": 2,
        "rounds": 2,
        "model": {"factory": lambda: Spy(1, 2)},
        "protocols": ["local"],
    }
    epochs = []
    for _ in range(2):
        firma_net.simulate(scenario, workers=0)
        epochs.append(sorted(seen.read_text().splitlines()[-8:]))
    assert epochs[0] == epochs[1] and len(set(epochs[0])) == 8
