"""Trained models on disk: for each protocol a folder of state dicts, with a card that describes them."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from firma_net.data.shards import Shards, Split
from firma_net.errors import InputError
from firma_net.learning.settings import ModelSettings
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import Phase, Weights
from firma_net.settings import nearest

FOLDER, CARD, SHARED = "models", "model.json", "model.pt"
FORMAT = 1
Card = dict[str, Any]
# What `Shards` says of a model's inputs and outputs.
_DESCRIBED = (
    "task", "classes", "positive", "numbered", "target_scale", "target_shift", "vocabulary", "sample_shape",
    "input_names", "encoding",
)  # fmt: skip


def file_name(text: str) -> str:
    """A label or a client's name as a file's, whatever it holds. Different texts never share one."""
    name = quote(text, safe=" +=,").replace(".", "%2E")
    return name if len(name) <= 150 else f"{name[:140]}~{zlib.crc32(text.encode()):08x}"


def card_of(label: str, shards: Shards, model: ModelSettings, seed: int) -> Card:
    assert shards.train.x is not None
    scaling = {name: getattr(shards, name) for name in ("scale", "shift")}
    return {
        "format": FORMAT,
        "label": label,
        "seed": seed,
        "model": model.model_dump(mode="json"),
        "sample_type": shards.train.x.dtype.name,
        **{name: getattr(shards, name) for name in _DESCRIBED},
        **{name: None if values is None else values.tolist() for name, values in scaling.items()},
    }


def save_models(
    folder: Path,
    card: Card,
    trainer: TorchTrainer,
    models: Mapping[str, tuple[int, Weights]],
    tuning: Phase | None,
) -> None:
    """`models` has each client's number and weights, by name. If all have the same, one file serves them."""
    first, *others = (weights for _, weights in models.values())
    same = not tuning and all(
        other is first
        or (np.array_equal(other.shared, first.shared) and np.array_equal(other.private, first.private))
        for other in others
    )
    files = {name: SHARED if same else f"client-{file_name(name)}.pt" for name in models}
    folder.mkdir(parents=True, exist_ok=True)
    for file, name in {file: name for name, file in files.items()}.items():
        (folder / file).write_bytes(trainer.state_dict(*models[name], tuning))
    (folder / CARD).write_text(json.dumps(card | {"files": files}, indent=2) + "\n", encoding="utf-8")


def find_card(results: Path, label: str | None) -> tuple[Path, Card]:
    """The folder and card of one protocol's models, in a run folder or in a copy of that folder alone."""
    cards = {}
    for path in sorted([*results.glob(CARD), *results.glob(f"{FOLDER}/*/{CARD}")]):
        try:
            card = json.loads(path.read_text(encoding="utf-8-sig"))
            if card["format"] != FORMAT:
                raise ValueError(f"it has format {card['format']}, and this firma-net reads format {FORMAT}")
            cards[card["label"]] = path.parent, card
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a model's card as firma-net wrote it: {error}") from None
    if not cards:
        raise InputError(f"{results} holds no models; run `firma-net simulate` with --save-models")
    if label is None and len(cards) > 1:
        raise InputError(f"{results} has models of several protocols; choose one of {', '.join(cards)}")
    if label is not None and label not in cards:
        raise InputError(f"{results} has no models of '{label}'; {nearest(label, cards)}")
    return cards[label or next(iter(cards))]


def shards_for(card: Card, x: np.ndarray[Any, Any]) -> Shards:
    """New samples, described as the model's training samples were."""
    split = Split(x, np.zeros(len(x), np.int64), (np.arange(len(x)),))
    described: Card = {
        name: tuple(card[name]) if isinstance(card[name], list) else card[name] for name in _DESCRIBED
    }
    for name in ("scale", "shift"):
        described[name] = None if card[name] is None else np.array(card[name], np.float32)
    return Shards(names=("",), train=split, test=split, **described | {"sample_shape": x.shape[1:]})
