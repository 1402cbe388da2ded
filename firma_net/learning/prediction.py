"""Scores new rows with a saved model."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import ValidationError

from firma_net.data.columns import spelling_key
from firma_net.data.features import encode_new_rows, needed_columns
from firma_net.data.sheet import column_key, read_frame, read_sheet
from firma_net.data.text import load_tokenizer
from firma_net.errors import InputError, about
from firma_net.learning.factory import users_code
from firma_net.learning.model import Model
from firma_net.learning.samples import SampleTensors
from firma_net.learning.saved_models import Card, find_card, shards_for
from firma_net.learning.settings import Factory, ModelSettings
from firma_net.settings import nearest


def predict(
    folder: str | os.PathLike[str],
    rows: Any,
    *,
    protocol: str | None = None,
    client: str | int | None = None,
    factory: Factory | None = None,
) -> pd.DataFrame:
    """A row of `prediction`, and of each class's probability, for each of `rows`.

    `folder` was written with `save_models`. `rows` is a table's file or a data frame; for a model of
    arrays, an .npy file or an array. Where clients have models of their own, `client` or the rows' sites
    choose among them. `factory` stands for the saved one, which a notebook's model needs.
    """
    place, card = find_card(Path(folder), protocol)
    with about(rows if isinstance(rows, str | os.PathLike) else "the rows"):
        x, sites, index = (
            _read_table(rows, card) if card["encoding"] else (_read_array(rows, card), None, None)
        )
    files = np.array(_files(card, client, sites, len(x)))
    try:
        settings = ModelSettings.model_validate(card["model"] | ({"factory": factory} if factory else {}))
    except ValidationError as error:
        raise InputError(f"the saved model cannot be built: {error.errors()[0]['msg']}") from None
    shards, cpu = shards_for(card, x), torch.device("cpu")
    model = Model(settings, shards, card["seed"], cpu)
    samples = SampleTensors(shards, shards.test, model.example.shape[1:], model.example.dtype, cpu)
    parts = []
    for file in dict.fromkeys(files.tolist()):
        _load(model, place / Path(file).name)
        own, size = np.flatnonzero(files == file), model.logits.task.scoring_batch
        with users_code(InputError, "the model failed on these rows"), torch.no_grad():
            for some in np.array_split(own, -(-len(own) // size)):
                outputs = model.logits(model.module(samples.x(some)))
                parts.append(_answers(outputs, x[some], card, model.class_columns).set_axis(some))
    answers = pd.concat(parts).sort_index()
    return answers if index is None else answers.set_axis(index)


def _read_table(rows: Any, card: Card) -> tuple[NDArray[Any], list[str] | None, Any]:
    """The samples, each row's site if the table names it, and a frame's index or a file's row numbers."""
    encoding = card["encoding"]
    if isinstance(rows, pd.DataFrame):
        cells, point_format = read_frame(rows), True
    elif isinstance(rows, str | os.PathLike):
        if not Path(rows).exists():
            raise InputError("there is no such file")
        cells, point_format = read_sheet(Path(rows), needed_columns(encoding)[0])
    else:
        raise InputError("this model was trained on a table, so give a file or a data frame")
    if cells.empty:
        raise InputError("there are none")
    site = [name for name in cells.columns if column_key(name) == column_key(encoding["client_column"] or "")]
    index = rows.index if isinstance(rows, pd.DataFrame) else cells.index
    return encode_new_rows(cells, point_format, encoding), cells[site[0]].tolist() if site else None, index


def _read_array(rows: Any, card: Card) -> NDArray[Any]:
    try:
        if isinstance(rows, str | os.PathLike):
            rows = np.load(rows, allow_pickle=False)
        elif card["input_names"]:
            rows = np.stack([np.asarray(rows[name]) for name in card["input_names"]], axis=1)
        given = np.asarray(rows)
        x = given.astype(card["sample_type"])
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(
            f"this model was trained on arrays, so give an array or an .npy file ({error})"
        ) from None
    shape = tuple(card["sample_shape"])
    if card["task"] != "next-token" and not card["input_names"]:  # whose length may vary
        if [size for size in x.shape[1:] if size != 1] not in (
            [size for size in shape if size != 1],
            [int(np.prod(shape))],
        ):
            raise InputError(f"a sample has the shape {x.shape[1:]}, and the model takes {shape}")
        x = x.reshape(len(x), *shape)
    if not len(x) or not np.isfinite(given).all() or not np.allclose(x.ravel(), given.ravel(), rtol=1e-6):
        raise InputError(
            f"expected samples that are finite and fit {card['sample_type']}, as the training samples did"
        )
    return x


def _files(card: Card, client: str | int | None, sites: list[str] | None, count: int) -> list[str]:
    """Each row's model."""
    files = {spelling_key(name): file for name, file in card["files"].items()}
    if client is None and len(set(files.values())) == 1:
        return [*files.values()][:1] * count
    if client is None and sites is None:
        raise InputError(
            f"each client has its own model of {card['label']}; choose one with --client: "
            + ", ".join(list(card["files"])[:12])
        )
    names = [str(client)] * count if client is not None or sites is None else sites
    for name in dict.fromkeys(names):
        if spelling_key(name) not in files:
            raise InputError(
                f"{card['label']} has no model of client '{name}'; {nearest(name, card['files'])}"
            )
    return [files[spelling_key(name)] for name in names]


def _load(model: Model, path: Path) -> None:
    with users_code(InputError, f"{path} cannot be loaded"):
        missing, unexpected = model.module.load_state_dict(torch.load(path, weights_only=True), strict=False)
    parameters = dict(model.module.named_parameters(remove_duplicate=False))
    if wrong := unexpected + [
        n for n in missing if n not in parameters or not model.is_frozen(parameters[n])
    ]:
        raise InputError(
            f"{path} is of another model than its factory now makes; they differ in '{wrong[0]}'"
        )
    model.evaluate()


def _answers(outputs: torch.Tensor, x: NDArray[Any], card: Card, columns: NDArray[Any]) -> pd.DataFrame:
    if card["task"] == "regression":
        return pd.DataFrame(
            {"prediction": outputs.double().numpy() * card["target_scale"] + card["target_shift"]}
        )
    if card["task"] == "next-token":
        names = card["input_names"]
        mask = (
            x[:, names.index("attention_mask")] if "attention_mask" in names else np.ones(outputs.shape[:2])
        )
        last = mask.shape[1] - 1 - (mask[:, ::-1] != 0).argmax(axis=1)
        chances, tokens = outputs[np.arange(len(x)), last].softmax(1).max(1)
        decode = load_tokenizer(card["encoding"]["tokenizer"]).decode if card["encoding"] else int
        return pd.DataFrame(
            {"prediction": list(map(decode, tokens.tolist())), "probability": chances.numpy()}
        )
    chances = outputs[:, columns].double().softmax(1)
    answers = pd.DataFrame(chances.numpy(), columns=[f"probability_{name}" for name in card["classes"]])
    answers.insert(0, "prediction", np.array(card["classes"])[chances.argmax(1).numpy()])
    return answers
